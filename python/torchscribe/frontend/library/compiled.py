"""The methods and state of a program that is compiled already."""

from __future__ import annotations

from typing import Any

from ... import _C
from ...prelude import primitives
from ..machine.evaluator import Evaluator
from ..machine.linking import Link
from ..model.registry import intrinsic
from ..model.values import ABSENT, Value, certainly


def _link(ev: Evaluator, program: Value) -> Link:
    return ev.state.link(certainly(_C.Program, ev.need(program)))


@intrinsic(primitives.call_linked)
def _call(ev: Evaluator, method: Any, /, *arguments: Value, **keywords: Value) -> Value:
    method = ev.need(method)
    return ev.state.link(method._program).call(ev, method, arguments, keywords)


@intrinsic(primitives.read_linked)
def _read(ev: Evaluator, program: Any, index: Value) -> Value:
    held = _link(ev, program).read(ev, certainly(int, ev.need(index)))
    return ev.or_else(held, lambda: ev.throw(AttributeError, "this attribute of a compiled module is not set"))


@intrinsic(primitives.is_absent_in_linked)
def _is_absent(ev: Evaluator, program: Any, index: Value) -> Value:
    link, index = _link(ev, program), certainly(int, ev.need(index))
    return link.may_be_absent(index) and ev.split(link.read(ev, index), lambda held: held is ABSENT)


@intrinsic(primitives.write_linked)
def _write(ev: Evaluator, program: Any, index: Value, value: Value) -> None:
    _link(ev, program).write(ev, certainly(int, ev.need(index)), value)
