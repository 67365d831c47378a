"""Types from annotations and from example values, and the run-time check that a value has one."""

from __future__ import annotations

import collections
import dataclasses
import enum
import inspect
import sys
import types
import typing
from collections import abc
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from ..._boxes import box_for
from ..._objects import slots_of
from ..model import types as t
from ..model.graph import Var
from ..model.values import ABSENT, ATOMS, is_tensor
from . import objects, residual

if TYPE_CHECKING:
    from .evaluator import Evaluator


REAL: t.Type = t.FLOAT + t.INT
"""What `float` admits. An int is passed on as it is, as in Python."""


def is_literal(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(is_literal, value))
    return type(value) in ATOMS or isinstance(value, enum.Enum)


class Unsupported(Exception):
    """An annotation that says too little to compile for."""


def _annotations(owner: Any) -> dict[str, Any]:
    """Its own, and not those of a base."""
    if sys.version_info >= (3, 14):  # they are evaluated only now, and some names may be for type checkers alone
        import annotationlib

        return annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF)
    return inspect.get_annotations(owner) if callable(owner) else {}


def _resolved(annotations: dict[str, Any], namespace: dict[str, Any]) -> dict[str, Any]:
    found = {}
    for name, annotation in annotations.items():
        holder = types.SimpleNamespace(__annotations__={name: annotation})
        try:
            found[name] = typing.get_type_hints(holder, {**vars(typing), "torch": torch, **namespace})[name]
        except Exception:  # a name that is imported only for type checkers, say
            found[name] = annotation
    return found


def of_function(function: Any) -> dict[str, Any]:
    function = inspect.unwrap(getattr(function, "__func__", function))
    return _resolved(_annotations(function), getattr(function, "__globals__", {}))


def of_class(cls: type) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        found |= _resolved(_annotations(base), getattr(sys.modules.get(base.__module__), "__dict__", {}))
    return found


def type_of(annotation: Any, depth: int = 0) -> t.Type:
    origin = typing.get_origin(annotation) or annotation
    arguments = typing.get_args(annotation)
    if depth > 8:
        raise Unsupported(f"{annotation} nests too deeply")
    if type(origin).__name__ == "TypeAliasType":  # of a `type` statement, or its twin in typing_extensions
        return type_of(origin.__value__[arguments] if arguments else origin.__value__, depth + 1)
    if origin is typing.Literal:
        return t.join(*(type_of_value(value) for value in arguments))
    if annotation is Any or annotation is object:
        return t.ANY
    parts = (
        [type_of(part, depth + 1) for part in arguments if part is not Ellipsis] if origin is not abc.Callable else []
    )
    if origin in (typing.Union, types.UnionType, typing.Final):
        return t.join(*parts)
    if origin is None or origin in t.SIMPLE:
        return REAL if origin is float else t.SIMPLE[types.NoneType if origin is None else origin]
    if not isinstance(origin, type):
        raise Unsupported(f"`{annotation}` is not a type that the compiler knows")
    if box_for(origin):
        return type_of_value(b"" if origin is bytes else sys.modules["numpy"].zeros(0))
    if issubclass(origin, torch.Tensor) or type(origin).__name__ == "tensortype":
        return t.TENSOR
    if origin is torch.Size:
        return t.container(torch.Size, t.INT)
    if origin is torch.Generator:
        return t.GENERATOR
    if issubclass(origin, enum.Enum):
        return t.join(*map(t.constant, origin))
    if origin is tuple and parts and Ellipsis not in arguments:
        return t.fixed_tuple(parts)
    item = parts[-1] if parts else t.ANY
    if origin in (tuple, list, set):
        return t.container(origin, item)
    if origin in (abc.Sequence, abc.Iterable, abc.Collection):
        return t.container(list, item) + t.container(tuple, item)
    if origin in (dict, abc.Mapping, abc.MutableMapping, collections.OrderedDict):
        classes = (origin,) if issubclass(origin, dict) else (dict, collections.OrderedDict)
        return t.join(*(t.container(cls, item, parts[0] if parts else t.ANY) for cls in classes))
    return _record_type(origin, depth)


def _record_type(cls: type, depth: int) -> t.Type:
    fields = of_class(cls)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return t.fixed_tuple((type_of(fields.get(name, torch.Tensor), depth + 1) for name in cls._fields), cls)
    if not dataclasses.is_dataclass(cls) or t.kind_of_class(cls) != "object":
        raise Unsupported(f"what a `{cls.__qualname__}` holds cannot be told from its class")
    parts = {field.name: type_of(fields[field.name], depth + 1) for field in dataclasses.fields(cls)}
    return (t.Shape(t.Variety("object", cls), contents=t.Contents(parts)),)


