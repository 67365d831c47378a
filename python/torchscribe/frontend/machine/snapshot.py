"""What a program reads of the world outside it.

Globals and plain attributes are baked in, and noted for `torchscribe inspect`. What belongs to a thread is read
at the call.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

import torch

from ..._installation import is_library_file
from ..._objects import MODULE_FIELDS
from ..._services import ThreadValue
from ..model import types as t
from ..model.values import ABSENT, Value, same
from . import hints, residual
from .evaluator import Evaluator

_NOT_SET = t.SIMPLE[types.EllipsisType]


@functools.lru_cache(maxsize=4096)
def _is_users(file: Any) -> bool:
    return type(file) is str and not is_library_file(file)


def _is_users_code(ev: Evaluator) -> bool:
    return ev.frame is not None and not ev.frame.code.is_hidden and _is_users(ev.frame.code.file.name)


def note_global(ev: Evaluator, namespace: dict[str, Any], name: str) -> None:
    value = namespace.get(name, len)
    is_data = not callable(value) and not isinstance(value, (types.ModuleType, torch.Tensor))
    if is_data and _is_users_code(ev) and (namespace is ev.frame.globals or _is_users(namespace.get("__file__"))):
        ev.state.snapshot.add(f"global {namespace.get('__name__')}.{name}")


def note_attribute(ev: Evaluator, subject: Any, name: str, value: Value) -> None:
    if value is not ABSENT and name not in MODULE_FIELDS and not isinstance(value, torch.Tensor):
        ev.state.attributes_read.add((id(subject), name))


def of_this_thread(ev: Evaluator, holder: Any, name: str, read: Callable[[], Any], held: Value) -> Value:
    """`held` is what the evaluator has for it, and `read` gives the calling thread's value, or `...` for none."""
    present = read()
    if not same(ev.narrow(held), ABSENT if present is ... else present):
        return held  # the program has set it
    is_live = type(present) in (bool, int, float, str) and _is_users_code(ev)
    is_live = is_live and id(holder) not in ev.state.written_locals
    source = ThreadValue(name, read, None if is_live else ThreadValue.Assumption(present))
    source = ev.state.thread_values.setdefault((id(holder), name, is_live), source)
    type_ = (hints.REAL if type(present) is float else t.SIMPLE[type(present)]) + _NOT_SET if is_live else t.NONE
    ev.append(
        "ts::thread_value", [ev.state.symbol(source), present if is_live else None], [found := ev.variable(type_)]
    )
    if not is_live:
        return held
    hints.expect(ev, found, type_, f"{name} must be")
    is_missing = residual.from_runtime(residual.matches(ev, found, "ellipsis"))
    return ev.branch(is_missing, lambda: ABSENT, lambda: residual.from_runtime(found, type_[:-1]))
