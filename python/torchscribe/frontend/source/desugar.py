"""Rewrites a function into the smaller language that the evaluator runs.

Private names are mangled, comprehensions become loops, generator expressions become functions, and every `yield`
becomes a statement of its own, so that a generator can resume at a statement.
"""

from __future__ import annotations

import ast
import copy
import itertools
from typing import Any, ClassVar

_serial = itertools.count()


class _Made:
    """Lets a node be made from its fields, as those of `ast` are."""

    _fields: ClassVar[tuple[str, ...]]

    def __init__(self, *values: Any) -> None:
        vars(self).update(zip(self._fields, values, strict=False))


class Comprehension(_Made, ast.expr):
    """Runs `body` in the enclosing frame and gives the variable `result`. `names` are its own, renamed, variables."""

    _fields = ("body",)
    body: list[ast.stmt]
    result: str
    names: set[str]


class Collect(_Made, ast.stmt):
    """Adds `values` (an item, or a key and an item) to the container that a comprehension builds."""

    _fields = ("container", "values")
    container: ast.expr
    values: list[ast.expr]
    add: Any


class Suspend(_Made, ast.stmt):
    """`target = yield value`."""

    _fields = ("value", "target")
    value: ast.expr
    target: ast.expr | None


class Function(_Made, ast.expr):
    """A lambda, or the function behind a generator expression."""

    _fields = ("definition",)
    definition: ast.FunctionDef


class Class(_Made, ast.expr):
    """Makes a class, whose body has already run in the enclosing frame."""

    _fields = ("bases", "values")
    bases: list[ast.expr]
    values: list[ast.expr]
    name: str
    names: list[str]
    annotations: dict[str, str]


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

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        """A body of plain definitions and assignments runs in place, with variables of its own. Any other stays."""
        if node.keywords or not all(map(_is_simple_member, node.body)):
            return node
        inside, serial = _Desugarer(node.name), next(_serial)
        before: list[Any] = []
        decorators = [_hold(self.visit(one), before) for one in node.decorator_list]
        made = _at(node, Class([_hold(self.visit(one), before) for one in node.bases], []))
        made.name, made.annotations, own = node.name, {}, f"class {serial}"
        names: dict[str, str] = {}
        for member in node.body:
            target = member.targets[0] if isinstance(member, ast.Assign) else getattr(member, "target", None)
            name = inside._mangle(getattr(target or member, "id" if target else "name", ""))
            if isinstance(member, ast.AnnAssign):
                made.annotations[name] = ast.unparse(member.annotation)
            if isinstance(member, ast.FunctionDef):
                wrappers, member.decorator_list = member.decorator_list, []
                value: Any = _at(member, Function(inside.visit(member)))
                _name_the_class(member, own)
                value = _decorated(value, list(map(inside.visit, wrappers)))
            elif name and member.value:  # type: ignore[attr-defined]
                value = inside.visit(member.value)  # type: ignore[attr-defined]
            else:
                continue
            _rename_outside_functions(value, names)
            names[name] = f"{name} {serial}"
            before.append(_at(member, ast.Assign([_store(names[name])], value)))
        made.names, made.values = list(names), [_at(node, _load(name)) for name in names.values()]
        result = ast.Assign([_store(self._mangle(node.name))], _decorated(_at(node, _load(own)), decorators))
        return [*before, _at(node, ast.Assign([_store(own)], made)), _at(node, result)]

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
        result = f"the result {serial}"  # no renamed variable has two spaces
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

    def _lift_yields(self, node: Any) -> Any:
        field = "test" if isinstance(node, ast.If) else "value"
        if not _has_yield(getattr(node, field)):
            return self.generic_visit(node)
        before: list[Any] = []
        after: list[Any] = []
        if isinstance(node, ast.AugAssign):
            if not isinstance(node.target, ast.Name):
                return self.generic_visit(node)
            held = _hold(_at(node.target, _load(node.target.id)), before)
            after, node.target = [_at(node, ast.Assign([node.target], held))], _at(node, _store(held.id))
        setattr(node, field, _without_yields(getattr(node, field), before))
        visited = [*map(self.visit, before), self.generic_visit(node), *map(self.visit, after)]
        return [one for entry in visited for one in (entry if isinstance(entry, list) else [entry])]

    visit_Expr = visit_Assign = visit_AugAssign = visit_Return = visit_If = _lift_yields


def _is_simple_member(node: ast.stmt) -> bool:
    if isinstance(node, (ast.Assign, ast.AnnAssign)):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        return len(targets) == 1 and isinstance(targets[0], ast.Name)
    is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_text or isinstance(node, (ast.FunctionDef, ast.Pass))


def _decorated(value: Any, decorators: list[Any]) -> Any:
    for decorator in reversed(decorators):
        value = _at(value, ast.Call(decorator, [value], []))
    return value


def _name_the_class(method: ast.FunctionDef, variable: str) -> None:
    _rename(method, {"__class__": variable})
    parameters = method.args.posonlyargs + method.args.args
    for node in ast.walk(method) if parameters else ():
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "super" and not node.args:
            node.args = [_at(node, _load(variable)), _at(node, _load(parameters[0].arg))]


def _rename_outside_functions(node: ast.AST, names: dict[str, str]) -> None:
    """A method's body does not see the variables of its class."""
    if isinstance(node, ast.Name):
        node.id = names.get(node.id, node.id)
    for child in ast.iter_child_nodes(node.args if isinstance(node, ast.FunctionDef) else node):
        _rename_outside_functions(child, names)


def _has_yield(node: ast.AST | None) -> bool:
    if node is None or isinstance(node, ast.Lambda):
        return False
    return isinstance(node, (ast.Yield, ast.YieldFrom)) or any(map(_has_yield, ast.iter_child_nodes(node)))


def _hold(value: Any, before: list[Any]) -> Any:
    name = f"held {next(_serial)}"
    before.append(_at(value, ast.Assign([_store(name)], value)))
    return _at(value, _load(name))


def _without_yields(node: Any, before: list[Any]) -> Any:
    """Moves each `yield`, and all that is evaluated ahead of it, into statements. One under a condition stays."""
    if isinstance(node, (ast.Yield, ast.YieldFrom)):
        node.value = _without_yields(node.value or _at(node, ast.Constant(None)), before)
        result = f"sent {next(_serial)}"
        is_plain = isinstance(node, ast.Yield)
        before += [_at(node, Suspend(node.value, _store(result)))] if is_plain else _delegation(node, result)
        return _at(node, _load(result))
    is_in_order = isinstance(node, _IN_ORDER) or (isinstance(node, ast.Compare) and len(node.ops) == 1)
    if not is_in_order or not _has_yield(node):
        return node
    parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, (ast.expr, ast.keyword))]
    last = max(index for index, part in enumerate(parts) if _has_yield(part))
    replaced = {}
    for index, part in enumerate(parts[: last + 1]):
        inner = part.value if isinstance(part, (ast.keyword, ast.Starred)) else part
        value = _without_yields(inner, before)
        replaced[inner] = value if index == last else _hold(value, before)
    return _Replacer(replaced).generic_visit(node)


class _Replacer(ast.NodeTransformer):
    def __init__(self, replaced: dict[Any, Any]) -> None:
        self.replaced = replaced

    def visit(self, node: ast.AST) -> Any:
        return self.replaced.get(node) or self.generic_visit(node)


_IN_ORDER = (ast.BinOp, ast.UnaryOp, ast.Call, ast.Tuple, ast.List, ast.Subscript, ast.Attribute)


def _delegation(node: Any, result: str) -> list[ast.stmt]:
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
