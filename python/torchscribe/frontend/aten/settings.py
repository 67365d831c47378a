"""Reads of PyTorch's own settings. They happen at the call, and the runtime optimises for each value that it meets."""

from __future__ import annotations

from typing import Any

import torch.utils._device

from ... import _settings
from ..machine import devices, residual
from ..machine.evaluator import Evaluator
from ..model import types as t
from ..model.graph import Node, Var
from ..model.signals import PathEnded
from ..model.values import Value
from ..semantics import comparisons

FACTORIES = frozenset(function.__name__ for function in torch.utils._device._device_constructors())
"""The functions of `torch` that obey the default device."""


def default_device(ev: Evaluator) -> Value:
    return ev.query("mode::setting", "default_device", None, gives=t.DEVICE + t.NONE)


def read(ev: Evaluator, name: str) -> Value:
    present = _settings.read(name)
    if present is None:
        raise ev.error(f"`{name}` cannot be read when the program runs")
    found = _variable(ev, name, present)
    if ev.settings.assumed_because is None:
        return found

    def refuse() -> None:
        message = f"the program was compiled for {name} = {present!r}, because of\n{ev.settings.assumed_because}"
        ev.run(lambda: ev.throw_past_handlers(message))
        ev.settings.broken.add(id(ev.raises[-1].value))
        raise PathEnded

    ev.branch(comparisons.compare(ev, "eq", found, present), lambda: None, refuse)
    return present


def _variable(ev: Evaluator, name: str, present: Any) -> Value:
    is_switched = name.endswith("sdp_enabled") or ev.calls.stream  # by `sdpa_kernel`, or by the caller
    if name in ev.settings.on_entry and not is_switched:
        return ev.settings.on_entry[name]
    var = Var(t.SIMPLE[type(present)], ev.function if is_switched else ev.method)
    (ev.block if is_switched else ev.method.entry).nodes.append(Node("mode::setting", [name, present], [var], None))
    found = residual.from_runtime(var)
    if type(present) is bool:
        devices.note_setting(ev, found, present)
    ev.state.settings_read.add(name)
    return found if is_switched else ev.settings.on_entry.setdefault(name, found)


def cuda_is_available(ev: Evaluator) -> Value:
    found = comparisons.compare(ev, "gt", read(ev, "cuda_device_count"), 0)
    if type(found) is not bool:
        devices.note_setting(ev, found, _settings.read("cuda_device_count") > 0)
    return found
