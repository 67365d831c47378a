"""Code specialised by dtypes, ranks and modes agrees with eager, and its tests of them are gone."""

import itertools
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import torchscribe as ts

EXPRESSIONS = [
    lambda a, b: a + b,
    lambda a, b: a * 2.5 - 1,
    lambda a, b: a / b,
    lambda a, b: torch.div(a, b + 1, rounding_mode="floor"),
    lambda a, b: (a > b) & True,
    lambda a, b: a.sin() + b.sum(),
    lambda a, b: a.clamp(min=0.5).pow(b),
    lambda a, b: torch.where(a > 0, a, 2.0),
    lambda a, b: torch.where(a > 0, b, a),
    lambda a, b: a.masked_fill(b > 0, 1),
    lambda a, b: a.sum(-1, keepdim=True),
    lambda a, b: a.mean(),
    lambda a, b: a.max(0).indices + a.amax(-1),
    lambda a, b: a.argmax(keepdim=True),
    lambda a, b: a.any(0),
    lambda a, b: a.cumsum(0),
    lambda a, b: a.topk(1).values,
    lambda a, b: a.type_as(b).softmax(-1),
    lambda a, b: a.to(b.device, torch.half),
    lambda a, b: a @ b,
    lambda a, b: F.linear(a, b),
    lambda a, b: F.scaled_dot_product_attention(a, b, b),
    lambda a, b: F.embedding(a.long().clamp(0, 1), b),
    lambda a, b: a.reshape(a.size(0), -1),
    lambda a, b: a.new_ones(a.size(0), 12).view(*a.shape[:1], -1, 4).transpose(0, -1),
    lambda a, b: a.unsqueeze(-1).squeeze(-1).squeeze(0),
    lambda a, b: a[None].expand(3, *[-1] * a.dim()) if a.dim() == 2 else a.flatten(),
    lambda a, b: a.new_zeros(2, 7).chunk(3, 1)[-1],
    lambda a, b: a.new_zeros(2, 7).split(4, -1)[1][:, -2:],
    lambda a, b: torch.cat([torch.tensor([]), a, a], -1),
    lambda a, b: torch.cat([a, b]),
    lambda a, b: torch.stack([a, a], -1),
    lambda a, b: torch.einsum("ij,jk -> ik", a, b),
    lambda a, b: a.unflatten(-1, (1, -1)).repeat_interleave(2, dim=0),
    lambda a, b: a.clamp(min=b if b.size(0) > 2 else None, max=b),
    lambda a, b: a + (b if b.size(0) > 2 else None),
    lambda a, b: a[..., None, 0],
    lambda a, b: a[a > 0],
    lambda a, b: a[:, b.long() * 0],
    lambda a, b: a[b.long() * 0, :, b.long() * 0],
    lambda a, b: a[0, :, b.long() * 0],
    lambda a, b: torch.arange(a.numel()) + torch.full((1,), 1.5),
    lambda a, b: torch.arange(b.size(-1), dtype=a.dtype),
    lambda a, b: F.adaptive_avg_pool2d(F.conv2d(a, a.new_ones(5, 2, 1, 1)), (None, 1)),
]
OPERANDS = [
    ((3,), torch.float32, (), torch.float64),
    ((), torch.int64, (), torch.float64),
    ((2, 3), torch.int32, (3,), torch.int64),
    ((1, 3), torch.float32, (3, 3), torch.float32),
    ((2, 3), torch.bool, (), torch.uint8),
    ((3, 1), torch.bfloat16, (1, 4), torch.float16),
    ((2, 3, 3), torch.float64, (1, 3, 3), torch.float64),
    ((2, 4, 3), torch.float32, (5,), torch.float32),
    ((0, 3), torch.float32, (3,), torch.complex64),
]


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (RuntimeError, IndexError, TypeError, ValueError):
        return "raises"


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=itertools.count())
def test_what_folds_is_what_eager_finds(expression):
    def describe(a, b):
        y = expression(a, b)
        return y.dtype, y.dim(), y.shape, y.device, y.numel(), torch.zeros_like(y).add_(y).shape

    program = ts.script(describe)
    for a_shape, a_dtype, b_shape, b_dtype in OPERANDS:
        # With gradients to record, no kernels are built.
        a = torch.ones(a_shape, dtype=a_dtype, requires_grad=a_dtype.is_floating_point)
        b = torch.ones(b_shape, dtype=b_dtype, requires_grad=b_dtype.is_floating_point)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            assert outcome(program, a, b) == outcome(describe, a, b), (a, b)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.project, self.drop = nn.Linear(8, 12), nn.Dropout(0.5)

    def forward(self, x):
        if x.dim() == 2:
            x = x[None]
        q = self.drop(self.project(x.to(self.project.weight.dtype))).view(*x.shape[:-1], -1, 4).transpose(1, 2)
        if q.size(2) > x.size(1) or q.device.type != "cpu":
            raise ValueError("never")
        causal = True if q.size(2) > 1 else False
        return F.scaled_dot_product_attention(q, q, q, is_causal=causal)[..., : q.size(-1) // 2]


def test_a_layer_becomes_one_block():
    model = Layer().eval()
    program = ts.script(model)
    graph = program.graph_for(torch.randn(2, 5, 8))
    for gone in ("branch", "jump", "tensor::shape", "tensor::dtype", "aten::to", "dropout(", "floordiv"):
        assert gone not in graph
    for x in (torch.randn(2, 5, 8), torch.randn(3, 1, 8), torch.randn(7, 8).double()):
        torch.testing.assert_close(program(x), model(x))


def test_facts_survive_an_optional_mask():
    def attend(x):
        mask = x > 0 if x.size(-1) > 2 else None
        y = F.scaled_dot_product_attention(x, x, x, mask)
        return (y if mask is None else y * mask).dim()

    assert "return 3" in ts.script(attend).graph_for(torch.ones(1, 3, 3))


def test_changes_of_state_and_mode_are_noticed():
    model = Layer().eval()
    program, x = ts.script(model), torch.randn(2, 5, 8)
    assert program(x).dtype == torch.float32
    with torch.autocast("cpu"):
        assert program(x).dtype == torch.bfloat16
    assert "dropout(" in program.train().graph_for(x)
    model.project.weight.data = torch.randn(20, 8).double()
    model.project.bias.data = torch.randn(20).double()
    torch.testing.assert_close(program.eval()(x), model(x))


def test_writing_to_a_frozen_weight_takes_effect():
    frozen, x = ts.freeze(ts.script(nn.Linear(64, 64, bias=False))), torch.randn(4, 64)
    before = frozen(x)
    frozen.weight.mul_(2)
    torch.testing.assert_close(frozen(x), 2 * before)


def test_nothing_is_assumed_of_a_tensor_that_changes_shape():
    def grow(x, alias):
        before = x.dim()
        alias.unsqueeze_(0)
        return before, x.dim()

    x = torch.ones(3)
    assert ts.script(grow)(x, x) == (1, 2)


def test_facts_that_a_loop_changes_are_dropped():
    def wander(x, count: int):
        first, last = x, x
        for _ in range(count):
            last, x = x, torch.cat([x, x]).unsqueeze(0) / 2
        return x.dtype, x.dim(), first.size(0) == x.size(0), last.size(-1) == x.size(-1)

    program = ts.script(wander)
    for count in range(4):
        assert program(torch.arange(3), count) == wander(torch.arange(3), count)


def test_a_list_that_changes_keeps_its_tests():
    def first_is_int(x: Tensor):
        items = x.tolist()
        if isinstance(items, list):
            items[0] = 0.5
            return isinstance(items[0], int)
        return None

    assert ts.script(first_is_int)(torch.arange(3)) is False


def test_any_number_of_signatures_works():
    def describe(x):
        return x.dim(), x.dtype

    program = ts.script(describe)
    for rank, dtype in itertools.product(range(20), (torch.int8, torch.float32)):
        assert program(torch.ones((1,) * rank, dtype=dtype)) == (rank, dtype)
