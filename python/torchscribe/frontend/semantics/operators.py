"""Arithmetic, truth and subscripts."""

from __future__ import annotations

import operator
from typing import Any

from ..._boxes import overrides_torch
from ...prelude.arrays import Array
from ..machine import residual
from ..machine.evaluator import Evaluator
from ..model import types as t
from ..model.registry import TENSOR_OPERATORS
from ..model.signals import Undecided
from ..model.values import ABSENT, ATOMS, Choice, Dynamic, Tag, Value, class_of, is_tensor, leaves
from . import attributes, calls, natives

_PYTHON_NUMBERS = (bool, int, float, complex)
_RANKS = {cls.__name__: rank for rank, cls in enumerate(_PYTHON_NUMBERS)}
_OF_ALL_REALS = ("add", "sub", "mul", "truediv", "floordiv", "mod")
_ARITHMETIC_ERRORS = frozenset((OverflowError, ZeroDivisionError))
_BY_RANK = (t.BOOL, t.INT, t.FLOAT, t.COMPLEX)


def number_kinds(ev: Evaluator, value: Value) -> set[str] | None:
    """The kinds of number that a value may be, or None if it may be something else."""
    kinds = set()
    for leaf in leaves(value, ev.narrow):
        kind = leaf.kind if type(leaf) is Dynamic else type(residual.plain_number(leaf)).__name__
        if kind not in _RANKS or (type(leaf) is not Dynamic and hasattr(leaf, "_value_")):
            return None
        kinds.add(kind)
    return kinds


def is_runtime(value: Value) -> bool:
    """Whether a narrowed value is held by a variable. A choice among constants is better decided than computed on."""
    if type(value) is Choice:
        return value.whole is not None or any(is_runtime(option) for _, option in value.alternatives)
    return type(value) is Dynamic


def need_or_number(ev: Evaluator, value: Value) -> Value:
    """Like `Evaluator.need`, but the kinds of a run-time number stay together: the interpreter tells them apart."""
    value = ev.narrow(value)
    if type(value) is not Choice or (is_runtime(value) and number_kinds(ev, value)):
        return value
    numbers = [keys for keys, option in value.alternatives if is_runtime(option) and number_kinds(ev, option)]
    if len(numbers) > 1:
        others = [keys for keys, _ in value.alternatives if keys not in numbers]
        raise Undecided(value.tag, [frozenset().union(*numbers), *others])
    return ev.need(value)


def unboxed(ev: Evaluator, value: Value) -> Value:
    """The number for a NumPy scalar that depends on the inputs, as PyTorch reads it. Any other value is itself."""
    if not any(class_of(leaf) is Array for leaf in leaves(value, ev.narrow)):
        return value
    return ev.split(value, lambda one: calls.call(ev, Array._as_number, (one,)) if class_of(one) is Array else one)


def beside_tensors(ev: Evaluator, left: Value, right: Value) -> tuple[Value, Value]:
    return unboxed(ev, left) if is_tensor(right) else left, unboxed(ev, right) if is_tensor(left) else right


def _result_type(name: str, left: set[str], right: set[str], exponent: Value) -> t.Type:
    results = []
    for a in sorted(left):
        for b in sorted(right):
            rank = max(_RANKS[a], _RANKS[b], name not in ("and", "or", "xor"), 2 * (name == "truediv"))
            results.append(_BY_RANK[rank])
            if name == "pow" and rank == 1 and not (type(exponent) is int and exponent >= 0):
                results.append(t.FLOAT)
            elif name == "pow" and b == "float" and not (type(exponent) is float and exponent.is_integer()):
                results.append(t.COMPLEX)
    return t.join(*results)


def binary(ev: Evaluator, name: str, left: Value, right: Value, in_place: bool = False) -> Value:
    if type(left) in ATOMS and type(right) in ATOMS:
        return natives.run(ev, getattr(operator, f"__{name}__"), left, right)
    return ev.atomic(_binary, name, left, right, in_place)


def _binary(ev: Evaluator, name: str, left: Value, right: Value, in_place: bool) -> Value:
    left, right = beside_tensors(ev, ev.narrow(left), ev.narrow(right))
    kinds = number_kinds(ev, left), number_kinds(ev, right)
    if kinds[0] and kinds[1] and name != "matmul":
        if is_runtime(left) or is_runtime(right):
            is_typed = name in _OF_ALL_REALS and "complex" not in kinds[0] | kinds[1]
            gives = _result_type(name, kinds[0], kinds[1], right)
            return ev.emit(f"py::{name}", left, right, gives=gives, errors=_ARITHMETIC_ERRORS if is_typed else None)
        return natives.run(ev, getattr(operator, f"__{name}__"), ev.need(left), ev.need(right))
    left, right = (
        value if kind else need_or_number(ev, value) for value, kind in zip((left, right), kinds, strict=True)
    )
    if (is_tensor(left) or kinds[0]) and (is_tensor(right) or kinds[1]):
        return TENSOR_OPERATORS[name](ev, left, right, in_place)
    left, right = ev.need(left), ev.need(right)
    attempts = [(left, f"__{name}__", right)]
    if class_of(left) is not class_of(right):
        attempts.insert(0 if overrides(ev, right, left, f"__r{name}__") else 1, (right, f"__r{name}__", left))
    if in_place:
        attempts.insert(0, (left, f"__i{name}__", right))
    message = f"unsupported operand type(s) for {name}: '{class_of(left).__name__}' and '{class_of(right).__name__}'"
    return first_implemented(ev, attempts, lambda: ev.throw(TypeError, message))


