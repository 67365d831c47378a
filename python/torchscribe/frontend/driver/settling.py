"""Decides what becomes of a call's writes to objects that outlive it.

A write to the module that depends on the inputs, or that makes the next call differ, becomes state. A static write that
changes nothing the second time, such as a hook installed on first use, stays in the overlay. The rest are refused.
"""

from __future__ import annotations

from typing import NamedTuple, NoReturn

import torch

from ..machine import objects, residual
from ..machine.evaluator import Evaluator
from ..machine.state import WHOLE, Place, Write
from ..model import registry
from ..model import types as t
from ..model.frames import Position, call_chain
from ..model.heap import ATTRIBUTES, CONTENTS, RUNTIME
from ..model.signals import Restart
from ..model.values import ABSENT, Choice, Dynamic, Unknown, Value, leaves, parts_of, same
from ..source.errors import CompileError, compile_error

_OUTLIVES = "to an object that outlives the call and is not part of the module"


def _refuse(reason: str, position: Position | None) -> CompileError:
    return compile_error(reason, call_chain(position), "keep it in an attribute of the module, or return it")


def _is_static(ev: Evaluator, value: Value, seen: set[int]) -> bool:
    value = ev.narrow(value)
    if type(value) in (Dynamic, Choice, Unknown):
        return False
    if id(value) in seen:
        return True
    if compound := parts_of(value):
        return all(_is_static(ev, part, seen) for part in compound[1])
    seen.add(id(value))
    return not ev.heap.is_virtual(value) or all(_is_static(ev, v, seen) for v in ev.heap.record(value).slots.values())


def _outcomes(ev: Evaluator, place: Place) -> list[Value]:
    held = leaves(objects.load(ev, place.holder.target, place.key), ev.narrow)
    return [leaf for option in held for leaf in leaves(place.within(option), ev.narrow)]


def _is_scratch(place: Place, writes: list[Write]) -> bool:
    """A mode's context manager keeps the previous mode on itself, even if it was made long ago, by a decorator."""
    is_stand_in = any(cls in registry.STAND_INS for cls in type(place.holder.target).__mro__)
    return is_stand_in and all(write.position and write.position[0].code.is_hidden for write in writes)


class Lasting(NamedTuple):
    value: Value
    position: Position | None
    is_certain: bool  # whether every call makes it


def lasting_writes(ev: Evaluator, before: dict[Place, Lasting], is_only_method: bool) -> dict[Place, Lasting]:
    """The static writes that a call leaves behind. Raises `Restart` once it has made state of any others."""
    state, lasting, is_stale = ev.state, {}, False
    for subject, contents, position in state.copies:
        if contents.root.is_written:
            place = Place(t.Identity(subject), CONTENTS, WHOLE)
            if not state.can_hold(place) or not isinstance(subject, (list, dict, set)):
                raise _refuse(f"this writes run-time values {_OUTLIVES}", position)
            is_stale |= state.add(place)
    # Such as hooks. They cannot be state, so neither can the flag that says that they are there.
    installs_code = any(
        _is_static(ev, value, set()) and not _is_data(ev, value) and not same(value, place.original())
        for place in state.writes
        if state.can_hold(place)
        for value in _outcomes(ev, place)
    )
    for place, writes in state.writes.items():
        if _is_scratch(place, writes):
            continue
        original = before[place].value if place in before else place.original()
        changed = [value for value in _outcomes(ev, place) if not same(value, original)]
        is_ours = state.can_hold(place)
        if changed and all(_is_static(ev, value, set()) for value in changed):
            is_certain = len(_outcomes(ev, place)) == 1
            is_seen_elsewhere = not is_only_method or state.is_registry(place.holder.target)
            if ((is_certain or installs_code) and not is_seen_elsewhere) or not (is_ours and _is_data(ev, changed[-1])):
                lasting[place] = Lasting(changed[-1], writes[-1].position, is_certain)
                continue
        elif not changed:
            # It is back as it was, but an error may cut the call short while it is not.
            is_setting = isinstance(place.holder.target, torch.nn.Module) and place.key == ATTRIBUTES
            is_restored = any(same(write.value, original) for write in writes)
            if not (is_ours and (is_setting or not is_restored) and all(_is_data(ev, w.value) for w in writes)):
                continue
        if not is_ours:
            raise _refuse(f"this writes a run-time value {_OUTLIVES}", writes[-1].position)
        is_stale |= state.add(place)
    if is_stale:
        raise Restart
    return lasting


def _is_data(ev: Evaluator, value: Value) -> bool:
    return value is ABSENT or residual.is_data(ev, value)


def carry_over(ev: Evaluator, lasting: dict[Place, Lasting]) -> None:
    """Leaves the heap as the next call would find it, had this one made every write in `lasting`."""
    for place in ev.state.writes:
        record = ev.heap.record(place.holder.target)
        ev.heap.write(record, place.key, objects.real_slot(record.subject, place.key))
    for place, (value, _, _) in lasting.items():
        if place.name is WHOLE:
            ev.heap.write(ev.heap.record(place.holder.target), place.key, value)
        elif value is not ABSENT:
            ev.state.overlay(ev, place, value)
    for subject, _, _ in ev.state.copies:
        ev.heap.write(ev.heap.record(subject), RUNTIME, ABSENT)


def promote(ev: Evaluator, unsettled: dict[Place, Lasting], is_said_once: bool = False) -> NoReturn:
    """Makes state of the writes that make one call differ from the next.

    A global that records whether a message has been given becomes the program's own.
    """

    def is_record(place: Place) -> bool:
        return is_said_once and place.key in (ATTRIBUTES, CONTENTS) and _is_data(ev, unsettled[place].value)

    for value, position, is_certain in unsettled.values():
        if not is_certain and value is not ABSENT and not residual.is_data(ev, value, with_objects=True):
            raise compile_error(
                "this installs code on some paths only, and changes what later calls do", call_chain(position)
            )
    ours = [place for place in unsettled if ev.state.can_hold(place) or is_record(place)]
    if not ours:
        position = next(iter(unsettled.values())).position
        raise _refuse(f"this write, {_OUTLIVES}, changes what the next call does", position)
    for place in [place for place in ours if _is_data(ev, unsettled[place].value)] or ours:
        ev.state.add(place)
    raise Restart
