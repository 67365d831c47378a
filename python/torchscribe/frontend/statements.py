"""One function for each kind of statement."""

from __future__ import annotations

import ast
import importlib
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from . import (
    attributes,
    calls,
    expressions,
    finalising,
    generators,
    iteration,
    loops,
    objects,
    operators,
    patterns,
    sequences,
    unwinding,
)
from .desugar import Collect, Suspend
from .errors import CompileError
from .values import ABSENT, Dynamic, LocalClass, Value

if TYPE_CHECKING:
    from .evaluator import Evaluator


def run_block(ev: Evaluator, body: Sequence[ast.stmt]) -> None:
    frame = ev.frame
    if frame.route:
        route = frame.route[0]
        body = body[next(index for index, statement in enumerate(body) if statement in route) :]
    for statement in body:
        frame.node = statement
        _HANDLERS.get(type(statement), _unsupported)(ev, statement)


def _unsupported(ev: Evaluator, node: ast.AST) -> None:
    raise ev.error("this statement is not supported")


def store_name(ev: Evaluator, name: str, value: Value) -> None:
    frame = ev.frame
    if type(value) is Dynamic and not value.var.hint:
        value.var.hint = name.partition(" ")[0]
    if name in frame.cells:
        objects.store(ev, frame.cells[name], value)
    elif name in frame.code.globals:
        ev.atomic(objects.set_entry, frame.globals, name, value)
    else:
        ev.heap.write(frame.record, name, value)


def keep_across_yields(ev: Evaluator, node: ast.AST, value: Value) -> None:
    """Stores what a statement holds while it runs, for a generator that resumes inside it."""
    if ev.frame.code.is_generator:
        ev.heap.write(ev.frame.record, node, value)


def assign(ev: Evaluator, target: ast.expr, value: Value) -> None:
    if isinstance(target, ast.Name):
        store_name(ev, target.id, value)
    elif isinstance(target, ast.Attribute):
        subject = expressions.evaluate(ev, target.value)
        ev.frame.node = target
        attributes.assign(ev, subject, target.attr, value)
    elif isinstance(target, ast.Subscript):
        subject, key = expressions.evaluate(ev, target.value), expressions.evaluate(ev, target.slice)
        ev.frame.node = target
        operators.set_item(ev, subject, key, value)
    else:
        assert isinstance(target, (ast.Tuple, ast.List))
        star = next((index for index, part in enumerate(target.elts) if isinstance(part, ast.Starred)), None)
        ev.frame.node = target
        values = sequences.unpack(ev, value, len(target.elts), star)
        for part, item in zip(target.elts, values, strict=True):
            assign(ev, part.value if isinstance(part, ast.Starred) else part, item)


def _assign(ev: Evaluator, node: ast.Assign) -> None:
    value = expressions.evaluate(ev, node.value)
    for target in node.targets:
        assign(ev, target, value)


def _augmented(ev: Evaluator, node: ast.AugAssign) -> None:
    def update(current: Value) -> Value:
        operand = expressions.evaluate(ev, node.value)
        ev.frame.node = node
        return operators.binary(ev, expressions.BINARY[type(node.op)], current, operand, in_place=True)

    target = node.target
    if isinstance(target, ast.Name):
        store_name(ev, target.id, update(expressions.load_name(ev, target)))
        return
    subject = expressions.evaluate(ev, target.value)
    if isinstance(target, ast.Attribute):
        ev.frame.node = target
        attributes.assign(ev, subject, target.attr, update(attributes.get(ev, subject, target.attr)))
    else:
        key = expressions.evaluate(ev, target.slice)
        ev.frame.node = target
        operators.set_item(ev, subject, key, update(operators.get_item(ev, subject, key)))


