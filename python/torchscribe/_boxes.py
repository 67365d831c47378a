"""Objects that keep their data in C: NumPy's, `bytes`, and tensors of a subclass. A program holds each as an object
with attributes, and saved files have those attributes' names.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import torch
from torch.utils.weak import WeakIdKeyDictionary

PLAIN = "[tensor]"
"""The attribute that holds the elements of a subclass's instance, as a plain tensor."""
_plain_tensors = WeakIdKeyDictionary()
_T = TypeVar("_T")


def _by_class(function: Callable[[Any], _T]) -> Callable[[Any], _T]:
    return functools.lru_cache(maxsize=4096)(function)


class Box:
    """A class of the prelude that stands for the classes in `real`."""

    _by_real: ClassVar[dict[str, type[Box]]] = {}

    def __init_subclass__(cls, real: tuple[str, ...] = ()) -> None:
        Box._by_real.update(dict.fromkeys(real, cls))

    @classmethod
    def _of(cls, real: Any) -> Box:
        raise NotImplementedError

    def _real(self) -> Any:
        raise NotImplementedError


@_by_class
def box_for(cls: type) -> type[Box] | None:
    bases = cls.__mro__ if cls.__module__ == "numpy" else (cls,)  # a subclass elsewhere may have code of its own
    return next(filter(None, (Box._by_real.get(f"{base.__module__}.{base.__name__}") for base in bases)), None)


@_by_class
def overrides_torch(cls: type) -> bool:
    handler = getattr(cls, "__torch_function__", torch._C._disabled_torch_function_impl)
    return cls is not torch.Tensor and handler is not torch._C._disabled_torch_function_impl


@_by_class
def is_subclassed(cls: Any) -> bool:
    """Whether it is a tensor with elements of its own, and with Python code around each operator."""
    is_overriding = issubclass(cls, torch.Tensor) and overrides_torch(cls)
    return is_overriding and cls.__torch_dispatch__ is torch.Tensor.__torch_dispatch__


def hidden_attributes(obj: Any) -> dict[str, Any]:
    if box := box_for(type(obj)):
        return vars(box._of(obj))
    if not is_subclassed(type(obj)):
        return {}
    with torch._C.DisableTorchFunctionSubclass():
        return {PLAIN: obj.as_subclass(torch.Tensor)}


def lasting_plain(tensor: Any) -> torch.Tensor:
    """The same one each time, for a tensor that becomes part of a program."""
    if tensor not in _plain_tensors:
        with torch._C.DisableTorchFunctionSubclass():
            _plain_tensors[tensor] = tensor.detach()
    return _plain_tensors[tensor]


def unboxed(obj: Any) -> Any:
    """What an object that a program has made is in Python."""
    if isinstance(obj, Box):
        return obj._real()
    if not is_subclassed(type(obj)) or PLAIN not in vars(obj):
        return obj
    if "[whole]" not in vars(obj):
        whole = vars(obj)[PLAIN].as_subclass(type(obj))
        vars(whole).update({name: value for name, value in vars(obj).items() if name != PLAIN})
        vars(obj)["[whole]"] = whole
    return vars(obj)["[whole]"]
