"""Tensor subclasses that have no elements of their own, and keep them in other tensors."""

from __future__ import annotations

from typing import Any

import torch


def is_wrapper(value: Any) -> bool:
    return (
        issubclass(type(value), torch.Tensor) and hasattr(type(value), "__tensor_flatten__") and not value.requires_grad
    )


def parts(name: str, wrapper: Any) -> dict[str, torch.Tensor]:
    return {f"{name}_{part}": getattr(wrapper, part) for part in wrapper.__tensor_flatten__()[0]}
