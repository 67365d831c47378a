"""Turning values into text."""

from __future__ import annotations

import types
from collections.abc import Sequence
from typing import Any

from ...prelude import strings
from ..machine import residual
from ..machine.evaluator import Evaluator
from ..model import types as t
from ..model.values import Dynamic, Value, certainly, class_of, is_a, is_tensor
from . import attributes, calls, natives, operators, sequences


def concatenate(ev: Evaluator, parts: Sequence[Value]) -> Value:
    def join(_: Evaluator) -> str:
        return "".join(certainly(str, ev.need(part)) for part in parts)

    parts = [ev.narrow(part) for part in parts]
    if all(isinstance(part, str) for part in parts):
        return join(ev)
    if len(parts) == 1:
        return parts[0]
    if not any(map(operators.is_runtime, parts)) and sum(type(part) is not str for part in parts) == 1:
        return ev.atomic(join)
    return ev.query("str::join", "", tuple(parts), gives=t.STR)


def render(ev: Evaluator, how: Any, value: Value, *spec: Value) -> Value:
    """`how(value, *spec)`, where `how` is `str`, `repr` or `format`."""
    value, name = ev.narrow(value), how.__name__
    if operators.is_runtime(value) and operators.number_kinds(ev, value):
        is_safe = all(type(one) is str and not one for one in spec)
        return (ev.query if is_safe else ev.emit)(f"py::{name}", value, *spec, gives=t.STR)
    value = ev.need(value)
    method = attributes.class_attribute(ev, class_of(value), f"__{name}__")
    if not is_tensor(value) and natives.is_inert(ev, (value, *spec)):
        return natives.run(ev, how, *residual.concrete(ev, (value, *spec)))
    if type(method) is types.FunctionType and not (is_tensor(value) and how is repr):
        return calls.call(ev, method, (value, *spec))
    return render_natively(ev, method, how, value, *spec)


def render_natively(ev: Evaluator, method: Any, how: Any, value: Value, *spec: Value) -> Value:
    """What the C method that a class has or inherits makes of `value`."""
    if method is object.__format__:
        return calls.call(ev, strings.format_object, (value, *spec))
    if method is object.__str__:
        return render(ev, repr, value)
    if is_a(value, BaseException) and type(value) is not Dynamic:
        return calls.call(ev, strings.show_exception, (value, how is repr))
    if residual.is_builtin_data(ev, value) or is_a(value, BaseException):
        return ev.emit(f"py::{how.__name__}", sequences.detached(ev, value), *spec, gives=t.STR)
    if any(method is cls.__repr__ for cls in (tuple, list, dict)):
        return calls.call(ev, strings.show_container, (value,))
    if type(value) is not Dynamic and (method is object.__repr__ or not ev.heap.is_virtual(value)):
        return natives.run(ev, method, value, *spec)
    raise ev.error(f"a {class_of(value).__name__} cannot be turned into text")
