"""The accuracy of the vector math."""

import math

import pytest
import torch

FUNCTIONS = "exp expm1 log log1p log2 sin cos tanh erf atan sigmoid".split()
INF, NAN = float("inf"), float("nan")


def arguments(dtype, count):
    """Bit patterns from the whole range, ordinary values, and the places where the code changes course."""
    bits = torch.randint(256, (count * dtype.itemsize,), dtype=torch.uint8).view(dtype)
    ordinary = [(torch.rand(count, dtype=dtype) * 2 - 1) * scale for scale in (2, 12, 110, 750)]
    quarter_turns = (torch.arange(2000, dtype=torch.float64) * 37 * math.pi / 2).to(dtype)
    edges = [0.0, -0.0, INF, -INF, NAN, 1.0, -1.0, 88.72, 88.73, -103.9, 709.78, 709.79, -745.0, 1e-45, 5e-324]
    return torch.cat([bits, *ordinary, quarter_turns, torch.tensor(edges, dtype=dtype)])


def assert_within_4_ulp(name, got, exact):
    rounded = exact.to(got.dtype)
    special = ~rounded.isfinite()
    torch.testing.assert_close(got[special], rounded[special], equal_nan=True, msg=lambda text: f"{name}: {text}")
    size = rounded[~special].abs()
    ulp = (size.nextafter(size.new_tensor(INF)) - size).double()
    assert ((got[~special].double() - exact[~special]).abs() / ulp).max() <= 4, name


def test_float32_against_float64(chain):
    x = arguments(torch.float32, 100_000)
    results = chain(lambda aten, x: [getattr(aten, name)(x) for name in FUNCTIONS]).run(x)
    for name, got in zip(FUNCTIONS, results):
        # As in eager, sigmoid reaches 0 early, where exp overflows.
        kept = ~(x < -87) if name == "sigmoid" else slice(None)
        assert_within_4_ulp(name, got[kept], getattr(torch, name)(x.double())[kept])


def test_float64_against_eager(chain):
    x = arguments(torch.float64, 50_000)
    results = chain(lambda aten, x: [getattr(aten, name)(x) for name in FUNCTIONS]).run(x)
    for name, got in zip(FUNCTIONS, results):
        assert_within_4_ulp(name, got, getattr(torch, name)(x))


def test_tanh_rounds_small_and_large_arguments_as_eager_does(chain):
    """What is left of `x - tanh(x)` and `1 - tanh(x)` is their last bits."""
    for x in torch.rand(100_000) * 0.03, torch.rand(100_000) * 6 + 4:
        (got,) = chain(lambda aten, x: [aten.neg(aten.tanh(x))]).run(x)
        assert (got != -x.double().tanh().float()).float().mean() < 0.002


def test_huge_float32_angles_round_once(chain):
    """The result often scales another huge angle, where one ulp is many turns."""
    x = torch.rand(5000).add(1) * 1e25
    sine, cosine = chain(lambda aten, x: [aten.sin(x), aten.cos(x)]).run(x)
    assert torch.equal(sine, x.double().sin().float())
    assert torch.equal(cosine, x.double().cos().float())


def test_float32_power(chain):
    x = arguments(torch.float32, 20_000).double().float()  # with no signalling NaNs
    y = torch.where(torch.rand(len(x)) < 0.5, torch.randn(len(x)) * 8, torch.randint(-9, 9, (len(x),)))
    results = chain(lambda aten, x, y: [aten.pow.Tensor_Tensor(x, y), aten.pow.Tensor_Tensor(y, x)]).run(x, y)
    assert_within_4_ulp("pow", results[0], x.double() ** y.double())
    assert_within_4_ulp("pow", results[1], y.double() ** x.double())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_remainder_is_exact(chain, dtype):
    x = arguments(dtype, 2000).nan_to_num(0, 1, -1)
    y = torch.cat([torch.rand(len(x) // 2, dtype=dtype) + 0.01, torch.full((len(x) - len(x) // 2,), 0.1, dtype=dtype)])
    near_multiple = y * torch.randint(1000, (len(x),))
    for dividend in (x, near_multiple):
        [got] = chain(lambda aten, x, y: [aten.neg(aten.fmod.Tensor(x, y))]).run(dividend, y)
        assert got.tolist() == [-math.fmod(a, b) for a, b in zip(dividend.tolist(), y.tolist())]


def test_product_and_sum_round_separately(chain):
    program = chain(lambda aten, x, y, z: [aten.sub.Tensor(aten.mul.Tensor(x, y), z)])
    x, y = torch.randn(2, 100)
    assert not program.check(x, y, x * y)[0].any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_angle_in_every_quadrant_and_on_every_axis(chain, dtype):
    values = torch.cat([torch.tensor([0.0, -0.0, INF, -INF, NAN, 1, -1, 1e-30, -1e30]), torch.randn(200)]).to(dtype)
    y, x = values.repeat_interleave(len(values)), values.repeat(len(values))
    [got] = chain(lambda aten, y, x: [aten.neg(aten.atan2(y, x))]).run(y, x)
    assert_within_4_ulp("atan2", got, -torch.atan2(y.double(), x.double()))
    assert torch.equal(got.signbit()[~got.isnan()], ~y.signbit()[~got.isnan()])


def test_the_gradient_of_tanh_keeps_its_digits_near_one(chain):
    y = torch.linspace(3, 8, 5000).tanh()
    chain(lambda aten, g, y: [aten.tanh_backward(aten.neg(g), y)]).check(torch.randn(5000), y, rtol=1e-6, atol=0)


def test_the_gradient_of_softplus_overflows_where_eagers_does(chain):
    g, x = torch.tensor([1e36, 1e36, 1, 1] * 8), torch.tensor([15.0, 1, 95, 101] * 8)
    (found,) = chain(lambda aten, g, x: [aten.softplus_backward(aten.neg(g), x, 1, 100)]).check(g, x, rtol=1e-6, atol=0)
    assert found[:4].isfinite().tolist() == [False, True, False, True]
