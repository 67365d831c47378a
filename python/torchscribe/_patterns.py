"""Turns a regular expression into the tables that `prelude/patterns.py` matches by.

Python parses the pattern's structure, and the pattern's own engine says which characters each class holds.
"""

from __future__ import annotations

import functools
import importlib
import re
import sys
from typing import Any, NamedTuple

_parser: Any = importlib.import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")

# An instruction is one of these with two numbers.
(
    TAKE,  # a character of class `a`
    EITHER,  # go to `a`, and on failure to `b`
    JUMP,  # to `a`
    MARK,  # note the position as bound `a` of the groups
    SEE,  # the character `b` places on is of class `a`
    SEE_NOT,
    AT,  # the position is `a` from the start, or `b` from the end; -1 for the other
    BEGIN_TRY,  # a part that is not backtracked into. If it fails, go to `a`. It starts `b` places back
    END_TRY,  # go on from where it ended, or if `a` from where it began; if `b`, fail instead
    FAIL,
    DONE,
) = range(11)

_MOST_INSTRUCTIONS = 20_000
_FIRST_PLACEHOLDER = 0xF0000
_PIECE = re.compile(
    r"""(?P<structure> \(\?(?:P?<\w+>|[aiLmsux]*(?:-[imsx]+)?[:)]|<?[=!]|>) | \((?!\?)
        | [)|*+?^$] | \{(?=[\d,])\d*,?\d*\} | \\[AZbB] )
      | (?P<unknown> \( | \\[1-9gGKLmMRXhz] | \[(?:\^?\]|\\.|[^\]\\])*?\[: | \{[^}]*[<=] )
      | \[\^?\]?(?:\\.|[^\]\\])*\] | \\[pPN]\{[^}]*\} | \\[pP]\w
      | \\x\w{2} | \\u\w{4} | \\U\w{8} | \\0[0-7]{0,2} | \\?.""",
    re.VERBOSE | re.DOTALL,
)


class Unsupported(Exception):
    """A feature of patterns that run-time text cannot be matched with."""


class Tables(NamedTuple):
    code: tuple[int, ...]  # three numbers for each instruction
    bounds: tuple[int, ...]  # for each class, the code points at which it begins and ends, in order
    firsts: tuple[int, ...]  # where each class starts among those, and the last one ends


@functools.cache
def _every_character() -> str:
    return "".join(map(chr, range(sys.maxunicode + 1)))


@functools.lru_cache(maxsize=1024)
def _bounds_of(engine: Any, atom: str, letters: str) -> tuple[int, ...]:
    if len(atom) == 1 and atom != "." and "i" not in letters:
        return ord(atom), ord(atom) + 1
    runs = engine.finditer(f"(?{letters or 'u'})(?:{atom})+", _every_character())
    return tuple(bound for run in runs for bound in run.span())


