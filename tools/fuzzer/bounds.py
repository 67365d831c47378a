"""Runs a network in float64, and works out for each element how far rounding may move its float32 value.

A sum may be off by a small share of the size of its own terms, and by what their errors come to. So an element whose
terms are all zero, or small integers, has to be exact, and a large value elsewhere in the tensor excuses nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

SHARE = 2.0**-16  # what a float32 sum of 256 terms can lose
_TINY, _HUGE = 1e-36, 1e38  # beyond these float32 underflows, or overflows in some order of summing

_MOVES = {"transpose", "unflatten", "flatten", "cat", "stack", "chunk", "unbind", "flip", "mT", "__getitem__"}
_MOVES |= {"interpolate", "max_pool2d", "clone"}
_SUMS = {"sum", "mean", "avg_pool2d", "adaptive_avg_pool2d"}
_PRODUCTS = {"linear", "conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d", "matmul", "mul"}
_EXACT = {"relu", "relu6", "clamp", "abs"}
_CURVES = {"sigmoid", "tanh", "exp", "rsqrt", "reciprocal", "leaky_relu"}
# Each of these is a product of x with a factor whose error is absolute.
_GATES = {"gelu", "silu", "hardswish"}


class Bounds(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._errors = WeakIdKeyDictionary()
        self.may_overflow = False  # float32 then gives an infinity or not by the order of its sums

    def error(self, value: Any) -> Any:
        return self._errors.get(value, torch.zeros_like(value)) if isinstance(value, torch.Tensor) else 0

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = {name: value for name, value in (kwargs or {}).items() if name != "inplace"}
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__.removeprefix("_max")
        if name in _COMPOSITES:
            with self:
                return _COMPOSITES[name](*args, **kwargs)
        result = function(*args, **kwargs)
        if any(isinstance(one, torch.Tensor) and one.is_floating_point() for one in tree_leaves(result)):
            errors = self._bound(name, lambda *operands: function(*operands, **kwargs), args, result)
            for value, error in zip(tree_leaves(result), tree_leaves(errors), strict=True):
                is_huge = value.isfinite() & ((value.abs() > _HUGE) | (error.isfinite() & (error > _HUGE * SHARE)))
                self.may_overflow |= bool(is_huge.any())
                self._errors[value] = error.nan_to_num(math.inf, math.inf).masked_fill(is_huge, math.inf)
        return result

    def _bound(self, name: str, apply: Callable[..., Any], args: Any, result: Any) -> Any:
        if name in _MOVES:
            return apply(*tree_map_only(torch.Tensor, self.error, args))
        if name in ("zeros", "new_zeros"):
            return torch.zeros_like(result)
        x, *rest = args
        error = self.error(x)
        if name == "masked_fill":
            return apply(error, rest[0], 0)
        if name in _SUMS:
            return apply(error, *rest) + _rounding(apply(x.abs(), *rest), name == "sum" and _is_whole(x, error))
        if name in ("add", "sub"):
            other = torch.as_tensor(rest[0])
            is_whole = _is_whole(x, error) and _is_whole(other, self.error(rest[0]))
            return error + self.error(rest[0]) + _rounding(x.abs() + other.abs(), is_whole)
        if name == "div":  # by a number
            is_exact = (error == 0) & (result == result.round())
            return error / abs(rest[0]) + _rounding(result.abs(), False).masked_fill(is_exact, 0)
        if name in _PRODUCTS:
            return self._product(apply, x, torch.as_tensor(rest[0], dtype=x.dtype), rest[1:])
        moved = torch.maximum((apply(x + error, *rest) - result).abs(), (apply(x - error, *rest) - result).abs())
        if name in _EXACT:
            return error if name == "abs" else moved
        if name in _GATES:  # not monotonic, with a slope of at most 1.5
            return 1.5 * error + _rounding(x.abs(), False)
        if name == "hardsigmoid":
            return moved + SHARE
        if name in _CURVES:
            is_across_a_pole = (error >= x.abs()) & (name in ("rsqrt", "reciprocal"))
            floor = _TINY * (name in ("sigmoid", "exp"))
            return (moved + _rounding(result.abs(), False) + floor).masked_fill(is_across_a_pole, math.inf)
        raise NotImplementedError(f"there is no bound for `{name}`")

    def _product(self, apply: Callable[..., Any], a: Any, b: Any, rest: list[Any]) -> Any:
        bias = rest[0] if rest else None
        first, second = self.error(a), self.error(b)
        terms = apply(a.abs(), b.abs(), *([bias if bias is None else bias.abs(), *rest[1:]] if rest else ()))
        plain = [None, *rest[1:]] if rest else ()
        inherited = apply(first, b.abs() + second, *plain) + apply(a.abs(), second, *plain)
        is_whole = _is_whole(a, first) and _is_whole(b, second) and (bias is None or _is_whole(bias, 0))
        return inherited + _rounding(terms, is_whole)


def _is_whole(value: torch.Tensor, error: Any) -> bool:
    return bool(((value == value.round()) & (error == 0)).all())


def _rounding(terms: torch.Tensor, is_whole: bool) -> torch.Tensor:
    is_exact = (terms == 0) | (terms < 2**24) & is_whole
    return (terms * SHARE + _TINY).masked_fill(is_exact, 0)


def _softmax(x: Any, dim: int, **options: Any) -> Any:
    with torch._C.DisableTorchFunction():
        largest = x.amax(dim, keepdim=True)  # any shift is right, so this one has no error
    powers = (x - largest).exp()
    return powers * powers.sum(dim, keepdim=True).reciprocal()


def _attention(q: Any, k: Any, v: Any, mask: Any = None, is_causal: bool = False, scale: float | None = None) -> Any:
    scores = q @ k.mT * (q.size(-1) ** -0.5 if scale is None else scale)
    mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril() if is_causal else mask
    with torch._C.DisableTorchFunction():
        negligible = scores.nan_to_num(0, 0, 0).min().item() * 2 - 1e5 if mask is not None else 0
    return (scores if mask is None else scores.masked_fill(~mask, min(negligible, -1e5))).softmax(-1) @ v


def _self_attention(x: Any, k: Any, v: Any, width: int, heads: int, *weights: Any, **options: Any) -> Any:
    parts = F.linear(x.transpose(0, 1), *weights[:2]).chunk(3, -1)
    mixed = _attention(*(part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts))
    return F.linear(mixed.transpose(1, 2).flatten(2), *weights[6:8]).transpose(0, 1), None


def _rms_norm(x: Any, shape: Any, weight: Any, eps: float) -> Any:
    return x * ((x * x).sum(-1, keepdim=True) / x.size(-1) + eps).rsqrt() * weight


def _layer_norm(x: Any, shape: Any, weight: Any, bias: Any, eps: float) -> Any:
    return _rms_norm(x - x.mean(-1, keepdim=True), shape, weight, eps) + bias


def _batch_norm(x: Any, mean: Any, variance: Any, weight: Any, bias: Any, eps: float, **options: Any) -> Any:
    along = (slice(None), *[None] * (x.dim() - 2))
    factor = (weight * (variance + eps).rsqrt())[along]
    return x * factor - mean[along] * factor + bias[along]


def _lstm_step(given: Any, held: Any, state: Any) -> Any:
    admit, keep, fresh, show = (given + held).chunk(4, -1)
    memory = keep.sigmoid() * state[1] + admit.sigmoid() * fresh.tanh()
    return show.sigmoid() * memory.tanh(), memory


def _gru_step(given: Any, held: Any, state: Any) -> Any:
    reset, keep, _ = (given + held).chunk(3, -1)
    fresh = (given.chunk(3, -1)[2] + reset.sigmoid() * held.chunk(3, -1)[2]).tanh()
    return ((state[0] - fresh) * keep.sigmoid() + fresh,)


def _recurrence(step: Callable[..., Any]) -> Callable[..., Any]:
    """One layer, batch first, from a state of zeros."""

    def run(x: Any, start: Any, weights: Any, has_bias: bool, *options: Any) -> Any:
        results, count = [], 4 if has_bias else 2
        for direction in range(len(weights) // count):
            first, second, *biases = weights[direction * count :][:count]
            state, outputs = [x.new_zeros(x.size(0), second.size(1))] * 2, []
            for item in x.unbind(1)[:: 1 - 2 * direction]:
                state = step(F.linear(item, first, *biases[:1]), F.linear(state[0], second, *biases[1:]), state)
                outputs.append(state[0])
            results.append(torch.stack(outputs[:: 1 - 2 * direction], 1))
        return torch.cat(results, -1), None, None

    return run


_COMPOSITES: dict[str, Callable[..., Any]] = {
    "softmax": _softmax,
    "scaled_dot_product_attention": _attention,
    "multi_head_attention_forward": _self_attention,
    "rms_norm": _rms_norm,
    "layer_norm": _layer_norm,
    "batch_norm": _batch_norm,
    "lstm": _recurrence(_lstm_step),
    "gru": _recurrence(_gru_step),
    "rnn_tanh": _recurrence(lambda given, held, state: ((given + held).tanh(),)),
    "rnn_relu": _recurrence(lambda given, held, state: ((given + held).relu(),)),
}


def strays(
    got: torch.Tensor, eager: torch.Tensor, exact: torch.Tensor, error: torch.Tensor, may_overflow: bool
) -> torch.Tensor:
    """The elements that are neither eager's nor what rounding can make of the exact value."""
    is_eagers = (got == eager) | (got.isnan() & eager.isnan())
    is_near = (got == exact) | (((got - exact).abs() <= error) & error.isfinite())
    # With no bound, a value that is not finite must still reach just the elements that it reaches in eager.
    is_unbounded = error.isinf() & (may_overflow | (got.isfinite() & eager.isfinite()))
    return ~(is_eagers | is_near | is_unbounded)
