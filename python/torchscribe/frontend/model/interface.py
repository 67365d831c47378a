"""The types of a program's methods and state, which it carries along so that other code can be compiled against it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ... import _C
from . import types as t
from .values import ABSENT

_LAYOUT = 1  # of the description. A program with another is treated like one with none.
_SIMPLE = {type_[0].variety.kind: type_[0] for type_ in t.SIMPLE.values()}
_OPEN = -1


class MethodTypes(NamedTuple):
    parameters: list[t.Type]
    results: list[t.Type]  # one for each way to return


def describe(methods: Mapping[str, MethodTypes], slots: Mapping[int, t.Type], symbol: Callable[[Any], Any]) -> Any:
    """Nested tuples of constants. Containers that may be one and the same refer to one entry of a table."""
    numbers: dict[t.Contents, int] = {t.ANYTHING: _OPEN}
    table: list[t.Contents] = []

    def number(contents: t.Contents) -> int:
        if contents not in numbers:
            numbers[contents] = len(table)
            table.append(contents)
        return numbers[contents]

    def of_shape(shape: t.Shape) -> Any:
        kind, cls, constant = shape.variety
        if constant:
            return (symbol(constant.target),)
        if kind in _SIMPLE:
            return kind
        items = None if shape.items is None else of_types(shape.items)
        return kind, cls, items, shape.contents and number(shape.contents.root)

    def of_types(types: Iterable[t.Type]) -> tuple[Any, ...]:
        return tuple(tuple(map(of_shape, type_)) for type_ in types)

    of_methods = tuple((name, of_types(one.parameters), of_types(one.results)) for name, one in methods.items())
    of_slots = tuple(zip(slots, of_types(slots.values()), strict=True))
    of_contents = tuple((one.is_written, tuple(one.parts), of_types(one.parts.values())) for one in table)
    return _LAYOUT, of_methods, of_slots, of_contents


def lasting_contents(parts: dict[str, t.Type] | None = None) -> t.Contents:
    """Older than any evaluation, so that each starts again if they widen after it has read them."""
    contents = t.Contents(parts)
    contents.serial = 0
    return contents


def held_value(value: Any) -> Any:
    return ABSENT if type(value) is _C.Symbol and value.name == "#absent" else value


class Interface:
    def __init__(self, program: _C.Program) -> None:
        description = program.types()
        self.is_exact = type(description) is tuple and description[:1] == (_LAYOUT,)
        self.slots: dict[int, t.Type] = {}
        self.methods: dict[str, MethodTypes] = {}
        if not self.is_exact:
            for name, (_, parameters, result) in program.signatures().items():
                self.methods[name] = MethodTypes([*map(_of_kinds, parameters)], [_of_kinds(result)])
            return
        _, methods, slots, contents = description
        self._table = [*(lasting_contents() for _ in contents), t.ANYTHING]
        self._constants: dict[str, Any] = {}
        for made, (is_written, names, types) in zip(self._table, contents, strict=False):
            made.is_written = is_written
            made.parts.update(zip(names, map(self._type, types), strict=True))
        self.slots = {index: self._type(type_) for index, type_ in slots}
        for name, parameters, results in methods:
            self.methods[name] = MethodTypes([*map(self._type, parameters)], [*map(self._type, results)])

    def _type(self, shapes: Iterable[Any]) -> t.Type:
        return tuple(map(self._shape, shapes))

    def _shape(self, row: Any) -> t.Shape:
        if type(row) is str:
            return _SIMPLE[row]
        if len(row) == 1:
            known = self._constants.setdefault(row[0].name, row[0]) if type(row[0]) is _C.Symbol else row[0]
            return t.constant(held_value(known))[0]
        kind, cls, items, contents = row
        return t.Shape(
            t.Variety(kind, cls),
            None if items is None else tuple(map(self._type, items)),
            None if contents is None else self._table[contents],
        )


def _of_kinds(text: str) -> t.Type:
    """As much as the IR's own type tells."""
    kinds = text.split("|")
    return t.ANY if "Any" in kinds else tuple(s for s in t.join(t.ANY, *t.SIMPLE.values()) if s.variety.kind in kinds)