class _Writer:
    def __init__(self, engine: Any, atoms: list[str]) -> None:
        self.engine, self.atoms = engine, atoms
        self.code: list[list[int]] = []
        self.classes: dict[tuple[int, ...], int] = {}

    def emit(self, op: int, a: int = 0, b: int = 0) -> list[int]:
        if len(self.code) == _MOST_INSTRUCTIONS:
            raise Unsupported("so many repetitions")
        self.code.append(made := [op, a, b])
        return made

    def class_of(self, atom: str, flags: int) -> int:
        letters = "".join(letter for letter in "ais" if flags & getattr(re, letter.upper()))
        return self.classes.setdefault(_bounds_of(self.engine, atom, letters), len(self.classes))

    def write(self, parts: Any, flags: int) -> None:
        if flags & (re.VERBOSE | re.LOCALE):
            raise Unsupported("the flags `VERBOSE` and `LOCALE`")
        for op, value in parts:
            if op.name == "LITERAL":
                self.emit(TAKE, self.class_of(self.atoms[value - _FIRST_PLACEHOLDER], flags))
            elif op.name == "IN":  # alternatives of one character each
                self.choose([functools.partial(self.write, [item], flags) for item in value])
            elif op.name == "BRANCH":
                self.choose([functools.partial(self.write, side, flags) for side in value[1]])
            elif op.name == "SUBPATTERN":
                group, added, removed, inner = value
                if group:
                    self.emit(MARK, 2 * group)
                self.write(inner, (flags | added) & ~removed)
                if group:
                    self.emit(MARK, 2 * group + 1)
            elif op.name in ("MAX_REPEAT", "MIN_REPEAT"):
                least, most, body = value
                self.repeat(least, most, body, flags, is_greedy=op.name == "MAX_REPEAT")
            elif op.name == "POSSESSIVE_REPEAT":
                self.attempt([(_parser.MAX_REPEAT, value)], flags)
            elif op.name == "ATOMIC_GROUP":
                self.attempt(value, flags)
            elif op.name in ("ASSERT", "ASSERT_NOT"):
                self.attempt(value[1], flags, looks=value[0], is_negated=op.name == "ASSERT_NOT")
            elif op.name == "AT":
                self.anchor(value.name, flags)
            else:
                raise Unsupported(f"`{op.name}`")

    def choose(self, sides: list[Any]) -> None:
        ends = []
        for side in sides[:-1]:
            fork = self.emit(EITHER, len(self.code) + 1)
            side()
            ends.append(self.emit(JUMP))
            fork[2] = len(self.code)
        sides[-1]()
        for end in ends:
            end[1] = len(self.code)

    def repeat(self, least: int, most: int, body: Any, flags: int, is_greedy: bool) -> None:
        if most > 1 and body.getwidth()[0] == 0:
            raise Unsupported("a repetition of what may be empty")
        for _ in range(least):
            self.write(body, flags)
        is_endless, forks = most == _parser.MAXREPEAT, []
        for _ in range(1 if is_endless else most - least):
            forks.append(len(self.code))
            self.emit(EITHER)
            self.write(body, flags)
        if is_endless:
            self.emit(JUMP, forks[0])
        for fork in forks:
            self.code[fork][1:] = (fork + 1, len(self.code)) if is_greedy else (len(self.code), fork + 1)

    def attempt(self, body: Any, flags: int, looks: int = 0, is_negated: bool = False) -> None:
        back, longest = body.getwidth() if looks < 0 else (0, 0)
        if back != longest:
            raise Unsupported("a look behind of varying length")
        begin = self.emit(BEGIN_TRY, 0, back)
        self.write(body, flags)
        self.emit(END_TRY, int(looks != 0), int(is_negated))
        if not is_negated:
            self.emit(JUMP, len(self.code) + 2)
        begin[1] = len(self.code)
        if not is_negated:
            self.emit(FAIL)

    def anchor(self, name: str, flags: int) -> None:
        line, word, in_lines = self.class_of("\n", 0), self.class_of(r"\w", flags), flags & re.MULTILINE
        start, end = [(AT, 0, -1)], [(AT, -1, 0)]
        ways: dict[str, list[list[tuple[int, int, int]]]] = {
            "AT_BEGINNING_STRING": [start],
            "AT_END_STRING": [end],
            "AT_BEGINNING": [start, [(SEE, line, -1)]] if in_lines else [start],
            "AT_END": [end, [(SEE, line, 0)] if in_lines else [(AT, -1, 1), (SEE, line, 0)]],
            "AT_BOUNDARY": [[(SEE, word, -1), (SEE_NOT, word, 0)], [(SEE_NOT, word, -1), (SEE, word, 0)]],
        }
        if name not in ways:
            raise Unsupported(r"`\B`")
        self.choose([lambda way=way: [self.emit(*test) for test in way] for way in ways[name]])


@functools.lru_cache(maxsize=256)
def tables_of(pattern: Any) -> Tables:
    """For a pattern of `re` or of `regex`."""
    engine: Any = re if isinstance(pattern, re.Pattern) else importlib.import_module("regex")
    flags = sum(getattr(re, name) for name in "AILMSX" if pattern.flags & getattr(engine, name))
    others = pattern.flags & ~sum(getattr(engine, name, 0) for name in (*"AILMSXU", "V0"))
    if others or not isinstance(pattern.pattern, str):
        raise Unsupported("these flags, or bytes")
    atoms: list[str] = []

    def stand_in(piece: re.Match[str]) -> str:
        if piece["unknown"]:
            raise Unsupported(f"`{piece[0]}`")
        atoms.append(piece[0])
        return piece["structure"] or chr(_FIRST_PLACEHOLDER + len(atoms) - 1)

    writer = _Writer(engine, atoms)
    try:
        writer.write(_parser.parse(_PIECE.sub(stand_in, pattern.pattern), flags), flags)
    except re.error as error:
        raise Unsupported(f"this syntax ({error.msg})") from None
    writer.emit(DONE)
    firsts = [0]
    for bounds in writer.classes:
        firsts.append(firsts[-1] + len(bounds))
    code = tuple(number for instruction in writer.code for number in instruction)
    return Tables(code, sum(writer.classes, ()), tuple(firsts))


def parts_of(pattern: Any, replacement: str) -> tuple[str | int, ...]:
    """The texts and the numbers of groups that a replacement is made of."""
    names = {number: f"?P<{name}>" for name, number in pattern.groupindex.items()}
    marks = [chr(_FIRST_PLACEHOLDER + number) for number in range(pattern.groups + 1)]
    groups = "".join(f"({names.get(number, '')}{mark})" for number, mark in enumerate(marks) if number)
    text = re.sub(f"{marks[0]}(?={groups})", replacement, "".join(marks))[: -pattern.groups or None]
    return tuple(
        marks.index(part) if part in marks else part for part in re.split(f"([{''.join(marks)}])", text) if part
    )
