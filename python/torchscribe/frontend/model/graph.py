"""The control-flow graph that the evaluator emits, and its form for the C++ builder.

Variables are not in SSA form yet: merges assign them with `copy`, and the builder turns that into block parameters.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ..source.errors import Location
from .types import SIMPLE_CLASSES, Type, next_serial

if TYPE_CHECKING:
    from .frames import Position


DEFAULT: Any = object()
"""The operand for an argument that takes its schema's default."""


class Var:
    __slots__ = ("function", "hint", "implies", "serial", "type")

    def __init__(self, type_: Type, function: Function, hint: str = "") -> None:
        self.type, self.function, self.hint = type_, function, hint
        self.serial = next_serial()
        # For each value that this variable may take, the facts that then hold.
        self.implies: dict[Any, dict[Any, frozenset[Any]]] | None = None


class Node:
    __slots__ = ("handler", "may_raise", "op", "operands", "outputs", "position")

    def __init__(self, op: str, operands: Sequence[Any], outputs: Sequence[Var], position: Position | None) -> None:
        self.op, self.operands, self.outputs, self.position = op, operands, outputs, position
        self.may_raise = False
        self.handler: Block | None = None


class Block:
    __slots__ = ("nodes", "terminator")

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        # ("jump", block), ("branch", bool, block, block), ("return", operand), ("raise", operand, position, handler)
        self.terminator: tuple[Any, ...] = ("unreachable",)


class Function:
    def __init__(self, name: str) -> None:
        self.name = name
        self.parameters: list[Var] = []
        self.results: list[Type] = []  # of a method: one for each way to return
        self.entry = Block()
        self.captures: list[Var] = []  # variables of other functions that it reads: further parameters
        self.weights: set[Var] = set()  # those that the entry block loads from slots that no call rebinds

    def blocks(self, infallible: Container[str] = ()) -> list[Block]:
        """Those that can be reached, other than by an error of one of the `infallible` operators."""
        order, seen, waiting = [], {self.entry}, [self.entry]
        while waiting:
            block = waiting.pop()
            order.append(block)
            for target in (
                *(node.handler for node in block.nodes if node.op not in infallible),
                *reversed(block.terminator),
            ):
                if isinstance(target, Block) and target not in seen:
                    seen.add(target)
                    waiting.append(target)
        return order

    def nodes(self) -> Iterator[Node]:
        return (node for block in self.blocks() for node in block.nodes)


class Captures:
    """An operand that stands for all that a function captures, which is known only once it is complete."""

    def __init__(self, function: Function) -> None:
        self.function = function


def operands_of(node: Node) -> list[Any]:
    if node.operands and isinstance(node.operands[-1], Captures):
        return [*node.operands[:-1], *node.operands[-1].function.captures]
    return list(node.operands)


def with_callees(function: Function) -> list[Function]:
    """`function` and all that it calls, each with its captures filled in."""
    functions = [function]
    for caller in functions:
        called = (
            n.operands[-1].function for n in caller.nodes() if n.operands and isinstance(n.operands[-1], Captures)
        )
        functions += [callee for callee in dict.fromkeys(called) if callee not in functions]
    changed = len(functions) > 1
    while changed:
        changed = False
        for callee in functions[1:]:
            used = [operand for node in callee.nodes() for operand in operands_of(node)]
            used += [operand for block in callee.blocks() for operand in block.terminator]
            foreign = {var for var in used if isinstance(var, Var) and var.function is not callee}
            changed |= len(foreign) > len(callee.captures)
            callee.captures = sorted(foreign, key=lambda var: var.serial)
    return functions


def _kinds(type_: Type) -> str:
    names = []
    for kind, cls, _ in (shape.variety for shape in type_):
        if kind == "constant":
            kind = "class" if issubclass(cls, type) else SIMPLE_CLASSES.get(cls, "symbol")
        names.append("object" if kind.startswith("error") else kind)
    return "|".join(dict.fromkeys(names)) or "Any"


class Lowering:
    """Turns functions into the plain lists that `_C.build_program` takes."""

    def __init__(self) -> None:
        self.locations: list[tuple[Any, ...]] = []
        self._by_position: dict[Any, int] = {}
        self._by_place: dict[tuple[Location, int], int] = {}

    def _location(self, position: Position | None) -> int:
        if position is None:
            return -1
        if position not in self._by_position:
            frame, node = position
            index = self._location(frame.call_site)
            if not frame.code.is_hidden:
                key = (place := frame.code.file.location(node, frame.code.name)), index
                if key not in self._by_place:
                    self._by_place[key] = len(self.locations)
                    row = place.file, place.line, place.column, place.end_column, place.function, place.text, index
                    self.locations.append(row)
                index = self._by_place[key]
            self._by_position[position] = index
        return self._by_position[position]

    def function(self, function: Function) -> tuple[Any, ...]:
        numbers: dict[Var, int] = {}
        tables: dict[int, Node] = {}

        def operand(value: Any) -> Any:
            if isinstance(value, Var):
                return numbers.setdefault(value, len(numbers))
            return None if value is DEFAULT else (value,)

        def row(node: Node) -> tuple[Any, ...]:
            inputs, outputs = [*map(operand, operands_of(node))], [*map(operand, node.outputs)]
            return node.op, inputs, outputs, self._location(node.position)

        def share_table(node: Node) -> Node:
            """A vocabulary is written once, at the start, however often it is used."""
            if node.op != "ts::table":
                return node
            made = Node(node.op, node.operands, [Var(node.outputs[0].type, function)], node.position)
            return Node("copy", tables.setdefault(id(node.operands), made).outputs, node.outputs, None)

        parameters = [operand(var) for var in function.parameters + function.captures]
        blocks = function.blocks()
        runs = [_runs(block) for block in blocks]
        starts, count = {}, 0
        for block, pieces in zip(blocks, runs, strict=True):
            starts[block], count = count, count + len(pieces)
        lowered: list[Any] = []
        for block, pieces in zip(blocks, runs, strict=True):
            for index, (handler, nodes) in enumerate(pieces, 1):
                rows = [*map(row, map(share_table, nodes))]
                kind, *parts = block.terminator if index == len(pieces) else ("jump",)
                if index < len(pieces):
                    parts = [len(lowered) + 1]
                elif kind == "raise":
                    parts = [operand(parts[0]), self._location(parts[1])]
                else:
                    parts = [starts[part] if isinstance(part, Block) else operand(part) for part in parts]
                lowered.append((rows, (kind, *parts), starts[handler] if handler else -1))
        lowered[0][0][:0] = map(row, tables.values())
        return function.name, parameters, [_kinds(v.type) for v in numbers], [v.hint for v in numbers], lowered


def _runs(block: Block) -> list[tuple[Block | None, list[Node]]]:
    """Cuts a block wherever the handler changes, since a handler sees only what was there when its block began."""
    runs: list[tuple[Block | None, list[Node]]] = [(None, [])]
    for node in block.nodes:
        if node.may_raise and node.handler is not runs[-1][0]:
            runs.append((node.handler, []))
        runs[-1][1].append(node)
    if block.terminator[0] == "raise" and block.terminator[3] is not runs[-1][0]:
        runs.append((block.terminator[3], []))
    return runs[1:] if block.nodes and block.nodes[0].op == "ts::poll" and not runs[0][1] else runs  # it heads a loop
