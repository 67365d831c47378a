"""What is known at compile time of a run-time value.

A type is a set of shapes, at most one for each variety of value. The interpreter checks every tag again, so these types
decide which code is emitted, but never whether it is safe.
"""

from __future__ import annotations

import itertools
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

next_serial = itertools.count(1).__next__
"""One clock for variables, objects and contents, so that any of them can be dated against a loop or a branch."""

_DEEPEST_TUPLE = 6
ITEM, KEY = "[item]", "[key]"


class Identity:
    """Hashes and compares any object by identity."""

    __slots__ = ("target",)

    def __init__(self, target: Any) -> None:
        self.target = target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and other.target is self.target

    def __hash__(self) -> int:
        return id(self.target)


class Variety(NamedTuple):
    """What one run-time test can tell apart. `kind` is a kind of the IR, "constant", "error" or "error class"."""

    kind: str
    cls: Any
    constant: Identity | None = None


class Contents:
    """The types of the items, keys or attributes of run-time containers that may be one and the same.

    They only ever widen. Code that read one before it widened may be wrong if it runs again, which a loop, a
    recursive function and module state find out from `stale_at`.
    """

    stale_at: list[Contents] = []

    def __init__(self, parts: dict[str, Type] | None = None, is_open: bool = False) -> None:
        self.serial = next_serial()
        self.is_written = False
        self._is_open = is_open  # holds anything, so never widens
        self._parts = parts or {}
        self._read: set[str] = set()
        self._merged_into: Contents | None = None

    @property
    def root(self) -> Contents:
        root = self
        while root._merged_into:
            root = root._merged_into
        return root

    @property
    def parts(self) -> dict[str, Type]:
        return self.root._parts

    def read(self, name: str) -> Type:
        root = self.root
        root._read.add(name)
        return ANY if root._is_open else root._parts.get(name, NEVER)

    def widen(self, name: str, added: Type) -> None:
        if self.root._is_open:
            return
        before = self.parts.get(name, NEVER)
        after = join(before, added)
        root = self.root
        if root._parts.get(name, NEVER) is not before:  # joining met this very object again
            after = join(root._parts[name], after)
        root._parts[name] = after
        if after is not before and name in root._read:
            Contents.stale_at.append(root)

    def unify(self, other: Contents) -> None:
        older, newer = sorted((self.root, other.root), key=lambda contents: contents.serial)
        if older is newer or older._is_open or newer._is_open:
            return
        newer._merged_into = older
        older.is_written |= newer.is_written
        for name, added in newer._parts.items():
            older.widen(name, added)
        if any(older.parts.get(name, NEVER) != newer._parts.get(name, NEVER) for name in newer._read):
            Contents.stale_at.append(newer)
        older.root._read |= newer._read


class Shape(NamedTuple):
    variety: Variety
    items: tuple[Type, ...] | None = None  # of a tuple of known length, or a slice
    contents: Contents | None = None  # of any other container or object


Type = tuple[Shape, ...]

SIMPLE_CLASSES: dict[Any, str] = {
    types.NoneType: "None",
    bool: "bool",
    int: "int",
    float: "float",
    complex: "complex",
    str: "str",
    torch.Tensor: "Tensor",
    types.EllipsisType: "ellipsis",
    torch.dtype: "dtype",
    torch.device: "device",
    torch.layout: "layout",
    torch.memory_format: "memory_format",
}
SIMPLE: dict[Any, Type] = {cls: (Shape(Variety(kind, cls)),) for cls, kind in SIMPLE_CLASSES.items()}
NEVER: Type = ()
NONE, BOOL, INT, FLOAT, COMPLEX = (SIMPLE[cls] for cls in (types.NoneType, bool, int, float, complex))
STR, TENSOR, DTYPE, DEVICE = (SIMPLE[cls] for cls in (str, torch.Tensor, torch.dtype, torch.device))
LAYOUT = SIMPLE[torch.layout]
OPAQUE: Type = (Shape(Variety("opaque", object)),)
GENERATOR: Type = (Shape(Variety("opaque", torch.Generator)),)
NUMBER: Type = BOOL + INT + FLOAT + COMPLEX
NUMBER_KINDS = frozenset(("bool", "int", "float", "complex"))
_CONTAINERS = (tuple, list, dict, set)


