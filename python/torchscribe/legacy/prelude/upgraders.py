"""Operators that meant something else in older versions of the format."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..intrinsics import decode
from .containers import List
from .table import Scalar, builtin, family


def _rounding(*operands: Any) -> str | None:
    """Division truncated unless something was a float."""
    for operand in operands:
        if operand.is_floating_point() if isinstance(operand, Tensor) else isinstance(operand, float):
            return None
    return "trunc"


@builtin("div", until=3)
def divide(a: Tensor, b: Tensor | Scalar, *, out: Tensor | None = None) -> Tensor:
    mode = _rounding(a, b, out)
    return torch.div(a, b, out=out) if mode is None else torch.div(a, b, rounding_mode=mode, out=out)


@builtin("div_", until=3)
def divide_in_place(a: Tensor, b: Tensor | Scalar) -> Tensor:
    mode = _rounding(a, b)
    return a.div_(b) if mode is None else a.div_(b, rounding_mode=mode)


@builtin("full", until=4)
def full(
    size: List,
    value: Scalar,
    *,
    dtype: None = None,
    layout: int | None = None,
    device: torch.device | None = None,
    pin_memory: bool | None = None,
) -> Tensor:
    """With no dtype, it gave floats whatever the value."""
    return torch.full(size, float(value), layout=decode(layout, "Layout"), device=device, pin_memory=pin_memory)  # type: ignore[arg-type]


@family("linspace", of=torch, until=7)
@family("logspace", of=torch, until=8)
def spaced(function: Any, start: Scalar, end: Scalar, steps: None = None, *base: Any, **options: Any) -> Tensor:
    for key, kind in (("dtype", "ScalarType"), ("layout", "Layout")):
        if key in options:
            options[key] = decode(options[key], kind)
    return function(start, end, 100, *base, **options)
