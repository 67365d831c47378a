"""Code for a device that the program is not on. If it cannot be compiled, the error waits until it is reached."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch

from . import objects
from . import types as t
from .errors import CompileError, portable_text
from .values import Dynamic, Tag, Value

if TYPE_CHECKING:
    from .evaluator import Evaluator

_YES = frozenset([True])


def in_use(values: Iterable[Any]) -> frozenset[str]:
    leaves = torch.utils._pytree.tree_leaves(list(values))
    return frozenset(leaf.device.type for leaf in leaves if isinstance(leaf, torch.Tensor)) or frozenset(["cpu"])


def type_of(ev: Evaluator, device: Value) -> Value:
    found = ev.query("py::getattr", device, "type", gives=t.STR)
    ev.device_types.add(found.var)
    return found


def note_test(ev: Evaluator, subject: Value, names: Iterable[Any], result: Value, holds: bool = True) -> None:
    """`result` is `holds` if `subject` is one of `names`. For a device's type, one side is then for other devices."""
    if type(subject) is not Dynamic or subject.var not in ev.device_types:
        return
    matching = {name for name in names if type(name) is str} & ev.state.devices
    if not matching or matching == ev.state.devices:
        result.var.implies = result.var.implies or {}
        result.var.implies.setdefault(holds != bool(matching), {})[Tag(ev.elsewhere)] = _YES


def note_setting(ev: Evaluator, flag: Dynamic, present: bool) -> None:
    """Code for the other value of one of PyTorch's flags is treated like code for another device."""
    ev.device_types.add(flag.var)
    flag.var.implies = {not present: {Tag(ev.elsewhere): _YES}}


def is_elsewhere(ev: Evaluator) -> bool:
    return ev.known(Tag(ev.elsewhere)) == _YES


def defer(ev: Evaluator, error: CompileError) -> None:
    message = f"the program could not be compiled for this device, or these settings:\n{portable_text(error)}"
    failure = objects.new_exception(ev, RuntimeError, (message,))
    ev.uncatchable.add(id(failure))
    ev.leave("raise", failure)
