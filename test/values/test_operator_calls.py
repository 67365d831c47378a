"""Arguments, results and errors on their way through the dispatcher."""

from itertools import product

import pytest
import torch

X = torch.arange(6.0).reshape(2, 3)


def test_a_number_promotes_as_a_number_and_not_as_a_tensor(agrees):
    tensors = [torch.tensor(2, dtype=dtype) for dtype in (torch.bool, torch.int8, torch.float16, torch.float64)]
    agrees("aten::mul.Tensor", torch.mul, product(tensors, [True, 3, 0.1, 2j, None, "a"]))


def test_scalars(agrees):
    fills = [True, 2, 0.5, torch.tensor(3.0), torch.tensor(3.0, requires_grad=True), torch.ones(2), None]
    agrees("aten::masked_fill.Scalar", torch.ops.aten.masked_fill.Scalar, [(X, X > 2, fill) for fill in fills[:3]])
    agrees("aten::leaky_relu", torch.nn.functional.leaky_relu, product([-X], fills))


def test_ints_and_lists_of_ints(agrees):
    agrees("aten::unsqueeze", torch.unsqueeze, product([X], [1, -1, 5, torch.tensor(1), torch.tensor(1.0), 1.0, None]))
    sizes = [(3, 2), [6], torch.Size([1, 6]), (torch.tensor(3), -1), (torch.tensor([3]), 2), (3, 2.0), (4,), None]
    agrees("aten::reshape", torch.reshape, product([X], sizes))


def test_one_int_fills_a_list_of_fixed_length(run):
    image = torch.arange(16.0).reshape(1, 4, 4)
    assert torch.equal(run("aten::max_pool2d", image, 2, defaults=4), torch.max_pool2d(image, 2))


def test_lists_of_tensors(run):
    assert torch.equal(run("aten::cat", (X, X), 1), torch.cat([X, X], 1))
    assert torch.equal(run("aten::index.Tensor", X, [None, torch.tensor([2])]), X[:, [2]])
    parts = run("aten::unbind.int", X, 0)
    assert type(parts) is tuple and torch.equal(torch.stack(parts), X)


@pytest.mark.parametrize("device", ["meta", torch.device("meta")])
def test_tensor_options(run, device):
    made = run("aten::empty.memory_format", (1, 2, 3, 4), float, torch.strided, device, None, torch.channels_last)
    assert (made.dtype, made.device.type, made.stride()) == (torch.float64, "meta", (24, 1, 8, 2))


def test_a_generator_advances(run):
    ours, theirs = torch.Generator().manual_seed(1), torch.Generator().manual_seed(1)
    for _ in range(2):
        assert torch.equal(run("aten::rand.generator", (2,), ours, defaults=4), torch.rand(2, generator=theirs))


def test_results_that_are_not_tensors(run):
    assert run("aten::promote_types", torch.int8, torch.float16) is torch.float16
    assert run("aten::equal", X, X) is True
    assert run("aten::item", torch.tensor(1j)) == 1j


def test_a_wrong_argument_is_named(run):
    with pytest.raises(TypeError, match=r"aten::unsqueeze\(\): argument 'dim' must be int, not str"):
        run("aten::unsqueeze", X, "a")


@pytest.mark.parametrize(
    ("op", "reference", "args"),
    [
        ("aten::mm", torch.mm, (X, X)),
        ("aten::unsqueeze", torch.unsqueeze, (X, 7)),
        ("aten::linalg_inv", torch.linalg.inv, (torch.zeros(2, 2),)),
        ("aten::bitwise_not", torch.bitwise_not, (X,)),
        ("aten::cat", torch.cat, ([], 0)),
    ],
)
def test_errors_keep_their_class_and_message(run, op, reference, args):
    with pytest.raises(Exception) as expected:
        reference(*args)
    with pytest.raises(expected.type) as actual:
        run(op, *args)
    assert actual.type is expected.type
    assert str(actual.value).startswith(str(expected.value))
    assert "frame #" not in str(actual.value)
