"""Callables without Python source. Only those listed here as pure, or as frozen environment, run at compile time."""

from __future__ import annotations

import enum
import functools
import importlib
import os
import re
import sys
import types
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from .._compiled import CompiledFunction
from .._objects import native_base
from .._settings import BACKEND_FLAG
from . import attributes, binding, caching, calls, dispatcher, objects, registry, residual, sequences, settings, source
from .values import ATOMS, Choice, Dynamic, Value, bind, class_of, parts_of

if TYPE_CHECKING:
    from .evaluator import Evaluator

_IMMUTABLE = (
    *ATOMS,
    *(bytes, frozenset, range, slice, torch.Size, torch.finfo, torch.iinfo),
    *(re.Pattern, re.Match, types.CodeType, types.UnionType, types.GenericAlias),
)
# Whole modules that are pure, or that describe the environment, which is frozen at compile time.
_NATIVE_MODULES = (
    *("math", "cmath", "re", "string", "textwrap", "keyword", "unicodedata", "fractions", "posixpath", "platform"),
    *("inspect", "typing", "typing_extensions", "abc", "_abc", "importlib", "packaging", "torch.torch_version"),
    "torch.version",
)
_NATIVE_FUNCTIONS = {
    "builtins": "ord chr ascii bytes frozenset issubclass dir staticmethod classmethod",
    "os": "getenv cpu_count _Environ.__getitem__ _Environ.__iter__ _Environ.__len__",
    "collections": "namedtuple",
    "functools": "singledispatch.<locals>.dispatch",
    "torch._ops": "_Ops.__getattr__ _OpNamespace.__getattr__ OpOverloadPacket.__getattr__",
    "logging": "getLogger getLevelName",
    "torch": "finfo iinfo promote_types can_cast typename",
    "torch._C": "_get_privateuse1_backend_name",
    "torch.accelerator": "current_accelerator is_available",
    "torch.distributed": "is_available",
    "torch.amp.autocast_mode": "is_autocast_available",
    "numpy": "prod sum mean cumsum cumprod round around clip argmax argmin argsort max min all any array asarray arange"
    " linspace dot diff isscalar issubdtype finfo iinfo dtype float32 float64 int32 int64",
}
_NATIVE_NAMES = {(module, name) for module, names in _NATIVE_FUNCTIONS.items() for name in names.split()}
# The rest of `torch.backends` reads or writes settings, and is compiled from its source.
_BACKEND_FACT = re.compile(r"is_built|is_\w*available|version|get_cpu_capability|is_macos\w+")
_ARRAY_READERS = frozenset(
    "__getitem__ __len__ __bool__ __int__ __float__ __index__ __neg__ __abs__ __contains__ tolist item sum prod max min"
    " mean all any astype reshape copy round".split()
) | {f"__{side}{op}__" for side in ("", "r") for op in "add sub mul truediv floordiv mod pow eq ne lt le gt ge".split()}
_ACCELERATED = ("_heapq", "_bisect", "_collections")
_LRU_CACHE = type(functools.cache(len))
_BOUND_NATIVES = (types.BuiltinFunctionType, types.MethodWrapperType)
_DESCRIPTORS = (types.MethodDescriptorType, types.WrapperDescriptorType)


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


def _is_pure(callee: Any) -> bool:
    numpy = sys.modules.get("numpy")
    if type(callee) in _DESCRIPTORS:
        owner = callee.__objclass__
        if numpy and issubclass(owner, (numpy.ndarray, numpy.generic, numpy.dtype)):
            return callee.__name__ in _ARRAY_READERS
        return issubclass(owner, _IMMUTABLE) or owner is type and callee.__name__ not in ("__setattr__", "__delattr__")
    if isinstance(callee, type) and issubclass(callee, _IMMUTABLE) or (numpy and type(callee) is numpy.ufunc):
        return True
    if type(callee) is types.BuiltinFunctionType:
        if isinstance(callee.__self__, type) and issubclass(callee.__self__, _IMMUTABLE):
            return True
    return is_run_natively(callee)


