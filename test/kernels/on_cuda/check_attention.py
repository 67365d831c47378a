"""Attention with a few queries, as in decoding."""

import math

import pytest
import torch
from layer_checks import dispatched
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

import torchscribe as ts

TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}
OF_PYTORCH = "scaled_dot_product_attention"


class Attend(nn.Module):
    def forward(self, query, key, value, mask: torch.Tensor | None):
        is_grouped = query.size(1) != key.size(1)
        return nn.functional.scaled_dot_product_attention(query, key, value, mask, enable_gqa=is_grouped)


def operands(dtype, heads=4, shared_heads=4, queries=1, keys=37, size=64):
    query = torch.randn(2, queries, heads, size).to("cuda", dtype).transpose(1, 2)
    key, value = (torch.randn(2, shared_heads, keys + 3, size).to("cuda", dtype)[:, :, :keys] for _ in range(2))
    return query, key, value


def is_ours(cuda, *inputs):
    program, expected = ts.freeze(ts.script(Attend().eval())), Attend()(*inputs)
    tolerance = TOLERANCES[expected.dtype]
    assert_close(program(*inputs), expected, rtol=tolerance, atol=tolerance, equal_nan=True, check_stride=True)
    cuda.device.synchronize()
    return OF_PYTORCH not in dispatched(program, *inputs)


@pytest.mark.parametrize(
    ("dtype", "sizes"),
    [
        (torch.float32, {"size": 4, "keys": 1}),
        (torch.float32, {"size": 128, "queries": 3}),
        (torch.float16, {"size": 80, "keys": 300, "shared_heads": 2}),
        (torch.bfloat16, {"keys": 129, "queries": 2, "shared_heads": 1}),
        (torch.bfloat16, {"size": 256}),
    ],
    ids=str,
)
def test_sizes_and_masks(cuda, dtype, sizes):
    query, key, value = operands(dtype, **sizes)
    seen = torch.rand(2, 1, query.size(2), key.size(2)) > 0.3
    seen[..., 0] = True
    for mask in None, seen.cuda(), seen[0, 0].cuda(), seen[:1, :, :1].cuda().expand(seen.shape):
        assert is_ours(cuda, query, key, value, mask)
    assert not is_ours(cuda, query, key, value, seen.to("cuda", dtype))


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_a_query_that_may_see_no_key(cuda, dtype):
    mask = torch.ones(2, 1, 1, 37, dtype=torch.bool)
    mask[1] = False
    assert is_ours(cuda, *operands(dtype), mask.cuda())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("which", range(3), ids=["query", "key", "value"])
@pytest.mark.parametrize("is_seen", [True, False])
def test_a_nan_reaches_what_it_does_in_eager(cuda, dtype, which, is_seen):
    inputs, mask = operands(dtype), torch.ones(1, 37, dtype=torch.bool)
    inputs[which][1, 2, 0, 5] = math.nan
    mask[0, 0] = is_seen
    assert is_ours(cuda, *inputs, mask.cuda())


@pytest.mark.parametrize("sizes", [{"queries": 40}, {"size": 6}, {"size": 132}, {"keys": 600}], ids=str)
def test_the_rest_is_left_to_pytorch(cuda, sizes):
    assert not is_ours(cuda, *operands(torch.float32, **sizes), None)


def test_operands_whose_device_is_known_only_at_run_time(cuda):
    class Steps(Attend):
        def forward(self, query, key, value, mask: torch.Tensor | None):
            found = {0: query}
            for turn in range(key.size(0)):
                found[turn + 1] = super().forward(found[turn], key, value, mask)
            return found[key.size(0)]

    program, inputs = ts.freeze(ts.script(Steps().eval())), (*operands(torch.float32), None)
    assert_close(program(*inputs), Steps()(*inputs), rtol=1e-4, atol=1e-5)
    assert OF_PYTORCH not in dispatched(program, *inputs)


def test_attention_on_the_cpu_keeps_its_kernel_in_a_program_that_uses_cuda(cuda):
    class Mixed(Attend):
        def forward(self, query, key, value, other):
            found = {0: query}
            for turn in range(key.size(0)):
                found[turn + 1] = super().forward(found[turn], key, value, None)
            return found[key.size(0)], other + 1

    program = ts.freeze(ts.script(Mixed().eval()))
    inputs = *(tensor.cpu() for tensor in operands(torch.float32)), torch.ones(3).cuda()
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):  # which the emulator turns off
        assert_close(program(*inputs), Mixed()(*inputs), rtol=1e-4, atol=1e-5)
        assert OF_PYTORCH not in dispatched(program, *inputs)


def test_operands_that_do_not_fit_raise_as_in_eager(cuda):
    program, (query, key, value) = ts.freeze(ts.script(Attend().eval())), operands(torch.float32)
    for inputs in (query, key.half(), value, None), (query, key, value, torch.ones(1, 36).cuda()):
        with pytest.raises(RuntimeError):
            program(*inputs)
