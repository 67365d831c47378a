"""What differs between versions of Python. A program does what the Python that compiles it does."""

import copy
import dataclasses
import enum
import itertools
import math
import operator
import typing

import torch
from harness import case
from torch import Tensor


def one():
    return [(torch.randn(3),), (torch.randn(5),)]


@case(lambda: [([1e100, 1.0, -1e100],), ([0.1] * 10,), ([],), ([1, 0.1, 2, 0.2],), ([math.inf, 1.0],), ([-0.0],)])
def sum_of_floats(values: list[float]):
    return repr(sum(values)), repr(sum(values, -0.0)), int(sum([0.1] * 10)), sum([1e100, 1.0, -1e100, torch.ones(())])


@dataclasses.dataclass
class Point:
    tag: object
    place: object


@case(one)
def equality_of_dataclasses(x):
    point = Point(1, x)
    twins = Point(1, x), Point(2, x), Point(1, math.nan), 1
    return point == point, [point == twin for twin in twins[:2]], twins[2] == Point(1, math.nan), point != twins[3]


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Kind(str, enum.Enum):
    SUM = "sum"


@case(one)
def text_of_enums(x):
    level = Level.LOW if x.numel() > 3 else Level.HIGH
    return [(str(member), f"{member}", f"{member!r:>20}", "%s" % member) for member in (level, Kind.SUM)]


@case(one)
def result_of_closing_a_generator(x):
    def collect():
        try:
            yield
        except GeneratorExit:
            return x * 2

    generator = collect()
    next(generator)
    return generator.close(), generator.close()


@typing.runtime_checkable
class Placed(typing.Protocol):
    def sum(self): ...


@case(one)
def protocols_and_dataclass_helpers(x):
    point = dataclasses.replace(Point(1, [2]), tag=x.numel())
    return isinstance(x, Placed), isinstance(point, Placed), dataclasses.asdict(point), dataclasses.astuple(point)


if hasattr(operator, "call"):

    @case(one)
    def operator_call(x):
        return operator.call(torch.sum, x, dim=0)


if hasattr(itertools, "batched"):

    @case(one)
    def batched(x):
        return [torch.stack(batch) for batch in itertools.batched(x, 2)], list(itertools.batched("abc", 2))


if hasattr(typing, "TypeAliasType"):
    Item = typing.TypeVar("Item")
    Rows = typing.TypeAliasType("Rows", list[Item], type_params=(Item,))
    Scale = typing.TypeAliasType("Scale", float | None)

    @case(lambda: [([torch.randn(2)], None), ([torch.randn(2), torch.randn(2)], 2.0)])
    def aliases_in_annotations(rows: Rows[Tensor], scale: Scale):
        return sum(rows) * (scale or 1)


if hasattr(copy, "replace"):

    @case(one)
    def copy_replace(x):
        return copy.replace(Point(1, 2), place=x)
