"""Reads the part of the pickle format that TorchScript writes.

The standard unpickler sizes its memo by a number in the file, and lets BUILD write to any object, so only the tokens
come from the standard library. A global is just a name, and the caller decides what, if anything, it builds.
"""

from __future__ import annotations

import pickletools
from typing import Any, NamedTuple

from .errors import ConversionError, damaged

_DEEPEST, _MOST_INSTRUCTIONS = 100, 5_000_000
# The memo lets a few bytes stand for a tree of any size, which whoever reads the result would have to walk.
_FREE_WEIGHT, _WEIGHT_OF_A_BYTE = 1 << 20, 16

_SCALARS = frozenset("BININT BININT1 BININT2 LONG1 BINFLOAT BINUNICODE".split())
_SINGLETONS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLE_LENGTHS = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
# These only say what type a list or a dict has.
_TAGS = {f"torch.jit._pickle.build_{kind}list" for kind in ("int", "double", "bool", "tensor")}
_TAGS.add("torch.jit._pickle.restore_type_tag")
_MALFORMED = (ValueError, TypeError, LookupError, OverflowError, RuntimeError, AttributeError)


class Global(NamedTuple):
    name: str


class Builder:
    """Makes what is not plain data. This one allows nothing."""

    def admit(self, name: str, attribute: str | None) -> None:
        """Raises for a global that is not allowed. `attribute` is what it seems to be the value of."""
        raise ValueError(f"it names `{name}`")

    def build(self, name: str, argument: Any) -> Any:
        raise ValueError(f"it calls `{name}`")

    def storage(self, description: Any) -> Any:
        raise ValueError("it holds a storage")


class _Item(NamedTuple):
    value: Any
    weight: int = 1
    depth: int = 0
    is_open: bool = False  # an empty list or dict that nothing else refers to yet


class _Machine:
    def __init__(self, builder: Builder, heaviest: int) -> None:
        self.builder, self.heaviest = builder, heaviest
        self.stack: list[_Item] = []
        self.marks: list[int] = []
        self.memo: dict[int, _Item] = {}

    def take(self, count: int) -> list[_Item]:
        start = len(self.stack) - count
        if start < (self.marks[-1] if self.marks else 0) or count < 0:
            raise ValueError("a value is missing")
        taken, self.stack[start:] = self.stack[start:], []
        return taken

    def take_to_mark(self) -> list[_Item]:
        return self.take(len(self.stack) - self.marks.pop())

    def push(self, value: Any, parts: list[_Item]) -> None:
        item = _Item(value, 1 + sum(p.weight for p in parts), 1 + max((p.depth for p in parts), default=0))
        if item.weight > self.heaviest or item.depth > _DEEPEST:
            raise ValueError("its values nest or repeat beyond the limit")
        self.stack.append(item)

    def fill(self, cls: type) -> None:
        """A container is filled once, before anything can refer to it, so there are no cycles."""
        parts, (empty,) = self.take_to_mark(), self.take(1)
        if not empty.is_open or type(empty.value) is not cls:
            raise ValueError(f"items go into something other than a new {cls.__name__}")
        values = [part.value for part in parts]
        self.push(values if cls is list else dict(zip(values[::2], values[1::2], strict=True)), parts)

    def step(self, op: str, argument: Any) -> None:
        if op in _SCALARS:
            if type(argument) is int and argument.bit_length() > 64:
                raise ValueError("an int has more than 64 bits")
            self.stack.append(_Item(argument))
        elif op in ("BINPUT", "LONG_BINPUT"):
            self.memo[argument] = self.stack[-1] = self.stack[-1]._replace(is_open=False)
        elif op in ("BINGET", "LONG_BINGET"):
            self.stack.append(self.memo[argument])
        elif op in _SINGLETONS:
            self.stack.append(_Item(_SINGLETONS[op]))
        elif op == "MARK":
            self.marks.append(len(self.stack))
        elif op in ("EMPTY_LIST", "EMPTY_DICT"):
            self.stack.append(_Item([] if op == "EMPTY_LIST" else {}, is_open=True))
        elif op in ("APPENDS", "SETITEMS"):
            self.fill(list if op == "APPENDS" else dict)
        elif op == "TUPLE" or op in _TUPLE_LENGTHS:
            parts = self.take_to_mark() if op == "TUPLE" else self.take(_TUPLE_LENGTHS[op])
            self.push(tuple(part.value for part in parts), parts)
        elif op == "GLOBAL":
            name, key = argument.replace(" ", "."), self.stack[-1].value if self.stack else None
            if name not in _TAGS:
                self.builder.admit(name, key if type(key) is str else None)
            self.stack.append(_Item(Global(name)))
        elif op in ("REDUCE", "BUILD"):
            self.construct(*self.take(2))
        elif op == "NEWOBJ":
            self.take(1)  # the object is made at BUILD, when its state is there
        elif op == "BINPERSID":
            self.stack.append(_Item(self.builder.storage(self.take(1)[0].value)))
        elif op not in ("PROTO", "STOP"):
            raise ValueError(f"TorchScript does not write the instruction {op}")

    def construct(self, callee: _Item, given: _Item) -> None:
        if type(callee.value) is not Global:
            raise ValueError("something other than a global is called")
        if callee.value.name not in _TAGS:
            self.push(self.builder.build(callee.value.name, given.value), [given])
        elif type(given.value) is tuple and type(given.value[0]) in (list, dict):
            self.stack.append(given._replace(value=given.value[0]))
        else:
            raise ValueError("something other than a list or a dict is given a type")


def unpickle(name: str, data: bytes, builder: Builder) -> Any:
    machine = _Machine(builder, _FREE_WEIGHT + _WEIGHT_OF_A_BYTE * len(data))
    position: int | None = 0
    try:
        for count, (op, argument, position) in enumerate(pickletools.genops(data)):  # noqa: B007
            if count == _MOST_INSTRUCTIONS:
                raise ValueError(f"it has more than {_MOST_INSTRUCTIONS:,} instructions")
            machine.step(op.name, argument)
        (result,) = machine.stack
    except ConversionError:
        raise
    except _MALFORMED as error:
        raise damaged(f"{name}, near byte {position}: {str(error)[:200]}") from None
    return result.value
