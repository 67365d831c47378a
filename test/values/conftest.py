"""Runs one primitive as a program, and compares it with what CPython or eager PyTorch does."""

import copy
import functools
import math
import random
import warnings

import pytest
import torch

from torchscribe import _C

NO_OUTPUT = {
    *("py::setitem", "py::delitem", "py::setattr", "py::delattr", "py::expect", "dict::update", "dict::clear"),
    *(f"list::{name}" for name in ("append", "extend", "insert", "remove", "clear", "reverse", "sort")),
    *(f"set::{name}" for name in ("add", "discard", "remove", "clear", "update")),
    *(f"tensor::set_{name}" for name in ("index", "requires_grad", "grad", "data", "version", "grad_dtype")),
}


def build_method(parameter_count, variable_count, nodes, result):
    function = ("f", list(range(parameter_count)), ["Any"] * variable_count, [""] * variable_count)
    parameters = [(f"a{i}", "positional", False, None) for i in range(parameter_count)]
    program = _C.build_program(
        [(*function, [(nodes, ("return", result), -1)])],
        [("test.py", 1, 0, 0, "f", "", -1)],
        [],
        [("forward", "f", parameters)],
        [],
    )
    return program.methods()["forward"]


@functools.cache
def one_node(op, given, output_count):
    """`given` says which operands are parameters; the others take their schema's default."""
    numbers = iter(range(len(given)))
    operands = [next(numbers) if is_given else None for is_given in given]
    count = sum(given)
    outputs = list(range(count, count + output_count))
    nodes = [(op, operands, outputs, 0)]
    if output_count > 1:
        nodes.append(("py::make_tuple", outputs, [count + output_count], 0))
    return build_method(count, count + output_count + 1, nodes, nodes[-1][2][0] if outputs else (None,))


def run_node(op, *args, outputs=None, defaults=0):
    if outputs is None:
        outputs = 0 if op in NO_OUTPUT else 1
    return one_node(op, (True,) * len(args) + (False,) * defaults, outputs)(*args)


def describe(value):
    """A form that is equal only for values that a program could not tell apart."""
    if isinstance(value, torch.Tensor):
        layout = (value.shape, value.stride(), value.storage_offset(), value.dtype, value.device)
        return "tensor", layout, value.requires_grad, repr(value.tolist())
    if isinstance(value, (tuple, list)):
        return type(value), [describe(item) for item in value]
    if isinstance(value, dict):
        return type(value), [describe(item) for item in value.items()]
    if isinstance(value, set):
        return type(value), sorted(map(repr, value))
    if type(value) is int and not -(2**63) <= value < 2**63:
        raise OverflowError
    return type(value), repr(value)


def observe(function, args):
    """The result or the exception's class, and the arguments afterwards."""
    args = copy.deepcopy(args) if any(isinstance(arg, (list, dict, set)) for arg in args) else args
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            result = describe(function(*args))
        except Exception as error:
            result = type(error)
    return result, describe(args)


def assert_agrees(op, reference, cases):
    cases = list(cases)
    assert cases
    differences = []
    for args in cases:
        actual, expected = observe(functools.partial(run_node, op), args), observe(reference, args)
        if actual != expected:
            part = 0 if actual[0] != expected[0] else 1
            differences.append(f"{op}{args!r}: got {actual[part]}, expected {expected[part]}")
    assert not differences, "\n".join([f"{len(differences)} of {len(cases)} differ", *differences[:12]])


@pytest.fixture
def run():
    return run_node


@pytest.fixture
def agrees():
    return assert_agrees


@pytest.fixture
def build():
    return build_method


@pytest.fixture
def rng():
    return random.Random(0)


@pytest.fixture
def floats(rng):
    """The hard cases, and a sample of every magnitude."""
    edges = [0.0, 0.1, 0.5, 1.0, 1.5, 2.5, 2.675, 3.0, 1e-4, 1e-5, 999999.5, 1e15, 1e16, 1e22, 2.0**53, 2.0**63]
    edges += [5e-324, 1.7976931348623157e308, math.inf, math.nan]
    sample = [rng.random() * 10.0 ** rng.randint(-20, 20) for _ in range(8)]
    return [sign * value for value in edges + sample for sign in (1, -1)]


@pytest.fixture
def ints(rng):
    edges = [1, 2, 3, 7, 25, 63, 64, 1500, 2**31, 2**53 + 1, 2**63 - 1]
    sample = [rng.getrandbits(bits) for bits in (10, 30, 55, 60, 62, 63)]
    return [0, -(2**63), True, False] + [sign * value for value in edges + sample for sign in (1, -1)]
