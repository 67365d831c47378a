"""Callables without Python source. Only those listed here as pure, or as frozen environment, run at compile time."""

from __future__ import annotations

import enum
import functools
import os
import re
import sys
import types
from collections.abc import Sequence
from typing import Any

import torch

from ..machine import objects, residual
from ..machine.evaluator import Evaluator
from ..model.values import ATOMS, Choice, Dynamic, Spread, Value, class_of, parts_of
from ..source.errors import InternalError
from . import binding

IMMUTABLE = (
    *ATOMS,
    *(bytes, frozenset, range, slice, torch.Size, torch.finfo, torch.iinfo),
    *(re.Pattern, re.Match, types.CodeType, types.UnionType, types.GenericAlias),
)
# Whole modules that are pure, or that describe the environment, which is frozen at compile time.
_NATIVE_MODULES = (
    *(
        "math",
        "cmath",
        "re",
        "regex",
        "string",
        "textwrap",
        "keyword",
        "unicodedata",
        "fractions",
        "posixpath",
        "platform",
    ),
    *("inspect", "typing", "typing_extensions", "abc", "_abc", "importlib", "packaging", "torch.torch_version"),
    "torch.version",
)
_NATIVE_FUNCTIONS = {
    "builtins": "ord chr ascii bytes frozenset issubclass dir staticmethod classmethod",
    "os": "getenv cpu_count _Environ.__getitem__ _Environ.__iter__ _Environ.__len__",
    "collections": "namedtuple",
    "_pickle": "dumps",
    "json": "dumps loads",
    "dataclasses": "field",
    "functools": "singledispatch.<locals>.dispatch",
    "torch._ops": "_Ops.__getattr__ _OpNamespace.__getattr__ OpOverloadPacket.__getattr__",
    "logging": "getLogger getLevelName",
    "torch": "finfo iinfo promote_types can_cast typename",
    "torch._C": "_get_privateuse1_backend_name",
    "torch.accelerator": "current_accelerator is_available",
    "torch.distributed": "is_available",
    "torch.amp.autocast_mode": "is_autocast_available",
    "numpy": "prod sum mean cumsum cumprod round around clip argmax argmin argsort max min all any array asarray arange"
    " linspace concatenate repeat tile flip interp where nonzero zeros ones dot diff"
    " sort unique stack cumprod squeeze expand_dims transpose reshape shape ndim size full eye meshgrid pad std var"
    " zeros_like ones_like searchsorted geomspace logspace append hstack vstack isclose allclose array_equal"
    " isscalar issubdtype finfo iinfo dtype float32 float64 int32 int64",
}
_NATIVE_NAMES = {(module, name) for module, names in _NATIVE_FUNCTIONS.items() for name in names.split()}
# The rest of `torch.backends` reads or writes settings, and is compiled from its source.
_BACKEND_FACT = re.compile(r"is_built|is_\w*available|version|get_cpu_capability|is_macos\w+")
_ARRAY_READERS = frozenset(
    "__getitem__ __len__ __bool__ __int__ __float__ __index__ __neg__ __abs__ __contains__ tolist item sum prod max min"
    " mean all any astype reshape copy round argmax argmin argsort cumsum cumprod clip flatten squeeze transpose"
    " repeat nonzero dot std var __matmul__ __invert__ __and__ __or__".split()
) | {f"__{side}{op}__" for side in ("", "r") for op in "add sub mul truediv floordiv mod pow eq ne lt le gt ge".split()}
BOUND_NATIVES = (types.BuiltinFunctionType, types.MethodWrapperType, type(re.compile("").match))
DESCRIPTORS = (types.MethodDescriptorType, types.WrapperDescriptorType)


@functools.cache
def _is_native_module(module: str) -> bool:
    return any(module == name or module.startswith(name + ".") for name in _NATIVE_MODULES)


def is_run_natively(function: Any) -> bool:
    is_python = type(function) is types.FunctionType
    module = (function.__globals__.get("__name__") if is_python else getattr(function, "__module__", None)) or ""
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", "")
    if module.startswith("numpy."):
        module = "numpy" if "random" not in module else module
    if module.startswith("torch.backends"):
        return bool(_BACKEND_FACT.fullmatch(name))
    return _is_native_module(module) or (module, name) in _NATIVE_NAMES


