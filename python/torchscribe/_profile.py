"""What `program.profile` returns."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import NamedTuple

_SHOWN_ROWS = 25


class Row(NamedTuple):
    file: str
    line: int
    source: str
    work: str  # an operator or a kernel
    calls: int
    seconds: float


class Profile:
    """The time of one call. `rows` has an entry for each operator or kernel on each source line, slowest first."""

    def __init__(self, instructions: Iterable[tuple[str, int, str, str, int, float]]) -> None:
        totals: dict[tuple[str, int, str, str], tuple[int, float]] = {}
        for file, line, source, work, calls, seconds in instructions:
            key = (file, line, source.strip(), work)
            earlier_calls, earlier_seconds = totals.get(key, (0, 0.0))
            totals[key] = (earlier_calls + calls, earlier_seconds + seconds)
        self.rows = sorted((Row(*key, *total) for key, total in totals.items()), key=lambda row: -row.seconds)
        self.seconds = sum(row.seconds for row in self.rows)

    def __repr__(self) -> str:
        def cells(rows: list[Row], work: str, place: str = "", source: str = "") -> tuple[str, ...]:
            seconds = sum(row.seconds for row in rows)
            share = seconds / self.seconds if self.seconds else 0.0
            return f"{seconds * 1e6:,.1f}", f"{share:.1%}", f"{sum(row.calls for row in rows):,}", work, place, source

        table: list[tuple[str, ...]] = [("µs", "share", "calls", "work", "line", "source")]
        for row in self.rows[:_SHOWN_ROWS]:
            place = f"{os.path.basename(row.file)}:{row.line}" if row.file else ""
            table.append(cells([row], row.work, place, row.source))
        if rest := self.rows[_SHOWN_ROWS:]:
            table.append(cells(rest, f"{len(rest)} more"))
        table.append(cells(self.rows, "total"))
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return "\n".join(
            "  ".join(
                cell.rjust(width) if column < 3 else cell.ljust(width)
                for column, (cell, width) in enumerate(zip(line, widths, strict=True))
            ).rstrip()
            for line in table
        )
