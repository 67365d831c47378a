"""Functions of `torch` that are neither an operator nor compiled from their own source."""

from __future__ import annotations

from typing import Any

import torch

from ..frontend.model.registry import replaces
from .arrays import as_array
from .containers import rows
from .primitives import from_data, unsupported

_Tensor: Any = torch._C.TensorBase
_LEGACY_TYPES = {
    cls.dtype: cls for cls in vars(torch).values() if type(cls).__name__ == "tensortype" and cls.__module__ == "torch"
}
_LEGACY_NAMES = {dtype: cls.__name__ for dtype, cls in _LEGACY_TYPES.items()}
_LEGACY_DTYPES = {name: dtype for dtype, name in _LEGACY_NAMES.items()}


@replaces(torch.tensor)
def tensor(
    data: Any, *, dtype: Any = None, device: Any = None, requires_grad: bool = False, pin_memory: bool = False
) -> Any:
    made = from_data(data, dtype, device, True)
    made = made.pin_memory() if pin_memory else made
    return made.requires_grad_() if requires_grad else made


@replaces(torch.from_numpy)
def from_numpy(array: Any) -> Any:
    return from_data(array, None, "cpu", False)


@replaces(torch.as_tensor)
def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Any:
    return from_data(data, dtype, device, False)


@replaces(_Tensor.new_tensor)
def new_tensor(
    model: torch.Tensor, data: Any, dtype: Any = None, device: Any = None, requires_grad: bool = False
) -> Any:
    dtype, device = model.dtype if dtype is None else dtype, model.device if device is None else device
    return tensor(data, dtype=dtype, device=device, requires_grad=requires_grad)


def _legacy_constructor(cls: Any, dtype: Any) -> None:
    @replaces(cls)
    def construct(*arguments: Any) -> Any:
        return torch.empty(0, dtype=dtype, device="cpu").new(*arguments)


for _dtype, _cls in (*_LEGACY_TYPES.items(), (None, torch.Tensor)):
    _legacy_constructor(_cls, _dtype)


@replaces(torch.autograd.Variable)
def variable(data: torch.Tensor, requires_grad: bool = False) -> torch.Tensor:
    return data.detach().requires_grad_() if requires_grad else data.detach()


@replaces(torch._C._nn._parse_to)
def parse_to(*arguments: Any, **named: Any) -> Any:
    if arguments and isinstance(arguments[0], torch.Tensor):
        arguments = arguments[0].device, arguments[0].dtype, *arguments[1:]
    elif arguments and isinstance(arguments[0], torch.dtype):
        arguments = None, *arguments
    return _conversion(*arguments, **named)


def _conversion(device: Any = None, dtype: Any = None, non_blocking: bool = False, *, memory_format: Any = None) -> Any:
    if dtype is not None and not isinstance(dtype, torch.dtype):
        unsupported("this dtype must be a `torch.dtype`")
    return None if device is None else torch.device(device), dtype, non_blocking, memory_format


@replaces(torch._C._group_tensors_by_device_and_dtype)
def group_tensors(columns: Any, with_indices: bool = False) -> Any:
    """By the tensors of the first list. The others are as long, or empty."""
    if not columns or not columns[0] or any(len(column) not in (0, len(columns[0])) for column in columns):
        raise RuntimeError("the lists of tensors must have one length, and the first must not be empty")
    groups: dict[Any, Any] = {}
    for index, first in enumerate(columns[0]):
        if (first.device, first.dtype) not in groups:
            groups[first.device, first.dtype] = [[] for _ in columns], []
        lists, indices = groups[first.device, first.dtype]
        for place, column in enumerate(columns):
            if column:
                lists[place].append(column[index])
        if with_indices:
            indices.append(index)
    return groups


@replaces(_Tensor.type)
def legacy_type(subject: torch.Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    if dtype is None:
        return ("torch.cuda." if subject.is_cuda else "torch.") + _LEGACY_NAMES[subject.dtype]
    if isinstance(dtype, torch.dtype):
        return subject.to(dtype, non_blocking)
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    return subject.to("cuda" if ".cuda." in name else "cpu", _LEGACY_DTYPES[name.rpartition(".")[2]], non_blocking)


@replaces(torch.Tensor.__iter__)
def iterate(subject: torch.Tensor) -> Any:
    return iter(rows(subject))


def byte_count(subject: torch.Tensor) -> int:
    return subject.numel() * subject.element_size()


@replaces(_Tensor.get_device, torch.get_device)
def device_number(input: torch.Tensor) -> int:
    index = input.device.index
    return -1 if index is None else index


@replaces(torch.cond)
def cond(pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()) -> Any:
    return true_fn(*operands) if pred else false_fn(*operands)


@replaces("torch._higher_order_ops.while_loop.while_loop")
def while_loop(cond_fn: Any, body_fn: Any, carried_inputs: Any) -> Any:
    carried = tuple(carried_inputs)
    while cond_fn(*carried):
        carried = tuple(body_fn(*carried))
    return carried


@replaces(torch.is_tensor)
def is_tensor(obj: Any) -> bool:
    return isinstance(obj, torch.Tensor)


@replaces(torch._check_with)
def check_with(error_type: Any, cond: Any, message: Any) -> None:
    if not isinstance(cond, bool):
        raise TypeError("the condition must be a bool")
    if not cond:
        raise error_type(
            "a checked condition does not hold" if message is None else message() if callable(message) else message
        )


replaces(torch.sym_int)(int)
replaces(torch.sym_float)(float)


def _symbolic_extreme(function: Any, choose: Any) -> None:
    @replaces(function)
    def extreme(a: Any, b: Any) -> Any:
        return float(choose(a, b)) if isinstance(a, float) or isinstance(b, float) else choose(a, b)


_symbolic_extreme(torch.sym_max, max)
_symbolic_extreme(torch.sym_min, min)


@replaces(_Tensor.numpy)
def to_numpy(subject: torch.Tensor, *, force: bool = False) -> Any:
    return as_array(subject.detach().cpu() if force else subject)


@replaces("torch._decomp.decompositions._upsample_linear_vec")
def upsample_linear(image: Any, *arguments: Any) -> Any:
    """`interpolate` calls this on a GPU under the deterministic flag. It is too general to compile.

    The operators give the same result, but their backward raises under that flag.
    """
    operators: Any = torch._C._nn
    return (operators.upsample_bilinear2d if image.dim() == 4 else operators.upsample_trilinear3d)(image, *arguments)


@replaces(torch.nn.RNNBase.flatten_parameters)
def flatten_parameters(self: torch.nn.RNNBase) -> None:
    """Eager moves the weights side by side for cuDNN, which changes no result."""
