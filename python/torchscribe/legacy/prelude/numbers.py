"""Numbers. They follow C where that differs from Python: a float operation gives inf or nan instead of raising."""

from __future__ import annotations

import builtins
import enum
import math
import operator
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ..intrinsics import deferred
from .table import Real, Scalar, builtin, family

_INF, _NAN = math.inf, math.nan
_LARGEST_LOG = math.log(torch.finfo(torch.float64).max)
_Ordered: TypeAlias = Scalar | str | torch.device | enum.Enum


@family("add sub mul __and__ __or__ __xor__", of=operator)
def arithmetic(function: Any, a: Scalar, b: Scalar) -> Any:
    return function(a, b)


@family("eq ne lt le gt ge", of=operator)
def compare(function: Any, a: _Ordered, b: _Ordered) -> Any:
    return function(a, b)


@family("__lshift__ __rshift__", of=operator)
def shift(function: Any, a: int, b: int) -> int:
    return function(a, b & 63)


@builtin("__not__")
def negation(a: bool) -> bool:
    return not a


@builtin("neg")
def negative(a: Scalar) -> Any:
    return -a


@builtin("prim::abs")
def absolute(a: Scalar | Tensor) -> Any:
    return abs(a)


@builtin("div")
def divide(a: Scalar, b: Scalar) -> Any:
    if isinstance(a, complex) or isinstance(b, complex):
        return a / b
    a, b = float(a), float(b)
    return a / b if b != 0 else a * math.copysign(_INF, b)


@builtin("floordiv")
def floor_divide(a: Real, b: Real) -> Any:
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    quotient = divide(a, b)
    return quotient // 1 if math.isfinite(quotient) else quotient


