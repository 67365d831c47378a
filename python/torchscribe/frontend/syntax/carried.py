"""What a loop carries from one iteration to the next: a pattern that covers the state at each arrival at its head.

The pattern has a root for each slot that the loop changes in an object older than itself. Objects that the loop made
are matched by where they are found, so that the cache of one iteration can stand for that of every other.
"""

from __future__ import annotations

import ast
from typing import Any

from ..machine import objects, residual
from ..machine.evaluator import Evaluator
from ..model import types as t
from ..model.frames import FINISHED, RESUME
from ..model.graph import Var
from ..model.heap import ALIVE, CONTENTS, RUNTIME, Slot, changes
from ..model.values import (
    ABSENT,
    Choice,
    Dynamic,
    Entries,
    Generator,
    Items,
    Tag,
    Unknown,
    Value,
    from_parts,
    parts_of,
    same,
)
from ..semantics import finalising

_DATA = ("data",)
_DEEPEST = 60
_MOST_VISITS = 200_000
_NOT_SEEN: Any = object()


class _Spot:
    """One place in the pattern, with each form that has been found there."""

    def __init__(self) -> None:
        self.forms: dict[Any, list[_Spot]] = {}
        self.is_runtime = False  # whatever is here moves to run time
        self.invariant: Value = _NOT_SEEN  # the data found here, as long as it is always the same
        self.type: t.Type = t.NEVER
        self.var: Var | None = None
        self.tag: Var | None = None


Moves = list[tuple[_Spot, Any, Value]]


class Carried:
    def __init__(self, ev: Evaluator, node: ast.AST, scope: finalising.Scope) -> None:
        self.ev, self.scope, self.began = ev, scope, scope.began
        self.frame, self.dead = ev.frame.record, ev.frame.code.dead_at(node)
        self.roots: dict[Slot, _Spot] = {}
        self.escaping: list[Any] = []  # older objects that must move to run time before the loop
        self.has_widened = self.is_irregular = False
        self.visits = 0

    def restart(self) -> None:
        self.roots = {slot: _Spot() for slot in self.roots}
        self.escaping = []

    def discover(self) -> bool:
        """Adds roots for the slots that have changed on the current path, and says whether any is new."""
        known = len(self.roots)
        for record, key in changes(self.scope.version, self.ev.heap.version):
            is_dead = record is self.frame and (key in self.dead or isinstance(key, ast.AST))
            if record.serial < self.began and record is not self.ev.heap.facts and not is_dead:
                self.roots.setdefault((record, key), _Spot())
        self.has_widened |= len(self.roots) > known
        return len(self.roots) > known

    def absorb(self) -> Moves:
        """Widens the pattern to cover the current state, and gives what is at each spot."""
        ev = self.ev
        while True:
            materialised = ev.counts.materialised
            walk = _Walk(self)
            for (record, key), spot in self.roots.items():
                value = record.slots.get(key, ABSENT)
                if key == RUNTIME and (value is ABSENT or spot.forms.keys() - {_DATA}):
                    self._escape(record.subject)
                elif key == RUNTIME or record.slots.get(RUNTIME, ABSENT) is ABSENT:
                    walk.visit(spot, value)
                    if key == CONTENTS and walk.must_move(spot, record.subject):
                        self._escape(record.subject)
            if ev.counts.materialised == materialised:
                still_open = finalising.left_open(ev, self.scope).items()
                finalising.refuse_if_it_shows(ev, {one: at for one, at in still_open if id(one) not in walk.seen})
                return walk.moves

    def _escape(self, subject: Any) -> None:
        self.has_widened = True
        if not any(subject is known for known in self.escaping):
            self.escaping.append(subject)

    def instantiate(self) -> None:
        """Makes the current state the most general one of the pattern."""
        for replaced in finalising.left_open(self.ev, self.scope):
            self.ev.heap.write(self.ev.heap.record(replaced), RESUME, FINISHED)
        shells: dict[Any, Any] = {}
        for (record, key), spot in self.roots.items():
            if spot.forms:
                self.ev.heap.write(record, key, self._build(spot, shells))
        # Nothing has filled the shell of an object that has moved to run time since it was found to have aliases.
        records = map(self.ev.heap.record, shells.values())
        self.ev.lookups.lost.update(record for record in records if not record.slots.keys() - {ALIVE})

    def _shell(self, spot: _Spot, form: Any, shells: dict[Any, Any]) -> Any:
        if (spot, form) not in shells:
            shells[spot, form] = self.ev.heap.allocate(objects.blank(form[1]), {})
            if form[1] is Generator:
                self.ev.calls.suspended.append((shells[spot, form], self.ev.position))
        return shells[spot, form]

    def _build(self, spot: _Spot, shells: dict[Any, Any]) -> Value:
        ev, alternatives = self.ev, []
        spot.tag = ev.variable(t.INT, "form") if len(spot.forms) != 1 else None
        for index, (form, inner) in enumerate(spot.forms.items()):
            suspensions = len(ev.calls.suspended)
            if form is _DATA:
                spot.var = ev.variable(spot.type) if spot.invariant is _NOT_SEEN else None
                value = residual.from_runtime(spot.var) if spot.var else spot.invariant
            elif form[0] == "is":
                value = form[1].target
            elif form[0] == "alias":
                value = self._shell(form[1], form[2], shells)
            elif form[0] == "object":
                value = self._shell(spot, form, shells)
                built = {key: self._build(part, shells) for key, part in zip(form[2], inner, strict=True)}
                ev.heap.record(value).slots.update(built)
            else:
                value = from_parts(form[1], [self._build(part, shells) for part in inner])
            alternatives.append(value)
            for generator, _ in ev.calls.suspended[suspensions:]:
                slots, others = ev.heap.record(generator).slots, frozenset(range(len(spot.forms))) - {index}
                if spot.tag:  # in the other forms it is not there to be closed
                    options = [(frozenset([index]), slots[RESUME]), (others, FINISHED)]
                    slots[RESUME] = Choice(Tag(spot.tag), options)
        if spot.tag is None:
            return alternatives[0]
        return Choice(Tag(spot.tag), [(frozenset([index]), value) for index, value in enumerate(alternatives)])

    def assign(self, moves: Moves) -> None:
        """Emits the copies into the head's variables, all at once: one may be the source of another."""
        ev = self.ev
        pending: list[tuple[Var, Any]] = []
        for spot, form, value in moves:
            if spot.tag:
                pending.append((spot.tag, list(spot.forms).index(form)))
            if form is _DATA and spot.var:
                operand, type_ = residual.to_runtime(ev, value)
                ev.copy(held := ev.variable(type_), operand)
                pending.append((spot.var, held))
        for target, source in pending:
            ev.copy(target, source)