def type_of_value(
    value: Any,
    is_opaque: Callable[[Any], bool] = callable,
    seen: dict[int, t.Type] | None = None,
    fixes_flags: bool = False,
) -> t.Type:
    """The type of a real value. What `is_opaque` picks out is known by identity.

    With `fixes_flags`, an attribute that is a bool or a string has a type that admits its present value only.
    """
    seen = {} if seen is None else seen
    cls: Any = type(value)
    if cls in t.SIMPLE or is_tensor(value):
        return t.SIMPLE.get(cls, t.TENSOR)
    if id(value) in seen:
        return seen[id(value)]
    if cls is torch.Size:
        return t.container(torch.Size, t.INT)
    if cls is torch.Generator:
        return t.GENERATOR
    if cls is slice or isinstance(value, tuple):
        parts = (value.start, value.stop, value.step) if cls is slice else value
        return t.fixed_tuple((type_of_value(part, is_opaque, seen, fixes_flags) for part in parts), cls)
    if (box := box_for(cls)) and not is_opaque(value):
        return type_of_value(box._of(value))
    if isinstance(value, enum.Enum) or is_opaque(value) or not objects.is_modelled(cls):
        return t.constant(value)
    seen[id(value)] = type_ = t.container(cls)
    held = list(objects.real_attributes(value).items())
    held += [(name, objects.real_slot(value, member)) for name, member in slots_of(cls).items()]
    if isinstance(value, dict):
        held += [pair for key, item in dict.items(value) for pair in ((t.KEY, key), (t.ITEM, item))]
    elif isinstance(value, (list, set)):
        held += [(t.ITEM, item) for item in value]
    for name, item in held:
        if item is not ABSENT:
            is_fixed = fixes_flags and type(item) in (bool, str) and name not in (t.KEY, t.ITEM)
            found = t.constant(item) if is_fixed else type_of_value(item, is_opaque, seen, fixes_flags)
            t.contents_of(type_[0]).widen(name, found)
    return type_


def _defaults_of(cls: type) -> dict[str, tuple[Any, ...]]:
    """For native callers, who give a dataclass as a dict. See the specs in docs/internals/primitives.md."""

    def describe(field: dataclasses.Field[Any]) -> tuple[Any, ...]:
        factory: Any = field.default_factory
        if factory in (list, set, tuple, dict) or dataclasses.is_dataclass(factory):
            return "new", "list" if factory in (list, set, tuple) else "dict"
        if is_literal(field.default):
            return "is", field.default
        return () if field.default is factory is dataclasses.MISSING else ("needed", None)

    return {field.name: describe(field) for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else {}


def _spec(ev: Evaluator, type_: t.Type, open_: tuple[t.Contents, ...] = ()) -> Any:
    def of_shape(shape: t.Shape) -> Any:
        shallow = residual.variety_spec(ev, shape.variety)
        kind = shape.variety.kind
        if shape.items is not None and kind == "tuple":
            return "class", shallow[1], ("tuple", *(_spec(ev, item, open_) for item in shape.items))
        if shape.contents is None or shape.contents.root in open_ or not shape.contents.parts:
            return shallow
        root = shape.contents.root
        parts = {name: _spec(ev, root.read(name), (*open_, root)) for name in {*root.parts, t.ITEM, t.KEY}}
        item, key = parts.pop(t.ITEM), parts.pop(t.KEY)
        inner = {"object": "object", "dict": ("dict", key, item), "tuple": ("tuple*", item)}.get(kind, (kind, item))
        defaults = _defaults_of(shape.variety.cls)
        return "class", shallow[1], inner, *((name, parts[name], *defaults.get(name, ())) for name in sorted(parts))

    specs = [of_shape(shape) for shape in type_]
    return specs[0] if len(specs) == 1 else ("union", *specs)


def expect(ev: Evaluator, var: Var, type_: t.Type, subject: str, detail: str = "") -> None:
    """Emits a check that raises TypeError. `subject` begins the message: "x must be"."""
    message = f"{subject} {t.describe(type_)}{detail}"
    ev.append("py::expect", [var, _spec(ev, type_), message], [], frozenset([TypeError]))
