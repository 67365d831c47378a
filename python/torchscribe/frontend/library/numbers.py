"""Conversions between numbers, and `math`."""

from __future__ import annotations

import math
import operator
from typing import Any

import torch

from ... import _C
from ...prelude import primitives
from ..machine import residual
from ..machine.evaluator import Evaluator
from ..model import types as t
from ..model.registry import intrinsic, methods
from ..model.values import ABSENT, Dynamic, Value, class_of, is_a, is_tensor
from ..semantics import attributes, calls, conversions, natives, operators

_MATH_RESULTS = {
    **dict.fromkeys(("floor", "ceil", "trunc", "gcd", "lcm", "isqrt", "factorial", "comb", "perm"), t.INT),
    **dict.fromkeys(("isnan", "isinf", "isfinite", "isclose"), t.BOOL),
    "modf": t.fixed_tuple([t.FLOAT, t.FLOAT]),
    "frexp": t.fixed_tuple([t.FLOAT, t.INT]),
}


def _is_runtime(value: Value) -> bool:
    return operators.is_runtime(value) or is_tensor(value)


def _is_object(ev: Evaluator, value: Value) -> bool:
    is_made = ev.heap.is_virtual(value) or (type(value) is Dynamic and value.kind == "object")
    return is_made or is_a(value, torch.Tensor)


def _conversion(cls: type) -> Any:
    def handler(ev: Evaluator, *arguments: Value) -> Value:
        values = [operators.need_or_number(ev, argument) for argument in arguments]
        if values and type(values[0]) is Dynamic and class_of(values[0]) is cls and len(values) == 1:
            return values[0]
        if values and not is_tensor(values[0]) and _is_object(ev, values[0]):
            return operators.call_special(ev, values[0], f"__{cls.__name__}__", (), "a '{}' is not a number")
        if any(map(_is_runtime, values)):
            return ev.emit(f"py::{cls.__name__}", *values, gives=t.SIMPLE[cls])
        return natives.run(ev, cls, *values)

    return handler


for _cls in (int, float, complex):
    intrinsic(_cls, *methods(f"__{_cls.__name__}__", torch._C.TensorBase))(_conversion(_cls))
intrinsic(operator.index, torch.Tensor.__index__)(conversions.as_index)
intrinsic(torch.Tensor.__bool__)(operators.truth)


@intrinsic(round)
def _round(ev: Evaluator, number: Value, ndigits: Value = None) -> Value:
    number, digits = operators.need_or_number(ev, number), () if (ndigits := ev.need(ndigits)) is None else (ndigits,)
    kinds = operators.number_kinds(ev, number)
    if not kinds:
        return operators.call_special(ev, number, "__round__", digits, "type {} doesn't define __round__ method")
    if not any(map(operators.is_runtime, (number, *digits))):
        return natives.run(ev, round, number, *digits)
    results = [t.FLOAT if kind == "float" and digits else t.INT for kind in sorted(kinds)]
    return ev.emit("py::round", number, *digits, gives=t.join(*results))


@intrinsic(primitives.extreme_of_numbers)
def _extreme(ev: Evaluator, name: str, a: Value, b: Value) -> Value:
    """`min` or `max` without a branch, or NotImplemented if these are not run-time numbers."""
    a, b = ev.narrow(a), ev.narrow(b)
    kinds = operators.number_kinds(ev, a), operators.number_kinds(ev, b)
    if not (kinds[0] and kinds[1] and (operators.is_runtime(a) or operators.is_runtime(b))):
        return NotImplemented
    return ev.emit(f"py::{name}", a, b, gives=tuple(s for s in t.NUMBER if s.variety.kind in kinds[0] | kinds[1]))


def _math(function: Any) -> Any:
    name = function.__name__

    def handler(ev: Evaluator, *arguments: Value, **keywords: Value) -> Value:
        values = [operators.need_or_number(ev, operators.unboxed(ev, argument)) for argument in arguments]
        if name in ("fsum", "dist"):
            values = [conversions.to_tuple(ev, value) for value in values]
            is_static = natives.is_inert(ev, tuple(values))
        else:
            is_static = not any(map(_is_runtime, values))
        if is_static or keywords:
            return natives.call(ev, function, values, keywords)
        return ev.emit(f"math::{name}", *values, gives=_MATH_RESULTS.get(name, t.FLOAT))

    return handler


for _function in vars(math).values():
    if callable(_function) and _C.has_primitive(f"math::{_function.__name__}"):
        if _function.__name__ not in ("prod", "isclose"):
            intrinsic(_function)(_math(_function))


def _reflected(name: str, is_reflected: bool) -> Any:
    """`int.__add__` and its like, which the operator protocol tries when the other operand is some object."""

    def handler(ev: Evaluator, number: Value, other: Value) -> Value:
        if not operators.number_kinds(ev, other) and not isinstance(ev.need(other), (int, float)):
            return NotImplemented
        a, b = (residual.plain_number(ev.narrow(value)) for value in (number, other))
        return calls.call(ev, getattr(operator, f"__{name}__"), (b, a) if is_reflected else (a, b))

    return handler


for _name in "add sub mul truediv floordiv mod pow lshift rshift and or xor eq ne lt le gt ge".split():
    intrinsic(*methods(f"__{_name}__", bool, int, float, complex))(_reflected(_name, False))
    intrinsic(*methods(f"__r{_name}__", bool, int, float, complex))(_reflected(_name, True))


def _limits(cls: Any) -> Any:
    def handler(ev: Evaluator, dtype: Value = ABSENT) -> Value:
        dtype = ev.query("tensor::default_dtype", gives=t.DTYPE) if dtype is ABSENT else ev.need(dtype)
        if type(dtype) is not Dynamic:
            return natives.run(ev, cls, dtype)
        ev.emit(f"tensor::{cls.__name__}", dtype, "bits", gives=t.INT)  # raises for the wrong kind of dtype
        return calls.call(ev, primitives.Limits, (cls.__name__, dtype))

    return handler


intrinsic(torch.finfo)(_limits(torch.finfo))
intrinsic(torch.iinfo)(_limits(torch.iinfo))


@intrinsic(primitives.limit)
def _limit(ev: Evaluator, family: str, dtype: Value, name: str) -> Value:
    if not hasattr(getattr(torch, family), name):
        attributes.missing(ev, dtype, name)
    gives = t.STR if name == "dtype" else t.INT if family == "iinfo" or name == "bits" else t.FLOAT
    return ev.emit(f"tensor::{family}", dtype, name, gives=gives)
