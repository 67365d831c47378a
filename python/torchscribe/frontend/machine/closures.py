"""A closure at run time is an object that holds what it captured, of a class that stands for its code."""

from __future__ import annotations

import types
from typing import TYPE_CHECKING, Any

from ..._boxes import Box
from ..model.frames import CELLS, CODE, DEFAULTS, GLOBALS, KEYWORD_DEFAULTS
from ..model.heap import ATTRIBUTES
from ..model.values import ABSENT, Closure, Entries, Value
from ..source.code import PRELUDE
from . import objects

if TYPE_CHECKING:
    from .evaluator import Evaluator

_SEAL = "a function in a container of run-time length has captured"


class Packed(Box):
    _slots: dict[Any, Any]  # those that all closures of its code share

    def _is_instance(self, cls: Any) -> bool:
        return issubclass(types.FunctionType, cls)

    def _real(self) -> Any:
        raise TypeError("a function that compiled code defines cannot leave it")

    def __call__(self) -> None:
        """Never runs. It is there for `callable`."""


def pack(ev: Evaluator, closure: Value) -> Value:
    """It takes the values of the cells, which may then not change."""
    slots = ev.heap.record(closure).slots
    cells = {name: ev.need(cell) for name, cell in slots[CELLS]}
    held = {name: objects.load(ev, cell) for name, cell in cells.items()}
    if any(value is ABSENT or value is closure for value in held.values()) or objects.entries(ev, closure, ATTRIBUTES):
        raise ev.error("this function would have to exist at run time, but it refers to itself or has attributes")
    ev.calls.sealed.update({ev.heap.record(cell): _SEAL for cell in cells.values()})
    classes = ev.state.closure_classes
    if slots[CODE] not in classes:
        shared = {CODE: slots[CODE], GLOBALS: slots[GLOBALS], CELLS: tuple(cells)}
        shared[KEYWORD_DEFAULTS] = tuple(name for name, _ in slots[KEYWORD_DEFAULTS])
        classes[slots[CODE]] = type(f"function{len(classes)}", (Packed,), {"_slots": shared, "__module__": PRELUDE[0]})
    parts = (tuple(held.values()), slots[DEFAULTS], tuple(value for _, value in slots[KEYWORD_DEFAULTS]))
    return ev.heap.allocate(objects.blank(classes[slots[CODE]]), {ATTRIBUTES: Entries({"_parts": parts})})


def unpack(ev: Evaluator, cls: type[Packed], values: Any, defaults: Any, keyword_defaults: Any) -> Value:
    cells = [objects.new_cell(ev, value) for value in values]
    ev.calls.sealed.update({ev.heap.record(cell): _SEAL for cell in cells})
    own = {
        CELLS: tuple(zip(cls._slots[CELLS], cells, strict=True)),
        DEFAULTS: tuple(defaults),
        KEYWORD_DEFAULTS: tuple(zip(cls._slots[KEYWORD_DEFAULTS], keyword_defaults, strict=True)),
        ATTRIBUTES: Entries({}),
    }
    return ev.heap.allocate(Closure(), cls._slots | own)
