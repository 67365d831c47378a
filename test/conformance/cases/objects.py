"""The object model, containers and the standard library, on values that depend on the inputs."""

import abc
import bisect
import collections
import copy
import dataclasses
import enum
import functools
import heapq
import itertools
import math
import operator
import types
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Tuple

import torch
from harness import case
from torch import Tensor


def g(*shape):
    return torch.randn(shape, requires_grad=True)


def one():
    return [(g(3),), (g(2, 4),)]


def numbers():
    return [([2],), ([4, -1, 7, 4, 0],)]


def words():
    return [(["b"],), (["pear", "fig", "pear", "apple"],)]


class Positive:
    def __set_name__(self, owner, name):
        self.name = "_" + name

    def __get__(self, instance, owner):
        return getattr(instance, self.name)

    def __set__(self, instance, value):
        setattr(instance, self.name, abs(value))


class Shape(abc.ABC):
    side = Positive()
    __secret = 3

    def __init__(self, side):
        self.side = side
        self.__hidden = side * self.__secret

    @abc.abstractmethod
    def area(self): ...

    @functools.cached_property
    def doubled(self):
        return self.area() * 2 + self.__hidden

    @staticmethod
    def unit():
        return 1

    def __getattr__(self, name):
        if name.startswith("fallback"):
            return len(name)
        raise AttributeError(name)


class Square(Shape):
    def area(self):
        return self.side**2


@case(one)
def descriptors_private_names_and_getattr(x):
    square = Square(x)
    first = square.doubled
    square.side = 0
    return first, square.doubled is first, square.fallback_a, hasattr(square, "nothing"), Square.unit(), square.side


class Slotted:
    __slots__ = ("a", "b")

    def __init__(self, a):
        self.a = a

    def __radd__(self, other):
        return other - self.a

    def __eq__(self, other):
        return isinstance(other, Slotted) and self.a % 3 == other.a % 3

    def __lt__(self, other):
        return self.a % 3 < other.a % 3

    def __repr__(self):
        return f"<{self.a}>"

    def __bool__(self):
        return self.a > 0


@case(numbers)
def own_comparisons_hold_inside_run_time_lists(values: List[int]):
    items = [Slotted(value) for value in values]
    probe = Slotted(1)
    return (
        probe in items,
        items.count(probe),
        items == [Slotted(5)],
        str(sorted(items)),
        [bool(item) for item in items],
        hasattr(items[0], "b"),
        max(items).a,
    )


@case(one)
def reflected_operator_with_a_tensor_on_the_left(x):
    return x + Slotted(2), 5 + Slotted(x), x == None, x != "text"  # noqa: E711


@dataclasses.dataclass(frozen=True, order=True)
class Version:
    major: int
    minor: int = 0
    note: str = dataclasses.field(default="", compare=False)


@dataclasses.dataclass(slots=True, kw_only=True)
class Batch:
    data: Tensor
    weights: Optional[List[float]] = None


@case(lambda: [(1, 2), (3, 0)], raises=True)
def frozen_ordered_dataclass(major: int, minor: int):
    version = Version(major, minor, "x")
    if major == 3:
        version.minor = 1
    return version < Version(2), version == Version(1, 2), repr(version), dataclasses.asdict(version)


@case(lambda: [(Batch(data=g(2)),), (Batch(data=g(3), weights=[0.5, 2.0]),)])
def dataclass_argument_is_read_and_changed(batch: Batch):
    batch.data = batch.data * sum(batch.weights or [1])
    return batch


class Span(NamedTuple):
    start: int
    stop: int

    @property
    def length(self):
        return self.stop - self.start


@case(lambda: [([Span(0, 2)],), ([Span(1, 4), Span(0, 1)],)])
def named_tuples_in_a_run_time_list(spans: List[Span]):
    longest = max(spans, key=lambda span: span.length)
    return sorted(spans), longest._asdict(), [Span(*span[::-1]) for span in spans], longest == (1, 4)


class Mode(enum.IntEnum):
    OFF = 0
    ON = 2


class Colour(str, enum.Enum):
    RED = "red"
    BLUE = "blue"


@case(lambda: [(g(2), 0, "red"), (g(3), 2, "blue"), (g(3), 1, "red")], raises=True)
def enums_are_looked_up_by_a_run_time_value(x, level: int, name: str):
    mode = Mode(level)
    return x * mode, mode, bool(mode), mode + 1, Colour(name) is Colour.RED, name == Colour.BLUE, Colour[name.upper()]


@case(words)
def counting_and_grouping(names: List[str]):
    by_length = collections.defaultdict(list)
    for name in names:
        by_length[len(name)].append(name)
    counts = collections.Counter(names)
    return dict(by_length), counts["pear"], counts["none"], counts.most_common(), list(dict.fromkeys(names))


@case(words)
def ordered_dict_as_a_cache(names: List[str]):
    cache = collections.OrderedDict()
    for index, name in enumerate(names):
        cache[name] = index
        cache.move_to_end(name)
        if len(cache) > 2:
            cache.popitem(last=False)
    return list(cache.items()), list(reversed(cache)), cache.keys() & {"pear"}, cache | {"z": 0}


