"""Walks the table of pointwise operators, and checks each column of each row against eager. A new row needs no more."""

import itertools
import re

import pytest
import torch
from layer_checks import Lambda, check, frozen
from torch import nn

from torchscribe import _C

ROWS = _C.ir.pointwise_rows()
IN_PLACE = [name for name in ROWS if torch._C._get_schema(*name.partition(".")[::2]).is_mutable]
PLAIN = [name for name in ROWS if name not in IN_PLACE]
SETTINGS = {"rounding_mode": "floor", "dtype": torch.float64, "decimals": 1, "min": -1, "min_val": -1}
SETTINGS |= {"self_is_result": False, "is_result": False}


def call(aten, name, a, b, mask, single):
    """Calls the operator with arguments that its schema suggests."""
    packet, _, overload = name.removeprefix("aten::").partition(".")
    arguments = {}
    for one in torch._C._get_schema(f"aten::{packet}", overload).arguments:
        if "Tensor" in str(one.type):
            arguments[one.name] = {"self": a, "grad_output": a, "condition": mask, "mask": mask, "value": single}.get(
                one.name, b
            )
        elif not one.has_default_value() or one.name in ("min", "max"):
            arguments[one.name] = SETTINGS.get(one.name, 2)
    first = [arguments.pop(key) for key in ("condition", "grad_output", "self") if key in arguments]
    return getattr(getattr(aten, packet), overload or "default")(*first, **arguments)


def accepted_inputs(name):
    """Those of several mixes of dtypes that eager takes, each with its result."""
    found = []
    for first, second in [(torch.float32,) * 2, (torch.int64,) * 2, (torch.int32, torch.float64), (torch.bool,) * 2]:
        a, b = (torch.randn(3, 11) * 4).to(first), (torch.rand(11) * 4 + 1).to(second)
        rest = b, torch.rand(11) > 0.5, b[0].clone()
        try:
            found.append(((a, *rest), call(torch.ops.aten, name, a.clone(), *rest)))
        except (RuntimeError, TypeError):
            pass
    assert found
    return found


@pytest.mark.parametrize("name", PLAIN)
def test_facts_and_effects(chain, name):
    def properties(aten, a, b, mask, single):
        result = call(aten, name, a, b, mask, single)
        return [aten.node("tensor::dtype", [result.id], "dtype"), aten.node("tensor::dim", [result.id], "int")]

    program, known = chain(properties), []
    for inputs, expected in accepted_inputs(name):
        assert program(*inputs) == [expected.dtype, expected.dim()]
        known.append("tensor::d" not in program.program.graph_for(*inputs))
        if _C.ir.effects(name)["operands"] == "read":
            result = call(torch.ops.aten, name, *inputs)
            assert all(result.untyped_storage() is not one.untyped_storage() for one in inputs)
    assert any(known)


@pytest.mark.parametrize("start", range(0, len(PLAIN), 40))
def test_formulas(chain, start):
    """Many to a kernel, which is quicker to build. An in-place form writes a tensor that the kernel has just made."""
    by_dtype = {}
    for name in PLAIN[start : start + 40]:
        if ROWS[name][0]:
            inputs = accepted_inputs(name)[0][0]
            by_dtype.setdefault(inputs[0].dtype, (inputs, []))[1].append(name)
    for inputs, names in by_dtype.values():

        def results(aten, a, b, mask, single, names=names):
            found = [call(aten, name, a, b, mask, single) for name in names]
            return [*found, *(aten.logical_and(mask, one) for one in (a, b, *found))]

        program = chain(lambda aten, a, b, mask, single: results(aten, a, b, mask, single))
        assert not re.search(r"^  %.* = aten::", program.program.optimized_graph(), re.MULTILINE)
        with torch.backends.mkldnn.flags(enabled=False):  # oneDNN's gradient of GELU is zero where PyTorch's is tiny
            program.check(*inputs, rtol=2e-6, atol=1e-6)


