"""The table of builtins. A function's annotations say which operands it takes, and nothing else ever reaches it."""

from __future__ import annotations

import collections
import functools
import inspect
import math
import types
import typing
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
Real = int | float
Scalar = bool | int | float | complex


def _classes(annotation: Any) -> tuple[type, ...] | None:
    if annotation is Any:
        return None
    options = typing.get_args(annotation) if isinstance(annotation, types.UnionType) else (annotation or type(None),)
    return tuple(typing.get_origin(option) or option for option in options)


class Overload:
    def __init__(self, function: Any, until: float) -> None:
        self.function, self.until = function, until

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function, eval_str=True)

    @functools.cached_property
    def classes(self) -> dict[str, tuple[type, ...] | None]:
        """What each parameter takes, or None for anything. An `int` does not take a bool, nor a `float` an int."""
        return {name: _classes(parameter.annotation) for name, parameter in self.signature.parameters.items()}


_table: dict[str, list[Overload]] = collections.defaultdict(list)


def builtin(*names: str, until: float = math.inf) -> Callable[[F], F]:
    """Declares an overload. A name with no namespace is in `aten`. `until` is the last version that it applies to."""

    def declare(function: F) -> F:
        for name in names:
            _table[name if "::" in name else f"aten::{name}"].append(Overload(function, until))
        return function

    return declare


def family(names: str, of: Any = None, spelt: str = "{}", until: float = math.inf) -> Callable[[F], F]:
    """Declares an overload for each name. Its first parameter gets that attribute of `of`, or else the name."""

    def declare(function: F) -> F:
        for name in names.split():
            builtin(spelt.format(name), until=until)(types.MethodType(function, getattr(of, name) if of else name))
        return function

    return declare


def overloads_of(name: str, version: int) -> list[Overload]:
    """In the order in which they are tried, before those of the dispatcher."""
    return [overload for overload in _table.get(name, ()) if version <= overload.until]
