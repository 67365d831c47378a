"""The methods of lists, tuples and ranges that are loops."""

from __future__ import annotations

import functools
import operator
from typing import Any

import torch

from ..frontend.model.registry import methods, replaces
from .primitives import is_known, natively, sort_by, unsupported


def collect(iterable: Any) -> list[Any]:
    return [item for item in iterable]  # noqa: C416 - this is what `list` compiles to


def take(iterable: Any, count: int) -> list[Any]:
    iterator, items = iter(iterable), []
    for _ in range(count):
        try:
            items.append(next(iterator))
        except StopIteration:
            break
    return items


def rows(tensor: torch.Tensor) -> Any:
    len(tensor)  # raises for a tensor with no dimension
    return tensor.unbind(0)


def search(iterable: Any, wanted: Any) -> bool:
    for item in iterable:
        if _equal(item, wanted):
            return True
    return False


def _equal(a: Any, b: Any) -> Any:
    return (not isinstance(a, (int, float, complex, str, tuple, slice, torch.device)) and a is b) or a == b


def compare_sequences(relation: Any, left: Any, right: Any) -> Any:
    for a, b in zip(left, right, strict=False):
        if not _equal(a, b):
            return relation(0, 1) if relation(0, 1) == relation(1, 0) else relation(a, b)
    return relation(len(left), len(right))


@replaces(*methods("index", list, tuple))
def index(sequence: Any, wanted: Any, start: int = 0, stop: Any = None) -> int:
    first = start if start >= 0 else max(0, start + len(sequence))
    for position, item in enumerate(sequence[start:stop], first):
        if _equal(item, wanted):
            return position
    raise ValueError("the value is not in the sequence")


@replaces(*methods("count", list, tuple))
def count(sequence: Any, wanted: Any) -> int:
    total = 0
    for item in sequence:
        if _equal(item, wanted):
            total += 1
    return total


@replaces(list.remove)
def remove(items: list[Any], wanted: Any) -> None:
    del items[index(items, wanted)]


@replaces(list.__imul__)
def repeat_in_place(items: list[Any], times: int) -> list[Any]:
    items[:] = items * times
    return items


@replaces(functools.cmp_to_key)
class Comparison:
    def __init__(self, mycmp: Any) -> None:
        self.compare = mycmp

    def __call__(self, obj: Any) -> Any:
        return unsupported("`cmp_to_key` is supported for sorting only")


@replaces(list.sort)
def sort(items: list[Any], *, key: Any = None, reverse: bool = False) -> None:
    if isinstance(key, Comparison):
        insertion_sort(items, items[:], reverse, lambda a, b: key.compare(a, b) < 0)
    else:
        sort_by(items, items[:] if key is None else [key(item) for item in items], reverse)


def insertion_sort(items: list[Any], keys: list[Any], reverse: bool, is_less: Any = operator.lt) -> None:
    order: list[Any] = []
    for key, item in zip(keys, items, strict=True):
        place = len(order)
        while place and (is_less(order[place - 1][0], key) if reverse else is_less(key, order[place - 1][0])):
            place -= 1
        order.insert(place, (key, item))
    items[:] = [item for _, item in order]


@replaces(torch.Size.numel)
def size_numel(size: torch.Size) -> int:
    product = 1
    for extent in size:
        product *= extent
    return product


@replaces(range.__getitem__)
def range_item(span: range, key: Any) -> Any:
    if is_known((span, key)):
        return natively(range.__getitem__, span, key)
    if isinstance(key, slice):
        start, stop, step = key.indices(len(span))
        return range(span.start + start * span.step, span.start + stop * span.step, span.step * step)
    if not -len(span) <= key < len(span):
        raise IndexError("range object index out of range")
    return span.start + (key + len(span) if key < 0 else key) * span.step


@replaces(range.__contains__)
def range_contains(span: range, number: Any) -> Any:
    if not isinstance(number, int):
        return search(span, number)
    return (number - span.start) % span.step == 0 and 0 <= (number - span.start) // span.step < len(span)


@replaces(*methods("__bool__", range))
def range_truth(span: range) -> bool:
    return len(span) > 0


@replaces(range.__reversed__)
def range_reversed(span: range) -> Any:
    return iter(range(span.start + (len(span) - 1) * span.step, span.start - span.step, -span.step))


@replaces(slice.indices)
def slice_indices(key: slice, length: int) -> tuple[int, int, int]:
    step = 1 if key.step is None else key.step
    if step == 0:
        raise ValueError("slice step cannot be zero")
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def bound(value: Any, default: int) -> Any:
        return default if value is None else max(value + length, low) if value < 0 else min(value, high)

    return bound(key.start, low if step > 0 else high), bound(key.stop, high if step > 0 else low), step