DIFFERENTIABLE = [name for name in PLAIN if ROWS[name][2]]
# Their pairs fill whole vectors: eager treats a NaN otherwise in the elements that are left over.
AWKWARD = [-torch.inf, -1e30, -800, -7, -3, -2, -1, -0.5, -0.0, 0, 0.5, 1, 2, 3, 6, 21, 800, 1e30, torch.inf, torch.nan]


def differentiated(chain, start, a, b):
    """A program of several operators, each with operands of its own in one tensor, and those operands."""
    names = DIFFERENTIABLE[start : start + 8]

    def results(aten, a, b, mask, single):
        rows = [[aten.select.int(x, 0, i) for x in (a, b)] for i in range(len(names))]
        return [aten.neg(call(aten, name, *pair, mask, single)) for name, pair in zip(names, rows)]

    operands = [x.double().repeat(len(names), 1).requires_grad_() for x in (a, b)]
    return chain(results), names, [*operands, torch.arange(len(a)) % 2 == 0, torch.tensor(2.0)]


@pytest.mark.parametrize("start", range(0, len(DIFFERENTIABLE), 8))
def test_derivatives_by_finite_differences(chain, start):
    a, b = torch.tensor([-0.83, -0.31, 0.27, 0.44, 0.91]), torch.tensor([0.67, 1.13, 0.19, 2.41, 0.37])
    program, names, inputs = differentiated(chain, start, a, b)
    inputs[0] = inputs[0].detach().where(torch.stack(program.eager(*inputs)).isfinite(), 0.6).requires_grad_()
    assert all(result.grad_fn.name().startswith("Fused") for result in program(*inputs))
    assert torch.autograd.gradcheck(lambda *x: tuple(program(*x)), inputs, fast_mode=True)
    twice = [i for i, name in enumerate(names) if name != "aten::hardsigmoid"]  # as in eager
    assert torch.autograd.gradgradcheck(lambda *x: tuple(program(*x)[i] for i in twice), inputs, fast_mode=True)


def assert_derivatives_agree(derivatives, program, names, inputs):
    got, want = (derivatives(function(*inputs), inputs[:2]) for function in (program, program.eager))
    differ = [~torch.isclose(a, b, rtol=1e-9, atol=1e-12, equal_nan=True) for a, b in zip(got, want)]
    faults = [
        (names[row], side, *(float(x[row, at]) for x in (*inputs[:2], got[side], want[side])))
        for side in (0, 1)
        for row, at in dict(differ[side].nonzero().tolist()).items()
    ]
    assert not faults, "\n".join(map(str, faults))


@pytest.mark.parametrize("start", range(0, len(DIFFERENTIABLE), 8))
def test_derivatives_at_kinks_ties_zeros_and_infinities(chain, start):
    def first(outputs, inputs):
        seed = torch.tensor([1.5, 0, -1, torch.inf]).double().repeat_interleave(400)
        return torch.autograd.grad(outputs, inputs, [seed] * len(outputs), materialize_grads=True)

    pairs = torch.cartesian_prod(*[torch.tensor(AWKWARD)] * 2).repeat(4, 1)
    assert_derivatives_agree(first, *differentiated(chain, start, *pairs.T))


@pytest.mark.parametrize("start", range(0, len(DIFFERENTIABLE), 8))
def test_derivatives_read_what_eager_has_saved(chain, start):
    def after_a_write(outputs, inputs):
        for x in inputs:
            x.data.neg_().mul_(0.5)
        slopes = torch.autograd.grad(outputs, inputs, list(map(torch.ones_like, outputs)), materialize_grads=True)
        for x in inputs:
            x.data.neg_().mul_(2)
        return slopes

    pairs = torch.cartesian_prod(*[torch.tensor([-4, -0.83, -0.31, 0.27, 0.91, 2.41, 7])] * 2)
    assert_derivatives_agree(after_a_write, *differentiated(chain, start, *pairs.T))


