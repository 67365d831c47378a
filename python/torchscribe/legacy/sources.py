"""An archive's files of code, and the lines that errors quote."""

from __future__ import annotations

import bisect
import contextlib
import functools
import itertools
from typing import Any

from ..frontend.errors import Location
from ..frontend.source import SourceFile
from .container import Container
from .errors import ConversionError, damaged
from .unpickler import Builder, unpickle

_LONGEST_QUOTE = 300


class CodeFile(SourceFile):
    """Quotes the Python that was scripted, where the archive has kept it, and else the printed code."""

    def __init__(self, container: Container, name: str) -> None:
        self.container, self.name = container, name
        try:
            self.lines = container.read(name).decode().split("\n")
        except UnicodeDecodeError:
            raise damaged(f"{name} is not UTF-8") from None

    def damage(self, node: Any, reason: str) -> ConversionError:
        place = self.printed_location(node, "")
        return damaged("\n".join([f"{place}: {reason}", *place.quote(caret=True)]))

    def printed_location(self, node: Any, function: str) -> Location:
        text = self.lines[node.lineno - 1][:_LONGEST_QUOTE]
        end = node.end_col_offset if node.end_lineno == node.lineno else len(text)
        return Location(self.name, node.lineno, min(node.col_offset, len(text)), min(end, len(text)), function, text)

    def location(self, node: Any, function: str) -> Location:
        # The table is only a courtesy, so a broken one is no reason to refuse the archive.
        with contextlib.suppress(ValueError, TypeError, LookupError, AttributeError):
            if original := self._original_location(node, function):
                return original
        return self.printed_location(node, function)

    @functools.cached_property
    def _line_starts(self) -> list[int]:
        return [0, *itertools.accumulate(len(line.encode()) + 1 for line in self.lines)]

    @functools.cached_property
    def _ranges(self) -> tuple[Any, Any]:
        """The strings that sources are made of, and for each offset in this file the span that it came from."""
        name = f"{self.name}.debug_pkl"
        with contextlib.suppress(ConversionError):
            table = unpickle(name, self.container.read(name), Builder())
            return table[1:] if table[:1] == ("FORMAT_WITH_STRING_TABLE",) else (None, table)
        return None, ()

    def _original_location(self, node: Any, function: str) -> Location | None:
        strings, ranges = self._ranges
        offset = self._line_starts[node.lineno - 1] + node.col_offset
        index = bisect.bisect_right(ranges, offset, key=lambda row: row[0]) - 1
        (text, file, first_line), start, end = ranges[index][1]
        if strings is not None:
            text, file = "".join(strings[piece][: _LONGEST_QUOTE * 10] for piece in text[:10_000]), strings[file]
        if index < 0 or not file or not 0 < start < end:  # the tracer keeps a whole stack trace, and no source
            return None
        before = text.encode()[:start].decode()
        column = len(before.rpartition("\n")[2])
        line = text[len(before) - column :].partition("\n")[0][:_LONGEST_QUOTE]
        number = first_line + before.count("\n")
        if column >= len(line) or number not in range(1, 1 << 30):
            return None
        return Location(
            file[:_LONGEST_QUOTE] + "", int(number), column, min(len(line), column + end - start), function, line
        )
