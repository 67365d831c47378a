"""`unicodedata` on run-time text."""

from __future__ import annotations

import unicodedata
from typing import Any

from .. import _characters
from .._characters import FIRST_SYLLABLE, SYLLABLES
from ..frontend.model.registry import replaces
from .primitives import at_run_time, is_known, natively, unsupported
from .strings import count_up_to

# A Hangul syllable is a leading consonant, a vowel and perhaps a trailing consonant.
_LEADING, _VOWEL, _BEFORE_TRAILING = 0x1100, 0x1161, 0x11A7
_LEADINGS, _VOWELS, _TRAILINGS = 19, 21, 28


def _property(function: Any, name: str) -> Any:
    @replaces(function)
    def read(character: str, /) -> Any:
        if is_known(character):
            return natively(function, character)
        starts, values = _characters.runs_of(name)
        return values[count_up_to(starts, ord(character), 0, len(starts)) - 1]

    return read


_combining = _property(unicodedata.combining, "combining")
_property(unicodedata.category, "category")
_property(unicodedata.east_asian_width, "east_asian_width")


def _taken_apart(character: str, table: dict[str, str]) -> str:
    number = ord(character) - FIRST_SYLLABLE
    if not 0 <= number < SYLLABLES:
        return table.get(character, character)
    pair, trailing = divmod(number, _TRAILINGS)
    return (
        chr(_LEADING + pair // _VOWELS)
        + chr(_VOWEL + pair % _VOWELS)
        + (chr(_BEFORE_TRAILING + trailing) if trailing else "")
    )


def _joined(first: str, second: str) -> str:
    """Empty if they make no character together."""
    leading, vowel = ord(first) - _LEADING, ord(second) - _VOWEL
    if 0 <= leading < _LEADINGS and 0 <= vowel < _VOWELS:
        return chr(FIRST_SYLLABLE + (leading * _VOWELS + vowel) * _TRAILINGS)
    number, trailing = ord(first) - FIRST_SYLLABLE, ord(second) - _BEFORE_TRAILING
    if 0 <= number < SYLLABLES and number % _TRAILINGS == 0 and 0 < trailing < _TRAILINGS:
        return chr(ord(first) + trailing)
    return _characters.compositions().get(first + second, "")


@replaces(unicodedata.normalize)
def _normalize(form: str, text: str, /) -> str:
    if not is_known(form):
        unsupported("the form of a normalisation must be known at compile time")
    if is_known(text) or form not in ("NFC", "NFD", "NFKC", "NFKD"):
        return natively(unicodedata.normalize, form, text if is_known(text) else "a")
    if text.isascii():
        return text
    table, marks, ranks = _characters.decompositions("K" in form), at_run_time([]), at_run_time([])
    for character in "".join([_taken_apart(one, table) for one in text]):
        rank, place = _combining(character), len(marks)
        while rank and place and ranks[place - 1] > rank:
            place -= 1
        marks.insert(place, character)
        ranks.insert(place, rank)
    if form.endswith("D"):
        return "".join(marks)
    done, base, last_rank = at_run_time([""]), 0, 0
    for character, rank in zip(marks, ranks):
        is_free = base > 0 and (base == len(done) - 1 or last_rank < rank)
        if joined := _joined(done[base], character) if is_free else "":
            done[base] = joined
        else:
            base, last_rank = base if rank else len(done), rank
            done.append(character)
    return "".join(done)
