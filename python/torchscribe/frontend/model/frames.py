"""One activation of a function in the evaluator."""

from __future__ import annotations

import ast
from typing import Any

from ..._installation import is_library_file
from ..source.code import Code
from ..source.errors import Location
from .heap import Record
from .types import Identity
from .values import Marker


class Frame:
    __slots__ = "arguments call_site cells code depth forks globals node record route statement".split()

    def __init__(self, code: Code, globals_: dict[str, Any], record: Record, call_site: Position | None) -> None:
        self.code, self.globals, self.record, self.call_site = code, globals_, record, call_site
        self.depth: int = call_site[0].depth + 1 if call_site else 0
        self.node: Any = code.tree
        self.statement: ast.stmt | None = None
        self.cells: dict[str, Any] = {}
        # While a generator resumes: the statements to enter on the way to its `yield`, and what arrives there.
        self.route: tuple[frozenset[ast.AST], Any] | None = None
        # For telling recursion on run-time values from the kind that unrolls.
        self.arguments: Any = None
        self.forks = 0


Position = tuple[Frame, Any]


def call_chain(position: Position | None) -> list[Location]:
    chain = []
    while position:
        frame, node = position
        if not frame.code.is_hidden:
            chain.append(frame.code.file.location(node, frame.code.name))
        position = frame.call_site
    return chain


def users_statement(position: Position | None) -> ast.stmt | None:
    while position and (position[0].code.is_hidden or is_library_file(position[0].code.file.name)):
        position = position[0].call_site
    return position[0].statement if position else None


CODE, GLOBALS, CELLS, DEFAULTS, KEYWORD_DEFAULTS = "[code]", "[globals]", "[cells]", "[defaults]", "[keyword defaults]"
RESUME = "[resume]"
"""Keys in the records of closures and generators."""


_globals_by_id: dict[int, Identity] = {}


def shared_globals(table: dict[str, Any]) -> Identity:
    """Keeps a function's globals from being taken for a dict that it holds."""
    return _globals_by_id.setdefault(id(table), Identity(table))


FINISHED = Marker("finished")


def has_cleanup(route: frozenset[Any]) -> bool:
    return any(isinstance(node, (ast.With, ast.Try)) for node in route)
