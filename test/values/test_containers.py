import collections
import enum
import math
import operator
from itertools import product

import pytest
import torch

Point = collections.namedtuple("Point", "x y")
BOUNDS = [None, -(2**63), -7, -5, -2, -1, 0, 1, 2, 5, 7, 2**63 - 1]
SLICES = [slice(*bounds) for bounds in product(BOUNDS, BOUNDS, [None, 2, -1, -3, 2**63 - 1, -(2**63)])]
KEYS = [*range(-6, 7), True, 1.0, "a", None, torch.tensor(1), torch.tensor(1.0), slice(0, 1, 0), slice(1.0, 2)]


class Mode(str, enum.Enum):
    FAST = "fast"


class Plain:
    pass


@pytest.mark.parametrize("sequence", [[], [0, 1, 2, 3, 4], Point(1, 2), torch.Size([2, 3, 4]), "abcde", "aé😀dж", None])
def test_subscripts(agrees, sequence):
    agrees("py::getitem", operator.getitem, product([sequence], KEYS + SLICES))


@pytest.mark.parametrize("sequence", [[], [0, 1, 2, 3, 4], (1, 2)])
def test_item_assignment_and_deletion(agrees, sequence):
    agrees("py::setitem", operator.setitem, product([sequence], KEYS + SLICES, [[], ("x", "y"), "xyz", 7]))
    agrees("py::delitem", operator.delitem, product([sequence], KEYS + SLICES))


def test_a_list_may_be_assigned_into_itself(agrees):
    items = [1, 2, 3]
    agrees("py::setitem", operator.setitem, [(items, slice(1, 2), items), (items, slice(None, None, -1), items)])
    agrees("list::extend", list.extend, [(items, items)])


CONTAINERS = [(), (1,), (1, 2.0), (1, "a"), [], [1], [1, [2]], [1, [3]], "", "é", "z", Point(1, 2), torch.Size([1, 2])]
CONTAINERS += [set(), {1}, {1.0, 2}, {2, 3}, {}, {1: 2, 3: 4}, {3: 4, 1: 2.0}, {1: 5}, 2, -1, None]
CONTAINERS += [collections.OrderedDict({1: 2, 3: 4}), collections.OrderedDict({3: 4, 1: 2})]


@pytest.mark.parametrize("name", ["add", "sub", "mul", "and", "or", "xor", "eq", "ne", "lt", "le", "gt", "ge"])
def test_operators(agrees, name):
    cases = product(CONTAINERS, CONTAINERS)
    if name == "add":  # Whether a tuple joined with a Size is a Size depends on the version of PyTorch.
        cases = [(a, b) for a, b in cases if not isinstance(b, torch.Size)]
    agrees(f"py::{name}", getattr(operator, f"__{name}__"), cases)


def test_joining_a_size_gives_a_size(run):
    joined = run("py::add", (1,), torch.Size([2]))
    assert type(joined) is torch.Size and joined == (1, 2)


def test_membership(agrees):
    agrees("py::contains", operator.contains, product(CONTAINERS, [*CONTAINERS, 1, 1.0, True]))


@pytest.mark.parametrize("function", [len, bool, tuple, list, set])
def test_builtins(agrees, function):
    agrees(f"py::{function.__name__}", function, zip(CONTAINERS))


def test_tensors_inside_containers_compare_by_identity_then_by_value(run):
    many, one = torch.ones(2), torch.tensor(1)
    assert run("py::contains", [None, many], many) is True
    assert run("py::eq", [one], [1]) is True
    assert run("py::lt", (one, 1), (torch.tensor(2), 0)) is True
    with pytest.raises(RuntimeError, match="ambiguous"):
        run("py::eq", [many], [many.clone()])


def test_a_comparison_that_should_give_a_tensor_is_refused(run):
    with pytest.raises(TypeError, match="got a tensor"):
        run("py::eq", torch.ones(1), 1)


@pytest.mark.parametrize(
    ("name", "choices"),
    [
        ("append", [[1, [2]]]),
        ("extend", [[(), (1, 2), "ab", {1: 2}, 3]]),
        ("insert", [[*range(-6, 7), -(2**63), None], ["x"]]),
        ("remove", [[1, 1.0, 3, 9]]),
        ("pop", []),
        ("pop", [[*range(-6, 7), "a"]]),
        ("clear", []),
        ("reverse", []),
        ("count", [[1, 9]]),
        ("index", [[1, 3, 9]]),
        ("index", [[1, 3], range(-6, 7, 2), range(-5, 7, 2)]),
    ],
)
def test_list_methods(agrees, name, choices):
    agrees(f"list::{name}", getattr(list, name), product([[], [1, 2, True, 3]], *choices))


