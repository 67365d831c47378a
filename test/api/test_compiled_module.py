"""A compiled module has the habits of an nn.Module."""

import contextlib
import copy
import inspect

import pytest
import torch
from assembly import reloaded, saved
from torch import nn

import torchscribe


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = nn.Linear(4, 2)
        self.threshold = 0.0
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return self.out(x).clamp(min=self.threshold)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4))
        self.body[2].weight = self.body[0].weight
        self.head = Head()
        self.register_buffer("shift", torch.randn(4), persistent=False)

    def forward(self, x):
        return self.head(self.body(x + self.shift))

    @torchscribe.export
    def reset(self) -> int:
        calls = self.head.calls
        self.head.calls = 0
        return calls


@pytest.fixture
def net():
    torch.manual_seed(0)
    return Net()


@pytest.fixture
def x():
    return torch.randn(5, 4)


@pytest.fixture(params=["compiled", "loaded"])
def build(request):
    def build(model, **options):
        program = torchscribe.script(copy.deepcopy(model), **options)
        return reloaded(program) if request.param == "loaded" else program

    return build


def train(model, x):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        model(x).square().sum().backward()
        optimizer.step()


def test_tree_has_the_originals_names_and_ties(net, build):
    program = build(net)
    for listing in ("named_parameters", "named_buffers", "named_modules"):
        assert [name for name, _ in getattr(program, listing)()] == [name for name, _ in getattr(net, listing)()]
    torch.testing.assert_close(program.state_dict(), net.state_dict())
    assert program.body[0].weight is program.body[-1].weight
    assert "(1): BatchNorm1d()" in repr(program)


def test_optimizer_trains_it_as_it_trains_eager(net, x, build):
    program = build(net)
    train(net, x)
    train(program, x)
    torch.testing.assert_close(program.state_dict(), net.state_dict())


@pytest.mark.parametrize("assign", [False, True])
def test_load_state_dict(net, x, build, assign):
    program, other = build(net), Net()
    program.load_state_dict(copy.deepcopy(other.state_dict()), assign=assign)
    program.shift = other.shift
    torch.testing.assert_close(program(x), other(x))


def test_train_and_eval_reach_each_submodule(net, x, build):
    program = build(net)
    for switch in (lambda m: m.eval(), lambda m: m.body[1].train(), lambda m: m.train()):
        switch(net), switch(program)
        assert [m.training for m in program.modules()] == [m.training for m in net.modules()]
        torch.testing.assert_close(program(x), net(x))


def test_to_converts_and_keeps_ties(net, x, build):
    program = build(net).to(torch.float64)
    assert program.body[0].weight is program.body[2].weight
    torch.testing.assert_close(program(x.double()), net.double()(x.double()))


def test_original_shares_tensors_but_not_conversions_or_other_state(net, x):
    program = torchscribe.script(net)
    assert program.head.out.weight is net.head.out.weight
    program.eval().double()(x.double())
    assert net.training and net.head.calls == 0
    assert {tensor.dtype for tensor in net.parameters()} == {torch.float32}


def test_exported_method_and_attribute_share_the_state(net, x, build):
    program = build(net)
    program.head.calls = 10
    program(x)
    assert (program.head.calls, program.reset(), program.head.calls) == (11, 11, 0)


def test_baked_attribute_points_to_mutable(net, x, build):
    with pytest.raises(AttributeError, match=r'mutable=\["head.threshold"\]'):
        build(net).head.threshold = 9.0
    program = build(net, mutable=["head.threshold"])
    program.head.threshold = 9.0
    assert program(x).eq(9).all()


@pytest.mark.parametrize(
    "change",
    [
        lambda m: setattr(m, "head", nn.Identity()),
        lambda m: setattr(m, "extra", nn.Parameter(torch.ones(1))),
        lambda m: m.register_buffer("extra", torch.ones(1)),
        lambda m: m.add_module("extra", nn.Identity()),
        lambda m: delattr(m, "shift"),
    ],
)
def test_structure_is_fixed(net, change):
    with pytest.raises(AttributeError, match="compile it again"):
        change(torchscribe.script(net))


def test_submodule_is_not_a_program(net, x):
    head = torchscribe.script(net).head
    with pytest.raises(RuntimeError, match="would never run"):
        head.register_forward_hook(print)
    with pytest.raises(RuntimeError, match="part of its parent"):
        reloaded(torchscribe.script(net)).head(x)
    with pytest.raises(TypeError, match="whole program"):
        saved(head)


def test_frozen_module_is_a_copy_in_eval_mode_that_takes_new_weights(net, x):
    program = torchscribe.script(net)
    frozen = torchscribe.freeze(program)
    assert program.training and not frozen.training
    assert not any(parameter.requires_grad for parameter in frozen.parameters())
    before = net.eval()(x)
    train(net, x)
    torch.testing.assert_close(frozen(x), before)
    frozen.load_state_dict(net.state_dict())
    torch.testing.assert_close(frozen(x), net(x))


MODES = {
    "no_grad": torch.no_grad,
    "inference_mode": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu"),
}


@pytest.mark.parametrize("mode", MODES)
def test_ambient_mode_leaves_no_mark_on_a_program(net, mode):
    def files():
        program = torchscribe.script(net)
        return saved(program), saved(reloaded(program)), saved(torchscribe.freeze(program))

    results = []
    for ambient in (MODES[mode], contextlib.nullcontext):
        with ambient():
            results.append(files())
    assert results[0] == results[1]


@pytest.mark.parametrize("mode", MODES)
def test_program_made_under_a_mode_trains_outside_it(net, x, mode):
    original = copy.deepcopy(net)
    with MODES[mode]():
        program = torchscribe.script(original)
        loaded, frozen = reloaded(program), torchscribe.freeze(program)
    for model in (net, program, loaded):
        train(model, x)
    torch.testing.assert_close(program.state_dict(), net.state_dict())
    torch.testing.assert_close(loaded.state_dict(), net.state_dict())
    frozen(x.requires_grad_()).sum().backward()
    assert x.grad.abs().sum() > 0


def test_decorator_keeps_the_functions_face():
    @torchscribe.script
    def scale(x, *, by: float = 2.0):
        """Scales."""
        return x * by

    @torchscribe.script(example_inputs=([1, 2],))
    def count(items):
        return len(items)

    assert (scale.__name__, scale.__doc__, list(inspect.signature(scale).parameters)) == (
        "scale",
        "Scales.",
        ["x", "by"],
    )
    assert scale(torch.ones(1), by=3.0) == 3
    assert count([4, 5, 6]) == 3
    assert "aten::mul" in str(scale.graph)
    assert "aten::mul" in str(scale.graph_for(torch.ones(1)))
    assert torchscribe.script(scale) is scale


def test_functions_say_that_they_need_a_compiled_program(net):
    for function in (torchscribe.freeze, saved, lambda model: torchscribe.kernels(model, ())):
        with pytest.raises(TypeError, match=r"result of script\(\)"):
            function(net)
