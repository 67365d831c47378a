"""The statements that have no file of their own."""

from __future__ import annotations

import ast
import importlib
import sys
from typing import Any

from ..machine import walker
from ..machine.evaluator import Evaluator
from ..model.values import ABSENT, Value
from ..semantics import attributes, calls, natives, operators
from ..source.desugar import Collect
from . import expressions, variables


def _assign(ev: Evaluator, node: ast.Assign) -> None:
    value = walker.evaluate(ev, node.value)
    for target in node.targets:
        variables.assign(ev, target, value)


def _augmented(ev: Evaluator, node: ast.AugAssign) -> None:
    def update(current: Value) -> Value:
        operand = walker.evaluate(ev, node.value)
        ev.frame.node = node
        return operators.binary(ev, expressions.BINARY[type(node.op)], current, operand, in_place=True)

    target = node.target
    if isinstance(target, ast.Name):
        variables.store_name(ev, target.id, update(variables.load_name(ev, target)))
        return
    subject = walker.evaluate(ev, target.value)
    if isinstance(target, ast.Attribute):
        ev.frame.node = target
        attributes.assign(ev, subject, target.attr, update(attributes.get(ev, subject, target.attr)))
    else:
        key = walker.evaluate(ev, target.slice)
        ev.frame.node = target
        operators.set_item(ev, subject, key, update(operators.get_item(ev, subject, key)))


def _delete(ev: Evaluator, node: Any) -> None:
    for target in node.targets if isinstance(node, ast.Delete) else node.elts:
        if isinstance(target, ast.Name):
            variables.load_name(ev, target)
            variables.store_name(ev, target.id, ABSENT)
        elif isinstance(target, ast.Attribute):
            attributes.assign(ev, walker.evaluate(ev, target.value), target.attr, ABSENT)
        elif isinstance(target, ast.Subscript):
            subject = walker.evaluate(ev, target.value)
            operators.set_item(ev, subject, walker.evaluate(ev, target.slice), ABSENT)
        else:
            _delete(ev, target)


def _if(ev: Evaluator, node: ast.If) -> None:
    if ev.frame.route:
        walker.run_block(ev, node.orelse if ev.frame.route[0].isdisjoint(node.body) else node.body)
    else:
        expressions.choose(
            ev, node.test, lambda: walker.run_block(ev, node.body), lambda: walker.run_block(ev, node.orelse)
        )


def _import_module(ev: Evaluator, name: str, package: str | None = None) -> Any:
    return natives.run(ev, importlib.import_module, name, package)


def _import(ev: Evaluator, node: ast.Import) -> None:
    for alias in node.names:
        module = _import_module(ev, alias.name)
        top = alias.name.partition(".")[0]
        variables.store_name(ev, alias.asname or top, module if alias.asname else sys.modules[top])


def _import_from(ev: Evaluator, node: ast.ImportFrom) -> None:
    module = _import_module(ev, "." * node.level + (node.module or ""), ev.frame.globals.get("__package__"))
    for alias in node.names:
        value = attributes.find(ev, module, alias.name)
        value = _import_module(ev, f"{module.__name__}.{alias.name}") if value is ABSENT else value
        variables.store_name(ev, alias.asname or alias.name, value)


def _define(ev: Evaluator, node: ast.FunctionDef) -> None:
    decorators = [walker.evaluate(ev, decorator) for decorator in node.decorator_list]
    function = expressions.make_closure(ev, node)
    for decorator in reversed(decorators):
        function = calls.call(ev, decorator, (function,))
    variables.store_name(ev, node.name, function)


def _collect(ev: Evaluator, node: Collect) -> None:
    values = [walker.evaluate(ev, value) for value in node.values]
    container = walker.evaluate(ev, node.container)
    ev.frame.node = node
    calls.call(ev, node.add, (container, *values))


def _return(ev: Evaluator, node: ast.Return) -> None:
    value = walker.evaluate(ev, node.value) if node.value else None
    ev.frame.node = node
    ev.leave("return", value)


walker.FORMS |= {
    ast.Expr: lambda ev, node: walker.evaluate(ev, node.value),
    ast.Assign: _assign,
    ast.AugAssign: _augmented,
    ast.Delete: _delete,
    ast.If: _if,
    ast.Break: lambda ev, node: ev.leave("break"),
    ast.Continue: lambda ev, node: ev.leave("continue"),
    ast.Return: _return,
    ast.Import: _import,
    ast.ImportFrom: _import_from,
    ast.FunctionDef: _define,
    Collect: _collect,
    **dict.fromkeys((ast.Pass, ast.Global, ast.Nonlocal), lambda ev, node: None),
}