@pytest.mark.parametrize("start", range(0, len(DIFFERENTIABLE), 8))
def test_second_derivatives_at_kinks_ties_and_zeros(chain, start):
    program, names, inputs = differentiated(chain, start, *torch.cartesian_prod(*[torch.arange(-3.0, 5)] * 2).T)

    def second(outputs, inputs):
        total = sum((y * y).sum() for y, name in zip(outputs, names) if name != "aten::hardsigmoid")
        slopes = torch.autograd.grad(total, inputs, create_graph=True, materialize_grads=True)
        return torch.autograd.grad(sum(slope.sum() for slope in slopes), inputs, materialize_grads=True)

    assert_derivatives_agree(second, program, names, inputs)


@pytest.mark.parametrize("start", range(0, len(DIFFERENTIABLE), 8))
def test_gradients_have_eagers_strides(chain, start):
    names = DIFFERENTIABLE[start : start + 8]
    program = chain(
        lambda aten, a, b, mask, single: [aten.add.Scalar(call(aten, name, a, b, mask, single), 1) for name in names]
    )
    plain, turned, repeated = torch.rand(3, 5), torch.rand(5, 3).t(), torch.ones(()).expand(3, 5)
    for a, b, seed in itertools.product([plain, turned], [plain + 1, turned + 1], [plain, turned, repeated]):
        inputs = a.detach().requires_grad_(), b.detach().requires_grad_(), a > 0.5, torch.tensor(2.0)

        def strides(function, inputs=inputs, seed=seed):
            slopes = (torch.autograd.grad(y, inputs[:2], seed, True, allow_unused=True) for y in function(*inputs))
            return {name: [g if g is None else g.stride() for g in pair] for name, pair in zip(names, slopes)}

        assert strides(program) == strides(program.eager)


@pytest.mark.parametrize("name", IN_PLACE)
def test_in_place_form_keeps_its_tensors_facts(name):
    assert "tensors" in _C.ir.effects(name)["writes"]
    for inputs, result in accepted_inputs(name):
        assert (result.dtype, result.shape) == (inputs[0].dtype, inputs[0].shape)


@pytest.mark.parametrize("name", [name for name in ROWS if ROWS[name][1]])
@pytest.mark.parametrize("layer", [nn.Linear(9, 20), nn.Conv2d(3, 20, 1)], ids=["linear", "convolution"])
def test_epilogues(name, layer):
    operator = getattr(torch.ops.aten, name.removeprefix("aten::")).default
    bounds = (-1, 2) if "clamp" in name else ()
    module, x = Lambda(lambda self, x: operator(self.layer(x), *bounds), layer=layer), torch.randn(2, 3, 5, 9) * 9
    program = frozen(module, x)
    assert not check(program, module, x)
    assert str(program.graph_for(x)).count("ts::fused") == 1


@pytest.mark.parametrize("tracks", [(True, False), (False, True), (True, True)], ids=str)
def test_a_second_pass_raises_where_eagers_does(chain, tracks):
    def passes_twice(function):
        operands = [torch.rand(5).double().requires_grad_(on) for on in tracks]
        (result,) = function(*operands, torch.arange(5) % 2 == 0, torch.tensor(2.0))
        try:
            return result.requires_grad and [result.sum().backward() for _ in range(2)]
        except RuntimeError as error:
            return "a second time" in str(error)

    def differs(name):
        def between_negations(aten, a, b, mask, single):
            return [aten.neg(call(aten, name, aten.neg(a), aten.neg(b), mask, single))]

        program = chain(between_negations)
        return passes_twice(program) != passes_twice(program.eager)

    # In the IR these mean Python's `x * 2` and `x / 2`, which save the number. PyTorch's overloads do not.
    assert {*filter(differs, DIFFERENTIABLE)} <= {"aten::div.Scalar", "aten::mul.Scalar"}
