"""Methods and builtins of numbers that the interpreter has no primitive for."""

from __future__ import annotations

import math
import operator
from typing import Any

from ..frontend.model.registry import methods, replaces


@replaces(int.bit_length)
def bit_length(number: int) -> int:
    return len(f"{abs(number):b}") if number else 0


@replaces(int.bit_count)
def bit_count(number: int) -> int:
    return f"{abs(number):b}".count("1")


@replaces(*methods("is_integer", float, int))
def is_integer(number: float) -> bool:
    return math.isfinite(number) and number % 1 == 0


def _in_base(function: Any, spec: str) -> None:
    @replaces(function)
    def show(number: Any) -> str:
        return format(operator.index(number), spec)


_in_base(bin, "#b")
_in_base(oct, "#o")
_in_base(hex, "#x")
