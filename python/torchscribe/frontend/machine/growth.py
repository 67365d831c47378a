"""Sees early that an unrolled loop or recursion will pass the limit on operators, which takes long to reach.

Only regular growth is extrapolated, and only once it has used a good part of the limit.
"""

from __future__ import annotations

from typing import NamedTuple

from . import evaluator
from .evaluator import Evaluator

_EVIDENCE = 1 / 25  # of the limit
_LEAST_FACTOR = 1.3
_LEAST_LEVELS = 6


class Repetition:
    """The iterations of one loop over a known sequence."""

    def __init__(self) -> None:
        self.size = self.repeats = 0

    def note(self, ev: Evaluator, size: int, remaining: int) -> None:
        self.size, self.repeats = size, self.repeats + 1 if size == self.size else 1
        if self.repeats > 1 and size * self.repeats > evaluator.MOST_OPERATORS * _EVIDENCE:
            ev.expect_operators(size * remaining)


class Subtree(NamedTuple):
    """A finished call of a function that may have called itself."""

    size: int = 0
    levels: int = 0  # in a row, each at least `factor` times as large as the next
    factor: float = float("inf")

    def within(self, ev: Evaluator, size: int, callers: int) -> Subtree:
        """The call whose largest recursive call this is. It has `callers` of the same function above it."""
        if not self.size or size < self.size * _LEAST_FACTOR:
            return Subtree(size)
        outer = Subtree(size, self.levels + 1, min(self.factor, size / self.size))
        if outer.levels >= _LEAST_LEVELS and size > evaluator.MOST_OPERATORS * _EVIDENCE:
            ev.expect_operators(size * (outer.factor ** min(callers, 50) - 1))
        return outer
