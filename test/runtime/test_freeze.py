"""Module state, and freezing it, below the level of nn.Module."""

import contextlib
import io

import pytest
import torch

import torchscribe as ts
from torchscribe import _C

COUNTER = """
    func @f() {
      %calls: int = state::get(0)
      %step: int = state::get(1)
      %next: int = py::add(%calls, %step)
      state::set(0, %next)
      return %next
    }"""


def frozen_copies(*slots):
    frozen = _C.ir.load("", slots=list(slots)).freeze(False, "", set())
    return [frozen.slot(index) for index in range(len(slots))]


def test_stored_slots_stay_state_and_the_others_fold():
    original = _C.ir.load(COUNTER, slots=[0, 5])
    assert original.methods()["f"]() == 5
    frozen = original.freeze(False, "", set())
    assert [frozen.methods()["f"]() for _ in range(2)] == [10, 15]
    assert original.slot(0) == 5
    assert "py::add(%calls, 5)" in frozen.optimized_graph()
    assert frozen.graph() == original.graph()


def test_setting_a_folded_slot_takes_effect():
    frozen = _C.ir.load(COUNTER, slots=[0, 5]).freeze(False, "", set())
    assert frozen.methods()["f"]() == 5
    frozen.set_slot(1, 100)
    assert frozen.methods()["f"]() == 105


def test_training_flags_become_false():
    modules = [("Outer", [("inner", 1)], [("training", "training", 0), ("flag", "attribute", 1)], [])]
    modules += [("Inner", [], [("training", "training", 2)], [])]
    original = _C.build_program([], [], [True] * 3, [], modules)
    assert [original.freeze(False, "", set()).slot(index) for index in range(3)] == [False, True, False]
    assert original.slot(0) is True


def test_copy_keeps_ties_views_and_strides_and_shares_nothing_with_the_original():
    store = torch.arange(12.0).view(3, 4)
    tensors = [store, store, store.t()[1:], store[1].expand(5, 4), store.view(torch.int32), torch.empty(0, 2)]
    tensors += [torch.randn(2, dtype=torch.cfloat).conj()]
    copies = frozen_copies(*tensors)
    assert copies[0] is copies[1]
    copies[0].add_(1)
    assert store[0, 0] == 0
    store.add_(1)
    for copy, tensor in zip(copies, tensors):
        assert torch.equal(copy, tensor) and copy.dtype == tensor.dtype
        assert (copy.stride(), copy.storage_offset()) == (tensor.stride(), tensor.storage_offset())
        assert copy.is_conj() == tensor.is_conj()


def test_copy_keeps_containers_shared_and_handles_cycles_sparse_tensors_and_generators():
    sparse, generator = torch.eye(2).to_sparse(), torch.Generator().manual_seed(3)
    items = [sparse]
    items.append(items)
    first, second, generator_copy = frozen_copies(items, {"items": items}, generator)
    assert second["items"] is first and first[1] is first and first is not items
    assert first[0] is not sparse and torch.equal(first[0].to_dense(), torch.eye(2))
    assert torch.rand((), generator=generator_copy) == torch.rand((), generator=generator)


@pytest.mark.parametrize("ambient", [contextlib.nullcontext, torch.no_grad, torch.inference_mode])
def test_weights_stop_requiring_grad_but_inputs_get_gradients(ambient):
    weight = torch.nn.Parameter(torch.tensor(3.0))
    text = (
        "func @f(%x: Tensor) { %w: Tensor = state::get(0) %y: Tensor = aten::mul.Tensor(self=%x, other=%w) return %y }"
    )
    with ambient():
        frozen = _C.ir.load(text, slots=[weight]).freeze(False, "", set())
    assert weight.requires_grad and not frozen.slot(0).requires_grad and not frozen.slot(0).is_inference()
    x = torch.ones((), requires_grad=True)
    assert torch.autograd.grad(frozen.methods()["f"](x), x) == (3,)


def test_frozen_function_needs_no_slot_to_say_so():
    ts.save(ts.freeze(ts.script(lambda a, b: a @ b)), file := io.BytesIO())
    loaded = ts.load(io.BytesIO(file.getvalue()))
    assert "kernel(product)" in loaded.graph_for(torch.ones(3, 4), torch.ones(4, 5))
    with pytest.raises(IndexError):
        loaded._program.slot(0)
