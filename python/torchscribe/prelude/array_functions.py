"""NumPy's functions and operators on `arrays.Array`: those that schedulers and the arithmetic of sizes use."""

from __future__ import annotations

import math
from typing import Any

import torch

from .arrays import Array, alike, as_array, flip, floating, promoted, result, tensor_of
from .primitives import past_limit, torch_dtype

STANDS_IN_PARTLY_FOR = "NumPy"
FUNCTIONS: dict[str, Any] = {"flip": flip}  # by NumPy's names


def _named(*names: str, methods: tuple[str, ...] = ()) -> Any:
    def declare(function: Any) -> Any:
        FUNCTIONS.update(dict.fromkeys(names, function))
        for name in methods:
            setattr(Array, name, function)
        return function

    return declare


def _as_real(x: torch.Tensor) -> torch.Tensor:
    return x if x.is_floating_point() else x.to(torch.float64)


def _divide(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return _as_real(a) / _as_real(b)


def _power(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    if not b.is_floating_point() and (b < 0).any():
        raise ValueError("an integer cannot be raised to a negative power")
    return a**b


def _binary(name: str, operation: Any, operator: str = "", has_sides: bool = True) -> None:
    @_named(name, methods=(f"__{operator}__",) if operator else ())
    def apply(x1: Any, x2: Any, /) -> Any:
        if x2 is None or isinstance(x2, str):
            return NotImplemented
        a, b = alike(x1, x2)
        return result(operation(a, b))

    def reflected(x2: Any, x1: Any) -> Any:
        return apply(x1, x2)

    def in_place(x1: Array, x2: Any) -> Any:
        made = apply(x1, x2)
        if x1._is_scalar:
            return made
        if not torch.can_cast(made._tensor.dtype, x1._tensor.dtype):
            raise TypeError("the result cannot be cast to the array's dtype")
        x1._memory().copy_(made._tensor)
        return x1

    if operator and has_sides:
        setattr(Array, f"__r{operator}__", reflected)
        setattr(Array, f"__i{operator}__", in_place)


_binary("add", torch.add, "add")
_binary("subtract", torch.sub, "sub")
_binary("multiply", torch.mul, "mul")
_binary("divide", _divide, "truediv")
_binary("floor_divide", torch.floor_divide, "floordiv")
_binary("remainder", torch.remainder, "mod")
_binary("power", _power, "pow")
_binary("matmul", torch.matmul, "matmul")
_binary("bitwise_and", torch.bitwise_and, "and")
_binary("bitwise_or", torch.bitwise_or, "or")
for _name in ("maximum", "minimum", "logical_and", "logical_or"):
    _binary(_name, getattr(torch, _name))
_RELATIONS = {
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}
for _name, _operator in _RELATIONS.items():
    _binary(_name, getattr(torch, _operator), _operator, has_sides=False)


def _unary(name: str, operation: Any, gives_floats: bool = False, method: str = "") -> None:
    @_named(name, methods=(method,) if method else ())
    def apply(x: Any, /) -> Any:
        tensor = tensor_of(x)
        return result(operation(tensor.to(floating(tensor.dtype)) if gives_floats else tensor))


for _name in "sqrt exp expm1 log log1p log2 log10 sin cos tan tanh arctan arcsin arccos".split():
    _unary(_name, getattr(torch, _name), gives_floats=True)
for _name in "floor ceil trunc sign square isnan isinf isfinite logical_not".split():
    _unary(_name, getattr(torch, _name))
_unary("rint", torch.round, gives_floats=True)
_unary("fabs", torch.abs, gives_floats=True)
_unary("absolute", torch.abs, method="__abs__")
_unary("negative", torch.neg, method="__neg__")
_unary("invert", torch.bitwise_not, method="__invert__")
_unary("round", torch.round, method="round")
_unary("around", torch.round)


def _reduction(name: str, operation: Any) -> None:
    @_named(name, methods=(name,))
    def apply(a: Any, axis: Any = None) -> Any:
        tensor = tensor_of(a)
        return result(operation(tensor.flatten(), 0) if axis is None else operation(tensor, axis))


for _name in "sum prod cumsum cumprod argmax argmin".split():
    _reduction(_name, getattr(torch, _name))
_reduction("std", lambda x, axis: _as_real(x).std(axis, correction=0))
_reduction("var", lambda x, axis: _as_real(x).var(axis, correction=0))
_reduction("max", torch.amax)
_reduction("min", torch.amin)
_reduction("all", lambda x, axis: x.bool().all(axis))
_reduction("any", lambda x, axis: x.bool().any(axis))
_reduction("mean", lambda x, axis: _as_real(x).mean(axis))


def _cast(tensor: torch.Tensor, dtype: Any) -> torch.Tensor:
    return tensor if dtype is None else tensor.to(torch_dtype(dtype))


def _scalar_class(name: str) -> None:
    _named(name)(lambda value: result(tensor_of(value).to(getattr(torch, name), copy=True)))


for _name in ("float32", "float64", "int32", "int64"):
    _scalar_class(_name)


@_named("array")
def array(object: Any, dtype: Any = None) -> Array:
    return Array(_cast(tensor_of(object), dtype).clone())


@_named("asarray")
def asarray(a: Any, dtype: Any = None) -> Array:
    source = as_array(a)
    return Array(_cast(source._tensor, dtype), False, source)


@_named("zeros")
def zeros(shape: Any, dtype: Any = float) -> Array:
    return Array(torch.zeros(shape, dtype=torch_dtype(dtype), device="cpu"))


@_named("ones")
def ones(shape: Any, dtype: Any = float) -> Array:
    return Array(torch.ones(shape, dtype=torch_dtype(dtype), device="cpu"))


@_named("arange")
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Array:
    """NumPy steps by the distance between its first two values, in their own dtype."""
    bounds = promoted([tensor_of(one) for one in ((0, start, step) if stop is None else (start, stop, step))])
    count = max(0, math.ceil(float(bounds[1] - bounds[0]) / float(bounds[2])))
    first, second = _cast(bounds[0], dtype), _cast(bounds[0] + bounds[2], dtype)
    return Array(first + torch.arange(count, dtype=first.dtype, device="cpu") * (second - first))


@_named("linspace")
def linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, *, dtype: Any = None) -> Array:
    if num < 0:
        raise ValueError("the number of samples must not be negative")
    first, last = (_as_real(one).reshape(()) for one in alike(start, stop))
    values = torch.arange(num, dtype=first.dtype, device="cpu") * ((last - first) / max(int(num) - endpoint, 1)) + first
    if endpoint and num > 1:
        values[-1] = last
    return Array(_cast(values if dtype is None or torch_dtype(dtype).is_floating_point else values.floor(), dtype))


@_named("concatenate")
def concatenate(arrays: Any, axis: int = 0) -> Array:
    return Array(torch.cat(promoted([tensor_of(one) for one in arrays]), axis))


@_named("repeat", methods=("repeat",))
def repeat(a: Any, repeats: int) -> Array:
    return Array(tensor_of(a).flatten().repeat_interleave(int(repeats)))


@_named("tile")
def tile(A: Any, reps: Any) -> Array:
    return Array(tensor_of(A).tile(reps if isinstance(reps, (tuple, list)) else (reps,)))


@_named("clip", methods=("clip",))
def clip(a: Any, min: Any = None, max: Any = None) -> Any:
    raised = result(tensor_of(a).clone()) if min is None else FUNCTIONS["maximum"](a, min)
    return raised if max is None else FUNCTIONS["minimum"](raised, max)


@_named("stack")
def stack(arrays: Any, axis: int = 0) -> Array:
    return Array(torch.stack(promoted([tensor_of(one) for one in arrays]), axis))


@_named("append")
def append(arr: Any, values: Any) -> Array:
    return concatenate([as_array(arr).flatten(), as_array(values).flatten()])


@_named("diff")
def diff(a: Any) -> Array:
    return Array(tensor_of(a).diff())


@_named("sort")
def sort(a: Any, axis: int = -1) -> Array:
    return Array(tensor_of(a).sort(axis).values)


@_named("unique")
def unique(ar: Any, return_index: bool = False) -> Any:
    values, places = tensor_of(ar).flatten().sort(stable=True)
    is_first = torch.ones_like(values, dtype=torch.bool)
    is_first[1:] = (values[1:] != values[:-1]) & ~values[:-1].isnan()
    return (Array(values[is_first]), Array(places[is_first])) if return_index else Array(values[is_first])


@_named("zeros_like")
def zeros_like(a: Any) -> Array:
    return Array(torch.zeros_like(tensor_of(a)))


@_named("ones_like")
def ones_like(a: Any) -> Array:
    return Array(torch.ones_like(tensor_of(a)))


@_named("nonzero", methods=("nonzero",))
def nonzero(a: Any) -> Any:
    tensor = tensor_of(a)
    if tensor.dim() != 1:
        past_limit("a compiled program finds the nonzero places of a NumPy vector only")
    return (Array(tensor.nonzero().flatten()),)


@_named("where")
def where(condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return nonzero(condition)
    x, y = alike(*choices)
    return Array(torch.where(tensor_of(condition).bool(), x, y))


@_named("interp")
def interp(x: Any, xp: Any, fp: Any) -> Array:
    at, places, values = (tensor_of(one).to(torch.float64) for one in (x, xp, fp))
    left = (torch.searchsorted(places, at, right=True) - 1).clamp(0, len(places) - 2)
    slope = (values[left + 1] - values[left]) / (places[left + 1] - places[left])
    between = torch.where(at == places[left], values[left], slope * (at - places[left]) + values[left])
    return result(torch.where(at < places[0], values[0], torch.where(at >= places[-1], values[-1], between)))


def on_tensors(function: Any, *operands: Any, **options: Any) -> torch.Tensor:
    """NumPy lets a tensor among the operands wrap the result, and it has no bools for that."""
    tensor = function(*[as_array(one) if isinstance(one, torch.Tensor) else one for one in operands], **options)._tensor
    return tensor.to(torch.uint8) if tensor.dtype == torch.bool else tensor


def call_method(name: str, subject: Any, *arguments: Any, **keywords: Any) -> Any:
    """Of a static array or scalar, with other arguments that are not."""
    held = result(tensor_of(subject)) if type(subject).__name__ != "ndarray" else as_array(subject)
    return getattr(held, name)(*arguments, **keywords)


def adopt(static: Any) -> Array:
    return Array(tensor_of(static))
