"""In a frozen program, products of two run-time tensors against eager."""

import itertools
import random

import pytest
import torch
import torch.nn.functional as F
from layer_checks import check

import torchscribe as ts


def matmul(a, b):
    return a @ b


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def operand(draw, sizes):
    """Row-major, transposed, with gaps, or repeating."""
    form = draw.choice(["plain", "plain", "transposed", "gaps", "repeating"])
    if form == "transposed" and len(sizes) > 1:
        return torch.randn(*sizes[:-2], sizes[-1], sizes[-2]).mT / 4
    if form == "gaps":
        return torch.randn(*sizes[:-1], 2 * sizes[-1] + 1).div(4)[..., 1 :: draw.choice([1, 2])][..., : sizes[-1]]
    return torch.randn(sizes[form == "repeating" :]).div(4).expand(sizes)


def test_every_rank_and_layout():
    draw, program, native = random.Random(0), ts.freeze(ts.script(matmul)), 0
    batches = [(None, None), (None, ()), ((), None), ((), ()), ((3,), ()), ((), (2,)), ((2, 1), (3,)), ((3,), (3,))]
    for a_batch, b_batch in batches * 40:
        rows, depth, columns = (draw.choice([1, 2, 5, 16, 33, 64, 130]) for _ in range(3))
        a = operand(draw, (depth,) if a_batch is None else (*a_batch, rows, depth))
        b = operand(draw, (depth,) if b_batch is None else (*b_batch, depth, columns))
        native += "matmul" not in check(program, matmul, a, b)
    assert native > 200


@pytest.mark.parametrize("rows, depth, columns", [(1, 700, 900), (40, 1100, 300), (900, 700, 1), (300, 64, 20)])
def test_large_ones_are_shared_among_threads(rows, depth, columns):
    x, weight, bias = torch.randn(rows, depth) / 9, torch.randn(columns, depth) / 9, torch.randn(columns)
    program = ts.freeze(ts.script(lambda x, w, b: F.linear(x, w, b)))
    assert not check(program, F.linear, x, weight, bias)
    assert not check(ts.freeze(ts.script(matmul)), matmul, x, weight.t().contiguous())


@pytest.mark.parametrize("operator", [torch.mm, torch.bmm, torch.mv, torch.dot, torch.matmul, F.linear])
def test_errors_are_eagers(operator):
    program = ts.freeze(ts.script(lambda a, b: operator(a, b)))
    shapes = [(), (3,), (2,), (3, 3), (3, 2), (1, 3, 3), (2, 3, 3), (4, 3, 3)]
    for a, b in itertools.product(map(torch.randn, shapes), repeat=2):
        try:
            operator(a, b)
        except (RuntimeError, IndexError) as error:
            with pytest.raises(type(error)):
                program(a, b)
        else:
            check(program, operator, a, b)


def test_a_program_that_is_not_frozen_keeps_eagers_rounding():
    a, b = torch.randn(20, 300), torch.randn(300, 20)
    assert torch.equal(ts.script(matmul)(a, b), a @ b)
