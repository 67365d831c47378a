"""Attributes that classes written in C define, `__slots__` among them."""

from __future__ import annotations

import types
from typing import Any

import torch

from ..._boxes import is_subclassed
from ...prelude import subclasses
from ..machine import devices, objects, wrappers
from ..machine.evaluator import Evaluator
from ..model import registry
from ..model import types as t
from ..model.heap import ATTRIBUTES
from ..model.values import ABSENT, Closure, Dynamic, Range, Value, class_of, is_tensor
from . import attributes, binding, calls, unwinding

_RUNTIME_FIELDS: dict[tuple[type, str], t.Type] = {
    (torch.device, "index"): t.INT + t.NONE,
    **{(torch.dtype, name): t.BOOL for name in ("is_floating_point", "is_complex", "is_signed")},
    (torch.dtype, "itemsize"): t.INT,
    (complex, "real"): t.FLOAT,
    (complex, "imag"): t.FLOAT,
}
_SLICE_FIELDS = ("start", "stop", "step")
_CHAIN = {"__cause__": None, "__context__": None, "__suppress_context__": False}


def get(ev: Evaluator, field: Any, subject: Value) -> Value:
    name, cls = field.__name__, class_of(subject)
    if name == "__class__":
        return unwinding.class_value(ev, subject)
    if name == "__dict__" and type(subject) is not Dynamic and not isinstance(subject, type):
        if is_subclassed(cls):
            raise ev.error("the `__dict__` of a tensor is not supported")
        return objects.namespace(ev, subject)
    if wrappers.is_wrapper(subject) and name in ("shape", "ndim", "dtype", "requires_grad"):
        return getattr(subject, name)
    if is_subclassed(cls) and field.__objclass__ is torch._C.TensorBase:
        return calls.call(ev, subclasses.dispatch, (field.__get__, (subject,), (subject,)))
    if is_tensor(subject):
        if name not in registry.GETTERS:
            raise ev.error(f"`Tensor.{name}` is not supported")
        return registry.GETTERS[name](ev, subject)
    if issubclass(cls, BaseException) and (ev.heap.is_virtual(subject) or type(subject) is Dynamic):
        return _of_exception(ev, subject, name)
    if type(subject) is Dynamic:
        return _of_runtime_value(ev, subject, name)
    if type(subject) is Range:
        return getattr(subject, name)
    if type(subject) is Closure:
        return _of_closure(ev, subject, name)
    if _is_held_in_record(field, subject):
        return objects.load(ev, subject, field)
    if name == "__weakref__" or ev.heap.is_virtual(subject):
        raise ev.error(f"`{cls.__name__}.{name}` is not supported")
    try:
        return field.__get__(subject, cls)
    except AttributeError:
        return ABSENT


def _is_held_in_record(field: Any, subject: Value) -> bool:
    return type(field) is types.MemberDescriptorType and objects.is_modelled(type(subject))


def _of_exception(ev: Evaluator, error: Value, name: str) -> Value:
    if name == "__traceback__":
        return unwinding.TRACEBACK
    if type(error) is Dynamic:
        own, arguments = (attributes.runtime_attribute(ev, error, key) for key in (name, "args"))
    else:
        own, arguments = (objects.entry(ev, error, key, ATTRIBUTES) for key in (name, "args"))
    if name in ("value", "code") and own is ABSENT:
        return calls.call(ev, next, (calls.call(ev, iter, (arguments,)), None))
    return ev.or_else(own, lambda: _CHAIN.get(name))


def _of_runtime_value(ev: Evaluator, subject: Dynamic, name: str) -> Value:
    cls = class_of(subject)
    if (cls, name) == (torch.device, "type"):
        return devices.type_of(ev, subject)
    if (cls, name) in _RUNTIME_FIELDS:
        return ev.query("py::getattr", subject, name, gives=_RUNTIME_FIELDS[cls, name])
    if cls is slice and subject.shape.items:
        return ev.query("py::getattr", subject, name, gives=subject.shape.items[_SLICE_FIELDS.index(name)])
    if subject.kind == "error class" and name in ("__name__", "__qualname__"):
        return ev.query("py::type_name", Dynamic(subject.var, subject.var.type[0]), gives=t.STR)
    if subject.kind == "tuple" and name in getattr(cls, "__match_args__", ()):
        return calls.call(ev, tuple.__getitem__, (subject, cls.__match_args__.index(name)))
    if cls in (int, float) and name == "real":
        return subject
    if subject.shape.contents and name != "__dict__":
        return attributes.runtime_attribute(ev, subject, name)
    raise ev.error(f"`{name}` of a run-time {cls.__name__} is not supported")


def _of_closure(ev: Evaluator, function: Value, name: str) -> Value:
    callee = binding.Callee(ev, function)
    known = {
        "__name__": callee.code.tree.name,
        "__qualname__": callee.code.name,
        "__module__": callee.globals.get("__name__"),
        "__doc__": None,
        "__defaults__": callee.defaults or None,
    }
    own = objects.entry(ev, function, name, ATTRIBUTES)
    if own is ABSENT and name not in known:
        raise ev.error(f"`{name}` of a function that compiled code defines is not supported")
    return ev.or_else(own, lambda: known[name])


def assign(ev: Evaluator, field: Any, subject: Value, value: Value) -> None:
    name, cls = field.__name__, class_of(subject)
    if is_subclassed(cls) and field.__objclass__ is torch._C.TensorBase:
        calls.call(ev, subclasses.dispatch, (field.__set__, (subject,), (subject, value)))
    elif is_tensor(subject) and name in registry.SETTERS:
        registry.SETTERS[name](ev, subject, None if value is ABSENT else value)
    elif issubclass(cls, BaseException) and name == "__traceback__":
        return
    elif (
        issubclass(cls, BaseException)
        or type(subject) is Closure
        or (type(subject) is Dynamic and subject.shape.contents)
    ):
        attributes.store_own(ev, subject, name, value)
        if name == "__cause__":
            attributes.store_own(ev, subject, "__suppress_context__", True)
    elif type(subject) is not Dynamic and _is_held_in_record(field, subject):
        objects.store(ev, subject, value, field)
    else:
        raise ev.error(f"assigning to `{cls.__name__}.{name}` is not supported")
