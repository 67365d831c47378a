"""The iterator protocol."""

from __future__ import annotations

import math
import types

from ...prelude import iterators
from ..machine import merging, objects, residual
from ..machine.evaluator import Evaluator
from ..model import types as t
from ..model.heap import Record
from ..model.values import (
    ABSENT,
    Choice,
    Cursor,
    Dynamic,
    Generator,
    Range,
    Step,
    Value,
    certainly,
    class_of,
    leaves,
    possible_values,
    step,
)
from . import attributes, calls, comparisons, generators, operators, sequences, unwinding

_SOURCE, _INDEX, _COUNT = "[source]", "[index]", "[count]"
_LONGEST_UNROLLED_RANGE = 32
_ITERATIONS_BEFORE_WEARY = 100_000


def is_weary(ev: Evaluator) -> bool:
    """Whether so much has been unrolled that any further loop over a range is best left to run time."""
    return ev.counts.iterations > _ITERATIONS_BEFORE_WEARY


def cursor(ev: Evaluator, source: Value) -> Value:
    """An iterator over a tuple, list, string or range."""
    if type(source) is Range:
        count = source.stop if _is(source.start, 0) and _is(source.step, 1) else sequences.range_length(ev, source)
    elif type(source) is range and (source[_LONGEST_UNROLLED_RANGE:] or is_weary(ev)):
        count = len(source[: 2**62])
    else:
        is_unrolled = sequences.known_length(ev, source) is not None if type(source) is Dynamic else True
        return ev.heap.allocate(Cursor(), {_SOURCE: source, _INDEX: step(0) if is_unrolled else 0})
    return ev.heap.allocate(Cursor(), {_SOURCE: source, _INDEX: 0, _COUNT: count})


def iterate(ev: Evaluator, iterable: Value) -> Value:
    def on(one: Value) -> Value:
        if type(one) in (Cursor, Generator):
            return one
        if class_of(one) in (tuple, list):
            return cursor(ev, one)
        if (method := attributes.special_method(ev, one, "__iter__")) is not ABSENT:
            return calls.call(ev, method)
        if attributes.class_attribute(ev, class_of(one), "__getitem__") is ABSENT:
            ev.throw(TypeError, f"'{class_of(one).__name__}' object is not iterable")
        return calls.call(ev, iterators.ByIndex, (one,))

    if type(iterable := ev.narrow(iterable)) is Choice and residual.is_plain(ev, iterable):
        options = list(leaves(iterable, ev.narrow))
        if Dynamic in map(type, options) and set(map(class_of, options)) == {tuple}:
            iterable = residual.runtime_value(ev, iterable)  # no one loop could unroll for some and stay for others
    return ev.split(iterable, on)


def advance(ev: Evaluator, iterator: Value) -> Value:
    """The next item. Where there is none, the path leaves by "stop"."""
    if type(iterator) is Cursor:
        merging.flatten(ev, ev.heap.record(iterator), _INDEX)
    return ev.atomic(_advance, iterator)


def _advance(ev: Evaluator, iterator: Value) -> Value:
    iterator = ev.need(iterator)
    if type(iterator) is Cursor:
        return _advance_cursor(ev, iterator)
    if type(iterator) is Generator:
        return generators.resume(ev, iterator, generators.Arrival(None))
    ends, stops = unwinding.catch(ev, StopIteration, lambda: call_next(ev, iterator))
    ev.exits += [stop._replace(kind="stop", value=None) for stop in stops]
    return ev.join(ends)


def call_next(ev: Evaluator, iterator: Value) -> Value:
    """The `__next__` of an object, which says that there is no item by raising."""
    if type(iterator) is not Dynamic and not objects.is_modelled(type(iterator)):
        raise ev.error("this iterator was made before the program ran, and compiling must not use it up")
    return operators.call_special(ev, iterator, "__next__", (), "'{}' object is not an iterator")


def _advance_cursor(ev: Evaluator, iterator: Value) -> Value:
    record = ev.heap.record(iterator)
    source, index = ev.need(ev.read(record, _SOURCE)), ev.narrow(ev.read(record, _INDEX))
    if not operators.number_kinds(ev, index):
        index = ev.need(index)
    if type(index) is Step:
        known = sequences.known_items(ev, source)
        if known is not None:
            if index.index >= len(known):
                ev.leave("stop")
            ev.counts.steps.append((record, _least_index(record), len(known)))
            ev.heap.write(record, _INDEX, step(index.index + 1))
            return known[index.index]
        index = index.index
    count = ev.read(record, _COUNT)
    count = ev.emit("py::len", source, gives=t.INT, errors=frozenset()) if count is ABSENT else count
    ev.branch(comparisons.compare(ev, "lt", index, count), lambda: None, lambda: ev.leave("stop"))
    if operators.is_runtime(index):
        ev.heap.write(record, _INDEX, ev.query("py::add", index, 1, gives=t.INT))
    else:
        ev.heap.write(record, _INDEX, certainly(int, ev.need(index)) + 1)
    if not isinstance(source, (range, Range)):
        return sequences.runtime_item(ev, source, index, may_fail=False)
    offset = index if _is(source.step, 1) else operators.binary(ev, "mul", index, source.step)
    return offset if _is(source.start, 0) else operators.binary(ev, "add", source.start, offset)


def _is(value: Value, number: int) -> bool:
    return type(value) is int and value == number


def _least_index(cursor: Record) -> float:
    found = possible_values(cursor.slots.get(_INDEX))
    return min((index.index for index in found if type(index) is Step), default=math.inf)


def advanced(steps: list[tuple[Record, float, int]], began: int) -> list[tuple[int, int]]:
    """The cursors older than `began` that `steps` took further on every path: the steps left to each, of how many."""
    first = {cursor: (index, length) for cursor, index, length in reversed(steps) if cursor.serial < began}
    moved = [(_least_index(cursor), index, length) for cursor, (index, length) in first.items()]
    return [(int(max(length - now, 0) / (now - index)), length) for now, index, length in moved if now > index]


def extent(ev: Evaluator, iterator: Value) -> tuple[bool, bool]:
    """Whether the iterator is over a sequence that unrolls, and whether it is over a long, known range."""
    if type(iterator) is not Cursor:
        return False, False
    slots = ev.heap.record(iterator).slots
    is_fixed = class_of(slots[_SOURCE]) is not list  # a list may grow, or move to run time
    return type(slots[_INDEX]) is Step and is_fixed, type(slots[_SOURCE]) is range


ITERATOR_CLASSES = (class_of(Cursor()), types.GeneratorType)