class _Walk:
    """One pass over a state, beside the pattern."""

    def __init__(self, carried: Carried) -> None:
        self.carried, self.ev = carried, carried.ev
        self.moves: Moves = []
        self.seen: dict[int, tuple[_Spot, Any]] = {}

    def visit(self, spot: _Spot, value: Value, depth: int = 0) -> None:
        ev = self.ev
        if depth > _DEEPEST:
            raise ev.error("the objects that this loop makes nest ever deeper")
        self.carried.visits += 1
        if self.carried.visits > _MOST_VISITS:
            raise ev.past_limit("this loop makes ever more objects that exist only in Python")
        value = value if type(value) is Unknown else ev.narrow(value)
        if type(value) is Choice and not residual.is_plain(ev, value) and not self._is_older(value):
            value = ev.need(value)
        form, parts = self._form(spot, value)
        if form not in spot.forms and self._clashes(spot, form, value):
            self._move_to_runtime(spot)
            form, parts = self._form(spot, value)
        if form not in spot.forms:
            self.carried.has_widened = True
            self.carried.is_irregular |= bool(spot.forms) and not self._is_growing(value)
            spot.forms[form] = [_Spot() for _ in parts]
        if form is _DATA:
            value = self._absorb_data(spot, value)
        elif form[0] == "object":
            self.seen[id(value)] = spot, form
        self.moves.append((spot, form, value))
        inner = spot.forms[form]
        for part_spot, part in zip(inner, parts, strict=True):
            self.visit(part_spot, part, depth + 1)
        if form[0] == "object" and CONTENTS in form[2] and self.must_move(inner[form[2].index(CONTENTS)], value):
            self._move_to_runtime(spot)
            ev.counts.materialised += 1  # walk again

    def _is_older(self, value: Value) -> bool:
        """Whether nothing in `value` was made by the loop."""
        began = self.carried.began
        if type(value) is Choice:
            return value.tag.var.serial < began and all(self._is_older(option) for _, option in value.alternatives)
        if type(value) is Dynamic:
            return value.var.serial < began
        if compound := parts_of(value):
            return all(map(self._is_older, compound[1]))
        record = self.ev.heap.records.get(id(value))
        return record is None or record.serial < began

    def _form(self, spot: _Spot, value: Value) -> tuple[Any, Any]:
        ev = self.ev
        if spot.is_runtime and type(value) not in (Items, Entries) and residual.is_data(ev, value):
            return _DATA, ()
        if spot.is_runtime and ev.heap.is_virtual(value) and residual.is_data(ev, value, with_objects=True):
            return _DATA, ()
        if compound := parts_of(value):
            return ("compound", compound[0]), compound[1]
        if residual.is_plain(ev, value):
            return _DATA, ()
        record = ev.heap.records.get(id(value))
        if record is None or record.serial < self.carried.began:
            return ("is", t.Identity(value)), ()
        if id(value) in self.seen:
            return ("alias", *self.seen[id(value)]), ()
        held = {key: part for key, part in record.slots.items() if key not in (ALIVE, RUNTIME) and part is not ABSENT}
        keys = tuple(sorted(held, key=str))
        return ("object", type(value), keys), [held[key] for key in keys]

    def _clashes(self, spot: _Spot, form: Any, value: Value) -> bool:
        """Whether tuples of several lengths, or virtual and run-time containers, meet here."""
        if spot.is_runtime or type(value) in (Items, Entries):
            return False
        kinds = {shape.variety.kind for shape in spot.type}
        classes = [known[1][0] if known[0] == "compound" else known[1] for known in spot.forms if known[0] in _VIRTUAL]
        if form is _DATA:
            return type(value) is Dynamic and any(t.kind_of_class(cls) == value.kind for cls in classes)
        if form[0] not in _VIRTUAL or not residual.is_data(self.ev, value, with_objects=bool(kinds)):
            return False
        return t.kind_of_class(type(value)) in kinds or (type(value) is tuple and tuple in classes)

    def _move_to_runtime(self, spot: _Spot) -> None:
        spot.is_runtime = self.carried.has_widened = True
        spot.forms = {form: inner for form, inner in spot.forms.items() if form[0] not in _VIRTUAL}

    def _is_growing(self, contents: Value) -> bool:
        return type(contents) is Items and residual.is_data(self.ev, contents)

    def must_move(self, contents: _Spot, container: Any) -> bool:
        """Whether a container has been found with different lengths or keys, and can be a run-time one."""
        is_container = isinstance(container, (list, dict, set))
        return is_container and len(contents.forms) > 1 and residual.is_data(self.ev, container, with_objects=True)

    def _absorb_data(self, spot: _Spot, value: Value) -> Value:
        ev, carried = self.ev, self.carried
        if not residual.is_plain(ev, value):
            value = residual.runtime_value(ev, value)
        if spot.invariant is not _NOT_SEEN and same(spot.invariant, value):
            return value
        mark = ev.mark()
        type_ = residual.to_runtime(ev, value)[1]
        ev.roll_back(mark)
        if not spot.type and self._is_invariant(value):
            spot.invariant = value
        elif spot.invariant is not _NOT_SEEN:
            spot.invariant, carried.has_widened = _NOT_SEEN, True
        joined = t.join(spot.type, type_)
        if joined is not spot.type:
            carried.has_widened = True
            carried.is_irregular |= bool(spot.type) and _has_tensor(joined) and not _has_tensor(spot.type)
        spot.type = joined
        return value

    def _is_invariant(self, value: Value) -> bool:
        """Whether the head may use `value` as it is: only what is there before the loop will be there at its head."""
        if type(value) is Dynamic:
            return value.var.serial < self.carried.began
        return type(value) is not Choice and parts_of(value) is None


_VIRTUAL = ("compound", "object")


def _has_tensor(type_: t.Type) -> bool:
    return any(shape.variety.kind == "Tensor" for shape in type_)
