"""The values that the evaluator computes with.

A static value is the Python object itself. A virtual object is a real but empty instance of its class, a shell, whose
contents live in the heap. Tuples, slices and bound methods are real ones that may hold any of these. The classes here
are the rest.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import torch

from ..._boxes import is_subclassed
from .graph import Var
from .types import SIMPLE_CLASSES, Shape

Value: TypeAlias = object
"""Any Python object may be a static value, so code has to narrow one before it looks inside."""
_T = TypeVar("_T")


class Marker:
    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


ABSENT: Value = Marker("absent")
"""An unbound variable, or an attribute or key that is not there."""


IS_LOCAL = "[is local]"
"""An attribute of a class that compiled code defines, whose methods are only shells."""


class Dynamic:
    """A run-time value of one variety."""

    __slots__ = ("kind", "shape", "var")

    def __init__(self, var: Var, shape: Shape) -> None:
        self.var, self.shape = var, shape
        self.kind = shape.variety.kind


class Tag(NamedTuple):
    """A question about a variable that a branch can ask: its "value", its "variety" or its "length"."""

    var: Var
    question: str = "value"


class Choice:
    """One of several values, by the answer to a tag. `whole` is a variable that holds whichever it is."""

    __slots__ = ("alternatives", "tag", "whole")

    def __init__(
        self, tag: Tag, alternatives: Sequence[tuple[frozenset[Any], Value]], whole: Var | None = None
    ) -> None:
        self.tag, self.alternatives, self.whole = tag, alternatives, whole


class Unknown:
    """Stands in a handler for something that the guarded code changes. Reading it means compiling again, with care."""

    def __init__(self, guards: frozenset[Any]) -> None:
        self.guards = guards


class Spread:
    """`*values` in a call, where the length is known only at run time."""

    def __init__(self, values: Value) -> None:
        self.values = values


class Entries:
    """The contents of a dict, a set or an object's namespace. Never changed in place."""

    __slots__ = ("table",)

    def __init__(self, table: Any) -> None:
        self.table: dict[Any, Value] = table

    def with_entry(self, key: Any, value: Value) -> Entries:
        table = dict(self.table)
        if value is ABSENT:
            del table[key]
        else:
            table[key] = value
        return Entries(table)


class Items:
    """The contents of a list. Never changed in place."""

    __slots__ = ("values",)

    def __init__(self, values: Sequence[Value]) -> None:
        self.values = tuple(values)


class Step:
    """A position in a sequence of known length. Unlike an int it never becomes dynamic, so its loop unrolls."""

    def __init__(self, index: int) -> None:
        self.index = index


step = functools.cache(Step)


class Range(NamedTuple):
    """A `range` with a run-time bound."""

    start: Value
    stop: Value
    step: Value


class Super(NamedTuple):
    after: Any
    instance: Value


class Closure:
    """The shell of a function that the program defines."""

    def __call__(self) -> None:
        """Never runs. It lets a real bound method hold the shell."""


class Generator:
    """The shell of a generator. Its record holds the frame's variables."""


class Cursor:
    """The shell of an iterator over a sequence."""


_PRETENDED_CLASSES: dict[type, type] = {
    Closure: types.FunctionType,
    Generator: types.GeneratorType,
    Cursor: type(iter([])),
    Range: range,
    Super: super,
}
ATOMS = frozenset(SIMPLE_CLASSES) - {torch.Tensor}
"""Classes of the immutable values that the IR can hold as constants."""


def certainly(cls: type[_T], value: Any) -> _T:
    """Narrows a value whose class the caller has made sure of."""
    assert issubclass(type(value), cls), f"the evaluator has a {type(value).__name__} for a {cls.__name__}"
    return value


def class_of(value: Value) -> Any:
    return value.shape.variety.cls if type(value) is Dynamic else _PRETENDED_CLASSES.get(type(value), type(value))


def is_a(value: Value, cls: Any) -> bool:
    """`isinstance` by the true class alone: it runs none of the object's code."""
    return issubclass(class_of(value), cls)


