"""The methods and state of a program that is compiled already."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...prelude import primitives
from ..registry import intrinsic
from ..values import ABSENT, Value

if TYPE_CHECKING:
    from ..evaluator import Evaluator


@intrinsic(primitives.call_linked)
def _call(ev: Evaluator, method: Any, /, *arguments: Value, **keywords: Value) -> Value:
    method = ev.need(method)
    return ev.state.link(method._program).call(ev, method, arguments, keywords)


@intrinsic(primitives.read_linked)
def _read(ev: Evaluator, program: Any, index: Value) -> Value:
    held = ev.state.link(ev.need(program)).read(ev, ev.need(index))
    return ev.or_else(held, lambda: ev.throw(AttributeError, "this attribute of a compiled module is not set"))


@intrinsic(primitives.is_absent_in_linked)
def _is_absent(ev: Evaluator, program: Any, index: Value) -> Value:
    link, index = ev.state.link(ev.need(program)), ev.need(index)
    return link.may_be_absent(index) and ev.split(link.read(ev, index), lambda held: held is ABSENT)


@intrinsic(primitives.write_linked)
def _write(ev: Evaluator, program: Any, index: Value, value: Value) -> None:
    ev.state.link(ev.need(program)).write(ev, ev.need(index), value)