def sort_by(items, keys, reverse):
    order = sorted(range(len(items)), key=(items if keys is None else keys).__getitem__, reverse=reverse)
    items[:] = [items[i] for i in order]


def test_sorting_is_stable(agrees, rng):
    for length in [0, 1, 2, 5, 30, 200]:
        keys = [rng.choice([1, 1.0, True, 2, -3, 0.5]) for _ in range(length)]
        agrees("list::sort", sort_by, product([keys, list(range(length))], [None, keys], [False, True]))
    agrees("list::sort", sort_by, [([1, "a"], None, False), ([2.0, math.nan, 1.0], None, False)])


def test_dicts_follow_python_through_many_edits(build, rng):
    keys = [*range(40), 1.0, True, 2 + 0j, "a", "fast", Mode.FAST, None, (1, 2), (1.0, 2), torch.float32, int]
    steps = [(rng.choice(["set", "set", "pop", "pop", "setdefault"]), rng.choice(keys)) for _ in range(1500)]
    expected, nodes = {}, [("py::make_dict", [], [0], 0)]
    for number, (action, key) in enumerate(steps, 1):
        if action == "set":
            expected[key] = number
            nodes.append(("py::setitem", [0, (key,), (number,)], [], 0))
        else:
            getattr(expected, action)(key, number)
            nodes.append((f"dict::{action}", [0, (key,), (number,)], [number], 0))
    assert repr(build(0, len(steps) + 1, nodes, 0)()) == repr(expected)


@pytest.mark.parametrize(
    ("op", "reference", "choices"),
    [
        ("py::getitem", operator.getitem, [[1, 1.0, "z", []]]),
        ("py::delitem", operator.delitem, [[1, "z", []]]),
        ("dict::get", dict.get, [[1, "z", []], [0]]),
        ("dict::pop", dict.pop, [[1, "z"]]),
        ("dict::pop", dict.pop, [[1, "z"], [0]]),
        ("dict::setdefault", dict.setdefault, [[1, "z", ([],)], [0]]),
        ("dict::popitem", dict.popitem, []),
        ("dict::clear", dict.clear, []),
        ("dict::update", dict.update, [[{}, {True: 0, "z": 1}, [("k", 1)], [(1, 2, 3)], 1]]),
        ("dict::values", lambda d: list(d.values()), []),
        ("dict::items", lambda d: list(d.items()), []),
    ],
)
def test_dict_methods(agrees, op, reference, choices):
    agrees(op, reference, product([{}, {1: "a", (2, 3): "b"}], *choices))


@pytest.mark.parametrize("name", ["add", "discard", "remove", "update"])
def test_set_methods(agrees, name):
    agrees(f"set::{name}", getattr(set, name), product([set(), {1, "a"}], [1.0, 2, "ab", (3,), [4], {5}]))


def test_tensors_and_objects_are_keys_by_identity(run):
    tensor, thing = torch.ones(2), Plain()
    table = {tensor: 1, thing: 2}
    assert [run("dict::get", table, key, 0) for key in (tensor, tensor.clone(), thing, Plain())] == [1, 0, 2, 0]


def test_a_missing_key_is_the_argument_of_the_error(run):
    with pytest.raises(KeyError) as caught:
        run("py::getitem", {}, (1, "a"))
    assert caught.value.args == ((1, "a"),)


def test_unpacking(run):
    assert run("py::unpack", "ab", outputs=2) == ("a", "b")
    with pytest.raises(ValueError, match=r"too many values to unpack \(expected 2"):
        run("py::unpack", [1, 2, 3], outputs=2)
    with pytest.raises(ValueError, match=r"not enough values to unpack \(expected 3, got 2\)"):
        run("py::unpack", Point(1, 2), outputs=3)


def test_range_length(agrees):
    numbers = [-(2**63), -5, -1, 0, 1, 2, 7, 2**63 - 1]
    agrees("py::range_length", lambda *bounds: len(range(*bounds)), product(numbers, repeat=3))


def test_a_repetition_beyond_memory_raises(run):
    for sequence in ([1, 2], "ab"):
        with pytest.raises(MemoryError):
            run("py::mul", sequence, 2**62)


def test_comparing_cycles_raises(run):
    a, b = [], []
    a.append(a)
    b.append(b)
    with pytest.raises(RecursionError):
        run("py::eq", a, b)


def test_a_very_deep_value_is_freed_without_exhausting_the_stack(build):
    depth = 100_000
    nodes = [("py::make_list", [i], [i + 1], 0) for i in range(depth)] + [("py::len", [depth], [depth + 1], 0)]
    assert build(1, depth + 2, nodes, depth + 1)(None) == 1