def run(ev: Evaluator, function: Any, *arguments: Any, **keywords: Any) -> Value:
    """Calls real code on real values. What it raises, the program raises."""
    try:
        return function(*arguments, **keywords)
    except Exception as error:
        failure = error
    ev.throw(type(failure), *failure.args)


def call(ev: Evaluator, callee: Any, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
    name = calls.describe(callee)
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
    return is_number or issubclass(cls, (*_IMMUTABLE, type, enum.Enum, types.FunctionType, *_BOUND_NATIVES))


def model_of(ev: Evaluator, callee: Value) -> Value:
    """What to call in place of a callable that belongs to a family with one treatment, or None."""
    cls = type(callee)
    if (operator := dispatcher.intrinsic_for(callee)) is not None:
        return operator
    if cls is types.BuiltinFunctionType and callee.__module__ in _ACCELERATED:
        return source.python_twin(importlib.import_module(callee.__module__[1:]), callee.__name__)
    if cls is _LRU_CACHE:
        return bind(_CACHED_CALL, callee)
    if cls is types.BuiltinFunctionType and callee.__module__ == "torch._C" and BACKEND_FLAG.fullmatch(callee.__name__):
        return bind(_READ_FLAG, callee.__name__)
    if cls in _BOUND_NATIVES and (instance := callee.__self__) is not None:
        if callee.__name__ == "__new__":
            return _NEW
        if isinstance(instance, type):
            stand_in = attributes.class_attribute(ev, instance, callee.__name__)
            return bind(stand_in.__func__, instance) if type(stand_in) is classmethod else None
        if not isinstance(instance, types.ModuleType):
            descriptor = getattr(type(instance), callee.__name__, None)
            return bind(descriptor, instance) if type(descriptor) in _DESCRIPTORS else None
    if cls is types.WrapperDescriptorType and callee.__name__ == "__init__":
        return _INIT_EXCEPTION if issubclass(callee.__objclass__, BaseException) else None
    if cls is CompiledFunction:  # from its source it takes any types; without one it is linked
        return callee._original
    if cls is torch._C.ScriptFunction:
        return _original_of(ev, callee)
    if isinstance(callee, type) and is_run_natively(callee):
        return bind(_CALL, callee)
    return None


def _original_of(ev: Evaluator, compiled: Any) -> Value:
    original = getattr(compiled, "_torchdynamo_inline", None)
    if original is None or isinstance(original, torch.nn.Module):
        raise ev.error(
            "this is TorchScript, and has no source", "save it, and read it with `torchscribe.from_torchscript`"
        )
    return original


def _new(ev: Evaluator, cls: Any, /, *arguments: Value, **keywords: Value) -> Value:
    if issubclass(cls, tuple):
        items = sequences.to_tuple(ev, arguments[0]) if arguments else ()
        return ev.split(items, lambda one: sequences.with_class(ev, one, cls))
    if issubclass(cls, BaseException):
        return objects.new_exception(ev, cls, arguments)
    if issubclass(cls, _IMMUTABLE):
        return call(ev, native_base(cls).__new__, (cls, *arguments), keywords)
    return objects.new_instance(ev, cls)


def _init_exception(ev: Evaluator, error: Value, /, *arguments: Value, **keywords: Value) -> None:
    for name, value in {"args": arguments, **keywords}.items():
        attributes.store_own(ev, error, name, value)


def _read_flag(ev: Evaluator, *words: Value) -> Value:
    return settings.read(ev, call(ev, str.join, (" ", words), {}))


_NEW, _INIT_EXCEPTION, _READ_FLAG = map(registry.Intrinsic, (_new, _init_exception, _read_flag))
_CACHED_CALL = registry.Intrinsic(lambda ev, /, *arguments, **keywords: caching.call(ev, *arguments, **keywords))
_CALL = registry.Intrinsic(lambda ev, callee, /, *arguments, **keywords: call(ev, callee, arguments, keywords))
