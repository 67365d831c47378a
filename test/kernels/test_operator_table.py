"""Walks the table of pointwise operators, and checks each column of each row against eager. A new row needs no more."""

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


def call(aten, name, a, b, mask, single):
    """Calls the operator with arguments that its schema suggests."""
    packet, _, overload = name.removeprefix("aten::").partition(".")
    arguments = {}
    for one in torch._C._get_schema(f"aten::{packet}", overload).arguments:
        if "Tensor" in str(one.type):
            arguments[one.name] = {"self": a, "condition": mask, "mask": mask, "value": single}.get(one.name, b)
        elif not one.has_default_value() or one.name in ("min", "max"):
            arguments[one.name] = SETTINGS.get(one.name, 2)
    first = [arguments.pop(key) for key in ("condition", "self") if key in arguments]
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
        program.check(*inputs, rtol=2e-6, atol=1e-6)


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
