"""What `prelude/subclasses.py` asks of the evaluator."""

from __future__ import annotations

import types
from typing import Any

import torch

from ..._boxes import PLAIN, is_subclassed
from ...prelude import primitives, subclasses
from ..aten import settings
from ..machine import objects, overriding, residual, wrappers
from ..machine.evaluator import Evaluator
from ..model import types as t
from ..model.registry import intrinsic
from ..model.values import Dynamic, Value, class_of, same
from ..semantics import attributes, calls, native_attributes


@intrinsic(primitives.overriders_among)
def _overriders(ev: Evaluator, values: Value) -> Value:
    return tuple(overriding.overriders(ev, values if type(values) is tuple else (values,), 1))


@intrinsic(torch.overrides.has_torch_function_variadic, torch.overrides.has_torch_function_unary, takes_spreads=True)
def _is_overridden(ev: Evaluator, *values: Value, depth: int = 0) -> Value:
    has_override = bool(overriding.overriders(ev, values, depth))
    if overriding.is_past_modes(ev.frame):
        return has_override and calls.call(ev, subclasses.is_enabled)
    has_no_mode = ev.query("py::is", settings.default_device(ev), None, gives=t.BOOL)  # a default device is a mode
    return calls.call(ev, subclasses.has_override_or_mode, (has_override, has_no_mode))


intrinsic(torch.overrides.has_torch_function)(lambda ev, values: _is_overridden(ev, values, depth=1))
intrinsic(primitives.was_given)(lambda ev, result, argument: same(ev.narrow(result), ev.narrow(argument)))


@intrinsic(primitives.plain_tensor)
def _plain_tensor(ev: Evaluator, value: Value) -> Value:
    cls = class_of(value := ev.need(value))
    if not is_subclassed(cls):
        raise ev.error(f"a `{cls.__qualname__}` runs Python for each operator, in `__torch_dispatch__` or elsewhere")
    if type(value) is not Dynamic and not ev.heap.is_virtual(value) and wrappers.requires_grad(value):
        raise ev.error(f"a `{cls.__qualname__}` that requires grad must be an argument, or be made by compiled code")
    return attributes.generic(ev, value, PLAIN)


@intrinsic(primitives.with_class)
def _with_class(ev: Evaluator, plain: Value, cls: Any) -> Value:
    cls = ev.need(cls)
    if not isinstance(cls, type) or not issubclass(cls, torch.Tensor):
        ev.throw(TypeError, "cls must be a subclass of Tensor")
    if getattr(cls, "__torch_dispatch__", None) is not torch.Tensor.__torch_dispatch__:
        raise ev.error(f"`{cls.__qualname__}.__torch_dispatch__` is not supported")
    return plain if cls is torch.Tensor else objects.new_tensor(ev, cls, residual.runtime_value(ev, ev.need(plain)))


@intrinsic(types.GetSetDescriptorType.__get__)
def _get_field(ev: Evaluator, field: Any, subject: Value, owner: Value = None) -> Value:
    return native_attributes.get(ev, field, ev.need(subject))


@intrinsic(types.GetSetDescriptorType.__set__)
def _set_field(ev: Evaluator, field: Any, subject: Value, value: Value) -> None:
    native_attributes.assign(ev, field, ev.need(subject), value)
