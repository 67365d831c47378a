"""Compares what two evaluations of one method do, apart from the tags by which the evaluator tells its paths apart."""

from __future__ import annotations

import collections
from typing import Any

from ..model.frames import call_chain
from ..model.graph import Captures, Function, Node, Var, with_callees

_BOOKKEEPING = ("py::which", "state::get", "mode::setting", "lock::acquire", "lock::release", "ts::thread_value")
_MESSAGES = ("warnings::warn", "logging::log", "py::print")
_TESTS = ("py::eq", "py::contains")
_TAGS = ("path", "form")


class _Behaviour:
    """Names each variable by where its value comes from, so that the names of two graphs can be compared."""

    def __init__(self, method: Function, numbers: dict[Any, int], counts_repeats: bool) -> None:
        functions = with_callees(method)
        self.blocks = [block for function in functions for block in function.blocks(_BOOKKEEPING)]
        self.origins: dict[Var, frozenset[Any]] = {
            var: frozenset([("parameter", function is method, index)])
            for function in functions
            for index, var in enumerate(function.parameters)
        }
        self.writers: dict[Var, list[Node]] = collections.defaultdict(list)
        for node in (node for block in self.blocks for node in block.nodes):
            for var in node.outputs:
                self.writers[var].append(node)
        repeats: collections.Counter[Any] = collections.Counter()
        # A variable is younger than its sources, except for those that a loop carries back to it.
        for var in sorted(self.writers, key=lambda var: var.serial):
            found: set[Any] = set()
            for node in self.writers[var] if var.hint not in _TAGS else ():
                if node.op == "copy":
                    found |= self.origin(node.operands[0])
                else:
                    made = self.row(node), node.outputs.index(var)
                    repeats[made] += counts_repeats and node.op not in _BOOKKEEPING
                    found.add(numbers.setdefault((made, repeats[made]), len(numbers)))
            self.origins[var] = frozenset(found)

    def origin(self, operand: Any) -> frozenset[Any]:
        return self.origins.get(operand, frozenset()) if type(operand) is Var else frozenset([repr(operand)])

    def row(self, node: Node) -> tuple[Any, ...]:
        operands = node.operands
        if operands and type(operands[-1]) is Captures:  # each evaluation gives its functions other names
            operands = [operand for operand in operands[:-1] if type(operand) is not str]
        position = node.position[1] if node.position and node.op not in _BOOKKEEPING else None
        return node.op, position, *map(self.origin, operands)

    def in_order(self) -> list[Any]:
        rows: list[Any] = []
        for block in self.blocks:
            for node in block.nodes:
                if node.op != "copy":
                    rows += [self.row(node)] if node.op not in _BOOKKEEPING else []
                elif node.outputs[0].hint not in _TAGS:
                    target, source = self.origin(node.outputs[0]), self.origin(node.operands[0])
                    rows += [("copy", target, source)] if target != source else []  # else it merges a value with itself
            kind, *operands = block.terminator
            if kind in ("return", "raise", "branch"):
                rows.append((kind, self.origin(operands[0])))
        return rows

    def in_any_order(self) -> set[Any]:
        """Leaves out the forks."""
        return {row for row in self.in_order() if row[0] not in (*_TESTS, "branch")}


def are_alike(first: Function, later: Function, first_may_repeat: bool) -> bool:
    """With `first_may_repeat`, the first call forks on whether it has made a write yet, which repeats code."""
    numbers: dict[Any, int] = {}
    ours, theirs = (_Behaviour(method, numbers, not first_may_repeat) for method in (first, later))
    return ours.in_any_order() == theirs.in_any_order() if first_may_repeat else ours.in_order() == theirs.in_order()


def falls_silent(first: Function, later: Function) -> bool:
    """Whether the first call may give a message that later ones do not."""

    def messages(method: Function) -> set[Any]:
        nodes = (node for function in with_callees(method) for node in function.nodes())
        return {tuple(call_chain(node.position)) for node in nodes if node.op in _MESSAGES}

    return messages(later) < messages(first)
