"""Every source file of timm.models is a family."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import timm
import torch
from harness import Call

from .subjects import Family, Subject, Unfit, first_fit, parameter_limit, pictures, prepare

PARAMETER_LIMIT = 40_000_000


class _NoFilling(torch.overrides.TorchFunctionMode):
    """Skips in-place operators. Counting weights needs no values, and not every model builds on the meta device."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        if name.endswith("_") and not name.endswith("__"):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **(kwargs or {}))


def _smallest(family: str) -> str:
    best, limit = None, PARAMETER_LIMIT
    for member in timm.list_models(module=family, exclude_filters="test_*"):
        with contextlib.suppress(Exception), parameter_limit(limit), _NoFilling():
            size = sum(p.numel() for p in timm.create_model(member, num_classes=10).parameters())
            if size < limit:
                best, limit = member, size
    if best is None:
        raise Unfit(f"no member has fewer than {PARAMETER_LIMIT:,} parameters")
    return best


def _build(member: str) -> Subject:
    config = timm.get_pretrained_cfg(member) or timm.models.PretrainedCfg()

    def attempt(side: int, **options: Any) -> Subject:
        def inputs(batch: int, resized: bool) -> Call:
            return Call(pictures(batch, side + 32 * resized, side + 64 * resized))

        return prepare(timm.create_model(member, num_classes=10, **options), inputs, second_batch=1)

    small = [
        functools.partial(attempt, side, **({"img_size": side} if config.fixed_input_size else {}))
        for side in (64, 128)
    ]
    return first_fit([*small, functools.partial(attempt, config.input_size[-1])])


def families() -> list[Family]:
    return [Family(name, functools.partial(_smallest, name), _build) for name in timm.list_modules()]
