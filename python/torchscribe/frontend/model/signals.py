"""How paths end, and the exceptions that steer the evaluator. The evaluated program never sees any of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .frames import Position
from .graph import Block
from .heap import Version
from .values import Tag


class Path(NamedTuple):
    block: Block
    version: Version


class Exit(NamedTuple):
    """A parked path. `kind` is "normal", "return", "yield", "break", "continue", "stop" or "raise"."""

    kind: str
    value: Any  # what the path carries: a value, or the result of the action that it ran
    path: Path
    position: Position | None


class PathEnded(BaseException):
    """The current path goes no further here."""


class Undecided(BaseException):
    """The operation needs to know which group holds a tag's answer. `otherwise` is the error if none does."""

    def __init__(self, tag: Tag, groups: Sequence[frozenset[Any]], otherwise: str | None = None) -> None:
        self.tag, self.groups, self.otherwise = tag, groups, otherwise


class DependsOnSkipped(BaseException):
    """The statement reads what a skipped one would have given, so it is skipped too."""


class Restart(BaseException):
    """Something has been learnt that makes the code so far wrong: evaluate from the beginning."""
