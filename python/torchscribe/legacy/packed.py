"""The quantised tensors and packed weights of an archive. PyTorch's operators pack them, from their saved states."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

_OPERATORS = torch.ops.quantized
CODES = {torch.qint8: torch.int8, torch.quint8: torch.uint8, torch.qint32: torch.int32}
SCHEMES = tuple(f"torch.per_{name}" for name in ("tensor_affine", "channel_affine", "channel_affine_float_qparams"))
PACKERS = frozenset(
    f"quantized::{name}"
    for name in (
        *("linear_prepack", "linear_prepack_fp16", "embedding_bag_prepack"),
        *(f"conv{kind}{rank}d_prepack" for kind in ("", "_transpose") for rank in (1, 2, 3)),
    )
)


def tensor(storage: torch.Tensor, dtype: torch.dtype, offset: int, sizes: Any, strides: Any, scheme: Any) -> Any:
    codes = storage.view(CODES[dtype]).as_strided(sizes, strides, offset)
    if scheme[0].name == SCHEMES[0]:
        return torch._make_per_tensor_quantized_tensor(codes, *scheme[1:])
    scales, zero_points, axis = scheme[1:]
    if not torch.as_tensor(scales).shape == torch.as_tensor(zero_points).shape == (codes.shape[axis],):
        raise ValueError("a quantised tensor does not have a scale and a zero point for each channel")
    return torch._make_per_channel_quantized_tensor(codes, scales, zero_points, axis)


def _linear(weight: torch.Tensor, bias: Any) -> Any:
    return (_OPERATORS.linear_prepack if weight.is_quantized else _OPERATORS.linear_prepack_fp16)(weight, bias)


def _convolution(*state: Any) -> Any:
    match state:
        case "2", [numbers, weight], [bias]:
            rank, *sizes, groups, is_transposed = numbers.tolist()
        case 3, [rank, *sizes, groups, is_transposed], [_, weight, bias]:
            pass
        case weight, bias, strides, paddings, dilations, group_count:
            rank, groups, is_transposed = len(strides), int(group_count), 0
            sizes = [*map(int, (*strides, *paddings, *dilations)), *[0] * rank]
        case _:
            raise ValueError("a packed convolution is in no known form")
    if rank not in (2, 3) or len(sizes) != 4 * rank or is_transposed not in (0, 1):
        raise ValueError("a packed convolution has the wrong settings")
    stride, padding, dilation, extra = (sizes[start : start + rank] for start in range(0, 4 * rank, rank))
    pack = getattr(_OPERATORS, f"conv{'_transpose' * is_transposed}{rank}d_prepack")
    return pack(weight, bias, stride, padding, *[extra] * is_transposed, dilation, groups)


def _cell(form: str, biases: Any, _: Any, flags: Any, matrices: Any) -> Any:
    if form == "quantized_fp16":
        return _OPERATORS.make_quantized_cell_params_fp16(*matrices)
    if form != "quantized_dynamic":
        raise ValueError(f"a recurrent cell of the form `{form!s:.40}` is not supported")
    return _OPERATORS.make_quantized_cell_params_dynamic(*matrices, *biases, any(flags))


CLASSES: dict[str, Callable[..., Any]] = {
    "quantized.LinearPackedParamsBase": _linear,
    "quantized.Conv2dPackedParamsBase": _convolution,
    "quantized.Conv3dPackedParamsBase": _convolution,
    "quantized.EmbeddingPackedParamsBase": lambda _, tensors, *__: _OPERATORS.embedding_bag_prepack(*tensors),
    "rnn.CellParamsBase": _cell,
}
