"""The iterators of `builtins` and `itertools`.

One that Python lets go on after an error is a class, since an error ends a generator. A class also has the same form
before its first item as after, so a loop over it needs no peeled iteration.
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


class ByIndex(_Iterator):
    def __init__(self, sequence: Any) -> None:
        self.sequence, self.index, self.is_over = sequence, 0, False

    def __next__(self) -> Any:
        if not self.is_over:
            try:
                item = self.sequence[self.index]
                self.index += 1
                return item
            except (IndexError, StopIteration):
                self.is_over = True
        raise StopIteration


class Until(_Iterator):
    def __init__(self, produce: Any, sentinel: Any) -> None:
        self.produce, self.sentinel, self.is_over = produce, sentinel, False

    def __next__(self) -> Any:
        if not self.is_over:
            try:
                if not (item := self.produce()) == self.sentinel:
                    return item
            except StopIteration:
                pass
            self.is_over = True
        raise StopIteration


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
class Filter(_Iterator):
    def __init__(self, predicate: Any, iterable: Any) -> None:
        self.predicate, self.source = predicate, iter(iterable)

    def __next__(self) -> Any:
        for item in self.source:
            if item if self.predicate is None else self.predicate(item):
                return item
        raise StopIteration


@replaces(itertools.filterfalse)
def drop(predicate: Any, iterable: Any) -> Iterator[Any]:
    return Filter(lambda item: not (item if predicate is None else predicate(item)), iterable)


@replaces(itertools.chain.from_iterable)
class Flatten(_Iterator):
    def __init__(self, iterables: Any) -> None:
        self.sources = (iter(iterable) for iterable in iterables)  # an error in finding the next one ends it all
        self.source: Iterator[Any] = iter(())

    def __next__(self) -> Any:
        while True:
            for item in self.source:
                return item
            self.source = iter(())
            self.source = next(self.sources)


@replaces(itertools.chain)
def chain(*iterables: Any) -> Iterator[Any]:
    return Flatten(iterables)


@replaces(itertools.repeat)
def repeat(item: Any, times: Any = None) -> Iterator[Any]:
    return (item for _ in (itertools.count() if times is None else range(times)))


@replaces(itertools.cycle)
def cycle(iterable: Any) -> Iterator[Any]:
    is_of_layers = isinstance(iterable, list) and is_known(len(iterable)) and len(iterable) and callable(iterable[0])
    if hasattr(iterable, "__next__") or (isinstance(iterable, (list, dict)) and not is_of_layers):
        return _RecordingCycle(iter(iterable))
    return _repeating(tuple(iterable))  # one form throughout, which a loop of run-time length needs for layers


def _repeating(items: Any) -> Iterator[Any]:
    return (items[index % len(items)] for index in (itertools.count() if items else ()))


class _RecordingCycle(_Iterator):
    def __init__(self, source: Iterator[Any]) -> None:
        self.source, self.repeated = source, 0
        self.items: list[Any] = []

    def __next__(self) -> Any:
        if not self.repeated:
            for item in self.source:
                self.items.append(item)
                return item
        self.repeated += 1
        if not self.items:
            raise StopIteration
        return self.items[(self.repeated - 1) % len(self.items)]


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
class Accumulate(_Iterator):
    def __init__(self, iterable: Any, func: Any = None, *, initial: Any = None) -> None:
        self.source, self.function = iter(iterable), func
        self.total, self.has_begun = initial, False

    def __next__(self) -> Any:
        if self.has_begun:
            item = next(self.source)
            self.total = self.total + item if self.function is None else self.function(self.total, item)
        elif self.total is None:
            self.total = next(self.source)
        self.has_begun = True
        return self.total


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
    return Map(lambda arguments: function(*arguments), iterable)


@replaces(itertools.compress)
def compress(data: Any, selectors: Any) -> Iterator[Any]:
    return Map(lambda pair: pair[0], Filter(lambda pair: pair[1], Zip(data, selectors)))


@replaces(itertools.takewhile)
class TakeWhile(_Iterator):
    def __init__(self, predicate: Any, iterable: Any) -> None:
        self.predicate, self.source, self.is_over = predicate, iter(iterable), False

    def __next__(self) -> Any:
        if not self.is_over and self.predicate(item := next(self.source)):
            return item
        self.is_over = True
        raise StopIteration


@replaces(itertools.dropwhile)
class DropWhile(_Iterator):
    def __init__(self, predicate: Any, iterable: Any) -> None:
        self.predicate, self.source, self.has_begun = predicate, iter(iterable), False

    def __next__(self) -> Any:
        for item in self.source:
            if self.has_begun or not self.predicate(item):
                self.has_begun = True
                return item
        raise StopIteration


class _Padded(_Iterator):
    """Gives `_MISSING` from the first time that its source stops."""

    def __init__(self, iterable: Any) -> None:
        self.source, self.is_over = iter(iterable), False

    def __next__(self) -> Any:
        if not self.is_over:
            for item in self.source:
                return item
        self.is_over = True
        return _MISSING


@replaces(itertools.zip_longest)
def zip_longest(*iterables: Any, fillvalue: Any = None) -> Iterator[Any]:
    rows = TakeWhile(lambda row: not all([item is _MISSING for item in row]), Zip(*Map(_Padded, iterables)))  # noqa: C419
    return (tuple([fillvalue if item is _MISSING else item for item in row]) for row in rows)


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
