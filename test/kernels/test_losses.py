"""Losses inside kernels."""

import math

import pytest
import torch
import torch.nn.functional as F

import torchscribe as ts

every_reduction = pytest.mark.parametrize("reduction", ["none", "mean", "sum"])


@every_reduction
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_cross_entropy(agrees, reduction, smoothing):
    def function(x, target):
        return F.cross_entropy(x * 2, target, reduction=reduction, ignore_index=1, label_smoothing=smoothing)

    program = ts.script(function)
    for shape in [(1, 2), (37, 3), (20, 100), (2, 5, 6, 7), (2, 140_000)]:
        agrees(program, function, torch.randn(shape) * 5, torch.randint(shape[1], shape[:1] + shape[2:]), atol=1e-5)
    x = torch.randn(6, 20)
    x[0, 3], x[1, 2], x[2, 0], x[3, 9], x[4, 4] = -math.inf, -math.inf, math.nan, math.nan, math.inf
    agrees(program, function, x, torch.tensor([2, 2, 5, 1, 7, 0]), atol=1e-5)
    agrees(program, function, x, torch.ones(6, dtype=torch.long))  # all are ignored


@pytest.mark.parametrize("label", [-1, 5, 2**32, 2**32 + 1, -(2**40)])
def test_label_out_of_range_raises(agrees, label):
    def function(x, target):
        return F.cross_entropy(x, target)

    program, x = ts.script(function), torch.randn(3, 5)
    agrees(program, function, x, torch.tensor([4, -100, 0]))
    with pytest.raises(IndexError, match="out of bounds"):
        program(x, torch.tensor([4, label, 0]))


def test_other_targets_and_weights_are_left_to_eager(agrees):
    def function(x, target, weight):
        return F.cross_entropy(x, target, weight), F.cross_entropy(x, x.softmax(-1))

    agrees(ts.script(function), function, torch.randn(4, 5), torch.tensor([0, 1, 2, 4]), torch.rand(5), runs=None)


@every_reduction
def test_binary_cross_entropy(agrees, reduction):
    def function(x, target, weight):
        return (
            F.binary_cross_entropy(x.sigmoid(), target, reduction=reduction),
            F.binary_cross_entropy_with_logits(x, target, reduction=reduction),
            F.binary_cross_entropy_with_logits(x, target, weight, reduction=reduction),
        )

    x = torch.cat([torch.randn(7, 6), torch.tensor([[200.0, -200.0, 0.0, 200.0, -200.0, 3.0]])])
    agrees(ts.script(function), function, x, torch.rand(8, 6).round(decimals=1), torch.rand(8, 6), atol=1e-5)


def test_positive_weights_broadcast(agrees):
    def function(x, target, weight):
        return F.binary_cross_entropy_with_logits(x, target, pos_weight=weight, reduction="none")

    agrees(ts.script(function), function, torch.randn(8, 6) * 9, torch.rand(8, 6), torch.rand(6) * 3, atol=1e-5)


@pytest.mark.parametrize("bad", [-0.1, 1.1, math.nan])
def test_probability_out_of_range_raises(bad):
    program = ts.script(lambda x, target: F.binary_cross_entropy(x, target))
    for inputs in [(torch.tensor([0.5, bad]), torch.ones(2)), (torch.ones(2), torch.tensor([0.5, bad]))]:
        with pytest.raises(RuntimeError, match="between 0 and 1"):
            program(*inputs)


def distances(reduction):
    def function(x, target):
        return (
            F.mse_loss(x, target, reduction=reduction),
            F.l1_loss(x, target, reduction=reduction),
            F.smooth_l1_loss(x, target, reduction=reduction, beta=0.5),
            F.huber_loss(x, target, reduction=reduction, delta=2.0),
            F.kl_div(x, target, reduction=reduction, log_target=True),
            F.kl_div(x, target.abs(), reduction=reduction),
        )

    return function


@every_reduction
@pytest.mark.filterwarnings("ignore:reduction")
def test_distances(agrees, reduction):
    function = distances(reduction)
    program = ts.script(function)
    for shape in [(1,), (37, 3), (2, 5, 61)]:
        agrees(program, function, torch.randn(shape) * 2, torch.randn(shape), atol=1e-4)
    values = torch.tensor([0.0, -0.0, 0.5, 2.0, -1.0, 3e38, math.inf, -math.inf, math.nan])
    x, target = torch.meshgrid(values, values, indexing="ij")
    agrees(program, function, x.contiguous(), target.contiguous(), atol=1e-5)


@pytest.mark.filterwarnings("ignore:Using a target size")
def test_targets_broadcast(agrees):
    def function(x, target):
        return F.mse_loss(x, target, reduction="none"), F.huber_loss(x, target)

    program = ts.script(function)
    agrees(program, function, torch.randn(9, 1), torch.randn(9), runs=None, atol=1e-5)
    with pytest.raises(RuntimeError, match="must match"):
        program(torch.randn(9, 2), torch.randn(9))
