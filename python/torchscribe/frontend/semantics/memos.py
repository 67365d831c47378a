"""A library's hand-written caches, which it fills on first use.

If that use lies on only some paths, the cache differs between them, and every later use forks again. So it is filled
for real, as any eager call would fill it, and the evaluation starts over.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ..._installation import is_library_file
from ..machine.evaluator import Evaluator
from ..machine.state import WHOLE
from ..model.signals import Restart
from ..model.values import Dynamic, Entries, Value, is_tensor
from . import natives

_MOST_FILLED = 3  # entries of one cache, since each starts the evaluation over


def fill(ev: Evaluator, function: Any, arguments: Sequence[Value], result: Value) -> None:
    """After a call that emitted nothing, so that it cannot have looked at more of a tensor than its class."""
    if not is_library_file(function.__code__.co_filename) or natives.is_inert(ev, result):
        return
    stored = [
        value
        for place, writes in ev.state.writes.items()
        if place.name is WHOLE and type(held := writes[-1].value) is Entries and not ev.state.holds(place.holder.target)
        for value in held.table.values()
    ]
    if not any(value is result for value in stored):
        return
    arguments = [ev.narrow(value) for value in arguments]
    is_stand_in = [type(value) is Dynamic and is_tensor(value) for value in arguments]
    is_known = all(is_tensor(value) or natives.is_inert(ev, value) for value in arguments)
    if is_known and not any(map(ev.heap.is_virtual, arguments)) and ev.state.memos_filled[function] < _MOST_FILLED:
        ev.state.memos_filled[function] += 1
        natives.run(ev, function, *(torch.empty(0) if flag else one for flag, one in zip(is_stand_in, arguments)))
        raise Restart
