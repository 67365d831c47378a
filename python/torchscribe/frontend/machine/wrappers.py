"""A module's tensors of a subclass. The program holds the plain tensors that they consist of."""

from __future__ import annotations

from typing import Any

import torch

from ..._boxes import is_subclassed


def is_wrapper(value: Any) -> bool:
    """Whether it has no elements of its own, and keeps them in other tensors."""
    cls = type(value)
    is_compound = issubclass(cls, torch.Tensor) and hasattr(cls, "__tensor_flatten__") and not is_subclassed(cls)
    return is_compound and not value.requires_grad


def requires_grad(tensor: Any) -> bool:
    with torch._C.DisableTorchFunctionSubclass():
        return tensor.requires_grad


def parts(name: str, value: Any) -> dict[str, torch.Tensor]:
    names = value.__tensor_flatten__()[0] if is_wrapper(value) else ()
    return {f"{name}_{part}": getattr(value, part) for part in names}
