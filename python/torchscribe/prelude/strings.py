"""How objects and containers show themselves, and `print`."""

from __future__ import annotations

import sys
from typing import Any

from ..frontend.model.registry import replaces
from .primitives import unsupported, write


def format_object(value: Any, spec: str) -> str:
    if spec:
        raise TypeError(f"unsupported format string passed to {type(value).__name__}.__format__")
    return str(value)


def show_exception(error: BaseException, is_repr: bool) -> str:
    if is_repr:
        return f"{type(error).__name__}({', '.join([repr(part) for part in error.args])})"
    if len(error.args) != 1:
        return str(error.args) if error.args else ""
    return repr(error.args[0]) if isinstance(error, KeyError) else str(error.args[0])


def show_container(container: Any) -> str:
    if isinstance(container, dict):
        return "{" + ", ".join([f"{key!r}: {value!r}" for key, value in container.items()]) + "}"
    inside = ", ".join([repr(item) for item in container])
    return f"[{inside}]" if isinstance(container, list) else f"({inside}{',' if len(container) == 1 else ''})"


@replaces(print)
def print_values(*values: Any, sep: Any = None, end: Any = None, file: Any = None, flush: bool = False) -> None:
    if file is not None and file is not sys.stdout:
        unsupported("compiled code can print to standard output only")
    write((" " if sep is None else sep).join([str(value) for value in values]) + ("\n" if end is None else end))


def count_up_to(numbers: tuple[int, ...], number: int, low: int, high: int) -> int:
    """How many of `numbers[low:high]`, which are in order, are at most `number`."""
    first = low
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if numbers[middle] <= number else (low, middle)
    return low - first
