"""Picks the families of a library by rule, and counts their verdicts."""

from __future__ import annotations

import collections
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from .judging import KINDS, Verdict
from .subjects import Family

Judge = Callable[[Family, str, bool], Verdict]  # from a family, its member if known, and whether to compile it


class Roll:
    """Remembers each family's member, or "" if it is unfit. With it, a later run builds only what it judges."""

    def __init__(self, file: Path) -> None:
        self.file = file
        try:
            self.members: dict[str, str] = json.loads(file.read_text())
        except (OSError, ValueError):
            self.members = {}

    def note(self, family: str, member: str) -> None:
        self.members[family] = member
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self.file.write_text(json.dumps(self.members, indent=0))


def survey(
    families: list[Family], judge: Judge, roll: Roll, skip: int, count: int | None, keywords: list[str]
) -> Iterator[tuple[Family, Verdict]]:
    """Judges the `count` fit families after the first `skip`, in the order of the SHA-256 of their names.

    With no `count`, every family is due, so one that is unfit has crashed.
    """

    def wanted(family: Family) -> bool:
        return not keywords or any(keyword in family.name for keyword in keywords)

    queue = sorted(families, key=lambda family: hashlib.sha256(family.name.encode()).digest())
    if count is None:
        queue = [family for family in queue if wanted(family)]
    while queue and not wanted(queue[-1]):
        queue.pop()
    rank = 0
    for family in queue:
        if count is not None and rank == skip + count:
            return
        member, due = roll.members.get(family.name), rank >= skip and wanted(family)
        if member is None or (member and due):
            verdict = judge(family, member or "", due)
            if verdict.kind == "unfit" and (member or count is None):
                verdict = Verdict("crashed", verdict.member, f"in eager: {verdict.detail}")
            else:
                member = "" if verdict.kind == "unfit" else verdict.member
                if verdict.detail != "timed out" or member:  # a busy machine must not shape later runs
                    roll.note(family.name, member)
            if due:
                yield family, verdict
        rank += bool(member)


def _agreeing(count: collections.Counter[str]) -> int:
    return count["pass"] + count["rounding"]


def table(counts: Mapping[str, collections.Counter[str]]) -> str:
    rows = [f"{'library':12}" + "".join(f"{heading:>9}" for heading in ("models", *KINDS, "share"))]
    for library, count in counts.items():
        cells = [count.total(), *(count[kind] for kind in KINDS), f"{_agreeing(count) / count.total():.0%}"]
        rows.append(f"{library:12}" + "".join(f"{cell:>9}" for cell in cells))
    return "\n".join(rows)


def succeeded(counts: Mapping[str, collections.Counter[str]]) -> bool:
    return bool(counts) and all(
        20 * _agreeing(count) >= 19 * count.total() and _agreeing(count) + count["refused"] == count.total()
        for count in counts.values()
    )
