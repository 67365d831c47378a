"""Faults to plant in the compiler, to show that the generated programs would find their like.

Each rewrites the graph on its way from the frontend to the builder, as a faulty pass would.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torchscribe import _C
from torchscribe.frontend.model.graph import DEFAULT, Block, Function, Lowering, Node


def _merge(block: Block, overlooked: str, reuse: Callable[[Node, Node], None]) -> None:
    """Reuses an earlier, equal operator if all that was written in between is the `overlooked` state."""
    seen: dict[Any, Node] = {}
    crossed: dict[Any, Node] = {}
    for node in block.nodes:
        writes = set() if node.op == "copy" else _C.ir.effects(node.op)["writes"]  # type: ignore[attr-defined]
        key = (node.op, *(operand if operand.__hash__ else repr(operand) for operand in node.operands))
        if writes == {overlooked}:
            target = node.operands[0] if node.operands else None
            crossed = {key: first for key, first in (crossed | seen).items() if target not in key}
            seen = {}
        elif writes:
            seen, crossed = {}, {}
        elif node.op.startswith(("aten::sin", "aten::tanh", "aten::mul", "aten::add")):
            if key in crossed:
                reuse(node, crossed[key])
            else:
                seen[key] = node


def merge_across_a_mode_switch(block: Block) -> None:
    def reuse(node: Node, first: Node) -> None:
        node.op, node.operands, node.may_raise = "copy", first.outputs, False

    _merge(block, "modes", reuse)


def miss_an_alias(block: Block) -> None:
    """Takes a write to change its own operand alone. The result is copied, so only its value can be wrong."""

    def reuse(node: Node, first: Node) -> None:
        node.op, node.operands = "aten::clone", [*first.outputs, DEFAULT]

    _merge(block, "tensors", reuse)


def drop_a_restore(block: Block) -> None:
    """Leaves the grad mode as it is when an error passes through a `with`."""
    if block.terminator[0] == "raise" and block.nodes and block.nodes[0].op == "py::caught":
        block.nodes = [node for node in block.nodes if node.op != "aten::set_grad_enabled"]


FAULTS = {"merge": merge_across_a_mode_switch, "alias": miss_an_alias, "restore": drop_a_restore}


def plant(name: str) -> None:
    lower = Lowering.function

    def lower_wrongly(self: Lowering, function: Function) -> tuple[Any, ...]:
        for block in function.blocks():
            FAULTS[name](block)
        return lower(self, function)

    Lowering.function = lower_wrongly  # type: ignore[method-assign]
