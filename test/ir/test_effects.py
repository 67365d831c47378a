"""What the operator table says about operators whose schemas say too little."""

import pytest
import torch

from torchscribe._C import IrError, ir


def test_grad_mode_operators_read_and_write_the_modes():
    assert ir.effects("aten::is_grad_enabled")["reads"] == {"modes"}
    assert ir.effects("aten::is_grad_enabled")["writes"] == set()
    assert ir.effects("aten::set_grad_enabled")["writes"] == {"modes"}


@pytest.mark.parametrize("name", ["aten::sin", "aten::view", "aten::zeros", "tensor::view_index", "tensor::from_data"])
def test_whatever_makes_a_tensor_reads_the_modes(name):
    assert "modes" in ir.effects(name)["reads"]


@pytest.mark.parametrize(
    "name", ["batch_norm", "native_batch_norm", "instance_norm", "_batch_norm_impl_index", "batch_norm_update_stats"]
)
def test_hidden_write(name):
    assert "tensors" in ir.effects(f"aten::{name}")["writes"]


@pytest.mark.parametrize(
    "name",
    ["dropout", "type_as", "_unsafe_view", "unsafe_split.Tensor", "broadcast_tensors", "atleast_2d", "einsum"]
    + ["meshgrid", "conj_physical", "sum_to_size", "to_dense", "lift", "dequantize.self", "contiguous", "to.dtype"],
)
def test_hidden_alias(name):
    assert ir.effects(f"aten::{name}")["operands"] != "read"


@pytest.mark.parametrize(
    "name", ["rand", "normal_", "rrelu", "alpha_dropout", "scaled_dot_product_attention", "lstm.input", "multinomial"]
)
def test_random_draw(name):
    assert "random" in ir.effects(f"aten::{name}")["writes"]


@pytest.mark.parametrize(
    "name", ["embedding", "gather", "one_hot", "nll_loss", "linalg_cholesky", "floor_divide", "div.Tensor_mode"]
)
def test_check_of_contents(name):
    assert ir.effects(f"aten::{name}")["raises"] == "on values"


def test_operator_of_another_library_is_a_barrier_and_can_be_withdrawn():
    library = torch.library.Library("effects_test", "DEF")
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: x * 2, "CPU")
    assert ir.effects("effects_test::twice") == ir.effects("ts::host_call")
    twice = ir.load("func @f(%x: Tensor) { %y: Tensor = effects_test::twice(x=%x) return %y }").methods()["f"]
    assert twice(torch.tensor(3)) == 6

    library._destroy()
    with pytest.raises(RuntimeError, match="removed or redefined"):
        twice(torch.tensor(3))
    with pytest.raises(IrError, match="load that library first"):
        ir.effects("effects_test::twice")
