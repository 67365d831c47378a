"""The C API, bound as another language would bind it: by the names and numbers of its ABI alone."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_double, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

import pytest
import torch
from torch import Tensor

import torchscribe as ts

PACKAGE = Path(ts.__file__).parent
HEADER = PACKAGE / "include/torchscribe/c_api.h"
LIBRARY = ctypes.CDLL(str(PACKAGE / "lib/libtorchscribe.so"))
LIBRARY.torchscribe_last_error.restype = LIBRARY.torchscribe_last_error_class.restype = c_char_p

INVALID_ARGUMENT, ARCHIVE_ERROR, PROGRAM_ERROR, CANCELLED = 1, 2, 3, 4
NONE, BOOL, INT, FLOAT, STRING, TENSOR, TUPLE, LIST, DICT, OTHER = range(10)
ENABLE_GRAD = ROW_MAJOR_ON_CPU = READ_ONLY = 1
Deleter = ctypes.CFUNCTYPE(None, c_void_p)


class Managed(ctypes.Structure):
    """DLManagedTensorVersioned, with its parts laid flat."""

    _fields_ = [
        *[("major", c_uint32), ("minor", c_uint32), ("context", c_void_p), ("deleter", Deleter), ("flags", c_uint64)],
        *[("data", c_void_p), ("device_type", c_int32), ("device_id", c_int32), ("ndim", c_int32), ("dtype", c_uint32)],
        *[("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)],
    ]


FLOAT32 = 2 | 32 << 8 | 1 << 16


class Failure(Exception):
    def __init__(self, status):
        super().__init__(LIBRARY.torchscribe_last_error().decode())
        self.status, self.python_class = status, LIBRARY.torchscribe_last_error_class().decode()


def do(name, *arguments):
    if status := getattr(LIBRARY, f"torchscribe_{name}")(*arguments):
        raise Failure(status)


def get(name, *arguments, gives=c_void_p):
    do(name, *arguments, byref(result := gives()))
    return result


def fails(status, text, action, *arguments, **keywords):
    with pytest.raises(Failure, match=text) as caught:
        action(*arguments, **keywords)
    assert caught.value.status == status
    return caught.value


def array(kind, items):
    return (kind * len(items))(*items)


class Lent:
    """A float tensor's memory, offered through DLPack. It counts the calls of its deleter."""

    alive = []

    def __init__(self, tensor, **changes):
        self.tensor, self.deletions = tensor, 0
        fields = {"major": 1, "data": tensor.data_ptr(), "device_type": 1, "ndim": tensor.dim(), "dtype": FLOAT32}
        fields |= {"shape": array(c_int64, tensor.shape), "strides": array(c_int64, tensor.stride())}
        self.managed = Managed(deleter=Deleter(self.count), **fields | changes)
        self.alive.append(self)

    def count(self, _):
        self.deletions += 1


def to_c(value):
    def handles(items):
        return array(c_void_p, [to_c(item) for item in items])

    match value:
        case c_void_p():
            return value
        case None:
            return get("new_none")
        case bool():
            return get("new_bool", c_int32(value))
        case int():
            return get("new_int", c_int64(value))
        case float():
            return get("new_float", c_double(value))
        case str():
            return get("new_string", value.encode(), c_size_t(len(value.encode())))
        case Tensor():
            return to_c(Lent(value))
        case Lent():
            return get("new_tensor", byref(value.managed))
        case dict():
            return get("new_dict", handles(value), handles(value.values()), c_size_t(len(value)))
    return get(f"new_{type(value).__name__}", handles(value), c_size_t(len(value)))


def tensor_from_c(handle, flags=0):
    """PyTorch's own reader takes the tensor, and runs its deleter in the end."""
    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
    return torch.from_dlpack(new_capsule(get("to_tensor", handle, flags), b"dltensor_versioned", None))


def from_c(handle):
    kind = get("kind", handle, gives=c_int32).value
    if kind in (TUPLE, LIST):
        length = get("length", handle, gives=c_size_t).value
        return (tuple if kind == TUPLE else list)(from_c(get("item", handle, c_size_t(i))) for i in range(length))
    if kind == STRING:
        do("to_string", handle, byref(text := c_void_p()), byref(size := c_size_t()))
        return ctypes.string_at(text, size.value).decode()
    return {
        NONE: lambda: None,
        BOOL: lambda: bool(get("to_bool", handle, gives=c_int32).value),
        INT: lambda: get("to_int", handle, gives=c_int64).value,
        FLOAT: lambda: get("to_float", handle, gives=c_double).value,
        TENSOR: lambda: tensor_from_c(handle),
        DICT: lambda: dict(from_c(get("entries", handle))),
        OTHER: lambda: handle,
    }[kind]()
