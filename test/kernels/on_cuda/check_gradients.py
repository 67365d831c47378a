"""Regions on the device: both passes run as kernels, and agree with eager to the second order."""

import functools

import pytest
import torch
import torch.nn.functional as F

import torchscribe as ts
from torchscribe import _C


def gated(x, w, at):
    normed = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)
    gate, value = F.linear(normed, w).chunk(2, dim=-1)
    return (F.silu(gate) * value).softmax(-1)


def force(x, w, at):
    energy = torch.zeros_like(x).index_add(0, at, (x[at] @ w).tanh()).square().sum()
    return -torch.autograd.grad(energy, x, create_graph=True)[0]


def derivatives(function, x, w, at):
    grad = torch.autograd.grad
    sources = x.requires_grad_(), w.requires_grad_()
    y = function(x, w, at)
    first = grad(y, sources, y, create_graph=True)
    return [y, *first, *grad(first[0], sources, first[0].detach(), create_graph=False)]


@pytest.mark.parametrize("function", [gated, force])
def test_first_and_second_derivatives(cuda, function):
    inputs = torch.randn(6, 8), torch.randn(8, 8) / 3, torch.tensor([0, 5, 2, 2, 1, 0])
    with torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):  # kernels are counted by thread
        run = functools.partial(derivatives, ts.script(function), *cuda.put(inputs))
        cuda.device.prepare(_C.cuda_sources(run))
        got, fused, unfused = _C.count_fusion(run)
        assert got[0].grad_fn.name() == "FusedBackward" and fused and not unfused
        for mine, wanted in zip(got, derivatives(function, *inputs), strict=True):
            torch.testing.assert_close(mine.detach().cpu(), wanted, rtol=1e-4, atol=1e-5 * wanted.abs().max().item())


@pytest.mark.parametrize("writes", [False, True])
def test_rms_norm_keeps_the_scale_that_its_forward_pass_measured(cuda, writes):
    def normed(x, w):
        return F.rms_norm(x, (8,), w).sin()

    def orders(function):
        x, w = sources = [one.requires_grad_() for one in cuda.put(inputs)]
        y = function(x, w)
        if writes:
            x.data.add_(0.5)
        first = torch.autograd.grad(y, sources, y.detach(), create_graph=True)
        second = torch.autograd.grad(first, sources, [one.detach() for one in first], create_graph=True)
        return [y, *first, *second, *torch.autograd.grad(second, sources, [one.detach() for one in second])]

    inputs = torch.randn(6, 8, dtype=torch.float64), torch.randn(8, dtype=torch.float64)
    with torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
        run = functools.partial(orders, ts.script(normed))
        cuda.device.prepare(_C.cuda_sources(run))
        got = run()
        assert got[0].grad_fn.name() == "FusedBackward"
        for mine, wanted in zip(got, orders(normed), strict=True):
            torch.testing.assert_close(mine.detach().cpu(), wanted.detach().cpu())
