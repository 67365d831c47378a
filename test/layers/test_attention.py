import math

import pytest
import torch
import torch.nn.functional as F
from layer_checks import Lambda, check, dispatched, frozen
from torch import Tensor, nn, randn
from torch.nn.attention import SDPBackend, sdpa_kernel

import torchscribe as ts

EAGER = "scaled_dot_product_attention"


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, causal: bool = False, grouped: bool = False):
    return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, enable_gqa=grouped)


@pytest.fixture(scope="module")
def program():
    return ts.script(attend)


@pytest.mark.parametrize("size", [1, 5, 16, 48, 72])
@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 37), (3, 16), (4, 3), (29, 50), (131, 131)])
def test_every_shape_of_head(program, queries, keys, size):
    q, k, v = randn(1, 3, queries, size), randn(1, keys, 3, size).transpose(1, 2), randn(1, 3, keys, 2 * size)
    for mask, causal in ((None, False), (None, True), (randn(queries, keys) > 0, False)):
        assert EAGER not in check(program, attend, q, k, v[..., size:], mask, causal)


def test_masks_broadcast(program):
    q, k, v = randn(2, 3, 7, 8), randn(2, 3, 11, 8), randn(2, 3, 11, 8)
    for sizes in ((1, 11), (7, 11), (2, 1, 1, 11), (1, 3, 7, 11), (2, 3, 7, 11)):
        for mask in (randn(sizes), randn(sizes) > 0, (randn(sizes) > 0).expand(2, 3, 7, 11), randn(sizes) > 9):
            assert EAGER not in check(program, attend, q, k, v, mask)
    for mask in (randn(7, 1), randn(3, 7, 11), randn(11, 7).t(), torch.full((7, 11), torch.finfo().min)):
        check(program, attend, q, k, v, mask)


def test_grouped_keys(program):
    for queries in (1, 9):
        q, k, v = randn(2, 6, queries, 8), randn(2, 2, 5, 8), randn(2, 2, 5, 8)
        assert EAGER not in check(program, attend, q, k, v, None, False, True)