def _delete(ev: Evaluator, node: Any) -> None:
    for target in node.targets if isinstance(node, ast.Delete) else node.elts:
        if isinstance(target, ast.Name):
            expressions.load_name(ev, target)
            store_name(ev, target.id, ABSENT)
        elif isinstance(target, ast.Attribute):
            attributes.assign(ev, expressions.evaluate(ev, target.value), target.attr, ABSENT)
        elif isinstance(target, ast.Subscript):
            subject = expressions.evaluate(ev, target.value)
            operators.set_item(ev, subject, expressions.evaluate(ev, target.slice), ABSENT)
        else:
            _delete(ev, target)


def _if(ev: Evaluator, node: ast.If) -> None:
    if ev.frame.route:
        run_block(ev, node.orelse if ev.frame.route[0].isdisjoint(node.body) else node.body)
    else:
        expressions.choose(ev, node.test, lambda: run_block(ev, node.body), lambda: run_block(ev, node.orelse))


def _while(ev: Evaluator, node: ast.While) -> None:
    loops.run(ev, node, lambda: expressions.choose(ev, node.test, lambda: None, lambda: ev.leave("stop")))


def _for(ev: Evaluator, node: ast.For) -> None:
    def over(iterator: Value, scope: finalising.Scope | None) -> None:
        def head() -> None:
            ev.frame.node = node.iter
            assign(ev, node.target, iteration.advance(ev, iterator))

        loops.run(ev, node, head, iterator, scope)

    def start(iterable: Value) -> None:
        ev.frame.node = node.iter
        iterator = iteration.iterate(ev, iterable)
        keep_across_yields(ev, node, iterator)
        over(iterator, scope)

    if ev.frame.route:
        if ev.frame.route[0].isdisjoint(node.body):
            run_block(ev, node.orelse)
        else:
            over(ev.read(ev.frame.record, node), None)
    else:
        scope = finalising.scope(ev)
        ev.split(expressions.evaluate(ev, node.iter), start)


def _raise(ev: Evaluator, node: ast.Raise) -> None:
    if node.exc is None:
        if not ev.handling:
            ev.throw(RuntimeError, "No active exception to reraise")
        unwinding.raise_value(ev, ev.handling[-1])
    if isinstance(node.exc, ast.Call) and len(node.exc.args) == 1 and not node.exc.keywords:
        cls, message = expressions.evaluate(ev, node.exc.func), _message(ev, node.exc.args[0])
        ev.frame.node = node.exc
        error = calls.call(ev, cls, message)
    else:
        error = expressions.evaluate(ev, node.exc)
    cause = expressions.evaluate(ev, node.cause) if node.cause else ABSENT
    ev.frame.node = node
    unwinding.raise_from(ev, error, cause)


def _message(ev: Evaluator, node: ast.expr) -> Sequence[Value]:
    """An error's argument. Text that cannot be put together is no reason to refuse the program: its source will do."""
    mark = ev.mark()
    try:
        return expressions.evaluate_all(ev, [node])
    except CompileError:
        texts = [n.value for n in ast.walk(node) if isinstance(n, ast.Constant) and isinstance(n.value, str)]
        if not isinstance(node, ast.JoinedStr) and not any(" " in text for text in texts):
            raise
        ev.roll_back(mark)
        return ["...".join(texts)]


def _assert(ev: Evaluator, node: ast.Assert) -> None:
    def fail() -> None:
        message = _message(ev, node.msg) if node.msg else ()
        ev.frame.node = node
        ev.throw(AssertionError, *message)

    if not sys.flags.optimize:
        expressions.choose(ev, node.test, lambda: None, fail)


def _import_module(ev: Evaluator, name: str, package: str | None = None) -> Any:
    try:
        return importlib.import_module(name, package)
    except ImportError as error:
        ev.throw(type(error), str(error))


def _import(ev: Evaluator, node: ast.Import) -> None:
    for alias in node.names:
        module = _import_module(ev, alias.name)
        top = alias.name.partition(".")[0]
        store_name(ev, alias.asname or top, module if alias.asname else sys.modules[top])


