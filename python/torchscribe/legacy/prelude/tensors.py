"""What TorchScript does with tensors and devices that is not an operator of the dispatcher."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...prelude.primitives import is_known
from ..intrinsics import decode, encode, innermost_kind
from .containers import List
from .table import Real, Scalar, builtin, family

_DTYPES = {"bool": torch.bool, "int": torch.int64, "float": torch.float64, "complex": torch.complex128}
_CONVOLUTIONS = {1: torch.conv1d, 2: torch.conv2d, 3: torch.conv3d}


@family("device data grad requires_grad itemsize is_cpu is_cuda is_meta is_mps is_xpu is_xla", spelt="prim::{}")
@family("nbytes is_mkldnn is_nested is_quantized is_sparse is_sparse_csr", spelt="prim::{}")
@family("is_leaf")
def attribute(name: str, tensor: Tensor) -> Any:
    return getattr(tensor, name)


@family("dim numel element_size storage_offset is_contiguous cpu cuda item get_device")
@family("item", spelt="ScalarImplicit")
def method(name: str, tensor: Tensor) -> Any:
    return getattr(tensor, name)()


@builtin("prim::is_ipu", "prim::is_maia", "prim::is_mtia", "prim::is_vulkan")
def is_on_other_device(tensor: Tensor) -> bool:
    return False


@family("dtype layout", spelt="prim::{}")
def coded_attribute(name: str, tensor: Tensor) -> int:
    return encode(getattr(tensor, name))


@family("size stride", of=Tensor)
@family("size stride", of=Tensor, spelt="sym_{}")
def extents(method: Any, tensor: Tensor, dim: int | None = None) -> Any:
    return list(method(tensor)) if dim is None else method(tensor, dim)


@builtin("is_contiguous")
def is_contiguous(tensor: Tensor, memory_format: int) -> bool:
    return tensor.is_contiguous(memory_format=decode(memory_format, "MemoryFormat"))


@builtin("to")
def to_device(
    tensor: Tensor,
    device: torch.device | None,
    dtype: int | None = None,
    non_blocking: bool = False,
    copy: bool = False,
) -> Tensor:
    return tensor.to(device=device, dtype=decode(dtype, "ScalarType"), non_blocking=non_blocking, copy=copy)


@builtin("to")
def to_no_dtype(tensor: Tensor, dtype: None, non_blocking: bool, copy: bool = False) -> Tensor:
    return to_itself(tensor, non_blocking, copy)


@builtin("to")
def to_itself(tensor: Tensor, non_blocking: bool = False, copy: bool = False) -> Tensor:
    return tensor.clone() if copy else tensor


@builtin("copy_")
def copy_number(tensor: Tensor, value: Real) -> Tensor:
    return tensor.fill_(value)


@builtin("prim::NumToTensor")
def from_number(number: Scalar) -> Tensor:
    return torch.scalar_tensor(number, dtype=_DTYPES[type(number).__name__])


@builtin("tensor", "as_tensor", "_list_to_tensor")
def from_data(
    data: Scalar | List, *, dtype: int | None = None, device: torch.device | None = None, requires_grad: bool = False
) -> Tensor:
    wanted = decode(dtype, "ScalarType")
    if wanted is None and (kind := innermost_kind(data)) in ("bool", "int"):
        wanted = _DTYPES[kind]
    return torch.tensor(data, dtype=wanted, device=device, requires_grad=requires_grad)


@builtin("as_tensor")
def as_tensor(data: Tensor, *, dtype: int | None = None, device: torch.device | None = None) -> Tensor:
    return to_device(data, device, dtype)


@builtin("_tensor_to_list")
def to_ints(tensor: Tensor) -> List:
    return [int(item) for item in tensor]


@builtin("_pack_sequence")
def pack_sequence(data: Tensor, batch_sizes: Tensor, order: Tensor | None, inverse: Tensor | None) -> Any:
    return data, batch_sizes, order, inverse


@builtin("_convolution")
def convolution(
    tensor: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: List,
    padding: List,
    dilation: List,
    transposed: bool,
    output_padding: List,
    groups: int,
    *backend_flags: Any,
) -> Tensor:
    """The tracer records the innermost operator, and the passes know the one that models call."""
    if transposed or not is_known(stride) or len(stride) not in _CONVOLUTIONS:
        return torch.convolution(tensor, weight, bias, stride, padding, dilation, transposed, output_padding, groups)
    return _CONVOLUTIONS[len(stride)](tensor, weight, bias, stride, padding, dilation, groups)


@builtin("__interpolate", "__upsample")
def interpolate(
    tensor: Tensor,
    size: int | List | None = None,
    scale_factor: Real | List | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    return functional.interpolate(tensor, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)


@builtin("__upsample_nearest")
def upsample_nearest(tensor: Tensor, size: int | List | None = None, scale_factor: int | None = None) -> Tensor:
    return interpolate(tensor, size, scale_factor)


@builtin("__upsample_bilinear")
def upsample_bilinear(tensor: Tensor, size: int | List | None = None, scale_factor: int | List | None = None) -> Tensor:
    return interpolate(tensor, size, scale_factor, "bilinear", True)


@family("zero_ fill_ embedding_renorm_", of=torch, spelt="_no_grad_{}")
def write_without_grad(function: Any, tensor: Tensor, *values: Any) -> Tensor:
    with torch.no_grad():
        return function(tensor, *values)


@family("uniform_ normal_", of=Tensor, spelt="_no_grad_{}")
def draw_without_grad(draw: Any, tensor: Tensor, a: Any, b: Any, generator: Any = None) -> Tensor:
    with torch.no_grad():
        return draw(tensor, a, b, generator=generator)


@builtin("grad")
def gradients(
    outputs: List,
    inputs: List,
    grad_outputs: List | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool = False,
) -> List:
    return list(
        torch.autograd.grad(outputs, inputs, grad_outputs, retain_graph, create_graph, allow_unused=allow_unused)
    )


@builtin("backward")
def backward(
    outputs: Tensor | List,
    given: Tensor | List | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
) -> None:
    torch.autograd.backward(outputs, given, retain_graph, create_graph)


@builtin("device")
def make_device(name: str, index: int | None = None) -> torch.device:
    return torch.device(name) if index is None else torch.device(name, index)


@family("type index", spelt="prim::{}")
def device_attribute(name: str, device: torch.device) -> Any:
    return getattr(device, name)


@builtin("Generator")
def make_generator(*, device: torch.device | str | None = None, seed: int | None = None) -> Any:
    generator = torch.Generator("cpu" if device is None else device)
    return generator if seed is None else generator.manual_seed(seed)


@builtin("manual_seed")
def seed_all(seed: int) -> None:
    torch.manual_seed(seed)


@builtin("manual_seed")
def seed_one(generator: torch.Generator, seed: int) -> Any:
    return generator.manual_seed(seed)
