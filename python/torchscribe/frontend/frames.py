"""One activation of a function in the evaluator."""

from __future__ import annotations

import ast
from typing import Any

from .code import Code
from .errors import Location
from .heap import Record


class Frame:
    __slots__ = ("arguments", "call_site", "cells", "code", "depth", "forks", "globals", "node", "record", "route")

    def __init__(self, code: Code, globals_: dict[str, Any], record: Record, call_site: Position | None) -> None:
        self.code, self.globals, self.record, self.call_site = code, globals_, record, call_site
        self.depth: int = call_site[0].depth + 1 if call_site else 0
        self.node: Any = code.tree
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
