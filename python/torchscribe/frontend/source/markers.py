"""The decorators with which users tell the compiler about a function. TorchScript's own are honoured too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


def _mark(function: F, marker: str) -> F:
    target: Any = function.fget if isinstance(function, property) else getattr(function, "__func__", function)
    target._torchscribe_marker = marker
    return function


def export(method: F) -> F:
    """Compiles this method of a module as well as `forward`. They share the module's state."""
    return _mark(method, "export")


def ignore(function: F) -> F:
    """Leaves this function to run in Python. Its result must fit its annotation, and the program cannot be saved."""
    return _mark(function, "ignore")


def unused(function: F) -> F:
    """Says that this function is not needed. If it cannot be compiled, calling it raises at run time."""
    return _mark(function, "unused")


def annotate(annotation: Any, value: T) -> T:
    """Gives `value`. The compiler works out the types of variables by itself."""
    return value


def marker_of(function: Any) -> str | None:
    attributes = getattr(function, "__dict__", None)
    if not attributes:
        return None
    modifier = attributes.get("_torchscript_modifier")
    if isinstance(modifier, str) and (word := modifier.split()[0]) in ("export", "ignore", "unused"):
        return attributes.get("_torchscribe_marker", "torch.jit.ignore" if word == "ignore" else word)
    return attributes.get("_torchscribe_marker")
