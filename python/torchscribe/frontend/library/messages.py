"""What `prelude/messages.py` needs of the evaluator."""

from __future__ import annotations

import logging
from typing import Any

from ...prelude import primitives
from ..machine import residual
from ..machine.evaluator import Evaluator
from ..model.registry import intrinsic
from ..model.values import Dynamic, Value, class_of
from ..semantics import calls, sequences
from ..source.errors import CompileError


@intrinsic(primitives.warn)
def _warn(ev: Evaluator, message: Value, category: Any, stack_level: Value) -> None:
    category = ev.need(category)  # a filter may raise it
    ev.emit("warnings::warn", message, category, stack_level, errors=frozenset([category]))


@intrinsic(primitives.identify_logger)
def _identify(ev: Evaluator, logger: Any) -> Value:
    logger = ev.need(logger)
    if ev.heap.is_virtual(logger):
        raise ev.error("this logger was made by compiled code", "get it from `logging.getLogger`")
    return None if logger is logging.root or logging.root.manager.loggerDict.get(logger.name) is logger else logger


@intrinsic(primitives.for_message)
def _for_message(ev: Evaluator, value: Value) -> Value:
    """Data stays data. Anything else becomes its text, and a message is no reason to refuse a program."""
    if residual.is_builtin_data(ev, value):
        return sequences.detached(ev, value)
    value, mark = ev.need(value), ev.mark()
    try:
        return calls.call(ev, str, (value,))
    except CompileError:
        ev.roll_back(mark)
    is_real = type(value) is class_of(value) and type(value) is not Dynamic and not ev.heap.is_virtual(value)
    return str(value) if is_real and not isinstance(value, tuple) else f"<{class_of(value).__name__}>"
