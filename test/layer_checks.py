"""Runs a frozen module beside eager, and tells which of PyTorch's operators it left to PyTorch."""

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import torchscribe as ts


class Lambda(nn.Module):
    """Calls `function(self, *inputs)`. The keywords become submodules and parameters."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, nn.Parameter(member) if isinstance(member, torch.Tensor) else member)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def frozen(module, *inputs):
    return ts.freeze(ts.script(module.eval(), example_inputs=inputs))


def check(program, eager, *inputs):
    """Compares values and strides, and returns the names of the operators that a second call dispatched."""
    names = dispatched(program, *inputs)
    with torch.no_grad():
        actual, expected = program(*inputs), eager(*inputs)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=2e-5, equal_nan=True)
    assert [leaf.stride() for leaf in tree_leaves(actual)] == [leaf.stride() for leaf in tree_leaves(expected)]
    return names


def dispatched(program, *inputs):
    with torch.no_grad():
        program(*inputs)
        with torch.autograd.profiler.profile(use_kineto=False) as profile:
            program(*inputs)
    return {event.name.removeprefix("aten::") for event in profile.function_events if event.name.startswith("aten::")}