@case(lambda: [({"a": 1},), ({"a": 1, "b": 2},)], raises=True)
def dict_must_not_grow_while_it_is_iterated(table: Dict[str, int]):
    for key in table:
        if key == "b":
            table["c"] = 0
        table[key] += 1
    return table


@case(numbers)
def deque_heap_and_bisection(values: List[int]):
    window, heap, ordered = collections.deque(maxlen=2), [], []
    for value in values:
        window.append(value)
        heapq.heappush(heap, (-value, str(value)))
        bisect.insort(ordered, value)
    return list(window), heapq.heappop(heap), heap, ordered, bisect.bisect_left(ordered, 4)


@case(numbers)
def list_methods_on_static_and_run_time_lists(values: List[int]):
    both = [1, 4] + values
    alias = both
    both += (9,)
    both.remove(4)
    both.reverse()
    del both[1:2]
    both *= 2
    grid = [[0] * 2] * 2
    grid[0][values[0] % 2] = 5
    return alias, both.index(1), both.count(4), grid, both[::2] < both, [*values, *values][-1], min(values, default=0)


@case(numbers)
def set_algebra(values: List[int]):
    seen = set(values)
    seen -= {0}
    seen.update([1], (2,))
    return seen ^ {1, 99}, seen <= set(range(10)), seen.isdisjoint({7}), sum(seen), seen == {1, 2}, max(seen)


@case(one)
def copies_are_shallow_or_deep(x):
    inner = [x.detach()]
    original = types.SimpleNamespace(items=inner, again=inner)
    shallow, deep = copy.copy(original), copy.deepcopy(original)
    inner.append(1)
    deep.items[0].zero_()
    return shallow.items, deep.items, deep.again is deep.items, x.sum()


@functools.lru_cache(maxsize=None)
def triangle(n):
    return n * (n + 1) // 2


@functools.singledispatch
def describe(value):
    return "other"


@describe.register
def _(value: int):
    return "int"


@case(numbers)
def functools_and_operator_helpers(values: List[int]):
    pairs = sorted(enumerate(values), key=operator.itemgetter(1, 0))
    by_size = sorted(values, key=functools.cmp_to_key(lambda a, b: abs(a) - abs(b)))
    return triangle(4), triangle(values[0]), pairs, by_size, describe(values[0]), describe(values), math.prod(values)


@case(numbers)
def itertools_on_a_run_time_list(values: List[int]):
    return (
        list(itertools.combinations(values, 2)),
        list(itertools.zip_longest(values, "ab", fillvalue=0)),
        [(key, list(group)) for key, group in itertools.groupby(values, lambda value: value > 0)],
        list(itertools.chain.from_iterable([value] * 2 for value in values)),
        list(itertools.pairwise(values)),
        list(itertools.takewhile(bool, values)),
        list(filter(None, map(operator.sub, values, values[1:]))),
    )


@case(one)
def closures_bind_late_and_defaults_early(x):
    late = [lambda: x * i for i in range(3)]  # noqa: B023
    early = [lambda i=i: x * i for i in range(3)]
    return [f() for f in late], [f() for f in early], [y := x + 1, y * 2]


@case(lambda: [(g(2), 3), (g(2), [1, 2]), (g(2), "ab"), (g(2), None), (g(2), {"k": 1.5})])
def argument_of_any_type(x, extra: Any):
    if isinstance(extra, (list, str)):
        return x * len(extra)
    if isinstance(extra, dict):
        return x + extra["k"]
    return x if extra is None else x - extra


@case(lambda: [(g(2, 3), [3, 2]), (g(4, 2), (2, 2, 2))])
def sequence_argument_is_spread_into_calls(x, sizes: Sequence[int]):
    def count(first, *others, scale=1):
        return first * scale + len(others)

    head, *tail = sizes
    return x.reshape(*sizes), x.new_zeros(1, *sizes, 2).shape, count(*sizes, scale=2), head, tail, max(*sizes)


@case(lambda: [(2, 0.5), (-3, 2), (0, -1.25)])
def number_kinds_follow_the_values(n: int, f: float):
    return n**2, 2**n, f * 2, f // 1, isinstance(f, int), True + (n > 0), -(n < 0), n & 6 | 1, abs(f) ** 0.5, int(f)


@case(lambda: [("a,b", 3, (1.5, "x")), ("", -12, (0.0, "y"))])
def formatting_in_every_style(text: str, n: int, pair: Tuple[float, str]):
    return (
        "{0}|{name!r:>8}|{1[0]:{width}.2f}".format(n, pair, name=text, width=7),
        f"{n=} {pair} {[text]} {n:+,} {None} {Mode.ON.name} {torch.float32}",
        "%5.1f %s" % pair,
        text * 2 + "!" if "," in text else text.center(4, "*"),
        text.split(sep=",", maxsplit=1),
        [c for c in text if c != ","],
    )


@case(lambda: [(0, 2.0), (-37, 0.5), (2**40, math.inf)])
def methods_of_numbers(n: int, f: float):
    pending = [n, 1, 0, 2]
    return n.bit_length(), n.bit_count(), f.is_integer(), bin(n), hex(n), oct(8), list(iter(pending.pop, 1))
