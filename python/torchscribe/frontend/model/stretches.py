"""Cuts a method at each `yield`. What follows one becomes a function, which takes the variables that it needs."""

from __future__ import annotations

from typing import Any

from . import types as t
from .graph import Block, Function, Node, Var, operands_of

_Live = dict[Block, set[Var]]


def _variables(operands: Any) -> list[Var]:
    return [operand for operand in operands if type(operand) is Var]


def _find_live(blocks: list[Block]) -> _Live:
    """The variables that are needed from the start of each block on."""
    live: _Live = {block: set() for block in blocks}
    changed = True
    while changed:
        changed = False
        for block in reversed(blocks):
            needed = set(_variables(block.terminator))
            needed.update(*(live[target] for target in block.terminator if type(target) is Block))
            for node in reversed(block.nodes):
                needed.difference_update(node.outputs)
                needed.update(_variables(operands_of(node)), live[node.handler] if node.handler else ())
            changed |= needed != live[block]
            live[block] = needed
    return live


def _resumption(node: Node, thrown: Var, onward: Block) -> Block:
    test, raising = Block(), Block()
    test.nodes.append(Node("py::is", [thrown, None], [is_sent := Var(t.BOOL, thrown.function)], node.position))
    test.terminator = ("branch", is_sent, onward, raising)
    raising.terminator = ("raise", thrown, node.position, node.handler)
    return test


def cut_at_yields(method: Function) -> list[Function]:
    """Gives the new functions. Each reads the module's weights for itself, so that they can be packed."""
    stretches: list[Function] = []
    ends, is_read_again = [], method.weights
    waiting = method.blocks()
    for block in waiting:
        place = next((i for i, node in enumerate(block.nodes) if node.op == "yield"), None)
        if place is None:
            continue
        node, onward, stretch = block.nodes[place], Block(), Function(f"{method.name}.resume{len(stretches)}")
        onward.nodes, onward.terminator, block.nodes = block.nodes[place + 1 :], block.terminator, block.nodes[:place]
        stretch.parameters = [node.outputs[0], thrown := Var(t.NEVER, method)]
        stretch.entry.terminator = ("jump", _resumption(node, thrown, onward))
        # Until the variables are known, the two are joined as if the caller were part of the method.
        block.nodes.append(Node("copy", node.operands, stretch.parameters[:], node.position))
        block.terminator = stretch.entry.terminator
        stretches.append(stretch)
        ends.append(block)
        waiting.append(onward)

    live = _find_live(method.blocks()) if stretches else {}
    for stretch, end in zip(stretches, ends, strict=True):
        needed = live[end.terminator[1]].difference(stretch.parameters)
        carried = sorted(needed - is_read_again, key=lambda var: var.serial)
        stretch.parameters += carried
        stretch.entry.nodes = [
            node for node in method.entry.nodes if node.outputs[0] in needed and node.outputs[0] in is_read_again
        ]
        handing, suspension = end.nodes.pop(), Var(t.OPAQUE, method)
        end.nodes.append(
            Node("ts::suspend", [stretch.name, *handing.operands, *carried], [suspension], handing.position)
        )
        end.terminator = ("return", suspension)
    return stretches
