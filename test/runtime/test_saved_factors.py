"""A factor that is a number is saved by some of eager's nodes, which then cannot run twice, and not by others."""

import pytest
import torch

import torchscribe as ts

aten = torch.ops.aten
LINEAR = {
    "mean": lambda x: x.mean(0),
    "alpha": lambda x: torch.add(-x, x, alpha=3),
    "lerp": lambda x: torch.lerp(x, -x, 0.25),
    "lerp by a run-time number": lambda x: torch.lerp(x, -x, 1 / x.size(0)),
    "*": lambda x: x * 2,
    "/": lambda x: x / 2,
    "multiply": lambda x: torch.multiply(x, 2),
    "divide": lambda x: torch.divide(x, 2),
    "true_divide": lambda x: torch.true_divide(x, 2),
    "no rounding mode": lambda x: x.div(2, rounding_mode=None),
    "mul_": lambda x: x.clone().mul_(2),
    "div_": lambda x: x.clone().div_(2),
    "divide_": lambda x: x.clone().divide_(2),
    "true_divide_": lambda x: x.clone().true_divide_(2),
    "aten.multiply": lambda x: aten.multiply(x, 2),
    "aten.mul.Scalar": lambda x: aten.mul.Scalar(x, 2),
    "aten.div.Scalar": lambda x: aten.div.Scalar(x, 2),
    "aten.div_.Scalar": lambda x: aten.div_.Scalar(x.clone(), 2),
}


def twice(result, source):
    first = torch.autograd.grad(result.sum(), source)
    try:
        return first[0].tolist(), torch.autograd.grad(result.sum(), source)[0].tolist()
    except RuntimeError as error:
        assert "a second time" in str(error)
        return first[0].tolist(), None


def forward(prepare, function, x, scale):
    return twice(prepare(function)(x), x)


def recorded_by_the_engine(prepare, function, x, scale):
    y = prepare(function)(x)
    return twice(torch.autograd.grad(y, x, scale.expand_as(y), create_graph=True)[0], scale)


def recorded_in_the_program(prepare, function, x, scale):
    def gradient(x, scale):
        y = function(x)
        return torch.autograd.grad(y, x, scale.expand_as(y), create_graph=True)[0]

    return twice(prepare(gradient)(x, scale), scale)


@pytest.mark.parametrize("use", [forward, recorded_by_the_engine, recorded_in_the_program])
@pytest.mark.parametrize("name", LINEAR)
def test_a_second_pass_raises_just_where_eagers_does(name, use):
    def function(x):
        return -LINEAR[name](-x)

    inputs = torch.ones(4, 2, requires_grad=True), torch.ones((), requires_grad=True)
    assert use(ts.script, function, *inputs) == use(lambda same: same, function, *inputs)