def kind_of_class(cls: type) -> str:
    return next((base.__name__ for base in _CONTAINERS if issubclass(cls, base)), "object")


def container(cls: type, item: Type = NEVER, key: Type = NEVER) -> Type:
    return (Shape(Variety(kind_of_class(cls), cls), contents=Contents({ITEM: item, KEY: key})),)


def fixed_tuple(items: Iterable[Type], cls: type = tuple) -> Type:
    return (Shape(Variety("slice" if cls is slice else "tuple", cls), items=tuple(items)),)


def constant(value: Any) -> Type:
    return (Shape(Variety("constant", type(value), Identity(value))),)


ANYTHING = Contents(is_open=True)
ANY: Type = (
    *(NONE + NUMBER + STR + TENSOR),
    *(Shape(Variety(cls.__name__, cls), contents=ANYTHING) for cls in (tuple, list, dict)),
)


def contents_of(shape: Shape) -> Contents:
    assert shape.contents is not None
    return shape.contents


def item_type(shape: Shape) -> Type:
    return join(*shape.items) if shape.items is not None else contents_of(shape).read(ITEM)


def _depth(type_: Type) -> int:
    return max((1 + max(map(_depth, shape.items), default=0) for shape in type_ if shape.items is not None), default=0)


def _join_shapes(a: Shape, b: Shape) -> Shape:
    """Gives `a` itself when it already covers `b`."""
    if a.items is not None and b.items is not None and len(a.items) == len(b.items):
        items = tuple(map(join, a.items, b.items))
        if all(new is old for new, old in zip(items, a.items, strict=True)):
            return a
        if _depth((a,)) > _DEEPEST_TUPLE:
            return Shape(a.variety, contents=ANYTHING)
        return Shape(a.variety, items)
    if a.contents and b.contents:
        a.contents.unify(b.contents)
        return b if b.contents is ANYTHING and a.contents is not ANYTHING else a
    if a.items is None and b.items is None:
        return a
    varying = a if a.contents else b if b.contents else Shape(a.variety, contents=Contents())
    for item in (*(a.items or ()), *(b.items or ())):
        contents_of(varying).widen(ITEM, item)
    return varying


def join(*parts: Type) -> Type:
    """The least type that covers all of them. It is the first, as an object, if that one already does."""
    result = parts[0] if parts else NEVER
    for part in parts[1:]:
        if part is result:
            continue
        for shape in part:
            index = next((i for i, known in enumerate(result) if known.variety == shape.variety), None)
            if index is None:
                result = (*result, shape)
            elif (joined := _join_shapes(result[index], shape)) is not result[index]:
                result = (*result[:index], joined, *result[index + 1 :])
    return result


def reachable_shapes(type_: Type) -> list[Shape]:
    found, seen, waiting = [], set(), list(type_)
    while waiting:
        shape = waiting.pop()
        found.append(shape)
        waiting += [inner for item in shape.items or () for inner in item]
        if shape.contents and shape.contents.root not in seen:
            seen.add(shape.contents.root)
            waiting += [inner for part in shape.contents.parts.values() for inner in part]
    return found


def describe(type_: Type, depth: int = 0) -> str:
    def one(shape: Shape) -> str:
        kind, cls, known = shape.variety
        if known:
            return repr(known.target)
        name = "None" if kind == "None" else cls.__name__
        if cls not in _CONTAINERS or depth > 3 or shape.contents is ANYTHING:
            return name
        if shape.items is not None:
            return f"{name}[{', '.join(describe(item, depth + 1) for item in shape.items)}]"
        parts = [contents_of(shape).parts.get(part, NEVER) for part in ((KEY, ITEM) if cls is dict else (ITEM,))]
        return f"{name}[{', '.join(describe(part, depth + 1) for part in parts)}{', ...' * (cls is tuple)}]"

    return " | ".join(map(one, type_)) or "nothing"
