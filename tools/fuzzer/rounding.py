"""Tells rounding from a fault, by measuring how far eager's own result moves when its operators round differently."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_INEXACT = {"add", "sub", "mul", "div", "sum", "mean", "mm", "addmm", "exp", "sin", "cos", "tanh", "sigmoid"}
_INEXACT |= {"native_batch_norm", "native_layer_norm", "_softmax", "_log_softmax", "gelu"}
_DRAWS = 8
_MARGIN = 4
Facts = list[tuple[str, Any]]


class _OffByOneUlp(TorchDispatchMode):
    def __init__(self, seed: int) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        narrows = operator.overloadpacket.__name__ == "_to_copy" and result.itemsize == 2 < args[0].itemsize
        if narrows or operator.overloadpacket.__name__ in _INEXACT:
            values = result[0] if isinstance(result, tuple) else result  # a norm also gives its statistics
            if isinstance(values, torch.Tensor) and values.is_floating_point() and values.layout == torch.strided:
                ulps = torch.randint(-1, 2, values.shape, generator=self.generator).to(values.dtype)
                ulps *= torch.finfo(values.dtype).eps
                values.mul_(1 + ulps)
                if operator.overloadpacket.__name__ == "gelu":  # x (1 + erf) / 2, where erf's ulp is 2^-24 at -1
                    values.add_((args[0] * ulps / 4).masked_fill_(~(args[0].abs() < 6), 0))
        return result


def _distance(a: Any, b: Any) -> float:
    if type(a) is type(b) is float:
        a, b = torch.tensor(a, dtype=torch.float64), torch.tensor(b, dtype=torch.float64)
    if not (isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor) and (a.shape, a.dtype) == (b.shape, b.dtype)):
        return math.nan
    return float((a - b).masked_fill((a == b) | (a.isnan() & b.isnan()), 0).abs().nan_to_num(math.inf, math.inf).max())


def explains(found: str, want: Facts, got: Facts, observe_eager: Callable[[], Facts]) -> bool:
    """Whether the value that `found` names moves about as far in eager, when its results are off by an ulp."""
    if not (match := re.match(r"(.*?): (?:\S+ are not close!|expected \S+, saw)", found)):
        return False
    key = match[1]
    wanted, given = dict(want)[key], dict(got)[key]
    ours = _distance(wanted, given)
    for seed in range(_DRAWS):
        with _OffByOneUlp(seed):
            noisy = dict(observe_eager()).get(key)
        if key.startswith("result") and type(given) is type(noisy) is bool and given == noisy:
            return True
        moved = _distance(wanted, noisy)
        if ours <= _MARGIN * moved < math.inf or ours == moved == math.inf:  # in the second case an ulp moves its NaNs
            return True
    return False
