"""Regular expressions on run-time text. The pattern itself is static."""

from __future__ import annotations

import re
from typing import Any

from .. import _patterns as p
from .primitives import at_run_time, is_known, natively, past_limit, pattern_tables, unsupported
from .strings import count_up_to

STANDS_IN_PARTLY_FOR = "a regular expression"


def _is_of(tables: p.Tables, kind: int, text: str, at: int) -> bool:
    if at < 0 or at >= len(text):
        return False
    return count_up_to(tables.bounds, ord(text[at]), tables.firsts[kind], tables.firsts[kind + 1]) % 2 == 1


def _run(tables: p.Tables, text: str, start: int, marks: list[int], least_end: int) -> int:
    """Where a match from `start` ends, or -1. It fills in the bounds of the groups."""
    # Pairs to go back to: an instruction and a position, or the complement of a bound and its old value.
    trail, tries = at_run_time([0, start]), at_run_time([0])
    while trail:
        at, step = trail.pop(), trail.pop()
        if step < 0:
            marks[~step] = at
            continue
        while tries[-1] > len(trail):
            tries.pop()
        while step >= 0:
            op, a, b = tables.code[3 * step], tables.code[3 * step + 1], tables.code[3 * step + 2]
            step += 1
            if op == p.TAKE or op == p.SEE or op == p.SEE_NOT:
                step = step if _is_of(tables, a, text, at + b) == (op != p.SEE_NOT) else -1
                at += 1 if op == p.TAKE else 0
            elif op == p.EITHER:
                trail.extend((b, at))
                step = a
            elif op == p.JUMP:
                step = a
            elif op == p.MARK:
                trail.extend((~a, marks[a]))
                marks[a] = at
            elif op == p.AT:
                step = step if at == a or len(text) - at == b else -1
            elif op == p.BEGIN_TRY:
                trail.extend((a, at))
                tries.append(len(trail))
                step, at = step if at >= b else -1, at - b
            elif op == p.END_TRY:
                base = tries.pop() - 2
                at = trail[base + 1] if a else at
                trail[base:] = [trail[i + k] for i in range(base, len(trail), 2) if trail[i] < 0 for k in range(2)]
                step = -1 if b else step
            elif op == p.DONE and at >= least_end:
                return at
            else:
                step = -1
    return -1


class Match:
    def __init__(self, pattern: Any, text: str, marks: list[int]) -> None:
        self.re, self.string, self._marks = pattern, text, marks

    def span(self, group: Any = 0) -> tuple[int, int]:
        number = self.re.groupindex.get(group, -1) if isinstance(group, str) else group
        if not 0 <= number <= self.re.groups:
            raise IndexError("no such group")
        return self._marks[2 * number], self._marks[2 * number + 1]

    def start(self, group: Any = 0) -> int:
        return self.span(group)[0]

    def end(self, group: Any = 0) -> int:
        return self.span(group)[1]

    def _text(self, group: Any, default: Any) -> Any:
        start, end = self.span(group)
        return default if end < 0 else self.string[start:end]

    def __getitem__(self, group: Any) -> Any:
        return self._text(group, None)

    def group(self, *groups: Any) -> Any:
        return tuple(self[one] for one in groups) if len(groups) > 1 else self[groups[0] if groups else 0]

    def groups(self, default: Any = None) -> tuple[Any, ...]:
        return tuple(self._text(number + 1, default) for number in range(self.re.groups))

    def groupdict(self, default: Any = None) -> dict[str, Any]:
        return {name: self._text(name, default) for name in self.re.groupindex}

    def __getattr__(self, name: str) -> Any:
        return unsupported("a match on run-time text does not have this")

    def __repr__(self) -> str:
        return unsupported("a match on run-time text cannot be shown")


def _find(pattern: Any, text: Any, first: int, last: int, least_end: int = 0) -> Match | None:
    """The first match that starts between `first` and `last`."""
    if not isinstance(text, str):
        raise TypeError("expected a string")
    tables, marks = pattern_tables(pattern), at_run_time([-1] * (2 * pattern.groups + 2))
    while first <= last:
        marks[1] = _run(tables, text, first, marks, least_end)
        if marks[1] >= 0:
            marks[0] = first
            return Match(pattern, text, marks)
        first += 1
    return None


def _cut(pattern: Any, text: str, pos: int, endpos: Any) -> tuple[str, int]:
    if not isinstance(pattern, re.Pattern):  # `regex` counts negative positions from the end
        return text[:endpos], len(text[: pos or 0])
    return text if endpos is None else text[: max(endpos, 0)], min(max(pos, 0), len(text))


def search(pattern: Any, string: str, pos: int = 0, endpos: Any = None) -> Match | None:
    text, first = _cut(pattern, string, pos, endpos)
    return _find(pattern, text, first, len(text))


def match(pattern: Any, string: str, pos: int = 0, endpos: Any = None) -> Match | None:
    text, first = _cut(pattern, string, pos, endpos)
    return _find(pattern, text, first, min(first, len(text)))


def fullmatch(pattern: Any, string: str, pos: int = 0, endpos: Any = None) -> Match | None:
    text, first = _cut(pattern, string, pos, endpos)
    return _find(pattern, text, first, min(first, len(text)), len(text))


def finditer(pattern: Any, string: str, pos: int = 0, endpos: Any = None) -> Any:
    text, first = _cut(pattern, string, pos, endpos)
    least_end = 0
    while found := _find(pattern, text, first, len(text), least_end):
        start, first = found.span()
        least_end = first + 1 if start == first else 0
        yield found


def findall(pattern: Any, string: str, pos: int = 0, endpos: Any = None) -> list[Any]:
    matches = finditer(pattern, string, pos, endpos)
    return [one.groups("") if pattern.groups > 1 else one._text(pattern.groups, "") for one in matches]


def split(pattern: Any, string: str, maxsplit: int = 0) -> list[Any]:
    pieces, done, count = at_run_time([]), 0, 0
    for one in finditer(pattern, string):
        if maxsplit and count >= maxsplit:
            break
        pieces.append(string[done : one.start()])
        pieces.extend(one.groups())
        done, count = one.end(), count + 1
    pieces.append(string[done:])
    return pieces


def subn(pattern: Any, repl: Any, string: str, count: int = 0) -> tuple[str, int]:
    text, done, made = "", 0, 0
    for one in finditer(pattern, string):
        if count and made >= count:
            break
        text += string[done : one.start()] + _replacement(repl, one)
        done, made = one.end(), made + 1
    return text + string[done:], made


def sub(pattern: Any, repl: Any, string: str, count: int = 0) -> str:
    return subn(pattern, repl, string, count)[0]


def _replacement(repl: Any, found: Match) -> str:
    if not isinstance(repl, str):
        return repl(found) or ""
    if not is_known(repl):
        if "\\" in repl:
            past_limit("a replacement that depends on the inputs cannot hold a backslash")
        return repl
    parts = natively(p.parts_of, found.re, repl)
    return "".join([part if isinstance(part, str) else found._text(part, "") for part in parts])
