"""Source positions, and the errors that quote them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from ... import _C
from ..._installation import is_library_file, library_of

_LONGEST_CHAIN = 24


@dataclasses.dataclass(frozen=True)
class Location:
    """A span within one source line. Columns count characters from zero."""

    file: str
    line: int
    column: int
    end_column: int
    function: str
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column + 1}"

    def quote(self, caret: bool) -> list[str]:
        lines = [f"{self.line:5} | {self.text}"]
        if caret:
            indent = "".join(c if c == "\t" else " " for c in self.text[: self.column])
            lines.append(f"      | {indent}{'^' * max(1, self.end_column - self.column)}")
        return lines


class CompileError(Exception):
    """The program cannot be compiled. The message quotes the line at fault and the calls that led to it."""

    __module__ = "torchscribe"
    files: Sequence[str] = ()  # that it names
    statement: object = None  # the user's, if the program can be tried without it
    is_past_limit = False  # then it took long, and so would another attempt


class InternalError(Exception):
    """A bug in the compiler. It is no `CompileError`, because the compiler answers those by trying another way."""

    __module__ = "torchscribe"


def portable_text(error: CompileError) -> str:
    """The message, for a program to carry: it shows no folders of this machine."""
    text = str(error)
    for file in error.files:
        text = text.replace(file, _C.portable_path(file.encode(errors="replace")))
    return text


def compile_error(reason: str, chain: Sequence[Location] = (), advice: str = "") -> CompileError:
    """`chain` lists the failing position first and the outermost call last."""
    users_line = next((place for place in chain if not is_library_file(place.file)), None)
    first = users_line or next(iter(chain), None)
    is_within = first is not None and first is not chain[0]
    reason = f"in {library_of(chain[0].file)}: {reason}" if is_within else reason
    lines = [f"{first}: error: {reason}", *first.quote(caret=True)] if first else [f"error: {reason}"]
    if is_within:
        lines += [f"{chain[0]}: note: it stops here, in {chain[0].function}", *chain[0].quote(caret=True)]
    hidden = range(_LONGEST_CHAIN // 2, len(chain) - _LONGEST_CHAIN // 2)
    for depth, place in enumerate(chain[1:], 1):
        if depth not in hidden:
            lines += [f"{place}: note: called from {place.function}", *place.quote(caret=False)]
        elif depth == hidden.start:
            lines.append(f"note: {len(hidden)} more calls")
    if advice:
        lines.append(f"help: {advice}")
    error = CompileError("\n".join(lines))
    error.files = sorted({place.file for place in chain}, key=len, reverse=True)
    return error


def internal_error(fault: Exception, chain: Sequence[Location]) -> InternalError:
    advice = "this is a bug in torchscribe, not in your code. Please report it, with the whole traceback"
    return InternalError(str(compile_error(f"the compiler failed here: {fault!r}", chain, advice)))
