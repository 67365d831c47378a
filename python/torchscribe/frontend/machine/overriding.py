"""Finds the arguments of a PyTorch function that take it over with a `__torch_function__`."""

from __future__ import annotations

import functools
import types
from collections.abc import Iterable
from typing import Any

import torch

from ..._boxes import overrides_torch
from ..model.frames import Frame
from ..model.values import ATOMS, Choice, Dynamic, Spread, Value, class_of, leaves
from . import objects
from .evaluator import Evaluator

_FUNCTION_MODULES = frozenset(f"torch._C.{name}" for name in ("_nn", "_linalg", "_fft", "_special", "_sparse"))
_NEVER_OVERRIDDEN = ("as_subclass", "_make_subclass", "__getattribute__", "__setattr__", "__delattr__", "__new__")


class _Probe(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func: Any, *rest: Any, **named: Any) -> Any:
        return [func]


def is_binding(callee: Any) -> bool:
    """Whether it is a function or a method of tensors that is written in C."""
    if type(callee) is types.BuiltinFunctionType:
        return callee.__qualname__.startswith("_VariableFunctions") or callee.__module__ in _FUNCTION_MODULES
    is_descriptor = type(callee) in (types.MethodDescriptorType, types.WrapperDescriptorType)
    return is_descriptor and callee.__objclass__ is torch._C.TensorBase and callee.__name__ not in _NEVER_OVERRIDDEN


@functools.cache
def as_reported(callee: Any) -> Any:
    """What a `__torch_function__` is told was called. For `+` that is `add`, and for `==` it is `__eq__`."""
    if not callee.__name__.startswith("__") or callee.__name__.endswith("item__"):
        return callee
    probe = torch.ones(1).as_subclass(_Probe)
    try:
        found = callee(probe, probe)
    except TypeError:
        return callee
    return found[0] if type(found) is list else callee


def is_past_modes(frame: Frame) -> bool:
    """PyTorch's functional modules ask only in order to hand over, and a mode hands the call back."""
    is_pytorchs = frame.globals.get("__name__", "").startswith("torch.")
    return frame.code.is_hidden or (is_pytorchs and "handle_torch_function" in frame.globals)


def overriders(ev: Evaluator, values: Iterable[Value], depth: int = 1) -> list[Value]:
    found = []
    for value in values:
        if type(value) in ATOMS or (type(value) is Dynamic and value.shape.contents is None and not value.shape.items):
            continue
        value = ev.narrow(value.values if type(value) is Spread else value)
        if type(value) is Choice:
            if overriders(ev, leaves(value, ev.narrow), depth):
                ev.need(value)
        elif overrides_torch(class_of(value)):
            found.append(value)
        elif depth and type(value) is tuple:
            found += overriders(ev, value, depth - 1)
        elif depth and type(value) is list:
            for items in leaves(objects.load(ev, value), ev.narrow):
                if overriders(ev, getattr(items, "values", ()), depth - 1):
                    found += overriders(ev, objects.items(ev, value), depth - 1)
    return found
