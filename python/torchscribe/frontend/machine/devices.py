"""Code for a device that the program is not on. If it cannot be compiled, the error waits until it is reached."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..model import types as t
from ..model.values import Dynamic, Tag, Value, certainly
from .evaluator import TRUE, Evaluator


def type_of(ev: Evaluator, device: Value) -> Value:
    found = certainly(Dynamic, ev.query("py::getattr", device, "type", gives=t.STR))
    ev.settings.tested.add(found.var)
    return found


def note_test(ev: Evaluator, subject: Value, names: Iterable[Any], result: Value, holds: bool = True) -> None:
    """`result` is `holds` if `subject` is one of `names`. For a device's type, one side is then for other devices."""
    if type(subject) is not Dynamic or subject.var not in ev.settings.tested:
        return
    matching = {name for name in names if type(name) is str} & ev.state.devices
    if not matching or matching == ev.state.devices:
        flag = certainly(Dynamic, result).var
        flag.implies = flag.implies or {}
        flag.implies.setdefault(holds != bool(matching), {})[Tag(ev.settings.elsewhere)] = TRUE


def note_setting(ev: Evaluator, value: Value, present: bool) -> None:
    """Code for the other value of one of PyTorch's flags is treated like code for another device."""
    ev.settings.tested.add(flag := certainly(Dynamic, value).var)
    flag.implies = {not present: {Tag(ev.settings.elsewhere): TRUE}}
