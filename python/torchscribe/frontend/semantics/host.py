"""Calls to functions that the user has left to Python."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from ..machine import closures, hints, objects, residual
from ..machine.evaluator import Evaluator
from ..model import types as t
from ..model.values import Value
from . import sequences


def _let_go(ev: Evaluator, shape: t.Shape) -> None:
    """Python may switch any flag of an object that it is given."""
    if issubclass(shape.variety.cls, closures.Packed):
        raise ev.error("a function that compiled code defines cannot be given to Python")
    for name, part in list(shape.contents.parts.items()) if shape.contents else ():
        if any(one.variety.constant and one.variety.cls is bool for one in part):
            t.contents_of(shape).widen(name, t.BOOL)


def call(ev: Evaluator, function: Any, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
    annotation = hints.of_function(function).get("return", inspect.Parameter.empty)
    try:
        type_ = t.TENSOR + t.NONE if annotation is inspect.Parameter.empty else hints.type_of(annotation)
    except hints.Unsupported as reason:
        raise ev.error(f"the result of `{function.__qualname__}` needs another annotation: {reason}") from None
    packed = function, sequences.gather(ev, arguments), objects.new_dict(ev, dict(keywords))
    operands, given = zip(*(residual.to_runtime(ev, value) for value in packed), strict=True)
    for shape in t.reachable_shapes(sum(given, t.NEVER)):
        _let_go(ev, shape)
    ev.append("ts::host_call", operands, [result := ev.variable(type_)], residual.ANY_ERROR)
    hints.expect(ev, result, type_, f"`{function.__qualname__}` must return")
    return residual.from_runtime(result)
