"""The packed weights of `torch.ao`'s modules. A program holds their codes, and packs them at its first call."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from ..machine import residual
from ..machine.evaluator import Evaluator
from ..model import types as t
from ..model.values import Value


class _Made(NamedTuple):
    """By an operator, from plain data or from other such things."""

    op: str
    operands: tuple[Any, ...]


def class_name(packed: Any) -> str:
    return packed._type().qualified_name()


def _weight(ev: Evaluator, weight: torch.Tensor) -> _Made:
    if weight.dtype not in (torch.qint8, torch.quint8):
        raise ev.error(f"a weight that is quantised to {weight.dtype} is not supported")
    if weight.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
        parts: tuple[Any, ...] = weight.q_scale(), weight.q_zero_point()
        return _Made("aten::_make_per_tensor_quantized_tensor", (weight.int_repr(), *parts))
    # These may point into the packed object, without keeping it alive.
    parts = (
        weight.q_per_channel_scales().clone(),
        weight.q_per_channel_zero_points().clone(),
        weight.q_per_channel_axis(),
    )
    return _Made("aten::_make_per_channel_quantized_tensor", (weight.int_repr(), *parts))


def _recipe(ev: Evaluator, packed: Any) -> _Made:
    kind = class_name(packed).removeprefix("__torch__.torch.classes.")
    if kind == "quantized.LinearPackedParamsBase":
        weight, bias = torch.ops.quantized.linear_unpack(packed)
        if not weight.is_quantized:
            return _Made("quantized::linear_prepack_fp16", (weight, bias))
        return _Made("quantized::linear_prepack", (_weight(ev, weight), bias))
    if kind in ("quantized.Conv2dPackedParamsBase", "quantized.Conv3dPackedParamsBase"):
        weight, bias = packed.unpack()
        sizes = packed.stride(), packed.padding(), *[packed.output_padding()] * packed.transpose(), packed.dilation()
        name = f"quantized::conv{'_transpose' * packed.transpose()}{weight.dim() - 2}d_prepack"
        return _Made(name, (_weight(ev, weight), bias, *map(tuple, sizes), packed.groups()))
    if kind == "quantized.EmbeddingPackedParamsBase":
        return _Made("quantized::embedding_bag_prepack", (_weight(ev, packed.unpack()),))
    if kind == "rnn.CellParamsBase":
        form, biases, _, flags, matrices = packed.__getstate__()[0]
        if form in ("quantized_dynamic", "quantized_fp16"):
            operands = *(_recipe(ev, matrix) for matrix in matrices), *biases, *map(bool, flags)
            return _Made(f"quantized::make_quantized_cell_params_{form.removeprefix('quantized_')}", operands)
    raise ev.error(f"a `{kind}` is an object of a C++ class, which compiled code cannot hold")


def _make(ev: Evaluator, part: Any) -> Value:
    if type(part) is not _Made:
        return part.detach() if isinstance(part, torch.Tensor) and part.requires_grad else part
    gives = t.TENSOR if part.op.startswith("aten::") else t.OPAQUE
    operands = [_make(ev, operand) for operand in part.operands]
    return ev.emit(part.op, *operands, gives=gives, errors=residual.OPERATOR_ERRORS)


def load(ev: Evaluator, packed: Any) -> Value:
    key = t.Identity(packed)
    if key not in ev.state.recipes:
        ev.state.recipes[key] = _recipe(ev, packed)

    def pack() -> Value:
        made = _make(ev, ev.state.recipes[key])
        ev.state.store_private(ev, key, made)
        return made

    return ev.split(ev.state.private(ev, key, None, t.NONE + t.OPAQUE), lambda kept: pack() if kept is None else kept)
