"""NumPy's arrays and scalars that depend on the inputs. Each is a tensor on the CPU, with NumPy's rules for dtypes."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from .._boxes import Box
from .primitives import from_data, is_known, past_limit, torch_dtype, unsupported

STANDS_IN_PARTLY_FOR = "NumPy"
DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
_FLOAT_FOR_BYTES = {1: torch.float16, 2: torch.float32, 4: torch.float64, 8: torch.float64}


def _require(condition: Any, what: str) -> None:
    if not condition:
        past_limit(f"a compiled program cannot {what}")


class Array(Box, real=("numpy.ndarray", "numpy.generic")):
    def __init__(self, tensor: torch.Tensor, is_scalar: Any = False, base: Array | None = None) -> None:
        self._tensor, self._is_scalar = tensor, is_scalar
        # Shared with its views. No tensor runs backwards, so a reversed view is a copy, and then none may be written.
        self._is_writable: list[bool] = [True] if base is None else base._is_writable
        self._is_reversed: bool = base is not None and base._is_reversed

    @classmethod
    def _of(cls, real: Any) -> Array:
        if real.dtype.name not in DTYPES:
            raise TypeError(f"a compiled program cannot hold a NumPy value of {real.dtype}")
        is_scalar = type(real).__name__ != "ndarray"
        is_shared = not is_scalar and real.flags.writeable and real.dtype.isnative and min(real.strides, default=0) >= 0
        copied = real if is_shared else importlib.import_module("numpy").array(real, real.dtype.name, order="C")
        made = cls(torch.from_numpy(copied), is_scalar)
        made._is_writable[0] = is_shared or is_scalar
        return made

    def _real(self) -> Any:
        return self._tensor.numpy()[()] if self._is_scalar else self._tensor.numpy()

    def _as_number(self) -> Any:
        """What PyTorch and `math` take it for."""
        _require(self._is_scalar, "use a NumPy array where a number or a tensor is expected")
        return self._tensor.item()

    def _is_instance(self, cls: Any) -> Any:
        if (cls.__module__, cls.__name__) == ("numpy", "ndarray"):
            return not self._is_scalar
        if cls is float:
            return self._is_scalar and self._tensor.dtype == torch.float64
        if cls.__module__ in ("numpy", "numbers", "collections.abc", "typing"):
            unsupported("this test of a NumPy value is not supported")
        return cls is object

    def _memory(self) -> torch.Tensor:
        if is_known(self._is_reversed) and self._is_reversed:
            unsupported("a NumPy array that has been reversed must be copied before it is written or shared")
        _require(self._is_writable[0], "write or share a NumPy array that is reversed or read-only")
        return self._tensor

    shape = property(lambda self: tuple(self._tensor.shape))
    ndim = property(lambda self: self._tensor.dim())
    dtype = property(lambda self: Dtype(self._tensor.dtype))
    T = property(lambda self: Array(self._tensor.permute(list(range(self.ndim))[::-1]), self._is_scalar, self))
    size = property(lambda self: self._tensor.numel())

    def item(self) -> Any:
        return self._tensor.item()

    def tolist(self) -> Any:
        return self._tensor.tolist()

    def copy(self) -> Array:
        return Array(self._tensor.clone(), self._is_scalar)

    def astype(self, dtype: Any) -> Array:
        return Array(self._tensor.to(torch_dtype(dtype), copy=True), self._is_scalar)

    def reshape(self, *sizes: Any) -> Array:
        return Array(self._tensor.reshape(*sizes), False, self)

    def squeeze(self) -> Array:
        return Array(self._tensor.squeeze(), self._is_scalar, self)

    def flatten(self) -> Array:
        return Array(self._tensor.flatten().clone())

    def __len__(self) -> int:
        return len(self._tensor)

    def __iter__(self) -> Any:
        for index in range(len(self)):
            yield self[index]

    def __getitem__(self, key: Any) -> Array:
        if isinstance(key, slice) and key.step == -1 and key.start is None and key.stop is None:
            return flip(self, 0)
        found = self._tensor[_index(key)]
        if isinstance(key, (slice, type(None))) or key is Ellipsis:
            return Array(found, False, self)
        if not isinstance(key, (int, tuple)) and not (type(key) is Array and key._is_scalar):
            return result(found.clone())
        is_element = found.dim() == 0
        return Array(found.clone() if is_element else found, is_element, self)

    def __setitem__(self, key: Any, value: Any) -> None:
        _require(not self._is_scalar, "assign to a NumPy scalar")
        self._memory()[_index(key)] = tensor_of(value).to(self._tensor.dtype, copy=True)

    def __bool__(self) -> bool:
        if self._tensor.numel() != 1:
            raise ValueError("only an array of one element has a truth value")
        return bool(self._tensor)

    def __int__(self) -> int:
        return int(self._tensor.item())

    def __float__(self) -> float:
        return float(self._tensor.item())

    def __index__(self) -> int:
        if self._tensor.dim() or self._tensor.dtype == torch.bool:
            raise TypeError("only an integer scalar can be an index")
        return self._tensor.__index__()

    def __round__(self) -> int:
        return round(self._as_number())

    def __format__(self, spec: str) -> str:
        _require(self._tensor.dtype in (torch.float64, torch.int64, torch.bool), "show a NumPy value of this dtype")
        return format(self._as_number(), spec)

    def __str__(self) -> str:
        return format(self, "")

    def __repr__(self) -> str:
        return unsupported("the `repr` of a NumPy value is not supported")

    def __hash__(self) -> int:
        return unsupported("a NumPy value that depends on the inputs cannot be a key")


class Dtype:
    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype

    def __eq__(self, other: Any) -> bool:
        return self._dtype == torch_dtype(other)


def _index(key: Any) -> Any:
    parts = key if isinstance(key, tuple) else (key,)
    is_advanced = [not isinstance(part, (int, slice, type(None), type(...))) for part in parts]
    if any(is_advanced) and len(parts) > 1:  # NumPy and PyTorch order the dimensions differently
        unsupported("a NumPy array can be indexed by an array only alone")
    return tensor_of(key) if is_advanced == [True] else key


def result(tensor: torch.Tensor) -> Array:
    return Array(tensor, tensor.dim() == 0)


def is_weak(value: Any) -> bool:
    """A Python number takes the precision of the array that it meets."""
    return type(value) in (bool, int, float)


def tensor_of(value: Any) -> torch.Tensor:
    if type(value) is Array:
        return value._tensor
    if isinstance(value, torch.Tensor):
        if value.requires_grad:
            raise RuntimeError("a tensor that requires grad cannot become a NumPy array; detach it first")
        if not value.is_cpu or value.dtype == torch.bfloat16:
            raise TypeError("NumPy cannot hold a tensor of this device or dtype")
        _require(not value.is_complex(), "make a complex NumPy array")
        return value.detach()
    if type(value).__module__ == "numpy":
        return from_data(value, None, "cpu", True)
    if is_weak(value):
        return from_data(value, torch.float64 if type(value) is float else None, "cpu", True)
    _require(type(value) is not complex, "make a complex NumPy array")
    if not isinstance(value, (list, tuple, range)):
        unsupported("this cannot become a NumPy array")
    if not len(value):
        return torch.empty(0, dtype=torch.float64, device="cpu")
    return torch.stack(promoted([tensor_of(item) for item in value]))


def floating(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype.is_floating_point else _FLOAT_FOR_BYTES[dtype.itemsize]


def promoted(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    dtype = tensors[0].dtype
    for tensor in tensors[1:]:
        other = tensor.dtype
        if dtype.is_floating_point != other.is_floating_point:
            dtype, other = floating(dtype), floating(other)
        dtype = torch.promote_types(dtype, other)
    return [tensor.to(dtype) for tensor in tensors]


def alike(left: Any, right: Any) -> list[torch.Tensor]:
    if is_weak(left) == is_weak(right):
        return promoted([tensor_of(left), tensor_of(right)])
    if is_weak(left):
        return alike(right, left)[::-1]
    tensor = tensor_of(left)
    dtype = tensor.dtype
    if type(right) is float and not dtype.is_floating_point:
        dtype = torch.float64
    elif type(right) is int and dtype == torch.bool:
        dtype = torch.int64
    return [tensor.to(dtype), from_data(right, dtype, "cpu", True)]


def as_array(value: Any) -> Array:
    if type(value) is Array:
        return Array(value._tensor, False, value)
    made = Array(tensor_of(value))
    made._is_writable[0] = type(value).__module__ != "numpy"  # it is a copy of one from outside
    return made


def flip(m: Any, axis: Any = None) -> Array:
    source = as_array(m)
    view = Array(source._tensor.flip(list(range(source.ndim)) if axis is None else axis), False, source)
    view._is_reversed, view._is_writable[0] = True, False
    return view
