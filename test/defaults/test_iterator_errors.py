"""Errors that a protocol answers to: `StopIteration` and `AttributeError`, and iterators that outlive an error."""

import itertools

import pytest
from assembly import reloaded

import torchscribe as ts


def deeply(error, item: int, depth: int):
    """Raises for a 3, from a function that is called at run time."""
    if depth > 0:
        return deeply(error, item, depth - 1)
    if item == 3:
        raise error("three")
    return item


def stopping(item):
    return deeply(StopIteration, item, item)


def failing(item):
    return deeply(ValueError, item, item)


def stopping_at_once(item):
    if item == 3:
        raise StopIteration
    return item


class Indexed:
    def __init__(self, function, items):
        self.function, self.items, self.reads = function, items, 0

    def __getitem__(self, index):
        self.reads += 1
        return self.function(self.items[self.reads - 1]) * 10 + index


def until_zero(function, items):
    source = iter([*items, 0])
    return iter(lambda: function(next(source)), 0)


ITERATORS = {
    "map": map,
    "filter": filter,
    "filterfalse": lambda f, items: itertools.filterfalse(lambda item: f(item) == 2, items),
    "starmap": lambda f, items: itertools.starmap(f, zip(items, strict=True)),
    "takewhile": lambda f, items: itertools.takewhile(lambda item: f(item) < 5, items),
    "dropwhile": lambda f, items: itertools.dropwhile(lambda item: f(item) < 4, items),
    "accumulate": lambda f, items: itertools.accumulate(items, lambda total, item: total + f(item)),
    "accumulate_from": lambda f, items: itertools.accumulate(map(f, items), initial=7),
    "compress": lambda f, items: itertools.compress(map(f, items), [item % 4 for item in items]),
    "chain": lambda f, items: itertools.chain(map(f, items), items),
    "from_iterable": lambda f, items: itertools.chain.from_iterable(map(lambda item: [f(item)], items)),  # noqa: C417
    "cycle": lambda f, items: itertools.cycle(map(f, items)),
    "islice": lambda f, items: itertools.islice(map(f, items), 1, 5),
    "pairwise": lambda f, items: map(sum, itertools.pairwise(map(f, items))),
    "zip": lambda f, items: map(sum, zip(map(f, items), items, strict=False)),
    "zip_longest": lambda f, items: map(sum, itertools.zip_longest(map(f, items), items, fillvalue=9)),
    "enumerate": lambda f, items: map(sum, enumerate(map(f, items))),
    "groupby": lambda f, items: map(lambda pair: pair[0], itertools.groupby(items, f)),  # noqa: C417
    "generator": lambda f, items: (f(item) for item in items),
    "sentinel": until_zero,
    "index": lambda f, items: iter(Indexed(f, items)),
}
ITEMS = [1, 2, 3, 4, 5, 2]


def agrees(function, *arguments):
    assert reloaded(ts.script(function))(*arguments) == function(*arguments)


@pytest.mark.parametrize("function", [stopping, stopping_at_once])
@pytest.mark.parametrize("name", ITERATORS)
def test_stop_from_a_function_ends_the_loop(name, function):
    make = ITERATORS[name]

    def collect(items: list[int]):
        seen = []
        try:
            for item in make(function, items):
                seen.append(item)
                if len(seen) > 8:
                    break
        except RuntimeError:
            seen.append(-1)
        return seen

    agrees(collect, ITEMS)


@pytest.mark.parametrize("name", ITERATORS)
def test_iterator_after_an_error(name):
    make = ITERATORS[name]

    def skip_errors(items: list[int]):
        source, seen = make(failing, items), []
        for _ in range(7):
            try:
                seen.append(next(source, -2))
            except ValueError:
                seen.append(-1)
        return seen

    agrees(skip_errors, ITEMS)


class Done(StopIteration):
    pass


class Finished:
    def __next__(self):
        raise Done(5)


def test_next_keeps_the_class_of_a_stop():
    def stop_of(item: int):
        try:
            return next(Finished())
        except Done as stop:
            return stop.value + item

    agrees(stop_of, 1)


class Moody:
    def __init__(self, item):
        self.item = item

    @property
    def value(self):
        return deeply(AttributeError, self.item, self.item)


class Obliging(Moody):
    def __getattr__(self, name):
        return -1


@pytest.mark.parametrize("item", [2, 3])
def test_attribute_error_from_a_run_time_call_means_absent(item):
    def look(item: int):
        return hasattr(Moody(item), "value"), getattr(Moody(item), "value", 0), Obliging(item).value

    agrees(look, item)
