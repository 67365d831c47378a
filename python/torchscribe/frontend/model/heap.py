"""Everything that the evaluated program can change: variables, objects, and what is known on the current path.

The user's objects are never written: a record overlays each. Writes form a tree of versions, so that a snapshot is one
pointer, and switching or merging paths costs only what they changed.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from .types import next_serial
from .values import ABSENT, Value

ALIVE, CONTENTS, ATTRIBUTES, RUNTIME = "[alive]", "[contents]", "[attributes]", "[runtime]"
"""Keys of a record. RUNTIME is the run-time value that the object has become, after which the others are void."""


class Record:
    __slots__ = ("is_finished", "serial", "slots", "subject")

    def __init__(self, subject: Any, serial: int) -> None:
        self.subject = subject
        self.serial = serial  # 0 for an object that was there before the program ran
        self.slots: dict[Any, Any] = {}  # values, and what the evaluator notes beside them
        self.is_finished = False  # the frame of a call that has ended


Slot = tuple[Record, Any]


class Version:
    __slots__ = ("after", "before", "depth", "key", "parent", "record")

    def __init__(self, parent: Any, record: Any, key: Any, before: Value, after: Value) -> None:
        self.parent, self.record, self.key, self.before, self.after = parent, record, key, before, after
        self.depth: int = parent.depth + 1 if parent else 0


def common_ancestor(a: Version, b: Version) -> Version:
    while a is not b:
        if a.depth >= b.depth:
            a = a.parent
        else:
            b = b.parent
    return a


def changes(base: Version, version: Version) -> dict[Slot, Value]:
    """The last value written to each slot since `base`, oldest slot first. Ended frames are left out."""
    trail = []
    while version is not base:
        if not version.record.is_finished:
            trail.append(version)
        version = version.parent
    return {(entry.record, entry.key): entry.after for entry in reversed(trail)}


def written_slots(base: Version, versions: Iterable[Version]) -> dict[Slot, None]:
    """The slots written on the way from `base` to any of `versions`."""
    seen = {base}
    slots: dict[Slot, None] = {}
    for version in versions:
        while version not in seen:
            seen.add(version)
            if not version.record.is_finished:
                slots[version.record, version.key] = None
            version = version.parent
    return slots


class Heap:
    def __init__(self) -> None:
        self.version = Version(None, None, None, None, None)
        self.records: dict[int, Record] = {}
        self.namespaces: dict[int, Any] = {}  # the owner of each `__dict__` that the program has taken
        self.facts = Record(None, 0)

    def record(self, subject: Any) -> Record:
        record = self.records.get(id(subject))
        if record is None:
            record = self.records[id(subject)] = Record(subject, 0)
        return record

    def is_virtual(self, subject: Any) -> bool:
        record = self.records.get(id(subject))
        return record is not None and record.serial > 0

    def allocate(self, shell: Any, slots: dict[Any, Value]) -> Any:
        record = self.records[id(shell)] = Record(shell, next_serial())
        record.slots = slots
        self.write(record, ALIVE, True)
        return shell

    def write(self, record: Record, key: Any, value: Value) -> None:
        self.version = Version(self.version, record, key, record.slots.get(key, ABSENT), value)
        record.slots[key] = value

    def switch(self, target: Version) -> None:
        current, redo = self.version, []
        self.version = target
        while current is not target:
            if current.depth >= target.depth:
                current.record.slots[current.key] = current.before
                current = current.parent
            else:
                redo.append(target)
                target = target.parent
        for entry in reversed(redo):
            entry.record.slots[entry.key] = entry.after

    def diverge(self, versions: Sequence[Version]) -> list[dict[Slot, Value]]:
        """Switches to the common ancestor of `versions`, and gives what each has changed since."""
        base = versions[0]
        for version in versions[1:]:
            base = common_ancestor(base, version)
        self.switch(base)
        return [changes(base, version) for version in versions]
