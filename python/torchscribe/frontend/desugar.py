"""Rewrites a function into the smaller language that the evaluator runs.

Private names are mangled, comprehensions become loops, generator expressions become functions, and every `yield`
becomes a statement of its own, so that a generator can resume at a statement.
"""

from __future__ import annotations

import ast
import copy
import itertools
from typing import Any

_serial = itertools.count()


class Comprehension(ast.expr):
    """Runs `body` in the enclosing frame and gives the variable `result`. `names` are its own, renamed, variables."""

    _fields = ("body",)
    body: list[ast.stmt]
    result: str
    names: set[str]


class Collect(ast.stmt):
    """Adds `values` (an item, or a key and an item) to the container that a comprehension builds."""

    _fields = ("container", "values")
    container: ast.expr
    values: list[ast.expr]
    add: Any


class Suspend(ast.stmt):
    """`target = yield value`."""

    _fields = ("value", "target")
    value: ast.expr
    target: ast.expr | None


class Function(ast.expr):
    """A lambda, or the function behind a generator expression."""

    _fields = ("definition",)
    definition: ast.FunctionDef


# Names with a space cannot clash with the user's.
_DELEGATION = """
source = iter(SOURCE)
try:
    item = next(source)
    while True:
        try:
            sent = yield item
        except GeneratorExit:
            if hasattr(source, "close"):
                source.close()
            raise
        except BaseException as error:
            if not hasattr(source, "throw"):
                raise
            item = source.throw(error)
        else:
            item = next(source) if sent is None else source.send(sent)
except StopIteration as stop:
    result = stop.value
"""
BUILTIN_PREFIX = "builtin "


def _at(origin: ast.AST, node: Any) -> Any:
    return ast.fix_missing_locations(ast.copy_location(node, origin))


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _store(name: str) -> ast.Name:
    return ast.Name(name, ast.Store())


def _function(name: str, parameters: ast.arguments, body: list[Any]) -> ast.FunctionDef:
    return ast.FunctionDef(name=name, args=parameters, body=body, decorator_list=[])  # type: ignore[call-overload,unused-ignore]


def _rename(node: ast.AST, names: dict[str, str]) -> None:
    """Renames free uses. A parameter of an inner function hides the outer name."""
    if isinstance(node, ast.FunctionDef):
        _rename(node.args, names)
        hidden = {a.arg for a in ast.walk(node.args) if isinstance(a, ast.arg)}
        for statement in node.body:
            _rename(statement, {old: new for old, new in names.items() if old not in hidden})
        return
    if isinstance(node, ast.Name):
        node.id = names.get(node.id, node.id)
    for child in ast.iter_child_nodes(node):
        _rename(child, names)


def _nest(generators: list[ast.comprehension], innermost: ast.stmt) -> ast.stmt:
    for generator in reversed(generators):
        for test in reversed(generator.ifs):
            innermost = _at(test, ast.If(test, [innermost], []))
        innermost = _at(generator.iter, ast.For(generator.target, generator.iter, [innermost], []))
    return innermost


