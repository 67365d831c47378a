"""Sizes, strides and broadcasting."""

import random

import pytest
import torch

CHAINS = {
    "binary": lambda aten, a, b: [aten.mul.Scalar(aten.add.Tensor(a, b), 2)],
    "unary_first": lambda aten, a, b: [aten.rsub.Tensor(aten.neg(a), aten.relu(b))],
    "promoting": lambda aten, a, b: [aten.mul.Tensor(aten.gt.Scalar(a, 0), b)],
    "preserving": lambda aten, a, b: [aten.where.self(aten.to.dtype(a, torch.bool), aten.hardtanh(b), a)],
}


def random_layout(shape, rng):
    """A tensor that broadcasts to `shape`, with its dimensions permuted, stepped or expanded."""
    shape = [1 if rng.random() < 0.2 else size for size in shape[rng.choice([0, 0, 0, 1, len(shape)]) :]]
    order = list(range(len(shape)))
    if rng.random() < 0.7:
        rng.shuffle(order)
    strides, extent = [0] * len(shape), 1
    for dim in reversed(order):
        step = rng.choice([1, 1, 1, 1, 1, 2, 0])
        strides[dim] = extent * step
        extent *= shape[dim] * step or 1
    return torch.randn(extent + 1).as_strided(shape, strides, rng.choice([0, 1]))


@pytest.mark.parametrize("name", CHAINS)
def test_random_layouts_give_eagers_values_and_strides(chain, name):
    program, rng = chain(CHAINS[name]), random.Random(name)
    for _ in range(1500):
        shape = [rng.choice([1, 2, 3, 3, 17]) for _ in range(rng.randint(0, 5))]
        program.check(random_layout(shape, rng), random_layout(shape, rng))


def test_every_length_writes_all_of_its_result(chain):
    program = chain(CHAINS["binary"])
    for length in [*range(1, 140), 4095, 4097, 32769, 70_001]:
        program.check(torch.randn(length), torch.randn(length))


@pytest.mark.parametrize(
    "make",
    [
        lambda: (torch.randn(300, 257), torch.randn(257, 300).t()),
        lambda: (torch.randn(30_001, 3), torch.randn(3)),
        lambda: (torch.randn(3, 30_001), torch.randn(3, 1)),
        lambda: (torch.randn(500, 4)[:, None, 2], torch.randn(301, 4)[None, :, 1]),
        lambda: (torch.randn(5, 7, 33, 65)[:, 1:, 1:, 1:], torch.randn(6, 1, 64)),
        lambda: (torch.randn(4, 19, 31, 33).to(memory_format=torch.channels_last), torch.randn(19, 31, 1)),
    ],
    ids=["transposed", "short_rows", "long_rows", "columns_of_boxes", "four_loops", "channels_last"],
)
def test_large_layouts_are_tiled(chain, make):
    chain(CHAINS["binary"]).check(*make())


def test_outputs_of_differing_shapes(chain):
    def function(aten, a, b):
        gate = aten.abs(aten.mul.Scalar(b, 2))
        return [aten.mul.Tensor(aten.add.Tensor(a, b), gate), gate, aten.neg(a)]

    program = chain(function)
    for first, second in [((8, 9), (8, 9)), ((8, 9), (8, 1)), ((1, 9), (3, 8, 1)), ((8, 9), ()), ((1, 9), (9,))]:
        program.check(torch.randn(first), torch.randn(second))


def test_small_costly_value_is_computed_once(chain):
    program = chain(lambda aten, x, scale: [aten.mul.Tensor(x, aten.exp(scale))])
    x, scale = torch.randn(200, 100), torch.randn(100)
    assert ["= exp_f32(" in source for source in program.sources(x, scale)] == [True, False]
    program.check(x, scale, rtol=1e-6, atol=0)


def test_sizes_and_numbers_are_not_in_the_source(chain):
    program = chain(lambda aten, x, bias, scale: [aten.mul.Scalar(aten.add.Tensor(x, bias), scale)])
    sources = set()
    for size in range(2, 300):  # more than a group keeps plans for
        inputs = torch.randn(3, size), torch.randn(size), size / 7
        program.check(*inputs)
        sources.update(program.sources(*inputs))
    assert len(sources) == 1


def test_exponent_changes_between_calls(chain):
    program = chain(lambda aten, x, exponent: [aten.neg(aten.pow.Tensor_Scalar(x, exponent))])
    x = torch.tensor([-float("inf"), -2.0, 0.0, 3.0])
    for exponent in (2, 0.5, 4, 0, 1.5, 2.0, -1, 4):
        program.check(x, exponent, rtol=1e-6, atol=0)


def test_cast_that_changes_nothing_returns_its_operand(chain):
    def function(aten, x, dtype):
        same = aten.to.dtype(x, dtype)
        result = aten.neg(aten.abs(same))
        return [same, result, aten.to.dtype(result, dtype)]

    program, x = chain(function), torch.randn(5)
    same, result, again = program.check(x, torch.float32)
    assert same is x and again is result
    assert program.check(x, torch.float64)[0] is not x
