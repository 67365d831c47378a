"""The iterators of `builtins` and `itertools`.

The commonest are classes, not generators: a class has the same form before its first item as after, so a loop over it
needs no peeled iteration.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from ..frontend.model.registry import replaces
from .primitives import is_known

_MISSING: Any = object()


class _Iterator:
    def __iter__(self) -> Any:
        return self


@replaces(enumerate)
class Enumerate(_Iterator):
    def __init__(self, iterable: Any, start: int = 0) -> None:
        self.source, self.count = iter(iterable), start

    def __next__(self) -> Any:
        item = next(self.source)
        self.count += 1
        return self.count - 1, item


@replaces(zip)
class Zip(_Iterator):
    def __init__(self, *iterables: Any, strict: bool = False) -> None:
        self.sources, self.strict = tuple([iter(iterable) for iterable in iterables]), strict

    def __next__(self) -> Any:
        if not self.sources:
            raise StopIteration
        if not self.strict:
            return tuple([next(source) for source in self.sources])
        try:
            first = next(self.sources[0])
        except StopIteration:
            for source in self.sources[1:]:
                for _ in source:
                    raise ValueError("zip() arguments differ in length") from None
            raise
        try:
            return (first, *[next(source) for source in self.sources[1:]])
        except StopIteration:
            raise ValueError("zip() arguments differ in length") from None


@replaces(map)
class Map(_Iterator):
    def __init__(self, function: Any, *iterables: Any) -> None:
        self.function, self.sources = function, tuple([iter(iterable) for iterable in iterables])

    def __next__(self) -> Any:
        return self.function(*[next(source) for source in self.sources])


@replaces(itertools.count)
class Count(_Iterator):
    def __init__(self, start: Any = 0, step: Any = 1) -> None:
        self.following, self.step = start, step

    def __next__(self) -> Any:
        current, self.following = self.following, self.following + self.step
        return current


def by_index(sequence: Any) -> Iterator[Any]:
    for index in itertools.count():
        try:
            item = sequence[index]
        except IndexError:
            return
        yield item


def until(produce: Any, sentinel: Any) -> Iterator[Any]:
    while (item := produce()) != sentinel:
        yield item


@replaces(list.__reversed__)
class Backwards(_Iterator):
    def __init__(self, items: list[Any]) -> None:
        indices = range(list.__len__(items) - 1, -1, -1)
        self.items, self.indices = items, iter(tuple(indices) if is_known(indices) else indices)

    def __next__(self) -> Any:
        index = next(self.indices)
        if index >= list.__len__(self.items):
            self.indices = iter(())
            raise StopIteration
        return list.__getitem__(self.items, index)


@replaces(reversed)
def reverse(sequence: Any) -> Any:
    if type(sequence) is str or isinstance(sequence, tuple):
        return iter(sequence[::-1])
    if hasattr(type(sequence), "__reversed__"):
        return sequence.__reversed__()
    return Map(sequence.__getitem__, range(len(sequence) - 1, -1, -1))


@replaces(filter)
def keep(predicate: Any, iterable: Any) -> Iterator[Any]:
    return (item for item in iterable if (item if predicate is None else predicate(item)))


@replaces(itertools.filterfalse)
def drop(predicate: Any, iterable: Any) -> Iterator[Any]:
    return (item for item in iterable if not (item if predicate is None else predicate(item)))


@replaces(itertools.chain.from_iterable)
def flatten(iterables: Any) -> Iterator[Any]:
    return (item for iterable in iterables for item in iterable)


@replaces(itertools.chain)
def chain(*iterables: Any) -> Iterator[Any]:
    return flatten(iterables)


@replaces(itertools.repeat)
def repeat(item: Any, times: Any = None) -> Iterator[Any]:
    return (item for _ in (itertools.count() if times is None else range(times)))


@replaces(itertools.cycle)
def cycle(iterable: Any) -> Iterator[Any]:
    is_of_layers = isinstance(iterable, list) and is_known(len(iterable)) and len(iterable) and callable(iterable[0])
    if hasattr(iterable, "__next__") or (isinstance(iterable, (list, dict)) and not is_of_layers):
        return _recording_cycle(iter(iterable))
    return _repeating(tuple(iterable))  # one form throughout, which a loop of run-time length needs for layers


def _repeating(items: Any) -> Iterator[Any]:
    return (items[index % len(items)] for index in (itertools.count() if items else ()))


def _recording_cycle(source: Iterator[Any]) -> Iterator[Any]:
    items = []
    for item in source:
        items.append(item)
        yield item
    yield from _repeating(items)


@replaces(itertools.islice)
def islice(iterable: Any, *bounds: Any) -> Iterator[Any]:
    span, source = slice(*bounds), iter(iterable)
    start, step = span.start or 0, span.step or 1
    if start < 0 or step < 1 or (span.stop is not None and span.stop < 0):
        raise ValueError("the bounds of islice() must not be negative")
    counter = itertools.count() if span.stop is None else range(max(start, span.stop))
    return (
        item for index, item in zip(counter, source, strict=False) if index >= start and (index - start) % step == 0
    )


@replaces(itertools.accumulate)
def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    source, total = iter(iterable), initial
    if initial is None:
        try:
            total = next(source)
        except StopIteration:
            return
    yield total
    for item in source:
        total = total + item if func is None else func(total, item)
        yield total


@replaces(itertools.product)
def product(*iterables: Any, repeat: int = 1) -> Iterator[Any]:
    rows: Any = [()]
    for pool in [tuple(iterable) for iterable in iterables] * repeat:
        rows = [(*row, item) for row in rows for item in pool]
    return iter(rows)


def _selections(iterable: Any, size: Any, admits: Any) -> Iterator[Any]:
    pool = tuple(iterable)
    rows: Any = [()]
    for _ in range(len(pool) if size is None else size):
        rows = [(*row, index) for row in rows for index in range(len(pool)) if not row or admits(row, index)]
    return iter([tuple([pool[index] for index in row]) for row in rows])


@replaces(itertools.combinations)
def combinations(iterable: Any, r: int) -> Iterator[Any]:
    return _selections(iterable, r, lambda row, index: index > row[-1])


@replaces(itertools.combinations_with_replacement)
def combinations_with_replacement(iterable: Any, r: int) -> Iterator[Any]:
    return _selections(iterable, r, lambda row, index: index >= row[-1])


@replaces(itertools.permutations)
def permutations(iterable: Any, r: Any = None) -> Iterator[Any]:
    return _selections(iterable, r, lambda row, index: index not in row)


@replaces(itertools.pairwise)
def pairwise(iterable: Any) -> Iterator[Any]:
    source = iter(iterable)
    try:
        previous = next(source)
    except StopIteration:
        return
    for item in source:
        yield previous, item
        previous = item


@replaces("itertools.batched")
def batched(iterable: Any, n: int, *, strict: bool = False) -> Iterator[Any]:
    if n < 1:
        raise ValueError("n must be at least one")
    return _batches(iter(iterable), n, strict)


def _batches(source: Any, size: int, strict: bool) -> Iterator[Any]:
    while batch := tuple(islice(source, size)):
        if strict and len(batch) < size:
            raise ValueError("batched(): incomplete batch")
        yield batch


@replaces(itertools.starmap)
def starmap(function: Any, iterable: Any) -> Iterator[Any]:
    return (function(*arguments) for arguments in iterable)


@replaces(itertools.compress)
def compress(data: Any, selectors: Any) -> Iterator[Any]:
    return (item for item, is_kept in zip(data, selectors, strict=False) if is_kept)


@replaces(itertools.takewhile)
def takewhile(predicate: Any, iterable: Any) -> Iterator[Any]:
    for item in iterable:
        if not predicate(item):
            return
        yield item


@replaces(itertools.dropwhile)
def dropwhile(predicate: Any, iterable: Any) -> Iterator[Any]:
    is_dropping = True
    for item in iterable:
        is_dropping = is_dropping and bool(predicate(item))
        if not is_dropping:
            yield item


@replaces(itertools.zip_longest)
def zip_longest(*iterables: Any, fillvalue: Any = None) -> Iterator[Any]:
    sources = [iter(iterable) for iterable in iterables]
    while True:
        row = [next(source, _MISSING) for source in sources]
        if all([item is _MISSING for item in row]):  # noqa: C419
            return
        yield tuple([fillvalue if item is _MISSING else item for item in row])


@replaces(itertools.groupby)
class GroupBy(_Iterator):
    """It holds at most one item that has been read and not yet given out."""

    def __init__(self, iterable: Any, key: Any = None) -> None:
        self.source, self.key = iter(iterable), key
        self.has_item, self.groups = False, 0
        self.item = self.label = self.wanted = None

    def read(self) -> None:
        if not self.has_item:
            self.item = next(self.source)
            self.label, self.has_item = self.item if self.key is None else self.key(self.item), True

    def __next__(self) -> Any:
        self.groups += 1
        self.read()
        while self.groups > 1 and self.wanted == self.label:
            self.has_item = False
            self.read()
        self.wanted = self.label
        return self.label, _Group(self)


class _Group(_Iterator):
    def __init__(self, parent: GroupBy) -> None:
        self.parent, self.number = parent, parent.groups

    def __next__(self) -> Any:
        parent = self.parent
        if parent.groups != self.number:
            raise StopIteration
        parent.read()
        if not parent.wanted == parent.label:
            raise StopIteration
        parent.has_item = False
        return parent.item
