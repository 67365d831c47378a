"""Views, gathers and reads that bypass the dispatcher give what it gives."""

import contextlib
import itertools
from typing import Any

import pytest
import torch
from torch.autograd import forward_ad

import torchscribe as ts

EXPRESSIONS = [
    lambda x, i: x.view(-1, 2),
    lambda x, i: x.reshape(1, -1, 1),
    lambda x, i: x.transpose(0, -1),
    lambda x, i: x.permute(1, 0),
    lambda x, i: x.t(),
    lambda x, i: x[:1].squeeze(0).squeeze(-1),
    lambda x, i: x.unsqueeze(1).unsqueeze(-1),
    lambda x, i: x.select(-1, -2),
    lambda x, i: x.chunk(3, -1)[1],
    lambda x, i: x.contiguous(),
    lambda x, i: x[None, 1:-1:2, ..., None],
    lambda x, i: x[9:, :],
    lambda x, i: x[..., 4],
    lambda x, i: x[i],
    lambda x, i: x[i, 1:],
    lambda x, i: x[1, i],
    lambda x, i: x[:, i],
    lambda x, i: x[None, i],
    lambda x, i: torch.stack([x, x]),
    lambda x, i: torch.cat([x, x.clone()[1:]]),
    lambda x, i: torch.cat([x, x[..., :1].clone(), x], -1),
    lambda x, i: torch.cat([x, x[1:].clone()], 1),
    lambda x, i: torch.cat([x, i]),
]
INDICES = [torch.tensor(i) for i in (-1, 7, [3, -4, 0], [1], [0, 4], [True, False, True, True], [False] * 4, True)]
INDICES.append(torch.arange(4)[::2])


def tensors():
    grid = torch.arange(48.0).reshape(8, 6)
    return [grid[:4].clone(), grid[::2, 1:5], grid[:, :4].t(), grid[0, :4].long(), grid.reshape(4, 2, 6), grid[:0]]


def observe(function, x, index):
    try:
        y = function(x, index)
    except (RuntimeError, IndexError) as error:
        return type(error)
    base = x if x._base is None else x._base
    return y.tolist(), y.dtype, y.shape, y.stride(), y.storage_offset(), y._base is base, y is x, y.is_inference()


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=itertools.count())
def test_agrees_with_eager(expression):
    program = ts.script(expression)
    modes = (contextlib.nullcontext, torch.no_grad, torch.inference_mode)
    for x, index, mode in itertools.product(tensors(), INDICES, modes):
        with mode():
            assert observe(program, x, index) == observe(expression, x, index), (x, index)


def assign(x, index, value: Any):
    x[index] = value
    x[1, ...] = value
    x[None, 1:3] = value


def after(function, x, index, value):
    x = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype).copy_(x)
    try:
        function(x, index, value(x))
        error = None
    except (RuntimeError, IndexError, OverflowError) as raised:
        error = type(raised)
    return repr(x.tolist()), error, x.is_inference() or x._version


def test_assignments_agree_with_eager():
    program = ts.script(assign)
    values = [lambda x, n=n: n for n in (2, -0.5, True, 1e39, 2**40 + 1, float("nan"))]
    values += [lambda x: x.sum(), lambda x: x.sum(0), lambda x: x.sum(0).int(), lambda x: x.flatten()[:1] + 1]
    values += [lambda x: x[-1], lambda x: x.flatten()[1 : 1 + x.size(-1)], lambda x: x.flatten()[3]]
    for x, index, value in itertools.product(tensors()[:-1], INDICES[:3], values):
        for mode in (contextlib.nullcontext, torch.inference_mode):
            with mode():
                assert after(program, x, index, value) == after(assign, x, index, value), (x, index)
    with torch.inference_mode():
        sealed = torch.zeros(3)
    for target in (sealed, torch.zeros(1).expand(3), torch.zeros(3, requires_grad=True)):
        with pytest.raises(RuntimeError):
            program(target, torch.tensor(0), torch.ones(2) if target.stride(0) == 0 else 1.0)


def test_the_dispatcher_is_not_called():
    program = ts.script(lambda x, i: x.view(2, -1)[i, 1:].transpose(0, 1))
    with torch.profiler.profile() as profile:
        program(torch.ones(6), torch.tensor([0, 1]))
    assert not [event.name for event in profile.events() if event.name.startswith(("aten::view", "aten::index"))]


def test_autograd_knows_the_views():
    row, base, weight = ts.script(lambda x: x[1]), torch.zeros(2, 3), torch.ones(3, requires_grad=True)
    row(base).add_(weight * 2)
    assert base._version == 1
    assert torch.autograd.grad(base.sum(), weight)[0].tolist() == [2, 2, 2]

    piece = ts.script(lambda x: x.chunk(2)[0])(torch.zeros(6))
    with pytest.raises(RuntimeError, match="multiple views"):
        piece.add_(weight)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.zeros(2, 3), torch.ones(2, 3))
        assert forward_ad.unpack_dual(row(dual)).tangent.tolist() == [1, 1, 1]


def test_a_result_in_recycled_memory_is_an_ordinary_tensor():
    gather, x = ts.script(lambda x, i: x[i]), torch.arange(100.0)
    kept = [gather(x, torch.arange(count)) for count in range(1, 100)][::2]
    again = [gather(-x, torch.arange(count)) for count in range(1, 100)]
    assert all(torch.equal(y, x[: len(y)]) for y in kept)
    assert torch.equal(again[-1].resize_(5000)[:99], -x[:99])


@pytest.mark.parametrize("value", [True, False, 0, -3, 0.0, 0.25, float("nan")])
def test_reads_one_element(value):
    x = torch.tensor([value])
    assert repr(ts.script(lambda x: (bool(x), x.item()))(x)) == repr((bool(x), x.item()))
