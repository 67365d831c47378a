"""torch.func in a saved program."""

import contextlib

import pytest
import torch
from assembly import reloaded
from torch import func, nn
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch.autograd import forward_ad
from torch.testing import assert_close

import torchscribe as ts

IS_WRAPPED = torch._C._functorch.is_functorch_wrapped_tensor


class Applies(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.net = function, nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2))

    def forward(self, x):
        return self.function(self.net, x)


def pulled_back(net, x):
    y, pull = func.vjp(net, x)
    return y, pull(y * 2), pull(torch.ones_like(y))


def per_sample(net, x):
    def loss(weights, row):
        return func.functional_call(net, weights, (row,)).square().sum()

    return func.vmap(func.grad(loss), in_dims=(None, 0))(dict(net.named_parameters()), x), net(x)


def duals(net, x):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(net(forward_ad.make_dual(x, x * 2))))


CASES = {
    "vmap": lambda net, x: func.vmap(lambda row: (net(row), net[0].bias, row.size(0) * row), out_dims=(-1, 0, 1))(x),
    "nested_vmap": lambda net, x: func.vmap(lambda a: func.vmap(lambda b: (a * b + 1).sum())(x))(x),
    "random": lambda net, x: func.vmap(lambda row: row + torch.randn(3), randomness="different")(x),
    "grad": lambda net, x: func.grad_and_value(lambda y: (net(y).sin().sum(), y * 2), has_aux=True)(x),
    "second": lambda net, x: func.grad(lambda y: func.grad(lambda z: net(z).sum())(y).square().sum())(x),
    "vjp": pulled_back,
    "jvp": lambda net, x: func.jvp(net, (x,), (x.cos(),)),
    "jacrev": lambda net, x: func.vmap(func.jacrev(net))(x),
    "jacfwd": lambda net, x: func.jacfwd(net)(x),
    "hessian": lambda net, x: func.hessian(lambda y: net(y).square().sum())(x[0]),
    "per_sample": per_sample,
    "duals": duals,
    "asks": lambda net, x: func.grad(lambda y: y.sum() * (IS_WRAPPED(y) + 2 * IS_WRAPPED(x)))(x),
}


def outcome(function, x):
    """None if it raises, as forward mode does in inference mode under PyTorch 2.11."""
    with contextlib.suppress(RuntimeError):
        return function(x)


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_eager(name):
    eager = Applies(CASES[name])
    program = reloaded(ts.script(eager))
    for mode in torch.enable_grad, torch.no_grad, torch.inference_mode:
        for x in torch.randn(4, 3), torch.randn(1, 3):
            results = []
            for one in eager, program, ts.freeze(program):
                torch.manual_seed(0)
                with mode():
                    results.append(outcome(one, x) if mode is torch.inference_mode else one(x))
            assert_close(results[1], results[0])
            assert_close(results[2], results[0])


def test_gradients_flow_through_a_transform():
    eager, x = Applies(CASES["jacrev"]), torch.randn(4, 3)
    found = [
        torch.autograd.grad(one(x).square().sum(), one.net[0].weight) for one in (eager, reloaded(ts.script(eager)))
    ]
    assert_close(*found)


def test_an_error_leaves_no_transform_open():
    program = ts.script(Applies(CASES["hessian"]))
    with pytest.raises(RuntimeError):
        program(torch.randn(2, 4))
    assert not torch._C._are_functorch_transforms_active()
    assert program(torch.randn(2, 3)).shape == (3, 3)


def test_control_flow_on_a_batch_raises_as_in_eager():
    def function(x):
        return func.vmap(lambda row: row if row.sum() > 0 else -row)(x)

    with pytest.raises(RuntimeError, match="vmap"):
        ts.script(function)(torch.randn(2, 3))


class Doubles(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


def test_a_custom_function_is_refused_inside():
    with pytest.raises(ts.CompileError, match="custom `Function`"):
        ts.script(lambda x: func.vmap(lambda row: Doubles.apply(row))(x))


def test_a_mask_is_built_by_indexing_under_vmap():
    def mask(groups):
        def allows(row, query, key):
            return (groups[row, query] == groups[row][key]) & (groups[0, -1] != groups[row, key])

        for dims in ((None, None, 0), (None, 0, None), (0, None, None)):
            allows = func.vmap(allows, dims)
        positions = torch.arange(groups.size(1))
        with TransformGetItemToIndex():
            return allows(torch.arange(groups.size(0)), positions, positions)

    program = reloaded(ts.script(mask))
    for groups in (torch.randint(3, (2, 5)), torch.randint(3, (3, 7))):
        assert torch.equal(program(groups), mask(groups))


@pytest.mark.parametrize("index", [1, True, (1, -1), [0, 2], (slice(1), 0), (None, 1), torch.tensor(2)], ids=str)
def test_an_index_gathers_only_inside_its_mode(index):
    def pick(x):
        return x[index]

    def function(x):
        before = pick(x)
        with TransformGetItemToIndex():
            inside, is_overridden = pick(x), torch.overrides.has_torch_function((x,))
        after = pick(x)
        x.add_(10)  # shows which are views
        return before, inside, after, is_overridden

    assert_close(ts.script(function)(torch.arange(9).view(3, 3)), function(torch.arange(9).view(3, 3)))
