"""Reductions, softmax and norms inside kernels."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

import torchscribe as ts


def layouts(*shape, dtype=torch.float32):
    """Row-major, column-major, with gaps, and expanded from one row or one value."""
    yield torch.randn(shape, dtype=dtype)
    yield torch.randn(shape[::-1], dtype=dtype).permute(*reversed(range(len(shape))))
    yield torch.randn(*shape, 2, dtype=dtype)[..., 0]
    yield torch.randn(shape[-1], dtype=dtype).expand(shape)
    yield torch.randn((), dtype=dtype).expand(shape)


def test_row_reductions_share_one_kernel(agrees):
    def function(x):
        y = x * 0.5
        rows = y.sum(-1), y.mean(-1, keepdim=True), y.amax(-1), y.amin(1), (y * 0.1 + 1).prod(1)
        return rows, (y > 1).any(-1), (y < 1).all(-1), y - rows[1]

    program = ts.script(function)
    assert len(ts.kernels(program, (torch.randn(5, 70),), target="cpu")) == 1
    for columns in (1, 3, 8, 9, 31, 32, 33, 70, 2500):
        for rows in (1, 5, 41):
            agrees(program, function, torch.randn(rows, columns), atol=1e-4)
    for x in layouts(41, 19):
        agrees(program, function, x)


def test_a_few_terms_are_added_in_eagers_order(agrees):
    def function(x):
        return (x * 2).sum(-1), (x * 2).mean(-1)

    program = ts.script(function)
    assert agrees(program, function, torch.tensor([[1e8, -1e8, 1]] * 2))[0].tolist() == [2, 2]
    for columns in (2, 3, 4):
        agrees(program, function, torch.randn(200, columns), rtol=0, atol=0)
    fit_a_vector = 7 if torch.backends.cpu.get_cpu_capability().startswith("AVX") else 4
    for columns in range(2, fit_a_vector + 1):
        for x in torch.randn(20, 2, columns):
            agrees(program, function, x, rtol=0, atol=0)


@pytest.mark.parametrize("dims", [(0,), (1,), (2,), (0, 1), (1, 2)], ids=str)
def test_sums_of_expanded_tensors(agrees, dims):
    def function(x):
        return x.sum(dims) * 2

    program = ts.script(function)
    for shape, kept in itertools.product([(5, 2, 3), (3, 7, 40)], itertools.product([0, 1], repeat=3)):
        x = torch.randint(1, 9, [size if keeps else 1 for size, keeps in zip(shape, kept)]).float()
        # Two dimensions fuse only where their strides let them merge.
        agrees(program, function, x.expand(shape), runs="all fused" if len(dims) == 1 else None)


def test_a_thousand_sizes_need_few_kernels():
    program = ts.script(lambda x: torch.softmax(x * 2, -1))
    sources = {s for n in range(2, 1002, 7) for s in ts.kernels(program, (torch.empty(n % 13 + 2, n),), target="cpu")}
    assert len(sources) <= 2


def test_full_and_outer_reductions(agrees):
    def function(x):
        return (x * x).max() > 4, (x + 1).sum(0), x.abs().mean((1, 2), keepdim=True) * x

    program = ts.script(function)
    for shape in [(1, 1, 1), (3, 5, 7), (130, 4, 9)]:
        agrees(program, function, torch.randn(shape))


def test_operand_is_needed_before_and_after_dimensions_are_dropped(agrees):
    def function(x, v):
        scale = v * 2
        rows = (x * scale).sum(1) + scale
        return rows, x - rows, x - x.amax(0, keepdim=True) - x.amin(1, keepdim=True)

    program = ts.script(function)
    for n in (3, 17):
        agrees(program, function, torch.randn(n, n), torch.randn(n))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_softmax(agrees, dtype):
    def function(x, mask):
        return torch.softmax(x.masked_fill(mask, -math.inf), -1), F.log_softmax(x, -1)

    program = ts.script(function)
    for columns in (5, 77, 9000):
        x = torch.randn(2, 6, columns, dtype=dtype) * 4
        x[0, 0, 1], x[0, 1, -1], x[0, 2], x[0, 3, 0] = math.nan, math.inf, -math.inf, -math.inf
        mask = torch.rand(2, 1, columns) < 0.3
        agrees(program, function, x, mask, **({"atol": 0.07, "rtol": 0.02} if dtype == torch.bfloat16 else {}))


def test_softmax_keeps_subnormal_results(agrees):
    def function(x):
        return x.softmax(0)

    x = torch.linspace(-110, 0, 23)
    [got] = agrees(ts.script(function), function, x)
    torch.testing.assert_close(got, function(x.double()).float(), atol=2e-45, rtol=1e-6)


def test_softmax_over_channels(agrees):
    def function(x):
        return x.softmax(1)

    program = ts.script(function)
    for x in [*layouts(2, 21, 6, 7), torch.randn(1, 300, 70)]:
        agrees(program, function, x)


def test_norms(agrees):
    def function(x, residual, weight, bias):
        h = x + residual
        shape = weight.shape
        return h, F.layer_norm(h, shape, weight, bias), F.rms_norm(h, shape, weight), F.normalize(h, dim=-1)

    program = ts.script(function)
    for shape in [(1, 64), (3, 2, 37), (70, 600)]:
        agrees(program, function, torch.randn(shape), torch.randn(shape), *torch.randn(2, shape[-1]))
    agrees(program, function, *torch.randn(2, 4, 3, 9), *torch.randn(2, 3, 9))
    with pytest.raises(RuntimeError, match="normalized_shape"):
        program(torch.randn(3, 8), torch.randn(3, 8), torch.randn(8), torch.randn(1))


def test_equal_values_have_no_spread(agrees):
    def function(x):
        return F.layer_norm(x, (77,), eps=1e-12), x.std(-1), x.var(-1, unbiased=False, keepdim=True)

    program = ts.script(function)
    norm, deviation, _ = agrees(program, function, torch.tensor([[0.1], [1000.1]]).repeat(1, 77), atol=1e-3)
    assert not deviation.any() and norm.abs().max() < 1e-5
    agrees(program, function, torch.randn(4, 77) + 10, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
def test_first_extreme_or_nan_is_found(agrees, dtype):
    def function(x):
        low = x.min(-1, keepdim=True)
        return x.argmax(-1), low.values, low.indices

    program = ts.script(function)
    for columns in (2, 13, 100):
        x = torch.randint(-3, 3, (12, columns)).to(dtype)
        if dtype.is_floating_point:
            x[0, -1], x[1, 1:], x[2] = math.nan, math.nan, -math.inf
        agrees(program, function, x)


def test_integers_add_up_as_int64(agrees):
    def function(x):
        return (x + 1).sum(1), (x > 0).sum(1), x.sum(1, dtype=torch.int8), x.amax(1)

    agrees(ts.script(function), function, torch.randint(-128, 127, (3, 301), dtype=torch.int8))


def test_long_sum_is_accurate(agrees):
    def function(x):
        return (x * 0.1).sum()

    agrees(ts.script(function), function, torch.ones(100_000), rtol=2e-6, atol=0)


def scaled_total(x, scale):
    return (x * scale + 1).sum()


def test_pointwise_part_stays_fused_where_eager_reduces(agrees):
    agrees(ts.script(scaled_total), scaled_total, torch.randn(5, 7), torch.randn(7), runs=(1, 1))


def test_what_eager_rejects_or_warns_of_is_left_to_it():
    with pytest.raises(IndexError):
        ts.script(lambda x: (x + 1).sum(2))(torch.ones(2, 2))
    with pytest.raises(RuntimeError):
        ts.script(lambda x: (x + 1).mean(0))(torch.ones(2, dtype=torch.int64))
    with pytest.raises(RuntimeError):
        ts.script(lambda x: (x + 1).max())(torch.ones(0))
    with pytest.warns(UserWarning, match="degrees of freedom"):
        assert ts.script(lambda x: (x + 1).var(1))(torch.ones(2, 1)).isnan().all()


def test_autocast_and_autograd_see_the_operators(agrees):
    def function(x):
        return x.abs().prod(-1)

    program = ts.script(function)
    with torch.autocast("cpu"):
        agrees(program, function, torch.randn(3, 4).bfloat16(), runs=(0, 1))
    [result] = agrees(program, function, torch.randn(3, 4, requires_grad=True), runs=(0, 1))
    assert result.grad_fn is not None


def test_channels_last_results_have_eagers_strides(agrees):
    def function(x):
        pooled = x.mean((2, 3), keepdim=True), x.amax(1, keepdim=True), x.sum(0), x.max(1).values, x.var(1)
        return pooled, F.layer_norm(x, x.shape[3:]), x.norm(dim=1), (x > 0).any(0)

    agrees(ts.script(function), function, torch.randn(2, 9, 4, 5).contiguous(memory_format=torch.channels_last))


def test_log_sum_exp(agrees):
    def function(x):
        return x.logsumexp(0), torch.logsumexp(x * 30, -1, keepdim=True), x.logsumexp(-1) + 1

    program = ts.script(function)
    for x in (*layouts(41, 19), torch.randn(1, 1), torch.randn(3, 1, 5, dtype=torch.float64)):
        agrees(program, function, x, atol=1e-5)
    inf = math.inf
    agrees(program, function, torch.tensor([[-inf, -inf, -inf], [inf, 1, -inf], [math.nan, inf, 0], [-inf, 2, 3]]))


def test_cosine_similarity(agrees):
    def function(x, y):
        return F.cosine_similarity(x, y, -1), F.cosine_similarity(x, y, 0, 0.5)

    program = ts.script(function)
    for x in layouts(41, 19):
        if min(x.shape) > 1:
            agrees(program, function, x, torch.randn(x.shape), atol=1e-5)
    odd = torch.tensor([[0, 0, 0], [1e30, 1, 0], [math.inf, 1, 0], [math.nan, 1, 0], [1e-30, 0, 0]])
    agrees(program, function, odd, torch.randn(5, 3), atol=1e-5)
    agrees(program, function, torch.randn(4, 1, 9), torch.randn(4, 6, 9), atol=1e-5)
    agrees(program, function, torch.randn(4, 1), torch.randn(4, 9), runs=None, atol=1e-5)


def test_layers_over_channels(agrees):
    def function(x, weight, bias):
        normed = F.instance_norm(x, weight=weight, bias=bias).relu(), F.instance_norm(x)
        pooled = F.adaptive_avg_pool1d(x.flatten(2) * 2, 1)
        return normed, pooled, F.prelu(x, weight), F.prelu(x, bias[:1]), F.glu(x, 1)

    program, weight, bias = ts.script(function), torch.randn(12), torch.randn(12)
    for shape in [(1, 12, 33), (3, 12, 5, 7)]:
        agrees(program, function, torch.randn(shape) + 0.5, weight, bias, atol=1e-4)
    agrees(program, function, torch.randn(2, 4, 4, 12).permute(0, 3, 1, 2), weight, bias, runs=None, atol=1e-4)
    for wrong in [lambda x, w: F.prelu(x, w), lambda x, w: F.glu(x, 1), lambda x, w: F.instance_norm(x, weight=w)]:
        with pytest.raises(RuntimeError):
            ts.script(wrong)(torch.randn(2, 3, 4), weight)


def test_operands_that_lie_in_different_orders(agrees):
    def function(score, moves, x, labels):
        return (score.unsqueeze(2) + moves).logsumexp(1), x.softmax(1) * labels.permute(0, 2, 1)

    inputs = torch.randn(8, 17), torch.randn(17, 17), torch.randn(2, 9, 21), torch.randint(2, (2, 21, 9))
    agrees(ts.script(function), function, *inputs, atol=1e-5)


def test_norms_over_channels(agrees):
    def function(x, weight, bias):
        grouped = F.silu(F.group_norm(x, 3, weight, bias)), F.group_norm(x, 2)
        return grouped, F.batch_norm(x, bias, weight.abs(), weight, bias).relu(), F.batch_norm(x, bias, bias * bias)

    program, weight, bias = ts.script(function), torch.randn(12), torch.randn(12)
    for shape in [(2, 12), (1, 12, 33), (3, 12, 5, 7)]:
        agrees(program, function, torch.randn(shape) + 2, weight, bias, atol=1e-4)
    agrees(program, function, torch.randn(2, 4, 4, 12).permute(0, 3, 1, 2), weight, bias, runs=None, atol=1e-4)
    for x, short in [(torch.randn(2, 12, 3), weight[:1]), (torch.randn(2, 4, 3), weight[:4])]:
        with pytest.raises(RuntimeError):
            program(x, short, short)


def test_a_batch_norm_in_training_stays_outside():
    assert "fused" not in str(
        ts.script(lambda x, m: F.batch_norm(x, m, m, training=True)).graph_for(*torch.ones(2, 2, 2))
    )


def test_one_operator_is_a_kernel_only_in_a_frozen_program(agrees):
    def function(x, y):
        return (x / 3).cumsum(0), y.cumsum(0).sum(1)

    inputs = torch.randn(5, 9), torch.randn(4, 20)
    agrees(ts.script(function), function, *inputs, runs=(0, 0))
    agrees(ts.freeze(ts.script(function)), function, *inputs, runs=(2, 0))


@pytest.mark.parametrize("shape", [(131_073,), (3, 200_001), (9_000_001,)], ids=str)
def test_long_rows_are_shared_among_threads(agrees, shape):
    def function(x):
        y = x * 2
        return y.mean(-1), y.argmax(-1), (y > 9).any(-1), (y > 0).sum(-1), y.softmax(-1), y.var(-1)

    program, x, threads = ts.script(function), torch.randn(shape), torch.get_num_threads()
    x[..., -1] = 7
    results = agrees(
        program, lambda x: [one.float() if one.is_floating_point() else one for one in function(x.double())], x
    )
    torch.set_num_threads(1)
    try:
        torch.testing.assert_close(list(program(x)), results, rtol=0, atol=0)
    finally:
        torch.set_num_threads(threads)