def is_tensor(value: Value) -> bool:
    """An instance of a subclass that overrides PyTorch's functions is an object that holds one."""
    if type(value) is Dynamic:
        return value.kind == "Tensor"
    return issubclass(type(value), torch.Tensor) and not is_subclassed(type(value))


def tuple_items(value: Any) -> tuple[Value, ...]:
    return value if type(value) is tuple else tuple(tuple.__iter__(value))


def make_tuple(cls: Any, items: Sequence[Value]) -> Value:
    if cls is tuple:
        return tuple(items)
    if cls is torch.Size or hasattr(cls, "n_fields"):
        # These classes check or copy their items, so the items of a size are static here.
        return cls(items)
    return tuple.__new__(cls, items)


class _Keys(tuple[Any, ...]):
    """The keys of a dict, compared as the dict tells them apart: `==` alone would compare tensors' elements."""

    def __hash__(self) -> int:
        return tuple.__hash__(self)

    def __eq__(self, other: Any) -> bool:
        if type(other) is not _Keys or len(self) != len(other):
            return False
        return all(a is b or (type(a) is type(b) and hash(a) == hash(b) and a == b) for a, b in zip(self, other))

    def __ne__(self, other: Any) -> bool:
        return not self == other


def parts_of(value: Value) -> tuple[Any, Sequence[Value]] | None:
    """The form and the parts of an immutable compound. Two values of equal form merge part by part."""
    cls = type(value)
    if type(value) is Entries:
        return (cls, _Keys(value.table)), list(value.table.values())
    if type(value) is Items:
        return (cls, len(value.values)), value.values
    if type(value) is slice:
        return (cls,), (value.start, value.stop, value.step)
    if type(value) is types.MethodType:
        return (cls,), (value.__func__, value.__self__)
    if issubclass(cls, tuple) and cls is not torch.Size:
        return (cls, len(items := tuple_items(value))), items
    return None


def from_parts(form: Any, parts: Sequence[Value]) -> Value:
    cls = form[0]
    if cls is Entries:
        return Entries(dict(zip(form[1], parts, strict=True)))
    if cls is Items:
        return Items(parts)
    if cls is slice:
        return slice(*parts)
    if cls is types.MethodType:
        return bind(*parts)
    return make_tuple(cls, parts)


class Deferred:
    """Makes any value callable, so that a real bound method can hold it."""

    def __init__(self, target: Value) -> None:
        self.target = target

    def __call__(self) -> None:
        """Never runs."""


def bind(function: Value, instance: Value) -> Value:
    function = function if callable(function) else Deferred(function)
    return types.MethodType(function, Deferred(None) if instance is None else instance)


def same(a: Value, b: Value) -> bool:
    """Whether the two are certainly interchangeable."""
    if a is b:
        return True
    cls = type(a)
    if cls is not type(b):
        return False
    if type(a) is Dynamic and type(b) is Dynamic:
        return a.var is b.var and a.shape.variety == b.shape.variety
    if cls in (float, complex):
        return repr(a) == repr(b)
    if cls in ATOMS or cls in (range, bytes, torch.Size):
        return bool(a == b)
    first = parts_of(a)
    if first is None or (second := parts_of(b)) is None or first[0] != second[0]:
        return False
    return all(map(same, first[1], second[1]))


def possible_values(value: Value) -> Iterator[Value]:
    """The alternatives of a choice, whatever the path. A nested choice that several sides share is visited once."""
    pending, seen = [value], set()
    while pending:
        if type(one := pending.pop()) is not Choice:
            yield one
        elif one not in seen:
            seen.add(one)
            pending += (alternative for _, alternative in one.alternatives)


def leaves(value: Value, narrow: Callable[[Value], Value]) -> Iterator[Value]:
    """Every alternative of a choice that `narrow` does not rule out."""
    value = narrow(value)
    if type(value) is Choice:
        for _, alternative in value.alternatives:
            yield from leaves(alternative, narrow)
    else:
        yield value
