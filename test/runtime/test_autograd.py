"""Closures and the autograd:: operators, beside what eager does."""

import gc
import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import checkpoint

import torchscribe as ts
from torchscribe import _C


def load(text, **state):
    return _C.ir.load(text, **state).methods()["f"]


def leaf(*values):
    return torch.tensor(values, requires_grad=True)


GRAD = """
    func @f(%outputs: tuple, %inputs: tuple, %seeds: tuple, %create_graph: bool, %allow_unused: bool) {
      %grads: tuple = autograd::grad(%outputs, %inputs, %seeds, None, %create_graph, %allow_unused)
      return %grads
    }"""


def test_grad_can_be_differentiated_again_and_gives_none_for_unused_inputs():
    x, unused = leaf(2.0), leaf(1.0)
    slope, nothing = load(GRAD)((x**3,), (x, unused), (None,), True, True)
    assert (slope, nothing) == (12, None)
    assert torch.autograd.grad(slope, x) == (12,)


@pytest.mark.parametrize(
    ("seed", "uses_input", "message"),
    [
        (None, True, "only for scalar outputs"),
        (torch.ones(3, 2), True, "shape"),
        (torch.ones(2), False, "allow_unused"),
    ],
)
def test_grad_makes_pythons_checks(seed, uses_input, message):
    x, other = leaf(1.0, 2.0), leaf(1.0, 2.0)
    with pytest.raises(RuntimeError, match=message):
        load(GRAD)((x * 2,), (x if uses_input else other,), (seed,), False, False)


def test_backward_accumulates_only_into_the_inputs_named():
    f = load("func @f(%y: tuple, %inputs: tuple) { autograd::backward(%y, (None,), None, False, %inputs) return None }")
    a, b = leaf(2.0), leaf(3.0)
    f((a * b,), ())
    f((a * b,), (a,))
    assert (a.grad, b.grad) == (6, 2)


def test_hook_runs_after_its_program_is_gone():
    f = load("""
        func @f(%x: Tensor, %factor: float) {
          %hook: opaque = ts::closure("scale", %factor)
          autograd::register_hook(%x, %hook)
          return None
        }
        func @scale(%grad: Tensor, %factor: float) {
          %scaled: Tensor = aten::mul.Tensor(self=%grad, other=%factor)
          return %scaled
        }""")
    x = leaf(1.0)
    y = x * 2
    f(y, 10.0)
    del f
    gc.collect()
    assert torch.autograd.grad(y, x) == (20,)


# `attach` on tensors that the test has made, with a backward that returns (saved[0] * grads[0], *rest).
ATTACH = """
    func @f(%inputs: tuple, %outputs: tuple, %saved: tuple, %dirty: tuple, %fixed: tuple, %rest: tuple) {
      %backward: opaque = ts::closure("backward", %rest)
      %results: tuple = autograd::attach("Custom", %inputs, %outputs, %saved, %dirty, %fixed, True, %backward)
      return %results
    }
    func @backward(%saved: tuple, %grads: tuple, %rest: tuple) {
      %factor: Tensor = py::getitem(%saved, 0)
      %grad: Tensor = py::getitem(%grads, 0)
      %product: Tensor = aten::mul.Tensor(self=%factor, other=%grad)
      %first: tuple = py::make_tuple(%product)
      %all: tuple = py::add(%first, %rest)
      return %all
    }"""


def test_custom_function_with_inputs_and_outputs_of_any_kind():
    x, sign = leaf(3.0), torch.ones(1)
    y, label, fixed = load(ATTACH)((x, 0.5), (torch.zeros(1), "label", sign), (x, None), (), (sign,), (None, None))
    assert label == "label" and not fixed.requires_grad
    assert torch.autograd.grad(y * 2, x) == (6,)


def test_custom_function_that_returns_its_input_gives_a_view():
    x = leaf(3.0)
    (y,) = load(ATTACH)((x,), (x,), (x,), (), (), ())
    assert y is not x and x.is_leaf and y._base is x
    assert torch.autograd.grad(y, x) == (3,)


