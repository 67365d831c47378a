"""What stands in for the callables that are not compiled from their own source."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)


class Intrinsic:
    """A callable modelled by a function of the evaluator and the call's arguments."""

    def __init__(self, handler: Callable[..., Any], takes_spreads: bool = False) -> None:
        self.handler, self.takes_spreads = handler, takes_spreads

    def __call__(self, *arguments: Any) -> Any:
        raise RuntimeError("this function exists only in compiled code")


_HASHABLE = (
    types.FunctionType,
    types.BuiltinFunctionType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    type(functools.cache(len)),
    type,
)
_by_object: dict[Any, Any] = {}
_by_name: dict[str, dict[str, Any]] = {}
STAND_INS: dict[type, dict[str, Any]] = {}
MANAGERS: dict[type, type] = {}  # for a class of values that `with` accepts, the prelude class that it makes of one
GETTERS: dict[Any, Callable[..., Any]] = {}
SETTERS: dict[Any, Callable[..., Any]] = {}
TENSOR_OPERATORS: dict[str, Callable[..., Any]] = {}  # by Python's name for the operator, such as "add" or "lt"
FAMILIES: list[Callable[..., Any]] = []  # each gives what to call in place of a callable of its kind, or None


def register(targets: tuple[Any, ...], replacement: Any) -> None:
    """A target is a callable, or "module.qualname" for one that is slow to import or not in every version."""
    for target in targets:
        if isinstance(target, str):
            _by_name.setdefault(target.rpartition(".")[2], {})[target] = replacement
        else:
            _by_object[target] = replacement


def replacement_for(function: Any) -> Any:
    if not issubclass(type(function), _HASHABLE):
        return None
    found = _by_object.get(function)
    if found is None and (named := _by_name.get(getattr(function, "__name__", ""))):
        return named.get(f"{getattr(function, '__module__', '')}.{function.__qualname__}")
    return found


def intrinsic(*targets: Any, takes_spreads: bool = False) -> Callable[[F], F]:
    def declare(handler: F) -> F:
        register(targets, Intrinsic(handler, takes_spreads))
        return handler

    return declare


def replaces(*targets: Any) -> Callable[[F], F]:
    """Declares a prelude function that is compiled wherever one of `targets` is called."""

    def declare(function: F) -> F:
        register(targets, function)
        return function

    return declare


def stands_in_for(*classes: type) -> Callable[[C], C]:
    """Declares a prelude class whose methods take the place of those of `classes`. Instances keep their class."""

    def declare(stand_in: C) -> C:
        methods = {name: value for name, value in vars(stand_in).items() if callable(value)}
        STAND_INS.update(dict.fromkeys(classes, methods))
        return stand_in

    return declare


def methods(name: str, *classes: type) -> list[Any]:
    """The descriptors of one method, in each of the classes that define it."""
    return [vars(cls)[name] for cls in classes if vars(cls).get(name) is not None]
