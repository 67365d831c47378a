"""An archive's files of code, and the lines that errors quote."""

from __future__ import annotations

import bisect
import contextlib
import functools
import itertools
from typing import Any

from ..frontend.source.errors import Location
from ..frontend.source.files import SourceFile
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
        line = self.lines[node.lineno - 1]
        for column in (node.col_offset, len(line) - len(line.lstrip())):  # the expression's own, or its statement's
            # The table is only a courtesy, so a broken one is no reason to refuse the archive.
            with contextlib.suppress(ValueError, TypeError, LookupError, AttributeError):
                if original := self._original_location(self._line_starts[node.lineno - 1] + column, function):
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

    def _original_location(self, offset: int, function: str) -> Location | None:
        strings, ranges = self._ranges
        index = bisect.bisect_right(ranges, offset, key=lambda row: row[0]) - 1
        (pieces, file, first_line), start, end = ranges[index][1]
        if index < 0 or not 0 < start < end:  # the tracer keeps a whole stack trace, and no source
            return None
        if strings is None:
            pieces = pieces.splitlines(keepends=True)
        else:
            pieces, file = (strings[piece] for piece in pieces), strings[file]
        for number, line in enumerate(pieces, first_line):
            if start < (size := len(line.encode())):
                text, column = line.rstrip()[:_LONGEST_QUOTE], len(line.encode()[:start].decode())
                if type(file) is str and number in range(1, 1 << 30) and column < len(text):
                    return Location(file, number, column, min(len(text), column + int(end - start)), function, text)
                break
            start, end = start - size, end - size
        return None
