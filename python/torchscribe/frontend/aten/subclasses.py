"""A module's tensors that only wrap others, as torchao's do. Their `__torch_function__` compiles like any Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..machine import objects
from ..machine.evaluator import Evaluator
from ..machine.wrappers import is_wrapper
from ..model.values import Value
from ..semantics import attributes, calls


def among(arguments: Sequence[Value], keywords: dict[str, Value]) -> bool:
    return any(map(is_wrapper, (*arguments, *keywords.values())))


def call(ev: Evaluator, function: Any, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
    wrappers = [value for value in (*arguments, *keywords.values()) if is_wrapper(value)]
    classes = tuple(dict.fromkeys(map(type, wrappers)))
    if len(classes) > 1:
        raise ev.error("this call mixes tensors of several subclasses")
    handler = attributes.get(ev, wrappers[0], "__torch_function__")
    return calls.call(ev, handler, (function, classes, tuple(arguments), objects.new_dict(ev, dict(keywords))))
