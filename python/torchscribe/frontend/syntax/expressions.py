"""One function for each kind of expression."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

from ..machine import objects, walker
from ..machine.evaluator import Evaluator
from ..model import frames
from ..model.frames import CELLS, CODE, DEFAULTS, GLOBALS, KEYWORD_DEFAULTS
from ..model.heap import ATTRIBUTES
from ..model.signals import Exit
from ..model.values import Closure, Entries, Spread, Super, Value, class_of
from ..semantics import attributes, calls, comparisons, conversions, finalising, operators, sequences, text
from ..source.desugar import Comprehension, Function
from . import variables

BINARY: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.MatMult: "matmul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
}
_UNARY: dict[type, str] = {ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"}
_ORDERINGS: dict[type, str] = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}


def test(ev: Evaluator, node: ast.expr) -> tuple[list[Exit], list[Exit]]:
    """The paths on which a condition holds, and those on which it does not. Each knows how it got there."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        false, true = test(ev, node.operand)
        return true, false
    if not isinstance(node, ast.BoolOp):
        value = walker.evaluate(ev, node)
        ev.frame.node = node
        return ev.partition(operators.truth(ev, value))
    is_and = isinstance(node.op, ast.And)
    undecided = [Exit("normal", None, ev.path, None)]
    decided: list[Exit] = []
    for operand in node.values:
        outcome = ev.resume(undecided, lambda _: test(ev, operand))  # noqa: B023
        true, false = outcome[0].value if outcome else ([], [])
        undecided, decided = (true, decided + false) if is_and else (false, decided + true)
        if not undecided:
            break
    return (undecided, decided) if is_and else (decided, undecided)


def choose(ev: Evaluator, condition: ast.expr, if_true: Callable[[], Value], if_false: Callable[[], Value]) -> Value:
    true, false = test(ev, condition)
    if not true or not false:
        ev.join(true or false)
        return if_true() if true else if_false()
    return ev.join(ev.resume(true, lambda _: if_true()) + ev.resume(false, lambda _: if_false()))


def _boolean(ev: Evaluator, node: ast.BoolOp, index: int = 0) -> Value:
    value = walker.evaluate(ev, node.values[index])
    if index == len(node.values) - 1:
        return value
    ev.frame.node = node.values[index]
    sides = [lambda: _boolean(ev, node, index + 1), lambda: ev.narrow(value)]
    return ev.branch(operators.truth(ev, value), *(sides if isinstance(node.op, ast.And) else reversed(sides)))


def _binary(ev: Evaluator, node: ast.BinOp) -> Value:
    left, right = walker.evaluate(ev, node.left), walker.evaluate(ev, node.right)
    ev.frame.node = node
    return operators.binary(ev, BINARY[type(node.op)], left, right)


def _unary(ev: Evaluator, node: ast.UnaryOp) -> Value:
    value = walker.evaluate(ev, node.operand)
    ev.frame.node = node
    if isinstance(node.op, ast.Not):
        return operators.negate(ev, operators.truth(ev, value))
    return operators.unary(ev, _UNARY[type(node.op)], value)


def _compare(ev: Evaluator, node: ast.Compare, index: int = 0, left: Value = None) -> Value:
    left = left if index else walker.evaluate(ev, node.left)
    right, op = walker.evaluate(ev, node.comparators[index]), type(node.ops[index])
    ev.frame.node = node
    if op in _ORDERINGS:
        result = comparisons.compare(ev, _ORDERINGS[op], left, right)
    elif op in (ast.Is, ast.IsNot):
        result = comparisons.identical(ev, left, right)
    else:
        result = comparisons.contains(ev, right, left)
    if op in (ast.IsNot, ast.NotIn):
        result = operators.negate(ev, result)
    if index == len(node.ops) - 1:
        return result
    return ev.branch(operators.truth(ev, result), lambda: _compare(ev, node, index + 1, right), lambda: result)


def _attribute(ev: Evaluator, node: ast.Attribute) -> Value:
    subject = walker.evaluate(ev, node.value)
    ev.frame.node = node
    return attributes.get(ev, subject, node.attr)


def _subscript(ev: Evaluator, node: ast.Subscript) -> Value:
    subject, key = walker.evaluate(ev, node.value), walker.evaluate(ev, node.slice)
    ev.frame.node = node
    return operators.get_item(ev, subject, key)


def evaluate_all(ev: Evaluator, nodes: Sequence[ast.expr]) -> list[Value]:
    """The values of arguments or of a display. A starred one stays a `Spread` until its length is certain."""
    values: list[Value] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            iterable = walker.evaluate(ev, node.value)
            ev.frame.node = node
            spread = conversions.to_tuple(ev, iterable)
            values += spread if type(spread) is tuple else [Spread(spread)]
        else:
            values.append(walker.evaluate(ev, node))
    return values


