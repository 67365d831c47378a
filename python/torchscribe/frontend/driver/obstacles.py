"""Finds what else stands in a refused program's way, by compiling it again without the statements that failed."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from ..model.signals import DependsOnSkipped
from ..source.errors import CompileError, InternalError

_MOST_OBSTACLES = 10
_PATIENCE = 20.0  # seconds, after which no further attempt starts


def with_all_listed(build: Callable[[frozenset[Any]], Any]) -> Any:
    """`build` compiles the program without some of the user's statements."""
    deadline = time.monotonic() + _PATIENCE
    try:
        return build(frozenset())
    except CompileError as error:
        found = [error]
    while found[-1].statement and len(found) < _MOST_OBSTACLES and time.monotonic() < deadline:
        try:
            build(skipped := frozenset(error.statement for error in found))
        except CompileError as error:
            if error.statement and error.statement not in skipped:
                found.append(error)
                continue
        except (DependsOnSkipped, InternalError):  # a program with holes may fail in any way; it is refused already
            pass
        break
    if len(found) == 1:
        raise found[0]
    listed = CompileError("\n\n".join([*map(str, found), f"{len(found)} obstacles were found"]))
    listed.files = sorted({file for error in found for file in error.files}, key=len, reverse=True)
    raise listed
