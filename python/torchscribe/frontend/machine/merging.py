"""Joins paths: what differs between them becomes a run-time variable where it can, and a choice where it cannot."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from ..._boxes import Box
from ..model import frames
from ..model import types as t
from ..model.frames import CODE, FINISHED, RESUME
from ..model.graph import Block
from ..model.heap import ALIVE, CONTENTS, RUNTIME, Record, Slot
from ..model.signals import Exit, Path, PathEnded
from ..model.values import (
    ABSENT,
    Choice,
    Dynamic,
    Tag,
    Unknown,
    Value,
    from_parts,
    is_tensor,
    leaves,
    parts_of,
    possible_values,
    same,
)
from . import residual

if TYPE_CHECKING:
    from .evaluator import Evaluator


# Past this many alternatives, data moves to run time: each use of a choice repeats code for every alternative.
_MOST_ALTERNATIVES = 4
_MOST_KEY_SETS = 8
_MOST_REPEATS = 4  # alternatives of a nested choice that could merge with another
_MOST_SHARED = 2000  # further ways to reach the alternatives of nested choices
_VARIABLE_CLASSES = (int, float, complex, torch.dtype, torch.device)
_ByPath = dict[int, Any]  # values, or the answers to a tag


def _unnarrowed(value: Value) -> Value:
    return value


def _on_each_path(deltas: Sequence[dict[Slot, Value]], record: Record, key: Any) -> _ByPath:
    """A slot's value on each path where its object exists. The heap must be at the paths' common ancestor."""
    before = record.slots.get(key, ABSENT)
    is_new = record.serial and record.slots.get(ALIVE) is ABSENT
    slot, birth = (record, key), (record, ALIVE)
    return {index: delta.get(slot, before) for index, delta in enumerate(deltas) if not is_new or birth in delta}


def _must_move(
    ev: Evaluator, paths: Sequence[Path], deltas: Sequence[dict[Slot, Value]]
) -> list[tuple[Any, list[int]]]:
    """Objects that must become run-time ones before the paths meet, with the paths on which they are not yet."""
    moves, crowded = [], []
    for record, key in {slot: None for delta in deltas for slot in delta if slot[1] in (RUNTIME, CONTENTS)}:
        runtime = _on_each_path(deltas, record, RUNTIME)
        virtual = [index for index, value in runtime.items() if value is ABSENT]
        if not virtual or any(type(value) is Unknown for value in runtime.values()):
            continue
        if len(virtual) < len(runtime):
            moves.append((record.subject, virtual))
        elif key == CONTENTS and len(virtual) > 1 and isinstance(record.subject, (list, dict, set)):
            held = [
                leaf for value in _on_each_path(deltas, record, key).values() for leaf in leaves(value, _unnarrowed)
            ]
            forms = {compound[0] if (compound := parts_of(leaf)) else None for leaf in held}
            limit = _MOST_ALTERNATIVES if isinstance(record.subject, list) else _MOST_KEY_SETS
            if None not in forms and len(forms) > 1 and len(held) > limit:
                crowded.append((record.subject, virtual))
    for record, key in {slot: None for delta in deltas for slot, one in delta.items() if _is_new_object(ev, one)}:
        crowded += _beside_runtime_objects(ev, deltas, _on_each_path(deltas, record, key))
    for subject, virtual in crowded:
        if all(_is_movable(ev, paths[index], subject) for index in virtual):
            moves.append((subject, virtual))
    return moves


def _is_movable(ev: Evaluator, path: Path, subject: Any) -> bool:
    ev.enter(path)
    return residual.is_data(ev, subject, with_objects=not isinstance(subject, (list, dict, set)))


def _is_new_object(ev: Evaluator, value: Value) -> bool:
    return ev.heap.is_virtual(value) and not isinstance(value, (list, dict, set, BaseException, Box))


def _beside_runtime_objects(
    ev: Evaluator, deltas: Sequence[dict[Slot, Value]], values: _ByPath
) -> list[tuple[Any, list[int]]]:
    """The virtual objects that meet a run-time one of their class, as a cache does that is made on first use."""
    found = (leaf for value in values.values() for leaf in possible_values(value))
    classes = {leaf.shape.variety.cls for leaf in found if type(leaf) is Dynamic and leaf.kind == "object"}
    return [
        (value, [index])
        for index, value in values.items()
        if type(value) in classes and _is_new_object(ev, value)
        if _on_each_path(deltas, ev.heap.record(value), RUNTIME).get(index) is ABSENT
    ]


def join(ev: Evaluator, ends: Sequence[Exit]) -> Value:
    paths = [end.path for end in ends]
    while True:
        deltas = ev.heap.diverge([path.version for path in paths])
        base = ev.heap.version
        moves = _must_move(ev, paths, deltas)
        if not moves:
            break
        for subject, indices in moves:
            for index in indices:
                ev.enter(paths[index])
                ev.atomic_if_made(residual.materialise, subject)
                paths[index] = ev.path
    ev.heap.switch(base)
    slots = {slot: _on_each_path(deltas, *slot) for delta in deltas for slot in delta}
    for (record, key), points in slots.items():
        if key is RESUME and any(map(frames.has_cleanup, record.slots[CODE].routes.values())):
            # Where the generator was never made, there is nothing to close.
            points.update({index: FINISHED for index in range(len(paths)) if index not in points})
    facts = {key: values for (record, key), values in slots.items() if record is ev.heap.facts}
    moved = {record for record, key in slots if key == RUNTIME}
    merger = _Merger(ev, paths, facts)
    merged = {
        (record, key): merger.merge(values)
        for (record, key), values in slots.items()
        if record is not ev.heap.facts and (record not in moved or key in (RUNTIME, ALIVE))
    }
    result = merger.merge({index: end.value for index, end in enumerate(ends)})
    ev.enter(Path(Block(), base))
    for path in paths:
        path.block.terminator = ("jump", ev.block)
    # Births go first: a handler may start from any later write, and must not find an object there that was never made.
    for (record, key), value in sorted(merged.items(), key=lambda item: item[0][1] is not ALIVE):
        ev.heap.write(record, key, value)
    for tag, answers in facts.items():
        if all(answer is not ABSENT for answer in answers.values()):
            union = frozenset().union(*answers.values())
            if not (tag.var.type == t.BOOL and len(union) == 2) and union != ev.known(tag):
                ev.heap.write(ev.heap.facts, tag, union)
    for record, key in merged:
        if ev.frame and record is ev.frame.record:
            flatten(ev, record, key)
    return result


def _count_repeats(choice: Choice) -> int:
    found = dict(enumerate(possible_values(choice)))
    return len(found) - len({_Merger.group(leaf, found) for leaf in found.values()})


def flatten(ev: Evaluator, record: Record, key: Any) -> None:
    """If a slot holds a nested choice that repeats itself, decides it, and joins all its outcomes at once.

    What cannot be one variable, such as a local that may be unbound, could otherwise double with each join.
    """
    choice = record.slots.get(key)
    if type(choice) is not Choice or _count_repeats(choice) <= _MOST_REPEATS:
        return
    ends: list[Exit] = []

    def park(_: Evaluator) -> None:
        ends.append(Exit("normal", ev.need(choice), ev.path, None))
        raise PathEnded

    ev.run(lambda: ev.atomic(park))
    flat = ev.join(ends)
    ev.heap.write(record, key, flat)


class _Merger:
    def __init__(self, ev: Evaluator, paths: list[Path], facts: dict[Tag, _ByPath]) -> None:
        self.ev, self.paths, self.facts = ev, paths, facts
        self._selector: tuple[Tag, _ByPath] | None = None
        self._variables: dict[Any, tuple[Value, _ByPath]] = {}

    def merge(self, values: _ByPath) -> Value:
        first, *others = values.values()
        if all(same(first, other) for other in others):
            return first
        if unknown := [value.guards for value in values.values() if type(value) is Unknown]:
            return Unknown(frozenset().union(*unknown))
        values = {index: self._narrow(index, value) for index, value in values.items()}
        # An item of a container that is always empty has no alternatives. Its path has raised, and has no say.
        values = {index: one for index, one in values.items() if type(one) is not Choice or one.alternatives} or values
        groups: dict[Any, _ByPath] = {}
        for index, value in values.items():
            groups.setdefault(self.group(value, values), {})[index] = value
        if len(groups) == 1:
            return self._merge_alike(values)
        alternatives = sum(1 for group in groups.values() for _ in leaves(next(iter(group.values())), _unnarrowed))
        if alternatives > _MOST_ALTERNATIVES and self._are_plain(values):
            return self._variable(values)
        tag, answers = self._select()
        sides = [(frozenset().union(*map(answers.__getitem__, g)), self._merge_alike(g)) for g in groups.values()]
        # A fork takes its last side for all other answers, so that side also stands for paths without the object.
        sides[-1] = sides[-1][0].union(*(answers[index] for index in answers.keys() - values.keys())), sides[-1][1]
        choice = Choice(tag, sides)
        if alternatives > _MOST_SHARED and alternatives > _MOST_SHARED + len(list(possible_values(choice))):
            raise self.ev.error("the objects that reach this point take too many different forms")
        return choice

    def _narrow(self, index: int, value: Value) -> Value:
        if type(value) is not Choice:
            return value
        self.ev.enter(self.paths[index])
        return self.ev.narrow(value)

    def _are_plain(self, values: _ByPath) -> bool:
        for index, value in values.items():
            self.ev.enter(self.paths[index])
            if not residual.is_plain(self.ev, value):
                return False
        return True

    @staticmethod
    def group(value: Value, values: _ByPath) -> Any:
        """Values of one group merge without a choice. Static bools and strings stay apart: they decide branches."""
        cls = type(value)
        if type(value) is Dynamic:
            return value.shape.variety
        if is_tensor(value):
            return t.TENSOR[0].variety
        if cls in _VARIABLE_CLASSES and (type(value) is not int or abs(value) < 2**63):
            return t.SIMPLE[cls][0].variety
        if (
            type(value) is Choice
            and value.whole
            and all(shape.variety.kind in t.NUMBER_KINDS for shape in value.whole.type)
        ):
            return "number"
        if compound := parts_of(value):
            return compound[0]
        return next(index for index, other in values.items() if same(value, other))

    def _merge_alike(self, values: _ByPath) -> Value:
        first, *others = values.values()
        if all(same(first, other) for other in others):
            return first
        compounds = {index: compound for index, value in values.items() if (compound := parts_of(value))}
        if not compounds:
            return self._variable(values)
        form, parts = next(iter(compounds.values()))
        merged = [self.merge({index: c[1][place] for index, c in compounds.items()}) for place in range(len(parts))]
        return from_parts(form, merged)

    def _variable(self, values: _ByPath) -> Value:
        """One variable for the same values, wherever they are held, so that aliases stay aliases."""
        key = tuple((index, value.var if type(value) is Dynamic else id(value)) for index, value in values.items())
        if key not in self._variables:
            ev = self.ev
            var = ev.variable(t.NEVER)
            for index, value in values.items():
                type_: t.Type
                if type(value) is Dynamic:
                    operand, type_ = value.var, (value.shape,)
                else:
                    ev.enter(self.paths[index])
                    operand, type_ = residual.to_runtime(ev, value)
                    self.paths[index] = ev.path
                var.type = t.join(var.type, type_)
                ev.copy(var, operand, self.paths[index].block)
            self._variables[key] = residual.from_runtime(var), values  # holding `values` keeps their ids in use
        return self._variables[key][0]

    def _select(self) -> tuple[Tag, _ByPath]:
        """A tag that tells the paths apart, and its answers on each: the one that parted them, or else a new one."""
        if self._selector is None:
            for tag, answers in self.facts.items():
                known = [answer for answer in answers.values() if answer is not ABSENT]
                if (
                    tag.var is not self.ev.settings.elsewhere
                    and tag.question != "length"  # asking it again would fail on a path that never made the sequence
                    and len(known) == len(self.paths)
                    and sum(map(len, known)) == len(frozenset().union(*known))
                ):
                    self._selector = tag, answers
                    return self._selector
            var = self.ev.variable(t.INT, "path")
            var.implies = {}
            for index, path in enumerate(self.paths):
                self.ev.copy(var, index, path.block)
                var.implies[index] = {tag: by[index] for tag, by in self.facts.items() if by[index] is not ABSENT}
            self._selector = Tag(var), {index: frozenset([index]) for index in range(len(self.paths))}
        return self._selector
