"""What tuples, lists, strings and ranges have in common, whether their length is known or not."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from ..prelude import containers
from . import attributes, calls, comparisons, objects, operators, residual
from . import types as t
from .signals import Undecided
from .values import Choice, Dynamic, Range, Spread, Tag, Value, class_of, is_a, is_tensor, make_tuple, tuple_items

if TYPE_CHECKING:
    from .evaluator import Evaluator

LONGEST_ENUMERATED = 8


def known_length(ev: Evaluator, sequence: Dynamic) -> int | None:
    if sequence.shape.items is not None:
        return len(sequence.shape.items)
    lengths = ev.known(Tag(sequence.var, "length"))
    return next(iter(lengths)) if lengths and len(lengths) == 1 else None


def known_items(ev: Evaluator, sequence: Value) -> Sequence[Value] | None:
    """The items of a tuple, list, string or range, if their number is known."""
    if type(sequence) is Dynamic:
        count = known_length(ev, sequence)
        return None if count is None else _emit_unpack(ev, sequence, count, frozenset())
    if type(sequence) is Range:
        return None
    if isinstance(sequence, list):
        return objects.items(ev, sequence)
    return tuple_items(sequence) if isinstance(sequence, tuple) else sequence


def need_items(ev: Evaluator, sequence: Value) -> Sequence[Value]:
    """The items of a tuple. If its length depends on the inputs, the enclosing `atomic` runs for each short one."""
    sequence = ev.need(sequence)
    if (known := known_items(ev, sequence)) is not None:
        return known
    message = f"this call was compiled for at most {LONGEST_ENUMERATED} unpacked arguments"
    raise Undecided(Tag(sequence.var, "length"), [frozenset([n]) for n in range(LONGEST_ENUMERATED + 1)], message)


def _emit_unpack(ev: Evaluator, sequence: Dynamic, count: int, errors: frozenset[type]) -> tuple[Value, ...]:
    items = sequence.shape.items or [_item_type(sequence)] * count
    outputs = [ev.variable(type_) for type_ in items]
    ev.append("py::unpack", [sequence.var], outputs, errors)
    return tuple(map(residual.from_runtime, outputs))


def _item_type(sequence: Dynamic) -> t.Type:
    return t.STR if sequence.kind == "str" else t.item_type(sequence.shape)


def runtime_item(ev: Evaluator, sequence: Value, index: Value, may_fail: bool = True) -> Value:
    sequence = sequence if type(sequence) is Dynamic else residual.runtime_value(ev, sequence)
    return ev.emit("py::getitem", sequence, index, gives=_item_type(sequence), errors=None if may_fail else frozenset())


def range_length(ev: Evaluator, span: Range) -> Value:
    return ev.emit("py::range_length", *span, gives=t.INT)


def item_type(ev: Evaluator, sequence: Value) -> tuple[Value, t.Type]:
    """A run-time tuple or list with the items of `sequence`, which itself stays as it is, and their type."""
    known = None if type(sequence) is Dynamic else known_items(ev, sequence)
    held = sequence if known is None else residual.runtime_value(ev, tuple(known))
    return held, _item_type(held)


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
    if (known := known_items(ev, iterable)) is not None:
        return tuple(known)
    if class_of(iterable) is tuple:
        return iterable
    return ev.query("py::tuple", iterable, gives=t.container(tuple, _item_type(iterable)))


def splice(ev: Evaluator, values: Sequence[Value]) -> list[Value]:
    """Opens each spread whose length is known."""
    spliced: list[Value] = []
    for value in values:
        if type(value) is not Spread:
            spliced.append(value)
        elif (known := known_items(ev, sequence := ev.need(value.values))) is not None:
            spliced += known
        else:
            spliced.append(Spread(sequence))
    return spliced


def gather(ev: Evaluator, values: Sequence[Value]) -> Value:
    """The tuple of `values`, with their spreads opened."""
    if Spread not in map(type, values) or Spread not in map(type, values := splice(ev, values)):
        return tuple(values)
    pieces: list[Value] = []
    for value in values:
        if type(value) is Spread:
            pieces.append(value.values)
        elif pieces and type(pieces[-1]) is tuple:
            pieces[-1] += (value,)
        else:
            pieces.append((value,))
    result = pieces[0]
    for piece in pieces[1:]:
        result = concatenate(ev, tuple, result, piece)
    return result


def concatenate(ev: Evaluator, cls: type, left: Value, right: Value) -> Value:
    """Joins two sequences, at least one of run-time length, into a new run-time `cls`."""
    (left, first), (right, second) = item_type(ev, left), item_type(ev, right)
    type_ = t.container(cls, t.join(first, second))
    left, right = (converted(ev, cls, part, type_) for part in (left, right))
    return ev.query("py::add", left, right, gives=type_)


def converted(ev: Evaluator, cls: type, sequence: Dynamic, type_: t.Type) -> Value:
    if class_of(sequence) is cls:
        return sequence
    plain = ev.query(f"py::{t.kind_of_class(cls)}", sequence, gives=type_)
    return plain if cls in (tuple, list) else ev.query("py::with_class", plain, cls, gives=type_)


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
    known, least = known_items(ev, sequence), count - (star is not None)
    if known is None and star is None:
        items = _emit_unpack(ev, sequence, count, frozenset([ValueError]))
        if sequence.kind == "tuple":
            ev.learn(Tag(sequence.var, "length"), frozenset([count]))
        return items
    length = calls.call(ev, len, (sequence,)) if known is None else len(known)
    message = f"not enough values to unpack (expected {least})"
    ev.branch(comparisons.compare(ev, "lt", length, least), lambda: ev.throw(ValueError, message), lambda: None)
    if star is None:
        if length > count:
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
    ev: Evaluator, key: Value, options: dict[Any, Value], otherwise: Any, then: Any = lambda option: option
) -> Value:
    """`then` of the option that a run-time key equals, or else `otherwise()`."""
    ev.selections += 1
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


def detached(ev: Evaluator, value: Value) -> Value:
    """A copy of the virtual containers in `value`, for a primitive to read without the originals moving to run time."""
    value = ev.narrow(value)
    if type(value) is Choice:
        return value if residual.is_plain(ev, value) else ev.split(value, lambda one: detached(ev, one))
    if type(value) is tuple:
        return tuple(detached(ev, item) for item in value)
    if type(value) is list:
        return ev.split(objects.load(ev, value), lambda held: objects.new_list(ev, detached(ev, held.values)))
    if type(value) is set:
        return ev.split(objects.load(ev, value), lambda held: objects.new_set(ev, held.table))
    if type(value) is not Dynamic and is_a(value, dict):
        copy = lambda held: objects.new_dict(ev, {k: detached(ev, v) for k, v in held.table.items()})  # noqa: E731
        return ev.split(objects.load(ev, value), copy)
    return value


def make_size(ev: Evaluator, items: Value) -> Value:
    """`torch.Size(items)` for a tuple. Only a static one is a real Size: it cannot hold anything but ints."""
    if type(items) is Dynamic:
        return converted(ev, torch.Size, items, t.container(torch.Size, t.INT))
    sizes = tuple(as_index(ev, item) for item in items)
    if all(type(size) is int for size in sizes):
        return torch.Size(sizes)
    return ev.query("py::with_class", sizes, torch.Size, gives=t.fixed_tuple([t.INT] * len(sizes), torch.Size))


def with_class(ev: Evaluator, items: Value, cls: type) -> Value:
    """An instance of a subclass of tuple, with the items of a plain one."""
    if cls is torch.Size:
        return make_size(ev, items)
    if type(items) is not Dynamic:
        return make_tuple(cls, items)
    if fields := getattr(cls, "_fields", None):
        return make_tuple(cls, unpack(ev, items, len(fields), None))
    return converted(ev, cls, items, t.container(cls, _item_type(items)))
