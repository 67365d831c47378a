"""What `unicodedata` knows, as the tables that `prelude/characters.py` reads."""

from __future__ import annotations

import functools
import itertools
import sys
import unicodedata
from typing import Any

FIRST_SYLLABLE, SYLLABLES = 0xAC00, 11172  # Hangul's are put together by rule


@functools.cache
def runs_of(name: str) -> tuple[tuple[int, ...], tuple[Any, ...]]:
    """The code points at which a property changes, and its value from each on."""
    read = getattr(unicodedata, name)
    runs = itertools.groupby(range(sys.maxunicode + 1), lambda code: read(chr(code)))
    starts, values = zip(*((next(codes), value) for value, codes in runs), strict=True)
    return starts, values


@functools.cache
def decompositions(is_compatible: bool) -> dict[str, str]:
    apart = filter(unicodedata.decomposition, map(chr, range(sys.maxunicode + 1)))
    pairs = ((one, unicodedata.normalize("NFKD" if is_compatible else "NFD", one)) for one in apart)
    return {one: parts for one, parts in pairs if parts != one and not 0 <= ord(one) - FIRST_SYLLABLE < SYLLABLES}


@functools.cache
def compositions() -> dict[str, str]:
    """For two characters, the one that they make."""
    whole = (one for one in decompositions(False) if unicodedata.normalize("NFC", one) == one)
    return {"".join(chr(int(code, 16)) for code in unicodedata.decomposition(one).split()): one for one in whole}
