"""Frozen convolutions agree with eager in values, strides and aliasing, and step aside where they cannot."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from layer_checks import Lambda, frozen
from torch import nn

import torchscribe as ts


def norm(channels, **options):
    layer = nn.BatchNorm2d(channels, **options)
    for tensor in (layer.weight, layer.bias, layer.running_mean):
        if tensor is not None:
            tensor.data.normal_()
    layer.running_var.uniform_(0.5, 2)
    return layer


def freeze(model):
    return frozen(model, torch.empty(0))


def operators(program, x):
    """The result, and the names of the dispatcher operators that ran."""
    program(x)
    with torch.autograd.profiler.profile(use_kineto=False) as profile:
        result = program(x)
    return result, {event.name for event in profile.function_events}


def assert_same(got, want):
    for a, b in zip(*(r if isinstance(r, tuple) else (r,) for r in (got, want)), strict=True):
        scale = float(b.detach().nan_to_num(0, 0, 0).abs().max())
        torch.testing.assert_close(a, b, rtol=1e-5, atol=2e-5 * scale, equal_nan=True)
        assert (a.stride(), a._version) == (b.stride(), b._version)


def check(model, *inputs, fused=True):
    """With `fused`, no operator of the model may run through the dispatcher."""
    program = freeze(model)
    for x in inputs:
        got, names = operators(program, x)
        assert_same(got, model(x))
        if fused:
            assert not {name for name in names if name.startswith("aten::")}
        else:
            assert "aten::conv2d" in names


def layouts(*sizes):
    x = torch.randn(sizes)
    wide = torch.randn(*sizes[:3], 2 * sizes[3])
    return x, x.to(memory_format=torch.channels_last), wide[..., ::2], x.mT.contiguous().mT


@pytest.fixture(autouse=True)
def seeded_without_grad():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.mark.parametrize("seed", range(45))
def test_convolutions_of_every_shape(seed):
    draw = random.Random(seed)

    def pair(*values):
        return draw.choice(values), draw.choice(values)

    groups = draw.choice([1, 1, 1, 2, 3])
    inputs, outputs = (groups * count for count in pair(1, 2, 3, 7, 16, 21, 70))
    if seed % 3 == 0:
        groups = inputs = outputs = draw.choice([2, 5, 8, 19, 72])
    settings = pair(1, 2, 3, 5, 7), pair(1, 1, 2, 3), pair(0, 1, 2, 4), pair(1, 1, 1, 2)
    model = nn.Sequential(nn.Conv2d(inputs, outputs, *settings, groups, bias=seed % 2), norm(outputs), nn.ReLU(True))
    check(model, *layouts(draw.choice([1, 3]), inputs, *pair(13, 14, 23, 40)))


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [3, 5, 7])
@pytest.mark.parametrize("channels", [3, 44])
def test_depthwise_at_every_width(size, stride, channels):
    layer = nn.Conv2d(channels, channels, size, stride, size // 2, groups=channels)
    check(nn.Sequential(layer, nn.Hardswish()), *(torch.randn(2, channels, 1 + n % 5, n) for n in range(1, 18)))


@pytest.mark.parametrize(("inputs", "outputs", "padding"), [(16, 16, 1), (35, 83, 1), (128, 128, 0), (64, 40, 3)])
def test_winograd_with_every_shape_of_partial_tile(inputs, outputs, padding):
    def body(net, x):
        y = net.second(x)
        y += net.first(x)
        return F.silu(y)

    first, second = (nn.Conv2d(inputs, outputs, 3, padding=padding) for _ in range(2))
    sizes = [(1, 3, 3), (1, 5, 6), (1, 7, 7), (5, 4, 9), (2, 30, 19), (1, 3, 70)]
    check(Lambda(body, first=first, second=second), *(torch.randn(n, inputs, h, w) for n, h, w in sizes))


BETWEEN = {
    "max_pool": lambda net, y: F.max_pool2d(y, 3, 2, 1),
    "max_pool_ceil": lambda net, y: F.max_pool2d(y, (3, 2), None, 1, (1, 2), ceil_mode=True),
    "avg_pool": lambda net, y: F.avg_pool2d(y, 3, 2, 1, ceil_mode=True),
    "avg_pool_inside": lambda net, y: F.avg_pool2d(y, 3, 1, 1, count_include_pad=False),
    "adaptive": lambda net, y: F.adaptive_avg_pool2d(y, (3, 5)),
    "excitation": lambda net, y: F.hardsigmoid(net.mix(F.adaptive_avg_pool2d(y, 1))) * y,
    "excitation_by_mean": lambda net, y: y * net.mix(y.mean((2, 3), keepdim=True)).sigmoid(),
    "spatial_gate": lambda net, y: y - net.gate(y).tanh(),
    "dense": lambda net, y: net.wide(torch.cat([y, net.gate(y), net.mix(y)], 1)).relu(),
    "upsample": lambda net, y: F.interpolate(y, scale_factor=(2.0, 4.0)),
    "scalars": lambda net, y: y * F.relu6(y + 3) / 6 - 1,
    "clamps": lambda net, y: F.hardtanh(y, -0.5, 0.25).clamp(min=0.1),
    "leaky": lambda net, y: net.prelu(F.leaky_relu(y, 0.1)),
    "gelu": lambda net, y: F.gelu(y) + F.gelu(y, approximate="tanh"),
    "unfolded_norm": lambda net, y: net.norm(y) + y,
    "written_after_reading": lambda net, y: net.mix(y) + y.relu_(),
}


@pytest.mark.parametrize("channels", [5, 76])
@pytest.mark.parametrize("name", BETWEEN)
def test_layers_between_convolutions(name, channels):
    between = BETWEEN[name]
    layers = {
        "first": nn.Conv2d(4, channels, 1),
        "mix": nn.Conv2d(channels, channels, 1),
        "gate": nn.Conv2d(channels, 1, 3, padding="same"),
        "norm": norm(channels, affine=False),
        "wide": norm(2 * channels + 1),
        "prelu": nn.PReLU(channels),
    }
    layers["prelu"].weight.normal_()
    model = Lambda(lambda net, x: between(net, net.first(x)), **layers)
    sizes = [(2, 4, 21, 18), (1, 4, 1, 6), (1, 4, 5, 1), (3, 4, 1, 1)]
    check(model, *(x for size in sizes for x in layouts(*size)[:2]))


def test_inputs_join_with_any_strides():
    def body(net, x):
        y = net.layer(x)
        return x + y, y * x, torch.cat((x, y), 1), F.max_pool2d(x, 1), x.relu()

    model = Lambda(body, layer=nn.Conv2d(20, 20, 1))
    check(model, *layouts(2, 20, 5, 7), *layouts(1, 20, 1, 3), torch.randn(1, 20, 1, 4).expand(2, 20, 3, 4))


@pytest.mark.parametrize("shape", [(), (6,), (20, 1, 1), (1, 20, 5, 6), (2, 1, 5, 1)])
def test_constants_broadcast(shape):
    model = Lambda(lambda net, x: net.shift + net.layer(x) * net.shift, layer=nn.Conv2d(3, 20, 1))
    model.register_buffer("shift", torch.randn(shape))
    check(model, *layouts(2, 3, 5, 6))


def test_channels_last_weights_decide_the_strides():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), norm(8), nn.Conv2d(8, 4, 1)).to(memory_format=torch.channels_last)
    check(model, torch.randn(2, 3, 9, 9), torch.randn(2, 3, 3, 3))


def test_a_large_batch_goes_through_in_parts():
    model = Lambda(lambda net, x: net.down(net.up(x)) + x, up=nn.Conv2d(2, 64, 1), down=nn.Conv2d(64, 2, 1))
    check(model, torch.randn(2 * torch.get_num_threads() + 2, 2, 90, 91))


def test_results_alias_as_in_eager_and_survive_the_next_call():
    def body(net, x):
        y = net.layer(x)
        return y, y.relu(), y.mul_(2)

    model = Lambda(body, layer=nn.Conv2d(3, 16, 3))
    program, x = freeze(model), torch.randn(1, 3, 8, 8)
    results = program(x)
    program(-x)
    assert_same(results, model(x))
    assert results[0] is results[2]


def test_a_write_to_an_input_stays_outside():
    model = Lambda(lambda net, x: net.layer(x.add_(net.layer(x))), layer=nn.Conv2d(4, 4, 1))
    x = torch.randn(1, 4, 3, 3)
    copy = x.clone()
    assert_same(freeze(model)(x), model(copy))
    torch.testing.assert_close(x, copy)


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
@pytest.mark.parametrize(("size", "groups"), [(1, 1), (3, 1), (3, 32)])
def test_values_that_are_not_finite_reach_only_their_windows(value, size, groups):
    model = nn.Sequential(nn.Conv2d(32, 32, size, groups=groups), nn.ReLU(), nn.MaxPool2d(2, 1))
    x = torch.randn(1, 32, 20, 20)
    x[0, 3, 6, 9] = value
    assert_same(freeze(model)(x), model(x))


def test_other_inputs_and_modes_run_the_operators():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(True))
    x = torch.randn(2, 3, 6, 6)
    check(model, x[0], x._neg_view(), fused=False)
    assert freeze(model)(x[:0]).shape == (0, 8, 4, 4)
    with torch.autocast("cpu"):
        check(model, x, fused=False)
    with torch.enable_grad():
        x.requires_grad_()
        got, want = (torch.autograd.grad(run(x).square().sum(), x) for run in (freeze(model), model))
    torch.testing.assert_close(got, want)
    check(model.double(), x.double(), fused=False)


@pytest.mark.parametrize("x", [torch.ones(1, 4, 6, 6), torch.ones(1, 3, 2, 6), torch.ones(1, 3, 3, 3)])
def test_wrong_sizes_raise_as_in_eager(x):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.MaxPool2d(2))
    with pytest.raises(RuntimeError) as expected:
        model(x)
    with pytest.raises(RuntimeError) as raised:
        freeze(model)(x)
    assert str(expected.value) in str(raised.value)


@pytest.mark.parametrize("compile", [ts.script, freeze])
def test_new_weights_take_effect(compile):
    model = nn.Conv2d(3, 8, 3)
    program, x = compile(model), torch.randn(1, 3, 6, 6)
    program(x)
    model.weight.neg_()
    program.load_state_dict(model.state_dict())
    assert_same(program(x), model(x))


@pytest.mark.parametrize("threads", [1, 3, 7])
def test_any_number_of_threads_and_callers(threads):
    model = nn.Sequential(
        nn.Conv2d(3, 72, 3), nn.Conv2d(72, 72, 5, groups=72), nn.Conv2d(72, 80, 3), nn.AdaptiveAvgPool2d(2)
    )
    program, inputs = freeze(model), [torch.randn(1, 3, n, n + 3) for n in range(9, 49)]
    expected, before = [model(x) for x in inputs], torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with ThreadPoolExecutor(3) as pool:
            assert_same(tuple(pool.map(program, inputs)), tuple(expected))
    finally:
        torch.set_num_threads(before)


def test_a_region_may_start_at_a_pooling():
    check(nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(20, 5, 3)), *layouts(2, 20, 9, 12))
    check(nn.AvgPool2d(3, 2, 1), *layouts(1, 3, 9, 12))


def flat_layouts(*sizes):
    x = torch.randn(sizes)
    return x, x.mT.contiguous().mT, torch.randn(*sizes[:2], 2 * sizes[2])[..., ::2]


@pytest.mark.parametrize("seed", range(30))
def test_convolutions_of_one_dimension(seed):
    draw = random.Random(seed)
    inputs, outputs, groups = draw.choice([(1, 20, 1), (5, 3, 1), (24, 24, 24), (32, 70, 2), (40, 130, 1)])
    size, stride, padding, dilation = (draw.choice(c) for c in [(1, 3, 10), (1, 1, 2, 5), (0, 1, 12), (1, 1, 3)])
    layer = nn.Conv1d(inputs, outputs, size, stride, padding, dilation, groups, bias=draw.random() < 0.5)
    shortest = max(1, dilation * (size - 1) + 1 - 2 * padding)
    sizes = [(draw.choice([1, 3]), inputs, length) for length in (shortest, 41, 700)]
    check(layer, *(x for shape in sizes for x in flat_layouts(*shape)))


def test_a_network_of_one_dimension():
    def forward(self, x):
        y = self.norm(self.first(x)).relu_()
        y = F.gelu(self.second(y)) * self.gain + y
        return self.up(torch.cat([y, x + self.third(y)], -2)).tanh(), y

    norm1d = nn.BatchNorm1d(20)
    norm1d.running_mean.normal_()
    layers = {"first": nn.Conv1d(6, 20, 3, padding="same"), "second": nn.Conv1d(20, 20, 5, padding=2, groups=20)}
    layers |= {"third": nn.Conv1d(20, 6, 1), "up": nn.ConvTranspose1d(26, 4, 8, 4, 2), "norm": norm1d}
    check(Lambda(forward, gain=torch.randn(20, 1), **layers), *flat_layouts(2, 6, 50), *flat_layouts(1, 6, 1))


@pytest.mark.parametrize("seed", range(20))
def test_transposed_convolutions(seed):
    draw = random.Random(seed)
    stride = draw.choice([1, 2, 3]), draw.choice([1, 2, 4])
    size = [step * draw.choice([1, 2, 3]) for step in stride]
    padding = [draw.randrange((side + 1) // 2) for side in size]
    extra = [draw.randint(0, min(pad, step - 1)) for pad, step in zip(padding, stride)]
    inputs, outputs = draw.choice([(1, 3), (5, 1), (20, 17)])
    layer = nn.ConvTranspose2d(inputs, outputs, size, stride, padding, extra, bias=draw.random() < 0.7)
    check(nn.Sequential(layer, nn.ReLU()), *layouts(2, inputs, 9, 14), *layouts(1, inputs, 2, 3))


def test_other_transposed_convolutions_are_left_to_eager():
    for options in [{"stride": 3}, {"groups": 2}, {"dilation": 2}, {"stride": 2, "output_padding": 1}]:
        layer, x = nn.ConvTranspose2d(4, 4, 2, **options), torch.randn(1, 4, 5, 5)
        result, names = operators(freeze(layer), x)
        assert "aten::conv_transpose2d" in names
        assert_same(result, layer(x))
