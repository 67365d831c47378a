"""Callables that are told by their kind, not listed one by one: operators, cached functions, methods written in C."""

from __future__ import annotations

import functools
import importlib
import types
from typing import Any

import torch

from ..._compiled import CompiledFunction
from ..._objects import native_base
from ..._settings import BACKEND_FLAG
from ..aten import dispatcher, settings
from ..machine import closures, objects
from ..machine.evaluator import Evaluator
from ..model import registry
from ..model.values import Value, bind, certainly, class_of, is_a
from ..semantics import attributes, calls, conversions, natives
from ..source import files
from . import caching

_ACCELERATED = ("_heapq", "_bisect", "_collections")
_LRU_CACHE = type(functools.cache(len))


def _model_of(ev: Evaluator, callee: Any) -> Value:
    """What to call in place of a callable that belongs to a family with one treatment, or None."""
    cls = type(callee)
    if cls is types.BuiltinFunctionType and callee.__module__ in _ACCELERATED:
        return files.python_twin(importlib.import_module(callee.__module__[1:]), callee.__name__)
    if is_a(callee, closures.Packed):
        return bind(_CALL_PACKED, callee)
    if cls is _LRU_CACHE:
        return bind(_CACHED_CALL, callee)
    if cls is types.BuiltinFunctionType and callee.__module__ == "torch._C" and BACKEND_FLAG.fullmatch(callee.__name__):
        return bind(_READ_FLAG, callee.__name__)
    if cls in natives.BOUND_NATIVES and (instance := callee.__self__) is not None:
        if callee.__name__ == "__new__":
            return _NEW
        if isinstance(instance, type):
            stand_in = attributes.class_attribute(ev, instance, callee.__name__)
            return bind(stand_in.__func__, instance) if type(stand_in) is classmethod else None
        if not isinstance(instance, types.ModuleType):
            descriptor = getattr(type(instance), callee.__name__, None)
            return bind(descriptor, instance) if type(descriptor) in natives.DESCRIPTORS else None
    if cls is types.WrapperDescriptorType and callee.__name__ == "__init__":
        return _INIT_EXCEPTION if issubclass(callee.__objclass__, BaseException) else None
    if cls is CompiledFunction:  # from its source it takes any types; without one it is linked
        return callee._original
    if cls is torch._C.ScriptFunction:
        return _original_of(ev, callee)
    if isinstance(callee, type) and natives.is_run_natively(callee):
        return bind(_CALL, callee)
    return None


def _call_packed(ev: Evaluator, packed: Value, /, *arguments: Value, **keywords: Value) -> Value:
    parts = conversions.to_tuple(ev, attributes.get(ev, packed, "_parts"))
    opened = [conversions.to_tuple(ev, part) for part in certainly(tuple, parts)]
    return calls.call(ev, closures.unpack(ev, class_of(packed), *opened), arguments, keywords)


def _original_of(ev: Evaluator, compiled: Any) -> Value:
    original = getattr(compiled, "_torchdynamo_inline", None)
    if original is None or isinstance(original, torch.nn.Module):
        raise ev.error(
            "this is TorchScript, and has no source", "save it, and read it with `torchscribe.from_torchscript`"
        )
    return original


def _new(ev: Evaluator, cls: Any, /, *arguments: Value, **keywords: Value) -> Value:
    if issubclass(cls, tuple):
        items = conversions.to_tuple(ev, arguments[0]) if arguments else ()
        return ev.split(items, lambda one: conversions.with_class(ev, one, cls))
    if issubclass(cls, BaseException):
        return objects.new_exception(ev, cls, arguments)
    if issubclass(cls, natives.IMMUTABLE):
        return natives.call(ev, native_base(cls).__new__, (cls, *arguments), keywords)
    return objects.new_instance(ev, cls)


def _init_exception(ev: Evaluator, error: Value, /, *arguments: Value, **keywords: Value) -> None:
    for name, value in {"args": arguments, **keywords}.items():
        attributes.store_own(ev, error, name, value)


def _construct_pure(ev: Evaluator, cls: Any, /, *arguments: Value, **keywords: Value) -> Value:
    if type(cls) is not type or not objects.is_modelled(cls):
        return natives.call(ev, cls, arguments, keywords)
    return calls.natively_or(
        ev, cls, arguments, keywords, lambda: calls.call(ev, type.__call__, (cls, *arguments), keywords)
    )


def _read_flag(ev: Evaluator, *words: Value) -> Value:
    return settings.read(ev, certainly(str, natives.call(ev, str.join, (" ", words), {})))


_NEW, _INIT_EXCEPTION = registry.Intrinsic(_new), registry.Intrinsic(_init_exception)
_READ_FLAG = registry.Intrinsic(_read_flag)
_CACHED_CALL = registry.Intrinsic(lambda ev, /, *arguments, **keywords: caching.call(ev, *arguments, **keywords))
_CALL = registry.Intrinsic(_construct_pure)
_CALL_PACKED = registry.Intrinsic(_call_packed, takes_spreads=True)
registry.FAMILIES += [dispatcher.intrinsic_for, _model_of]