def _import_from(ev: Evaluator, node: ast.ImportFrom) -> None:
    module = _import_module(ev, "." * node.level + (node.module or ""), ev.frame.globals.get("__package__"))
    for alias in node.names:
        value = attributes.find(ev, module, alias.name)
        value = _import_module(ev, f"{module.__name__}.{alias.name}") if value is ABSENT else value
        store_name(ev, alias.asname or alias.name, value)


def _define(ev: Evaluator, node: ast.FunctionDef) -> None:
    decorators = [expressions.evaluate(ev, decorator) for decorator in node.decorator_list]
    function = expressions.make_closure(ev, node)
    for decorator in reversed(decorators):
        function = calls.call(ev, decorator, (function,))
    store_name(ev, node.name, function)


def _define_class(ev: Evaluator, node: ast.ClassDef) -> None:
    """A class cannot be made here, but one whose definition runs nobody's code may be passed over until it is used."""
    bases = [ev.narrow(expressions.evaluate(ev, base)) for base in node.bases]
    ev.frame.node = node
    if (
        node.decorator_list
        or node.keywords
        or not all(map(_is_quiet_base, bases))
        or not all(map(_is_inert, node.body))
    ):
        raise ev.error("defining a class inside compiled code is not supported")
    store_name(ev, node.name, LocalClass((ev.frame, node)))


def _is_quiet_base(base: Value) -> bool:
    is_plain = type(base) in (type, type(torch.autograd.Function))
    return is_plain and not any("__init_subclass__" in vars(cls) for cls in base.__mro__[:-1])


def _is_inert(member: ast.stmt) -> bool:
    if not isinstance(member, ast.FunctionDef):
        return isinstance(member, ast.Pass) or (isinstance(member, ast.Expr) and isinstance(member.value, ast.Constant))
    defaults = filter(None, (*member.args.defaults, *member.args.kw_defaults))
    decorators = {getattr(decorator, "id", None) for decorator in member.decorator_list}
    return decorators <= {"staticmethod", "classmethod"} and all(isinstance(one, ast.Constant) for one in defaults)


def _collect(ev: Evaluator, node: Collect) -> None:
    values = [expressions.evaluate(ev, value) for value in node.values]
    container = expressions.evaluate(ev, node.container)
    ev.frame.node = node
    calls.call(ev, node.add, (container, *values))


def _suspend(ev: Evaluator, node: Suspend) -> None:
    if ev.frame.route:
        generators.arrive(ev, node)
    else:
        value = expressions.evaluate(ev, node.value)
        ev.frame.node = node
        generators.suspend(ev, node, value)


def _return(ev: Evaluator, node: ast.Return) -> None:
    value = expressions.evaluate(ev, node.value) if node.value else None
    ev.frame.node = node
    ev.leave("return", value)


_HANDLERS: dict[type, Callable[[Evaluator, Any], Any]] = {
    ast.Expr: lambda ev, node: expressions.evaluate(ev, node.value),
    ast.Assign: _assign,
    ast.AugAssign: _augmented,
    ast.Delete: _delete,
    ast.If: _if,
    ast.While: _while,
    ast.For: _for,
    ast.Break: lambda ev, node: ev.leave("break"),
    ast.Continue: lambda ev, node: ev.leave("continue"),
    ast.Return: _return,
    ast.Raise: _raise,
    ast.Assert: _assert,
    ast.Try: lambda ev, node: unwinding.run_try(ev, node),
    ast.With: lambda ev, node: unwinding.run_with(ev, node),
    ast.Match: lambda ev, node: patterns.run_match(ev, node),
    ast.Import: _import,
    ast.ImportFrom: _import_from,
    ast.FunctionDef: _define,
    ast.ClassDef: _define_class,
    Collect: _collect,
    Suspend: _suspend,
    **dict.fromkeys((ast.Pass, ast.Global, ast.Nonlocal), lambda ev, node: None),
}
