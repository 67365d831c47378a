"""What any object gives when it is used as a tuple, unpacked, or used as an index or a key."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ...prelude import containers
from ..machine.evaluator import Evaluator
from ..model import types as t
from ..model.values import Choice, Dynamic, Tag, Value, certainly, class_of, is_tensor, make_tuple
from . import attributes, calls, comparisons, operators, sequences


def _has_plain_iteration(ev: Evaluator, value: Value) -> bool:
    method = attributes.class_attribute(ev, class_of(value), "__iter__")
    return any(method is cls.__iter__ for cls in (tuple, list, str)) or type(value) is range


def to_tuple(ev: Evaluator, iterable: Value) -> Value:
    """`tuple(iterable)`."""
    if type(iterable) is tuple:
        return iterable
    return ev.atomic(_to_tuple, iterable)


def _to_tuple(ev: Evaluator, iterable: Value) -> Value:
    iterable = ev.need(iterable)
    if is_tensor(iterable):
        return calls.call(ev, containers.rows, (iterable,))
    if not _has_plain_iteration(ev, iterable):
        return to_tuple(ev, calls.call(ev, containers.collect, (iterable,)))
    if (known := sequences.known_items(ev, iterable)) is not None:
        return tuple(known)
    if class_of(iterable) is tuple:
        return iterable
    return ev.query("py::tuple", iterable, gives=t.container(tuple, sequences.type_of_items(iterable)))


def unpack(ev: Evaluator, value: Value, count: int, star: int | None) -> Sequence[Value]:
    """The values for `count` targets. The one at `star`, if any, gets a list."""
    if type(value) is tuple and len(value) == count and star is None:
        return value

    def on(one: Value) -> Value:
        if type(one) is Dynamic and _has_plain_iteration(ev, one):
            return ev.atomic(_unpack, one, count, star)
        if star is None and not is_tensor(one) and not _has_plain_iteration(ev, one):
            one = calls.call(ev, containers.take, (one, count + 1))  # it may be endless
        return ev.atomic(_unpack, to_tuple(ev, one), count, star)

    return ev.split(value, on)


def _unpack(ev: Evaluator, sequence: Value, count: int, star: int | None) -> Value:
    sequence = ev.need(sequence)
    known, least = sequences.known_items(ev, sequence), count - (star is not None)
    if type(sequence) is Dynamic and known is None and star is None:
        items = sequences.emit_unpack(ev, sequence, count, frozenset([ValueError]))
        if sequence.kind == "tuple":
            ev.learn(Tag(sequence.var, "length"), frozenset([count]))
        return items
    length = calls.call(ev, len, (sequence,)) if known is None else len(known)
    message = f"not enough values to unpack (expected {least})"
    ev.branch(comparisons.compare(ev, "lt", length, least), lambda: ev.throw(ValueError, message), lambda: None)
    if star is None:
        if len(known or ()) > count:
            ev.throw(ValueError, f"too many values to unpack (expected {count})")
        return tuple(known or ())
    sequence, after = sequence if known is None else tuple(known), star + 1 - count
    rest = calls.call(ev, list, (operators.get_item(ev, sequence, slice(star, after or None)),))
    ends = [operators.get_item(ev, sequence, index) for index in (*range(star), *range(after, 0))]
    return (*ends[:star], rest, *ends[star:])


def as_index(ev: Evaluator, value: Value) -> Value:
    """`operator.index(value)`."""
    value = ev.narrow(value)
    if type(value) is int or (type(value) is Dynamic and value.kind == "int"):
        return value
    if is_tensor(value) or (operators.is_runtime(value) and operators.number_kinds(ev, value)):
        return ev.emit("py::index", value, gives=t.INT)
    if type(value) is Choice:
        return ev.split(value, lambda one: as_index(ev, one))
    return operators.call_special(ev, value, "__index__", (), "'{}' object cannot be interpreted as an integer")


def select(
    ev: Evaluator, key: Value, options: Mapping[Any, Value], otherwise: Any, then: Any = lambda option: option
) -> Value:
    """`then` of the option that a run-time key equals, or else `otherwise()`."""
    ev.counts.selections += 1
    groups: dict[int, list[Any]] = {}
    for known, option in options.items():
        groups.setdefault(id(option), []).append(known)
    ends = []
    for keys in groups.values():
        is_this = (
            comparisons.compare(ev, "eq", key, keys[0])
            if len(keys) == 1
            else comparisons.contains(ev, tuple(keys), key)
        )
        true, false = ev.partition(operators.truth(ev, is_this))
        ends += ev.resume(true, lambda _, option=options[keys[0]]: then(option))  # type: ignore[misc]
        if not false:
            return ev.join(ends)
        ev.join(false)
    return ev.join(ends + ev.run(otherwise))


def make_size(ev: Evaluator, items: Value) -> Value:
    """`torch.Size(items)` for a tuple. Only a static one is a real Size: it cannot hold anything but ints."""
    if type(items) is Dynamic:
        return sequences.converted(ev, torch.Size, items, t.container(torch.Size, t.INT))
    sizes = tuple(as_index(ev, item) for item in certainly(tuple, items))
    if all(type(size) is int for size in sizes):
        return torch.Size(sizes)
    return ev.query("py::with_class", sizes, torch.Size, gives=t.fixed_tuple([t.INT] * len(sizes), torch.Size))


def with_class(ev: Evaluator, items: Value, cls: type) -> Value:
    """An instance of a subclass of tuple, with the items of a plain one."""
    if cls is torch.Size:
        return make_size(ev, items)
    if type(items) is not Dynamic:
        return make_tuple(cls, certainly(tuple, items))
    if fields := getattr(cls, "_fields", None):
        return make_tuple(cls, unpack(ev, items, len(fields), None))
    return sequences.converted(ev, cls, items, t.container(cls, sequences.type_of_items(items)))