def overrides(ev: Evaluator, subject: Value, other: Value, name: str) -> bool:
    ours, theirs = class_of(subject), class_of(other)
    methods = [attributes.class_attribute(ev, cls, name) for cls in (ours, theirs)]
    return issubclass(ours, theirs) and methods[0] is not methods[1]


def first_implemented(ev: Evaluator, attempts: list[tuple[Value, str, Value]], otherwise: Any) -> Value:
    if not attempts:
        return otherwise()
    subject, name, other = attempts[0]
    method = attributes.special_method(ev, subject, name)
    if method is ABSENT:
        return first_implemented(ev, attempts[1:], otherwise)
    if is_tensor(subject) and not is_tensor_operand(ev, other):
        return first_implemented(ev, attempts[1:], otherwise)
    result = calls.call(ev, method, (other,))
    if any(leaf is NotImplemented for leaf in leaves(result, ev.narrow)):
        return ev.split(result, lambda r: first_implemented(ev, attempts[1:], otherwise) if r is NotImplemented else r)
    return result


def unary(ev: Evaluator, name: str, value: Value) -> Value:
    value = ev.narrow(value)
    if is_runtime(value) and (kinds := number_kinds(ev, value)):
        ranks = (2 if name == "abs" and kind == "complex" else max(1, _RANKS[kind]) for kind in sorted(kinds))
        return ev.emit(f"py::{name}", value, gives=t.join(*(_BY_RANK[rank] for rank in ranks)))
    if type(value) is Choice:
        return ev.split(value, lambda one: unary(ev, name, one))
    return call_special(ev, value, f"__{name}__", (), f"bad operand type for {name}: '{{}}'")


def call_special(ev: Evaluator, subject: Value, name: str, arguments: tuple[Value, ...], complaint: str) -> Value:
    def on(one: Value) -> Value:
        method = attributes.special_method(ev, one, name)
        if method is ABSENT:
            ev.throw(TypeError, complaint.format(class_of(one).__name__))
        return calls.call(ev, method, arguments)

    return ev.split(subject, on)


def truth(ev: Evaluator, value: Value) -> Value:
    """`bool(value)`: a static bool, a run-time one, or a choice among those."""
    if type(value) is bool:
        return value
    return ev.split(value, lambda one: _truth(ev, one))


def _truth(ev: Evaluator, value: Value) -> Value:
    if type(value) in ATOMS:
        return bool(value)
    if type(value) is Dynamic and value.kind == "bool":
        return value
    if is_tensor(value):
        return ev.emit("py::bool", value, gives=t.BOOL)
    if type(value) is Dynamic and value.kind in ("int", "float", "complex", "str"):
        return ev.query("py::bool", value, gives=t.BOOL)
    for name in ("__bool__", "__len__"):
        if (method := attributes.special_method(ev, value, name)) is not ABSENT:
            return truth(ev, calls.call(ev, method))
    return True


def negate(ev: Evaluator, condition: Value) -> Value:
    """`not` of a bool. A run-time one stays the tag of a choice, so that a branch on either decides both."""
    if type(condition) is Dynamic:
        return Choice(Tag(condition.var), [(frozenset([answer]), not answer) for answer in (True, False)])
    if type(condition) is Choice:
        return Choice(condition.tag, [(keys, negate(ev, option)) for keys, option in condition.alternatives])
    return not condition


def get_item(ev: Evaluator, subject: Value, key: Value) -> Value:
    if isinstance(subject, type) and attributes.class_attribute(ev, type(subject), "__getitem__") is ABSENT:
        return natives.run(ev, operator.getitem, subject, key)  # a generic alias
    return call_special(ev, subject, "__getitem__", (key,), "'{}' object is not subscriptable")


def set_item(ev: Evaluator, subject: Value, key: Value, value: Value) -> None:
    """Sets an item, or deletes it if `value` is ABSENT."""
    if value is ABSENT:
        call_special(ev, subject, "__delitem__", (key,), "'{}' object doesn't support item deletion")
    else:
        call_special(ev, subject, "__setitem__", (key, value), "'{}' object does not support item assignment")


def is_tensor_operand(ev: Evaluator, value: Value) -> bool:
    if class_of(value) is Array or type(value).__module__ == "numpy" and not number_kinds(ev, value):
        raise ev.error("arithmetic between a tensor and a NumPy array is not supported")
    is_taken = is_tensor(value) or overrides_torch(class_of(value))
    return is_taken or isinstance(value, (int, float)) or bool(number_kinds(ev, value))