def test_custom_function_takes_over_a_dirty_input():
    x = leaf(3.0)
    hidden = x * 2
    (y,) = load(ATTACH)((hidden,), (hidden,), (torch.tensor([5.0]),), (hidden,), (), ())
    assert y is hidden
    assert torch.autograd.grad(hidden, x) == (10,)


@pytest.mark.parametrize(("rest", "message"), [((), "1 gradients for 2 inputs"), ((torch.ones(1),), "not a tensor")])
def test_custom_backward_is_checked(rest, message):
    x = leaf(3.0)
    (y,) = load(ATTACH)((x, 0.5), (torch.zeros(1),), (x,), (), (), rest)
    with pytest.raises(RuntimeError, match=message):
        y.backward()


def test_custom_function_notices_that_a_saved_tensor_was_overwritten():
    x, saved = leaf(3.0), torch.ones(1)
    (y,) = load(ATTACH)((x,), (torch.zeros(1),), (saved,), (), (), ())
    saved.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


CHECKPOINT = """
    func @f(%x: Tensor, %counts: Tensor, %early_stop: bool) {
      %region: opaque = ts::closure("outer", %x, %counts, %early_stop)
      %inputs: tuple = py::make_tuple(%x)
      %y: Tensor = autograd::checkpoint(%region, %inputs, True, %early_stop)
      return %y
    }
    func @outer(%x: Tensor, %counts: Tensor, %early_stop: bool) {
      %0: Tensor = aten::add_.Tensor(self=%counts, other=1)
      %hidden: Tensor = aten::inner(self=%x, other=%x)
      %region: opaque = ts::closure("inner", %hidden, %counts)
      %inputs: tuple = py::make_tuple(%hidden)
      %y: Tensor = autograd::checkpoint(%region, %inputs, True, %early_stop)
      %1: Tensor = aten::add_.Tensor(self=%counts, other=10)
      return %y
    }
    func @inner(%x: Tensor, %counts: Tensor) {
      %0: Tensor = aten::add_.Tensor(self=%counts, other=100)
      %dropped: Tensor = aten::dropout(input=%x, p=0.5, train=True)
      %y: Tensor = aten::sin(self=%dropped)
      %1: Tensor = aten::add_.Tensor(self=%counts, other=1000)
      return %y
    }"""


def eager_checkpoint(x, counts, early_stop):
    def inner(x):
        counts.add_(100)
        y = F.dropout(x, 0.5).sin()
        counts.add_(1000)
        return y

    def outer(x):
        counts.add_(1)
        y = checkpoint(inner, x.inner(x), use_reentrant=False, early_stop=early_stop)
        counts.add_(10)
        return y

    return checkpoint(outer, x, use_reentrant=False, early_stop=early_stop)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("early_stop", [False, True])