@pytest.mark.parametrize(
    ("queries", "keys", "size"), [(1, 2001, 64), (3, 700, 48), (8, 523, 128), (2, 5000, 7), (1, 3, 20000)]
)
def test_every_shape_of_a_long_cache(program, queries, keys, size):
    q, k, v = randn(2, 6, queries, size) * 3, randn(2, 3, keys, size), randn(2, 3, keys, size)
    window = (torch.arange(keys) >= keys * 2 // 3).expand(queries, keys)
    for mask in (None, window, window & False, randn(2, 6, 1, keys) * 30, torch.where(window, 0, torch.finfo().min)):
        assert EAGER not in check(program, attend, q, k, v, mask, False, True)
    assert EAGER not in check(program, attend, q, k, v, None, True, True)


@pytest.mark.parametrize(("queries", "keys"), [(1, 900), (5, 17)])
def test_a_frozen_program_attends_in_bfloat16(program, queries, keys):
    q, k, v = (randn(2, length, 4, 32).transpose(1, 2).bfloat16() for length in (queries, keys, keys))
    frozen = ts.freeze(program)
    for mask in (None, randn(queries, keys) > -1, randn(2, 1, 1, keys).bfloat16()):
        wide = mask.float() if mask is not None and mask.is_floating_point() else mask
        torch.testing.assert_close(frozen(q, k, v, mask), attend(q.float(), k.float(), v.float(), wide).bfloat16())
        assert frozen(q, k, v, mask).stride() == attend(q, k, v, mask).stride()
        assert EAGER not in dispatched(frozen, q, k, v, mask) and EAGER in dispatched(program, q, k, v, mask)


def test_result_has_eagers_strides(program):
    k = randn(2, 3, 7, 8)
    for q in (randn(2, 5, 3, 24)[..., :8].transpose(1, 2), randn(5, 2, 3, 8).permute(1, 2, 0, 3), k[:, :, :1]):
        assert EAGER not in check(program, attend, q, k, k)
    with sdpa_kernel(SDPBackend.MATH):
        assert EAGER in check(program, attend, randn(2, 5, 3, 8).transpose(1, 2), k, k)
    check(program, attend, k, k[:1], k[:1])
    check(program, attend, k, k, k[..., :4])
    check(program, attend, k[0], k[0], k[0])
    check(program, attend, k, k, k[:, :, :1].expand_as(k))


@pytest.mark.parametrize("special", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("operand", range(3))
def test_nans_and_infinities_spread_as_in_eager(program, operand, special):
    operands = [randn(1, 2, 30, 8) for _ in range(3)]
    operands[operand][0, 1, 27, 3] = special
    for mask, causal in ((None, True), (torch.arange(30)[None] < 20, False)):
        check(program, attend, *operands, mask, causal)


def test_gradients_dropout_and_errors_are_eagers(program):
    q = randn(1, 2, 5, 8, requires_grad=True)
    torch.testing.assert_close(*(torch.autograd.grad(run(q, q, q).sum(), q) for run in (program, attend)))
    q = q.detach()
    for wrong in ((q, q[..., :4], q), (q, q, q, randn(5, 6)), (q, q, q.double())):
        with pytest.raises(RuntimeError):
            program(*wrong)
    masked_twice = (q, q, q, randn(5, 5), True)
    try:
        expected = attend(*masked_twice)
    except RuntimeError:  # it depends on PyTorch's version
        with pytest.raises(RuntimeError):
            program(*masked_twice)
    else:
        torch.testing.assert_close(program(*masked_twice), expected)

    def drop(q: Tensor):
        return F.scaled_dot_product_attention(q, q, q, dropout_p=1.0)

    assert not ts.script(drop)(q).any()


def test_multihead_attention_is_packed():
    module = Lambda(
        lambda m, x, y: m.a(x, y, y, need_weights=False)[0], a=nn.MultiheadAttention(24, 2, batch_first=True)
    )
    nn.init.normal_(module.a.in_proj_bias)
    x = randn(2, 7, 24)
    program = frozen(module, x, randn(2, 7, 24))
    assert not check(program, module, x, x) & {"_native_multi_head_attention", "linear"}
    check(program, module, x, randn(2, 7, 24))


@pytest.mark.parametrize(("activation", "norm_first"), [("relu", False), ("gelu", True)])
def test_encoder_layer_is_packed(activation, norm_first):
    module = nn.TransformerEncoderLayer(24, 4, 50, activation=activation, norm_first=norm_first, batch_first=True)
    program = frozen(module, randn(2, 7, 24))
    for x in (randn(2, 7, 24), randn(1, 1, 24), randn(7, 2, 24).transpose(0, 1)):
        assert not check(program, module, x) & {"_transformer_encoder_layer_fwd", "linear"}
    check(program, module, torch.full((1, 3, 24), math.nan))


def padding(*lengths):
    return torch.arange(7) >= torch.tensor(lengths)[:, None]


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("nested", [False, True])
def test_padded_batch_is_packed(nested):
    layer = nn.TransformerEncoderLayer(24, 4, 50, batch_first=True)
    module, x = nn.TransformerEncoder(layer, 2, enable_nested_tensor=nested).eval(), randn(3, 7, 24)
    program = ts.freeze(ts.script(module))
    future = torch.ones(7, 7, dtype=torch.bool).triu(1)
    for masks in [(None, padding(7, 1, 4)), (None, padding(2, 2, 3)), (future, padding(7, 1, 4))]:
        assert not check(program, module, x, *masks) & {"_transformer_encoder_layer_fwd", "linear"}
    check(program, module, x, None, padding(7, 0, 4))
    check(program, module, x, randn(7, 7).relu(), padding(7, 7, 7).float())
    check(program, module, x.masked_fill(padding(7, 1, 4)[..., None], math.nan), None, padding(7, 1, 4))


def decode(steps: Tensor):
    cache, results = steps[0], []
    for index in range(steps.size(0)):
        cache = torch.cat([cache, steps[index]], dim=-2)
        results.append(F.scaled_dot_product_attention(steps[index], cache, cache))
    return torch.stack(results)


def fork(steps: Tensor):
    cache, total = steps[0], steps[0]
    for index in range(steps.size(0)):
        other = torch.cat([cache, -steps[index]], dim=2)
        cache = torch.cat([cache, steps[index]], dim=2)
        other = torch.cat([other, steps[index] * 2], dim=2)
        total = total + F.scaled_dot_product_attention(total, cache, cache)
        total = total + F.scaled_dot_product_attention(total, other, other)
    return total


def return_cache(steps: Tensor):
    cache, total = steps[0], steps[0]
    for index in range(steps.size(0)):
        cache = torch.cat([cache, steps[index]], dim=-2)
        total = F.scaled_dot_product_attention(total, cache, cache)
    return total, cache[:, :, 1:]


def write_cache(steps: Tensor):
    cache, total = steps[0].clone(), steps[0]
    for index in range(steps.size(0)):
        old, cache = cache, torch.cat([cache, steps[index]], dim=-2)
        old.zero_()
        total = F.scaled_dot_product_attention(total, cache, cache)
    return total


def test_cache_grows_in_place():
    for steps in (randn(50, 2, 3, 1, 8), randn(9, 1, 5, 2, 8).transpose(2, 3)):
        assert "append_rows" in str(ts.script(decode).graph_for(steps))
        check(ts.script(decode), decode, steps)
    check(ts.script(decode), decode, randn(5, 3, 2, 8))


def test_two_continuations_of_one_cache_stay_apart():
    steps = randn(4, 1, 2, 1, 8)
    assert str(ts.script(fork).graph_for(steps)).count("append_rows") >= 2
    check(ts.script(fork), fork, steps)


@pytest.mark.parametrize("function", [return_cache, write_cache])
def test_cache_that_is_observed_is_copied(function):
    steps = randn(5, 1, 2, 1, 8)
    assert "append_rows" not in str(ts.script(function).graph_for(steps))
    check(ts.script(function), function, steps)
