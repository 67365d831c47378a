"""Calls to functions that the user has left to Python."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from ..machine import hints, objects, residual
from ..machine.evaluator import Evaluator
from ..model import types as t
from ..model.values import Value
from . import sequences


def call(ev: Evaluator, function: Any, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
    annotation = hints.of_function(function).get("return", inspect.Parameter.empty)
    try:
        type_ = t.TENSOR + t.NONE if annotation is inspect.Parameter.empty else hints.type_of(annotation)
    except hints.Unsupported as reason:
        raise ev.error(f"the result of `{function.__qualname__}` needs another annotation: {reason}") from None
    packed = function, sequences.gather(ev, arguments), objects.new_dict(ev, dict(keywords))
    operands = [residual.to_runtime(ev, value)[0] for value in packed]
    ev.append("ts::host_call", operands, [result := ev.variable(type_)], residual.ANY_ERROR)
    hints.expect(ev, result, type_, f"`{function.__qualname__}` must return")
    return residual.from_runtime(result)
