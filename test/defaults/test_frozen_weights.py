"""A frozen program computes with what its weights hold now, and its optimisations change rounding alone."""

import copy
import ctypes
import io
import pickle

import pytest
import torch
import torch.nn.functional as F
from assembly import reloaded
from torch import nn
from torch.testing import assert_close

import torchscribe as ts

LAYERS = {
    "linear": (lambda: nn.Linear(64, 64), (4, 64)),
    "convolution": (lambda: nn.Sequential(nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16)), (1, 16, 12, 12)),
    "recurrent": (lambda: nn.GRU(16, 16), (5, 2, 16)),
}


def through_pointer(weight):
    values = (ctypes.c_float * weight.numel()).from_address(weight.data_ptr())
    return lambda: values.__setitem__(slice(None), [value * 2 for value in values])


def through(alias):
    def prepare(weight):
        view = alias(weight)
        return lambda: view.__imul__(2)

    return prepare


# Each takes its alias first, and writes later.
ROUTES = {
    "in_place": through(lambda weight: weight),
    "data": through(lambda weight: weight.data),
    "view": through(lambda weight: weight.data.view(-1)[3:]),
    "numpy": through(lambda weight: weight.numpy()),
    "dlpack": through(torch.from_dlpack),
    "storage": through(lambda weight: torch.empty(0).set_(weight.untyped_storage())),
    "pointer": through_pointer,
    "new_data": lambda weight: lambda: setattr(weight, "data", weight * 2),
    "set": lambda weight: lambda: weight.set_(weight * 2),
    "foreach": lambda weight: lambda: torch._foreach_mul_([weight.data], 2),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("layer", LAYERS)
@torch.no_grad()
def test_every_write_is_seen(layer, route):
    build, shape = LAYERS[layer]
    eager, x = build().eval(), torch.randn(shape)
    frozen = ts.freeze(ts.script(eager))
    frozen(x)
    write = ROUTES[route](next(frozen.parameters()))
    for _ in range(2):
        before = frozen(x)
        write()
        eager.load_state_dict(frozen.state_dict())
        assert_close(frozen(x), eager(x), atol=1e-4, rtol=1e-4)
        assert str(frozen(x)) != str(before)


def test_new_tensor_at_an_old_address_is_another_weight():
    frozen, x = ts.freeze(ts.script(nn.Linear(64, 64))), torch.randn(4, 64)
    for value in range(8):
        frozen.weight.data = torch.empty(0)
        frozen.weight.data = torch.full((64, 64), float(value))
        assert_close(frozen(x), F.linear(x, frozen.weight, frozen.bias), atol=1e-3, rtol=1e-4)


def saved_once(program):
    ts.save(program, io.BytesIO())
    return program


def with_own_weights_loaded(program):
    program.load_state_dict(copy.deepcopy(program.state_dict()))
    return program


HISTORIES = {
    "frozen": lambda program: program,
    "saved": saved_once,
    "loaded": reloaded,
    "copied": copy.deepcopy,
    "pickled": lambda program: pickle.loads(pickle.dumps(program)),
    "converted": lambda program: program.double().float(),
    "updated": with_own_weights_loaded,
}


@pytest.mark.parametrize("history", HISTORIES)
@pytest.mark.parametrize("layer", LAYERS)
def test_weights_that_nobody_can_write_are_not_read_again_for_each_call(layer, history):
    build, shape = LAYERS[layer]
    frozen = HISTORIES[history](ts.freeze(ts.script(build().eval())))
    frozen(torch.randn(shape))
    assert all(map(ts._C.is_sealed, frozen.parameters()))


def sparse(*shape):
    return torch.rand(shape) * (torch.rand(shape) < 0.02)


def peaked(*shape):
    return (torch.randn(shape) * 8).flatten(1).softmax(1).view(shape)


def with_one(value):
    def make(*shape):
        x = torch.randn(shape)
        x[0, 3, 11, 12] = value
        return x

    return make


def unequal_halves(*shape):
    return torch.randn(shape) * torch.where(torch.arange(shape[-1]) < 13, 1e6, 1.0)


@pytest.mark.parametrize(
    "inputs",
    [torch.randn, sparse, unequal_halves, with_one(1e12), with_one(3e38), with_one(torch.inf), with_one(torch.nan)],
)
@pytest.mark.parametrize("weights", [torch.randn, torch.rand, sparse, peaked, torch.ones])
@torch.no_grad()
def test_each_pixel_of_a_convolution_is_right_to_the_size_of_its_own_terms(inputs, weights):
    torch.manual_seed(0)
    conv, x = nn.Conv2d(64, 64, 3, padding=1, bias=False), inputs(1, 64, 28, 28)
    conv.weight.copy_(weights(64, 64, 3, 3) / 24)
    got = ts.freeze(ts.script(conv))(x).double()
    exact = F.conv2d(x.double(), conv.weight.double(), padding=1)
    terms = F.conv2d(x.double().abs(), conv.weight.double().abs(), padding=1)
    finite = exact.isfinite()
    assert_close(got[~finite], exact[~finite], equal_nan=True)
    assert ((got - exact).abs() <= 2e-5 * terms)[finite].all()
    assert torch.equal(got == 0, exact == 0) or not torch.equal(exact, terms)


@torch.no_grad()
def test_counts_are_exact():
    conv, mask = nn.Conv2d(64, 64, 3, padding=1, bias=False), (torch.rand(1, 64, 28, 28) < 0.5).float()
    conv.weight.fill_(1)
    assert torch.equal(ts.freeze(ts.script(conv))(mask), conv(mask))


@torch.no_grad()
def test_zero_survives_the_norm_after_a_convolution_that_counts():
    model = nn.Sequential(nn.Conv2d(16, 16, 3, bias=False), nn.BatchNorm2d(16)).eval()
    model[0].weight.copy_(torch.randint(-1, 2, (16, 16, 3, 3)))
    bits = torch.randint(2, (1, 16, 12, 12)).float()
    assert torch.equal(ts.freeze(ts.script(model))(bits).sign(), model(bits).sign())


@pytest.mark.parametrize("norm", [nn.LayerNorm(32), nn.GroupNorm(1, 4)])
@torch.no_grad()
def test_value_whose_square_overflows_makes_no_nan_in_a_norm(norm):
    x = torch.randn(8, 4, 32)
    x[:, 1, 2] = torch.randn(8) * 1e30
    assert_close(ts.script(norm)(x), norm(x))