def is_pattern(cls: type) -> bool:
    return cls.__name__ == "Pattern" and cls.__module__ in ("re", "_regex")


def _is_pure(callee: Any) -> bool:
    numpy = sys.modules.get("numpy")
    if type(callee) in DESCRIPTORS:
        owner = callee.__objclass__
        if numpy and issubclass(owner, (numpy.ndarray, numpy.generic, numpy.dtype)):
            return callee.__name__ in _ARRAY_READERS
        if is_pattern(owner) or owner in BOUND_NATIVES and callee.__name__ in ("__eq__", "__ne__"):
            return True
        return issubclass(owner, IMMUTABLE) or owner is type and callee.__name__ not in ("__setattr__", "__delattr__")
    if isinstance(callee, type) and issubclass(callee, IMMUTABLE) or (numpy and type(callee) is numpy.ufunc):
        return True
    if type(callee) is types.BuiltinFunctionType:
        if isinstance(callee.__self__, type) and issubclass(callee.__self__, IMMUTABLE):
            return True
    return is_run_natively(callee)


def run(ev: Evaluator, function: Any, *arguments: Any, **keywords: Any) -> Any:
    """Calls real code on real values. What it raises, the program raises."""
    try:
        return function(*arguments, **keywords)
    except InternalError:  # of a compilation that it started
        raise
    except Exception as error:
        failure = error
    ev.throw(type(failure), *failure.args)


def call(ev: Evaluator, callee: Any, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
    name = describe(callee)
    if not _is_pure(callee) or "out" in keywords:
        reason = f"{name} has no Python source, and is not known to be pure"
        raise ev.error(reason, "call it outside the program, or mark a function around it with `torchscribe.ignore`")
    try:
        real = residual.concrete(ev, tuple(binding.without_spreads(ev, arguments)))
        real_keywords = {key: residual.concrete(ev, value) for key, value in keywords.items()}
    except residual.NotConcrete:
        raise ev.error(f"{name} can only run at compile time, but an argument depends on the inputs") from None
    if _holds_tensor([*real, *real_keywords.values()]):
        raise ev.error(f"{name} can only run at compile time, but a tensor may change after that")
    if callee is os.getenv or (real and real[0] is os.environ):
        named = [part for part in (*real, real_keywords.get("key")) if type(part) is str]
        ev.state.snapshot.add(f"environment {named[0] if named else '(all)'}")
    return residual.adopt(ev, run(ev, callee, *real, **real_keywords))


def _holds_tensor(value: Any) -> bool:
    if type(value) in (list, tuple):
        return any(map(_holds_tensor, value))
    return issubclass(type(value), torch.Tensor)


def is_inert(ev: Evaluator, value: Value) -> bool:
    """Whether the value is static, and comparing, hashing or printing it runs nobody's Python but the library's."""
    value = ev.narrow(value)
    cls = type(value)
    if cls in (Dynamic, Choice) or class_of(value) is not cls:
        return False
    if cls in (list, dict, set):
        return is_inert(ev, objects.load(ev, value))
    if compound := parts_of(value):
        return all(is_inert(ev, part) for part in compound[1])
    is_number = residual.plain_number(value) is not value
    return (
        is_number
        or is_pattern(cls)
        or issubclass(cls, (*IMMUTABLE, type, enum.Enum, types.FunctionType, *BOUND_NATIVES, *DESCRIPTORS))
    )


def describe(callee: Value) -> str:
    if type(callee) in (Dynamic, Spread):
        return "this value"
    if isinstance(callee, functools.partial):
        return describe(callee.func)
    name = getattr(callee, "__qualname__", "")
    if not name or name.startswith("pybind11_"):
        name = getattr(callee, "__name__", type(callee).__qualname__)
    module = getattr(callee, "__module__", None)
    return f"`{module}.{name}`" if module and module != "builtins" else f"`{name}`"
