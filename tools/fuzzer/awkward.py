"""The inputs and weights that generated programs name."""

from __future__ import annotations

import math
from typing import Any

import torch


def data(kind: str, shape: tuple[int, ...]) -> torch.Tensor:
    x = torch.randn(shape)
    places = torch.randint(x.numel(), (int(torch.randint(1, 4, ())),))
    if kind in ("sparse", "few"):
        x *= torch.rand(shape) < (0.1 if kind == "sparse" else 0.01)
    elif kind == "positive":
        x.abs_()
    elif kind == "holed":
        x.relu_()[..., shape[-1] // 3 : -1] *= (torch.arange(shape[-2]) < shape[-2] // 3)[:, None]
    elif kind == "binary":
        x = (x > 0).float()
    elif kind == "steep":
        x = x.abs() * (torch.linspace(-1, 1, shape[-1]) * torch.rand(()) * 12).exp()
    elif kind == "flat":
        x.fill_(x.flatten()[0].item())
    elif kind == "huge":
        x.view(-1)[places] *= 10.0 ** torch.randint(2, 31, places.shape)
    elif kind == "spoilt":
        x.view(-1)[places] = torch.tensor([math.nan, math.inf, -math.inf])[torch.randint(3, places.shape)]
    return x


def operands(kind: str, rows: int, width: int, both: bool) -> tuple[Any, ...]:
    """Two matrices, positions of rows, and a number. Whole numbers meet kinks, ties and zeros."""
    x, y = torch.randn(2, rows, width, dtype=torch.float64).unbind()
    x = x.t().contiguous().t() if kind == "transposed" else x.round() if kind == "whole" else x.clone()
    y = y.round() if kind == "whole" else y.clone()
    return x.requires_grad_(), y.requires_grad_(both), torch.randint(rows, (rows,)), float(torch.rand(()))


@torch.no_grad()
def weigh(layer: Any, kind: str) -> Any:
    if getattr(layer, "running_var", None) is not None:
        layer.running_mean.normal_(), layer.running_var.uniform_(0.3, 2)
    for weight in layer.parameters():
        if weight.dim() == 1:
            weight.mul_(1 + torch.rand_like(weight))
        elif kind == "positive":
            weight.abs_()
        elif kind == "ones":
            weight.fill_(1)
        elif kind == "integers":
            weight.copy_(torch.randint_like(weight, -2, 3))
        elif kind == "pruned":
            weight.mul_(torch.rand_like(weight) < torch.rand(()))
        elif kind == "masked":  # as in a causal convolution
            weight.flatten(-2)[..., weight.flatten(-2).size(-1) // 2 + 1 :] = 0
        elif kind == "peaked":
            weight.copy_((torch.randn_like(weight) * 8).flatten(1).softmax(1).view_as(weight))
        elif kind == "scaled":
            weight.transpose(0, 1).mul_((torch.randn(weight.size(1), *[1] * (weight.dim() - 1)) * 2).exp())
    return layer
