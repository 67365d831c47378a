"""Fusion and ts.kernels through the public interface."""

import pytest
import torch
import torch.nn.functional as F

import torchscribe as ts
from torchscribe import _C


@pytest.mark.parametrize(
    "name, groups", [("bias_gelu", 1), ("pairwise_iou", 1), ("rms_norm", 1), ("masked_softmax", 1)]
)
def test_workload_runs_as_kernels(workloads, name, groups):
    model = workloads[name].build()
    program = ts.freeze(ts.script(model))
    for size in (37, 300):
        inputs = workloads[name].inputs(size)
        result, fused, unfused = _C.count_fusion(lambda inputs=inputs: program(*inputs))
        assert (fused, unfused) == (groups, 0)
        torch.testing.assert_close(result, model(*inputs))


def test_no_grad_block_fuses_apart_from_what_trains():
    def function(x):
        with torch.no_grad():
            scale = torch.sigmoid(x * 2) + 1
        return (x * scale - 1).sum()

    x = torch.randn(50, requires_grad=True)
    loss, fused, unfused = _C.count_fusion(lambda: ts.script(function)(x))
    assert (fused, unfused) == (2, 0)
    torch.testing.assert_close(torch.autograd.grad(loss, x), torch.autograd.grad(function(x), x))


def test_error_in_a_group_shows_its_line():
    def function(x, y):
        doubled = x * 2
        total = doubled + y
        return total.relu()

    with pytest.raises(RuntimeError, match="must match") as caught:
        ts.script(function)(torch.ones(2), torch.ones(3))
    assert "total = doubled + y" in "".join([str(caught.value), *getattr(caught.value, "__notes__", ())])


class Restless(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(8))
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        self.total += x
        x.add_(1)
        torch.set_grad_enabled(False)
        return torch.tanh(F.dropout(x) * 2), self.calls


@pytest.mark.parametrize("target, marker", [("cpu", "int fused("), ("cuda", "__global__")])
def test_listing_kernels_changes_nothing(target, marker):
    program, x = ts.script(Restless()), torch.ones(8)
    generator = torch.get_rng_state()
    with torch.enable_grad():
        [source] = ts.kernels(program, (x,), target=target)
        assert marker in source
        assert torch.is_grad_enabled()
        assert torch.get_rng_state().equal(generator)
        assert x.tolist() == [1] * 8
        assert not program.total.any()
        assert program(x)[1] == 1


def test_kernels_are_listed_even_where_autograd_would_record():
    def function(x):
        return x.exp() + 1

    assert len(ts.kernels(ts.script(function), (torch.randn(3, requires_grad=True),), target="cpu")) == 1


def test_unknown_target_is_refused():
    with pytest.raises(ValueError, match="target must be 'cpu' or 'cuda', not 'metal'"):
        ts.kernels(ts.script(Restless()), (torch.ones(8),), target="metal")
