"""What tuples, lists, strings and ranges have in common, whether their length is known or not."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..machine import objects, residual
from ..machine.evaluator import Evaluator
from ..model import types as t
from ..model.signals import Undecided
from ..model.values import Choice, Dynamic, Range, Spread, Tag, Value, certainly, class_of, is_a, tuple_items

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
        return None if count is None else emit_unpack(ev, sequence, count, frozenset())
    if type(sequence) is Range:
        return None
    if isinstance(sequence, list):
        return objects.items(ev, sequence)
    return sequence if isinstance(sequence, (str, range, bytes)) else tuple_items(sequence)


def need_items(ev: Evaluator, sequence: Value) -> Sequence[Value]:
    """The items of a tuple. If its length depends on the inputs, the enclosing `atomic` runs for each short one."""
    sequence = ev.need(sequence)
    if (known := known_items(ev, sequence)) is not None:
        return known
    message = f"this call was compiled for at most {LONGEST_ENUMERATED} unpacked arguments"
    lengths = [frozenset([n]) for n in range(LONGEST_ENUMERATED + 1)]
    raise Undecided(Tag(certainly(Dynamic, sequence).var, "length"), lengths, message)


def emit_unpack(ev: Evaluator, sequence: Dynamic, count: int, errors: frozenset[type]) -> tuple[Value, ...]:
    items = sequence.shape.items or [type_of_items(sequence)] * count
    outputs = [ev.variable(type_) for type_ in items]
    ev.append("py::unpack", [sequence.var], outputs, errors)
    return tuple(map(residual.from_runtime, outputs))


def type_of_items(sequence: Value) -> t.Type:
    sequence = certainly(Dynamic, sequence)
    return t.STR if sequence.kind == "str" else t.item_type(sequence.shape)


def runtime_item(ev: Evaluator, sequence: Value, index: Value, may_fail: bool = True) -> Value:
    sequence = sequence if type(sequence) is Dynamic else residual.runtime_value(ev, sequence)
    errors = frozenset([IndexError] if may_fail else ())
    return ev.emit("py::getitem", sequence, index, gives=type_of_items(sequence), errors=errors)


def range_length(ev: Evaluator, span: Range) -> Value:
    return ev.emit("py::range_length", *span, gives=t.INT)


def item_type(ev: Evaluator, sequence: Value) -> tuple[Value, t.Type]:
    """A run-time tuple or list with the items of `sequence`, which itself stays as it is, and their type."""
    known = None if type(sequence) is Dynamic else known_items(ev, sequence)
    held = sequence if known is None else residual.runtime_value(ev, tuple(known))
    return held, type_of_items(held)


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


def converted(ev: Evaluator, cls: type, sequence: Value, type_: t.Type) -> Value:
    if class_of(sequence) is cls:
        return sequence
    plain = ev.query(f"py::{t.kind_of_class(cls)}", sequence, gives=type_)
    return plain if cls in (tuple, list) else ev.query("py::with_class", plain, cls, gives=type_)


def detached(ev: Evaluator, value: Value) -> Any:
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
