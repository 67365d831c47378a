"""`==` and the orderings, `is` and `in`."""

from __future__ import annotations

import math
import operator
import types

from ...prelude import containers, primitives
from ..machine import devices, residual
from ..machine.evaluator import Evaluator
from ..model import types as t
from ..model.registry import TENSOR_OPERATORS
from ..model.values import ABSENT, ATOMS, Choice, Dynamic, Tag, Value, certainly, class_of, is_tensor, leaves
from . import attributes, calls, natives, operators

_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}
_SINGLETON_KINDS = ("bool", "dtype", "layout", "memory_format", "ellipsis")
_SCALAR_KINDS = (*_SINGLETON_KINDS, "int", "float", "complex", "str", "device")


def compare(ev: Evaluator, name: str, left: Value, right: Value) -> Value:
    if type(left) in ATOMS and type(right) in ATOMS:
        return natives.run(ev, getattr(operator, name), left, right)
    return ev.atomic(_compare, name, left, right)


def _is_scalar(value: Value) -> bool:
    return type(value) in ATOMS or (type(value) is Dynamic and value.kind in _SCALAR_KINDS)


def _is_free_of_tensors(ev: Evaluator, value: Choice) -> bool:
    return (
        value.whole is not None
        and residual.is_builtin_data(ev, value)
        and not any(map(is_tensor, leaves(value, ev.narrow)))
    )


def _compare(ev: Evaluator, name: str, left: Value, right: Value) -> Value:
    left, right = operators.beside_tensors(ev, ev.narrow(left), ev.narrow(right))
    if name in ("eq", "ne") and all(
        type(value) is Choice and _is_free_of_tensors(ev, value) for value in (left, right)
    ):
        return _emit(ev, name, left, right)
    left, right = (
        value if is_tensor(value) or operators.number_kinds(ev, value) else operators.need_or_number(ev, value)
        for value in (left, right)
    )
    numbers = [bool(operators.number_kinds(ev, value)) for value in (left, right)]
    if all(numbers) and (operators.is_runtime(left) or operators.is_runtime(right)):
        return _emit(ev, name, left, right)
    if is_tensor(left) and (numbers[1] or is_tensor(right)):
        return TENSOR_OPERATORS[name](ev, left, right)
    if is_tensor(right) and numbers[0]:
        return TENSOR_OPERATORS[_MIRRORED[name]](ev, right, left)
    left, right = ev.need(left), ev.need(right)
    if all(numbers) or (type(left) in ATOMS and type(right) in ATOMS):
        return natives.run(ev, getattr(operator, name), left, right)
    if _is_scalar(left) and _is_scalar(right):
        if class_of(left) is class_of(right):
            return _emit(ev, name, left, right)
        attempts = []
    else:
        attempts = [(left, f"__{name}__", right), (right, f"__{_MIRRORED[name]}__", left)]
        if class_of(left) is not class_of(right) and issubclass(class_of(right), class_of(left)):
            attempts.reverse()

    def by_default() -> Value:
        if name not in ("eq", "ne"):
            names = f"'{class_of(left).__name__}' and '{class_of(right).__name__}'"
            ev.throw(TypeError, f"'{name}' not supported between instances of {names}")
        result = identical(ev, left, right)
        return result if name == "eq" else operators.negate(ev, result)

    return operators.first_implemented(ev, attempts, by_default)


def _within_reach(ev: Evaluator, value: Value, other: Value) -> Value:
    """To a compiled int, one of over 64 bits compares as an infinity does."""
    if (
        type(value) is int
        and value.bit_length() > 64
        and {*(operators.number_kinds(ev, other) or [""])} <= {"int", "bool"}
    ):
        return math.inf if value > 0 else -math.inf
    return value


def _emit(ev: Evaluator, name: str, left: Value, right: Value) -> Value:
    left, right = _within_reach(ev, left, right), _within_reach(ev, right, left)
    if name not in ("eq", "ne"):
        are_real = all("complex" not in (operators.number_kinds(ev, one) or ["complex"]) for one in (left, right))
        return ev.emit(f"py::{name}", left, right, gives=t.BOOL, errors=frozenset(() if are_real else [TypeError]))
    result = certainly(Dynamic, ev.query(f"py::{name}", left, right, gives=t.BOOL))
    for subject, other in ((left, right), (right, left)):
        if type(subject) is Dynamic and type(other) is class_of(subject) and len(subject.var.type) == 1:
            result.var.implies = {name == "eq": {Tag(subject.var): frozenset([other])}}
            devices.note_test(ev, subject, [other], result, name == "eq")
    return result


def identical(ev: Evaluator, left: Value, right: Value) -> Value:
    return ev.atomic(_identical, left, right)


def _identical(ev: Evaluator, left: Value, right: Value) -> Value:
    left, right = ev.need(left), ev.need(right)
    if type(right) is Dynamic and type(left) is not Dynamic:
        left, right = right, left
    if type(left) is not Dynamic:
        if type(left) in (int, str) or (type(left) is tuple and not left):  # CPython shares these
            return type(left) is type(right) and left == right
        if left is right is primitives.GRAD_FN:
            raise ev.error("a `grad_fn` can be compared with None only")
        if is_tensor(left) and is_tensor(right):
            ev.state.ties.note_identity(left)
            ev.state.ties.note_identity(right)
        return left is right
    if left.kind == "error class":
        if not isinstance(right, type) or not issubclass(right, BaseException):
            return False
        return residual.from_runtime(residual.matches(ev, left.var, ("class", right, "object")))
    if type(right) is Dynamic and right.var is left.var:
        return True
    if is_tensor(left) and is_tensor(right):
        return ev.query("py::is", left, right, gives=t.BOOL)
    is_error = "error" in (left.kind, getattr(right, "kind", None) if type(right) is Dynamic else None)
    if class_of(left) is not class_of(right) and not is_error:
        return False
    if left.kind in (*_SINGLETON_KINDS, "int", "str"):
        return _emit(ev, "eq", left, right)
    if left.kind in ("float", "complex", "tuple", "slice", "device"):
        raise ev.error(f"`is` between run-time values of type {left.kind} is not supported")
    # An object that is still virtual has not been given to anything at run time.
    return type(right) is Dynamic and ev.query("py::is", left, right, gives=t.BOOL)


def contains(ev: Evaluator, container: Value, item: Value) -> Value:
    def on(one: Value) -> Value:
        method = attributes.special_method(ev, one, "__contains__")
        if method is ABSENT:
            method = types.MethodType(containers.search, one) if one is not None else None
        if method is None:
            ev.throw(TypeError, "argument of type 'NoneType' is not iterable")
        return operators.truth(ev, calls.call(ev, method, (item,)))

    return ev.split(container, on)