class _Desugarer(ast.NodeTransformer):
    def __init__(self, class_name: str) -> None:
        self.prefix = "_" + class_name.lstrip("_") if class_name.strip("_") else ""

    def _mangle(self, name: str) -> str:
        return self.prefix + name if name.startswith("__") and not name.endswith("__") else name

    def visit_Name(self, node: ast.Name) -> Any:
        node.id = self._mangle(node.id)
        return node

    def visit_arg(self, node: ast.arg) -> Any:
        node.arg, node.annotation = self._mangle(node.arg), None
        return node

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        node.attr = self._mangle(node.attr)
        return self.generic_visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        node.returns = None
        return self.generic_visit(node)

    def visit_Lambda(self, node: ast.Lambda) -> Any:
        definition = _at(node, _function("<lambda>", node.args, [_at(node.body, ast.Return(node.body))]))
        return _at(node, Function(self.visit(definition)))

    def visit_With(self, node: ast.With) -> Any:
        if len(node.items) > 1:
            node.items, node.body = node.items[:1], [_at(node, ast.With(node.items[1:], node.body))]
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        return self.visit(_at(node, ast.Assign([node.target], node.value) if node.value else ast.Pass()))

    def _comprehension(self, node: Any, empty: ast.expr, add: Any, fields: list[str]) -> Any:
        self.generic_visit(node)
        serial = next(_serial)
        targets = [n for g in node.generators for n in ast.walk(g.target) if isinstance(n, ast.Name)]
        names = {n.id: f"{n.id} {serial}" for n in targets if isinstance(n.ctx, ast.Store)}
        first, node.generators[0].iter = node.generators[0].iter, ast.Constant(None)
        _rename(node, names)
        node.generators[0].iter = first
        result = f"result {serial}"
        collect = _at(node, Collect(_load(result), [getattr(node, field) for field in fields]))
        collect.add = add
        loop = _nest(node.generators, collect)
        made = _at(node, Comprehension([ast.Assign([_store(result)], empty), loop]))
        made.result, made.names = result, set(names.values())
        return made

    def visit_ListComp(self, node: ast.ListComp) -> Any:
        return self._comprehension(node, ast.List([], ast.Load()), list.append, ["elt"])

    def visit_SetComp(self, node: ast.SetComp) -> Any:
        return self._comprehension(node, ast.Set([]), set.add, ["elt"])

    def visit_DictComp(self, node: ast.DictComp) -> Any:
        return self._comprehension(node, ast.Dict([], []), dict.__setitem__, ["key", "value"])

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> Any:
        self.generic_visit(node)
        first = node.generators[0].iter
        node.generators[0].iter = _at(first, _load("first iterator"))
        body: list[Any] = [_nest(node.generators, _at(node.elt, Suspend(node.elt, None)))]
        walruses = [n.target.id for n in ast.walk(body[0]) if isinstance(n, ast.NamedExpr)]
        if walruses:
            body.insert(0, ast.Nonlocal(walruses))
        parameters = ast.arguments([], [ast.arg("first iterator")], None, [], [], None, [])
        iterator = _at(first, ast.Call(_load(BUILTIN_PREFIX + "iter"), [first], []))
        return _at(node, ast.Call(Function(_function("<genexpr>", parameters, body)), [iterator], []))

    def _lift_yield(self, node: Any) -> Any:
        found = node.value
        if not isinstance(found, (ast.Yield, ast.YieldFrom)) or isinstance(node, ast.AugAssign):
            return self.generic_visit(node)
        result = f"sent {next(_serial)}"
        if isinstance(found, ast.Yield):
            value = self.visit(found.value or ast.Constant(None))
            before = [_at(found, Suspend(value, None if isinstance(node, ast.Expr) else _store(result)))]
        else:
            before = [self.visit(statement) for statement in _delegation(found, result)]
        if isinstance(node, ast.Expr):
            return before
        node.value = _at(found, _load(result))
        return [*before, self.generic_visit(node)]

    visit_Expr = visit_Assign = visit_Return = _lift_yield


def _delegation(node: ast.YieldFrom, result: str) -> list[ast.stmt]:
    tree = ast.parse(_DELEGATION)
    own = {name: f"{name} {result}" for name in ("source", "item", "sent", "error", "stop")} | {"result": result}
    for inner in ast.walk(tree):
        ast.copy_location(inner, node)
        if isinstance(inner, ast.Name):
            inner.id = own.get(inner.id, BUILTIN_PREFIX + inner.id)
        elif isinstance(inner, ast.ExceptHandler) and inner.name:
            inner.name = own[inner.name]
    tree.body[0].value.args = [node.value]  # type: ignore[attr-defined]
    return tree.body


def _clone(node: Any) -> Any:
    if isinstance(node, list):
        return [_clone(item) for item in node]
    if not isinstance(node, ast.AST):
        return node
    twin = copy.copy(node)
    for field in node._fields:
        setattr(twin, field, _clone(getattr(node, field, None)))
    return twin


def desugar(definition: ast.AST, class_name: str) -> ast.FunctionDef:
    result = _Desugarer(class_name).visit(_clone(definition))
    return result.definition if isinstance(result, Function) else result