def _call(ev: Evaluator, node: ast.Call) -> Value:
    scope = finalising.scope(ev)
    callee = walker.evaluate(ev, node.func)
    arguments = evaluate_all(ev, node.args)
    keywords = []
    for keyword in node.keywords:
        value = walker.evaluate(ev, keyword.value)
        if keyword.arg is None and class_of(value) is not dict:
            ev.frame.node = keyword.value
            value = calls.call(ev, dict, (value,))
        keywords.append((keyword.arg, value))
    ev.frame.node = node
    if callee is super and not arguments:
        return _implicit_super(ev)
    if keywords or Spread in map(type, arguments):
        result = ev.atomic(_call_with_stars, callee, arguments, keywords)
    else:
        result = calls.call(ev, callee, arguments)
    return finalising.release(ev, scope, (callee, *arguments, *keywords), result)


def _call_with_stars(ev: Evaluator, callee: Value, arguments: list[Value], named: list[tuple[Any, Value]]) -> Value:
    keywords: dict[str, Value] = {}
    for name, value in named:
        if name is None and not isinstance(value := ev.need(value), dict):
            raise ev.error("the keys of a `**` argument must be known at compile time")
        for key, item in objects.entries(ev, value).items() if name is None else [(name, value)]:
            if key in keywords or not isinstance(key, str):
                ev.throw(TypeError, f"got multiple values for keyword argument '{key}', or one that is no string")
            keywords[key] = item
    return calls.call(ev, callee, sequences.splice(ev, arguments), keywords)


def _implicit_super(ev: Evaluator) -> Value:
    frame = ev.frame
    if "__class__" not in frame.cells or not frame.code.positional:
        ev.throw(RuntimeError, "super(): no arguments")
    instance = variables.load_name(ev, ast.copy_location(ast.Name(frame.code.positional[0]), frame.node))
    return Super(objects.load(ev, frame.cells["__class__"]), instance)


def _tuple(ev: Evaluator, node: Any) -> Value:
    values = evaluate_all(ev, node.elts)
    ev.frame.node = node
    return ev.atomic(sequences.gather, values) if Spread in map(type, values) else tuple(values)


def _display(ev: Evaluator, node: ast.List | ast.Set) -> Value:
    values = _tuple(ev, node)
    if isinstance(node, ast.List) and type(values) is tuple:
        return objects.new_list(ev, values)
    return calls.call(ev, list if isinstance(node, ast.List) else set, (values,))


def _dict(ev: Evaluator, node: ast.Dict) -> Value:
    made = objects.new_dict(ev, {})
    for key, value in zip(node.keys, node.values, strict=True):
        parts = [walker.evaluate(ev, part) for part in (key, value) if part]
        ev.frame.node = node
        calls.call(ev, dict.__setitem__ if key else dict.update, (made, *parts))
    return made


def _formatted(ev: Evaluator, node: ast.FormattedValue) -> Value:
    value = walker.evaluate(ev, node.value)
    spec = walker.evaluate(ev, node.format_spec) if node.format_spec else ""
    if node.conversion >= 0:
        value = calls.call(ev, {"s": str, "r": repr, "a": ascii}[chr(node.conversion)], (value,))
    return calls.call(ev, format, (value, spec))


def _joined(ev: Evaluator, node: ast.JoinedStr) -> Value:
    parts = []
    for part in node.values:
        ev.frame.node = node
        parts.append(walker.evaluate(ev, part))
    return text.concatenate(ev, parts)


def _named(ev: Evaluator, node: ast.NamedExpr) -> Value:
    value = walker.evaluate(ev, node.value)
    variables.store_name(ev, node.target.id, value)
    return value


def _comprehension(ev: Evaluator, node: Comprehension) -> Value:
    frame = ev.frame
    if captured := sorted(node.names & frame.code.cells):
        frame.cells = frame.cells | {name: objects.new_cell(ev) for name in captured}
    walker.run_block(ev, node.body)
    return ev.read(frame.record, node.result)


def make_closure(ev: Evaluator, node: ast.FunctionDef) -> Value:
    frame = ev.frame
    code = frame.code.inner[node]
    defaults = tuple(walker.evaluate(ev, default) for default in node.args.defaults)
    pairs = zip(code.keyword_only, node.args.kw_defaults, strict=True)
    slots = {
        CODE: code,
        GLOBALS: frames.shared_globals(frame.globals),
        CELLS: tuple((name, cell) for name, cell in frame.cells.items() if name in code.free),
        DEFAULTS: defaults,
        KEYWORD_DEFAULTS: tuple((name, walker.evaluate(ev, default)) for name, default in pairs if default),
        ATTRIBUTES: Entries({}),
    }
    return ev.heap.allocate(Closure(), slots)


walker.FORMS |= {
    ast.Constant: lambda ev, node: node.value,
    ast.Name: variables.load_name,
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.Slice: lambda ev, node: slice(
        *(part and walker.evaluate(ev, part) for part in (node.lower, node.upper, node.step))
    ),
    ast.Call: _call,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: _boolean,
    ast.Compare: _compare,
    ast.IfExp: lambda ev, n: choose(
        ev, n.test, lambda: walker.evaluate(ev, n.body), lambda: walker.evaluate(ev, n.orelse)
    ),
    ast.Tuple: _tuple,
    ast.List: _display,
    ast.Set: _display,
    ast.Dict: _dict,
    ast.JoinedStr: _joined,
    ast.FormattedValue: _formatted,
    ast.NamedExpr: _named,
    Comprehension: _comprehension,
    Function: lambda ev, node: make_closure(ev, node.definition),
}
