"""Builds programs from exact dispatcher overloads, so that these tests do not depend on which the frontend picks."""

import dataclasses
import functools
import importlib.util
import sys
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves

from torchscribe import _C


@dataclasses.dataclass
class Variable:
    id: int


class Recorder:
    """Stands in for torch.ops.aten, and writes down a node for each call."""

    def __init__(self, parameter_count):
        self.types = ["Any"] * parameter_count
        self.nodes = []

    def __getattr__(self, name):
        return Overloads(self, getattr(torch.ops.aten, name))

    def call(self, overload, *args, **kwargs):
        names = [argument.name for argument in overload._schema.arguments]
        given = dict(zip(names, args)) | kwargs
        return self.node(overload.name(), [self.operand(given[n]) if n in given else None for n in names], "Tensor")

    def node(self, name, operands, result_type):
        self.types.append(result_type)
        self.nodes.append((name, operands, [len(self.types) - 1], -1))
        return Variable(len(self.types) - 1)

    @staticmethod
    def operand(value):
        return value.id if isinstance(value, Variable) else (value,)


@dataclasses.dataclass
class Overloads:
    recorder: Recorder
    packet: object

    def __getattr__(self, overload):
        return functools.partial(self.recorder.call, getattr(self.packet, overload))

    def __call__(self, *args, **kwargs):
        return self.default(*args, **kwargs)


class Chain:
    """A function `(aten, *inputs) -> list of tensors`, as a program and in eager."""

    def __init__(self, function, input_count):
        self.function = function
        recorder = Recorder(input_count)
        results = function(recorder, *map(Variable, range(input_count)))
        result = recorder.node("py::make_list", [r.id for r in results], "list")
        block = (recorder.nodes, ("return", result.id), -1)
        graph = ("f", list(range(input_count)), recorder.types, [""] * len(recorder.types), [block])
        method = ("forward", "f", [(f"x{i}", "positional", False, None) for i in range(input_count)])
        self.program = _C.build_program([graph], [], [], [method], [])

    def __call__(self, *inputs):
        return self.program.methods()["forward"](*inputs)

    def eager(self, *inputs):
        return self.function(torch.ops.aten, *inputs)

    def sources(self, *inputs, target="cpu"):
        return _C.kernel_sources(self.program, "forward", inputs, target)

    def lowers(self, *inputs, target="cpu"):
        """Whether there are kernels for these inputs. This builds none."""
        try:
            self.eager(*inputs)
        except (RuntimeError, TypeError) as error:
            with pytest.raises(type(error)):
                self(*inputs)
            return False
        return bool(self.sources(*inputs, target=target))

    def run(self, *inputs, fused=True):
        """The results, after checking that every group ran as a kernel, or that none did."""
        results, fused_runs, unfused_runs = _C.count_fusion(lambda: self(*inputs))
        assert (fused_runs > 0, unfused_runs > 0) == (fused, not fused)
        return results

    def check(self, *inputs, fused=True, **tolerances):
        """Compares values, dtypes, sizes and strides with eager's. Values must be equal unless tolerances are given."""
        results = self.run(*inputs, fused=fused)
        expected = self.eager(*inputs)
        torch.testing.assert_close(results, expected, equal_nan=True, **(tolerances or {"rtol": 0, "atol": 0}))
        assert [r.stride() for r in results] == [e.stride() for e in expected]
        return results


@pytest.fixture
def chain():
    """Turns a function into a Chain. The number of inputs comes from its signature."""
    return lambda function: Chain(function, function.__code__.co_argcount - 1)


@pytest.fixture
def agrees():
    """Checks a program's results, strides included, and returns them in a list.

    `runs` is how many groups run as kernels and how many unfused. By default some do the first and none the second.
    """

    def check(program, function, *inputs, runs="all fused", rtol=None, atol=None):
        results, fused, unfused = _C.count_fusion(lambda: program(*inputs))
        got, want = tree_leaves(results), tree_leaves(function(*inputs))
        tolerances = {} if atol is None else {"atol": atol, "rtol": 1e-5 if rtol is None else rtol}
        torch.testing.assert_close(got, want, equal_nan=True, **tolerances)
        assert [g.stride() for g in got] == [w.stride() for w in want]
        assert (fused and not unfused) if runs == "all fused" else runs in (None, (fused, unfused))
        return got

    return check


@pytest.fixture(scope="module")
def workloads():
    spec = importlib.util.spec_from_file_location("workloads", Path(__file__).parents[2] / "tools/bench/workloads.py")
    module = sys.modules["workloads"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    yield module.WORKLOADS
    del sys.modules["workloads"]


@pytest.fixture(scope="session")
def nvrtc():
    if torch.version.cuda is None:
        pytest.skip("this build of PyTorch comes without NVRTC")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