def test_nested_checkpoints_recompute_exactly_what_eager_does(early_stop, autocast):
    def observe(function):
        torch.manual_seed(0)
        x, counts = torch.randn(4, 4, requires_grad=True), torch.tensor(0)
        with torch.autocast("cpu", enabled=autocast):
            y = function(x, counts, early_stop)
        between = torch.rand(1)
        (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        (second,) = torch.autograd.grad(first.square().sum(), x)
        return y, first, second, counts, between, torch.rand(1)

    torch.testing.assert_close(observe(load(CHECKPOINT)), observe(eager_checkpoint), rtol=0, atol=0)


def test_checkpoint_frees_what_autograd_would_save():
    library, watched = torch.library.Library("checkpoint_test", "DEF"), []
    library.define("watch(Tensor x) -> ()")
    library.impl("watch", lambda x: watched.append(StorageWeakRef(x.untyped_storage())), "CompositeImplicitAutograd")
    f = load("""
        func @f(%x: Tensor) {
          %region: opaque = ts::closure("region", %x)
          %y: Tensor = autograd::checkpoint(%region, (), False, True)
          return %y
        }
        func @region(%x: Tensor) {
          %hidden: Tensor = aten::neg(self=%x)
          checkpoint_test::watch(x=%hidden)
          %y: Tensor = aten::sin(self=%hidden)
          return %y
        }""")
    x = leaf(0.0)
    y = f(x)
    assert watched[0].expired()
    assert torch.autograd.grad(y, x) == (-1,)
    library._destroy()


def test_checkpoint_notices_that_its_input_was_overwritten():
    x = torch.ones(2, 2, requires_grad=True) * 1
    y = load(CHECKPOINT)(x, torch.tensor(0), True)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_gradient_through_a_checkpoint_needs_no_python(tmp_path):
    text = """
        func @forward(%x: Tensor) {
          %region: opaque = ts::closure("region", %x)
          %inputs: tuple = py::make_tuple(%x)
          %y: Tensor = autograd::checkpoint(%region, %inputs, True, True)
          %outputs: tuple = py::make_tuple(%y)
          %grads: tuple = autograd::grad(%outputs, %inputs, (None,), None, False, False)
          return %grads
        }
        func @region(%x: Tensor) {
          %0: Tensor = aten::exp(self=%x)
          %1: Tensor = aten::sin(self=%0)
          return %1
        }"""
    _C.ir.load(text).save_to_path(bytes(tmp_path / "model"), {})
    x = torch.tensor(0.5)
    save_file({"arg0": x}, tmp_path / "in")
    runner = Path(_C.__file__).parent / "bin" / "torchscribe-run"
    options = ["--inputs", "in", "--outputs", "out", "--requires-grad", "arg0"]
    subprocess.run([runner, "model", *options], cwd=tmp_path, check=True)
    torch.testing.assert_close(load_file(tmp_path / "out")["output.0"], x.exp().cos() * x.exp())


def test_checkpoint_leaves_pythons_engine_to_everything_else():
    """Checkpoints replace the function that gives PyTorch's default engine, for want of a public way to hook."""
    x, packed = torch.randn(2, 2, requires_grad=True), []
    load(CHECKPOINT)(x, torch.tensor(0), True).sum().backward()
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: packed.append(saved) or saved, lambda saved: saved):
        x.sin()
    assert len(packed) == 1
    with pytest.warns(UserWarning, match="Traceback of forward call"), torch.autograd.set_detect_anomaly(True):
        with pytest.raises(RuntimeError, match="nan"):
            (x * 0).sqrt().mul(0).sum().backward()


def test_fusion_leaves_a_callers_gradient_as_it_is_in_eager():
    def function(x):
        return (x * x * (x / (x.abs() + 1)).relu().sum(1, keepdim=True)).sum()

    program, x = ts.script(function), torch.randn(3, 3).t()
    program(x)  # the code for an argument that does not require grad must not serve the next call
    x.requires_grad_()
    got, want = (torch.autograd.grad(one(x), x)[0] for one in (program, function))
    assert torch.equal(got, want) and got.stride() == want.stride()


@pytest.mark.parametrize("is_leaf", [False, True])
@pytest.mark.parametrize("turns", ["pu", "up", "upu", "pup", "ppu"])
def test_hooks_of_a_program_and_of_its_user_all_run_in_order(is_leaf, turns):
    def triple(x):
        x.register_hook(lambda g: g * 3)

    def slope(hook_up):
        source = torch.ones(2, requires_grad=True)
        x = source if is_leaf else source * 1
        for turn in turns:
            hook_up(x) if turn == "p" else x.register_hook(lambda g: g + 1)
        return torch.autograd.grad(x.sum(), source)[0].tolist()

    assert slope(ts.script(triple)) == slope(triple)


def test_an_error_in_a_leafs_hook_reaches_the_program_and_its_caller():
    def refuse(g):
        raise KeyError("no slope")

    def function(x):
        x.register_hook(refuse)
        try:
            (x * 2).sum().backward()
        except KeyError as error:
            return error.args[0]

    x = torch.ones(2, requires_grad=True)
    assert ts.script(function)(x) == "no slope"
    with pytest.raises(KeyError, match="no slope"):
        x.sum().backward()
