"""What `prelude/messages.py` needs of the evaluator."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from ...prelude import primitives
from .. import calls, residual, sequences
from ..errors import CompileError
from ..registry import intrinsic
from ..values import Dynamic, Value, class_of

if TYPE_CHECKING:
    from ..evaluator import Evaluator


@intrinsic(primitives.warn)
def _warn(ev: Evaluator, message: Value, category: Value, stack_level: Value) -> None:
    category = ev.need(category)  # a filter may raise it
    ev.emit("warnings::warn", message, category, stack_level, errors=frozenset([category]))


@intrinsic(primitives.identify_logger)
def _identify(ev: Evaluator, logger: Value) -> Value:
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