@builtin("__round_to_zero_floordiv")
def truncating_divide(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


@builtin("fmod")
def fmod(a: Real, b: Real) -> float:
    return _NAN if b == 0 or math.isinf(a) else math.fmod(a, b)


@builtin("mathremainder")
def nearest_remainder(a: Real, b: Real) -> float:
    return _NAN if b == 0 or math.isinf(a) else math.remainder(a, b)


@builtin("remainder")
def remainder(a: Real, b: Real) -> Any:
    return a % b if isinstance(a, int) and isinstance(b, int) else fmod(b + fmod(a, b), b)


@builtin("divmod")
def quotient_and_remainder(a: Real, b: Real) -> Any:
    if b == 0:
        raise ZeroDivisionError("divmod() by zero")
    quotient = floor_divide(a, b)
    return quotient, a - quotient * b


@builtin("pow")
def power(a: Scalar, b: Scalar) -> Any:
    """A float even of two ints."""
    if isinstance(a, complex) or isinstance(b, complex):
        return a**b
    a, b = float(a), float(b)
    if a == 0 and b < 0:
        return 1 / a  # which raises, as in TorchScript
    if a < 0 and math.isfinite(a) and math.isfinite(b) and b % 1 != 0:
        return _NAN
    if a != 0 and b * math.log(abs(a)) > _LARGEST_LOG:
        return -_INF if a < 0 and b % 2 == 1 else _INF
    return math.pow(a, b)


@family("min max", of=builtins, spelt="prim::{}")
def extreme(function: Any, a: Real, b: Real) -> Any:
    return function(a, b) if isinstance(a, int) and isinstance(b, int) else function(float(b), float(a))


@builtin("round")
def nearest(a: Real) -> float:
    return round(float(a), 0)


@builtin("gcd")
def gcd(a: int, b: int) -> int:
    return math.gcd(a, b)


@builtin("factorial")
def factorial(a: int) -> int:
    return math.factorial(deferred(a))


@builtin("ldexp")
def ldexp(a: float, exponent: int) -> float:
    return math.ldexp(a, exponent)


@builtin("polar")
def polar(length: Real, angle: Real) -> complex:
    return complex(length * math.cos(angle), length * math.sin(angle))


@builtin("angle")
def angle(a: Scalar) -> float:
    return math.atan2(complex(a).imag, complex(a).real)


@family("floor ceil fabs atan asinh tanh erf erfc degrees radians modf frexp isnan isinf isfinite", of=math)
def total(function: Any, a: Real) -> Any:
    """For a function of `math` that raises for no float."""
    return function(a)


@family("atan2 copysign", of=math)
def total_of_two(function: Any, a: Real, b: Real) -> Any:
    return function(a, b)


def _partial(name: str, low: float, high: float, at_ends: tuple[Any, Any], beyond: tuple[float, float]) -> Any:
    """For one that Python defines between two bounds. `at_ends` has None where it is defined at the bound too."""
    function = getattr(math, name)
    (at_low, at_high), (below, above) = at_ends, beyond

    @builtin(name)
    def apply(a: Real) -> float:
        a = float(a)
        if a < low:
            return below
        if a > high:
            return above
        if at_low is not None and a == low:
            return at_low
        return at_high if at_high is not None and a == high else function(a)

    return apply


_DEFINED, _UNDEFINED, _LARGEST = (None, None), (_NAN, _NAN), torch.finfo(torch.float64).max
_log = _partial("log", 0, _INF, (-_INF, None), _UNDEFINED)
_partial("log10", 0, _INF, (-_INF, None), _UNDEFINED)
_partial("log1p", -1, _INF, (-_INF, None), _UNDEFINED)
_partial("sqrt", 0, _INF, _DEFINED, _UNDEFINED)
_partial("acosh", 1, _INF, _DEFINED, _UNDEFINED)
_partial("atanh", -1, 1, (-_INF, _INF), _UNDEFINED)
_partial("sinh", -math.asinh(_LARGEST), math.asinh(_LARGEST), (-_INF, _INF), (-_INF, _INF))
_partial("cosh", -math.acosh(_LARGEST), math.acosh(_LARGEST), (_INF, _INF), (_INF, _INF))
for _name in ("exp", "expm1"):
    _partial(_name, -_INF, _LARGEST_LOG, _DEFINED, (_NAN, _INF))
for _name in ("asin", "acos"):
    _partial(_name, -1, 1, _DEFINED, _UNDEFINED)
for _name in ("sin", "cos", "tan"):
    _partial(_name, -_LARGEST, _LARGEST, _DEFINED, _UNDEFINED)


@builtin("log")
def log_in_base(a: Real, base: Real) -> float:
    return divide(_log(a), _log(base))


def _is_pole(a: float) -> bool:
    return a <= 0 and (a == -_INF or a % 1 == 0)


@builtin("lgamma")
def log_gamma(a: Real) -> float:
    return _INF if _is_pole(a) or a > 2.55e305 else math.lgamma(a)


@builtin("gamma")
def gamma(a: Real) -> float:
    if _is_pole(a):
        return math.copysign(_INF, a) if a == 0 else _NAN
    return _INF if a > 171.6243769563027 else math.gamma(a)


@family("sqrt exp log log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh isnan isinf isfinite", of=torch)
def through_tensor(function: Any, a: complex) -> Any:
    """The interpreter has no functions of complex numbers, and the dispatcher has them all."""
    return function(torch.tensor(a, dtype=torch.complex128)).item()


@builtin("Int", "IntImplicit")
def as_int(a: bool | int | float | str | Tensor) -> int:
    return int(a)


@builtin("Float", "FloatImplicit")
def as_float(a: bool | int | float | str | Tensor) -> float:
    return float(a)


@builtin("Bool")
def as_bool(a: bool | int | float | Tensor) -> bool:
    return bool(a)


@builtin("Complex", "ComplexImplicit")
def as_complex(real: Scalar | Tensor, imag: Scalar | Tensor | None = None) -> complex:
    return complex(real) if imag is None else complex(float(real), float(imag))  # type: ignore[arg-type]


@builtin("__range_length")
def range_length(start: int, stop: int, step: int) -> int:
    return len(range(start, stop, step))


@builtin("__derive_index")
def range_item(index: int, start: int, step: int) -> int:
    return start + index * step
