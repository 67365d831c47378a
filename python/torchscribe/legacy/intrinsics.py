"""The few steps of TorchScript's semantics that need the evaluator itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import torch

from ..frontend.machine import hints, objects, residual
from ..frontend.machine.evaluator import Evaluator
from ..frontend.model import types as t
from ..frontend.model.heap import CONTENTS
from ..frontend.model.registry import Intrinsic
from ..frontend.model.values import Choice, Closure, Dynamic, Items, Value, class_of, is_tensor, leaves, make_tuple
from ..frontend.semantics import calls
from .definitions import Class, Type

UNSET = ...
"""What a variable holds that TorchScript passes around but never uses. It has no such value of its own."""
_DECLARED_TYPE = "[declared type]"
SIMPLE_TYPES: dict[str, t.Type] = {
    "Tensor": t.TENSOR,
    "NoneType": t.NONE,
    "bool": t.BOOL,
    "int": t.INT,
    "float": t.FLOAT,
    "complex": t.COMPLEX,
    "number": t.NUMBER,
    "str": t.STR,
    "Device": t.DEVICE,
    "Generator": t.GENERATOR,
}

# TorchScript has ints in place of these. PyTorch only ever adds to the ends of the lists.
_CODES = {
    "ScalarType": "uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool qint8"
    " quint8 qint32 bfloat16 quint4x2 quint2x4 bits1x8 bits2x4 bits4x2 bits8 bits16 float8_e5m2 float8_e4m3fn"
    " float8_e5m2fnuz float8_e4m3fnuz uint16 uint32 uint64",
    "Layout": "strided sparse_coo sparse_csr _mkldnn sparse_csc sparse_bsr sparse_bsc jagged",
    "MemoryFormat": "contiguous_format preserve_format channels_last channels_last_3d",
}
CODED = {family: tuple(getattr(torch, name) for name in names.split()) for family, names in _CODES.items()}
_BY_CLASS = {type(members[0]): members for members in CODED.values()}


def mismatch(ev: Evaluator, reason: str, operands: Sequence[Value]) -> NoReturn:
    """TorchScript has checked the types, so an unset value, or one side of a union, is on a path that no call takes."""
    if any(v is UNSET or type(v) is Choice or (type(v) is Dynamic and len(v.var.type) > 1) for v in operands):
        ev.throw(TypeError, reason)
    raise ev.error(reason)


@Intrinsic
def encode(ev: Evaluator, value: Value) -> Value:
    """The int for a dtype, a layout or a memory format."""
    value = ev.need(value)
    members = _BY_CLASS[value.shape.variety.cls if type(value) is Dynamic else type(value)]
    if type(value) is not Dynamic:
        return members.index(value)
    return ev.query("py::which", value, tuple(("is", member) for member in members), gives=t.INT)


@Intrinsic
def decode(ev: Evaluator, code: Any, family: str) -> Value:
    """The member of a family of `CODED` that an int stands for. None stays None."""
    code, members = ev.need(code), CODED[family]
    if type(code) is Dynamic:
        # -1 is the code of a dtype that is newer than the list, and no operator takes what it gives here.
        return ev.emit("py::getitem", (*members, "unknown"), code, gives=t.SIMPLE[type(members[0])])
    if code is not None and code not in range(len(members)):
        ev.throw(RuntimeError, f"there is no {family} with the number {code}")
    return None if code is None else members[code]


@Intrinsic
def deferred(ev: Evaluator, value: Value) -> Value:
    """The same value, but what is computed from it waits for run time, and so takes no memory now."""
    return residual.runtime_value(ev, value)


@Intrinsic
def call(ev: Evaluator, callee: Value, *values: Value) -> Value:
    """Calls a function of the archive, or one that it forks."""
    if type(callee := ev.need(callee)) not in (Intrinsic, Closure):
        mismatch(ev, "this is not a function", [callee])
    return calls.call(ev, callee, values)


@Intrinsic
def new(ev: Evaluator, cls: Class, *items: Value) -> Value:
    if cls.kind == "NamedTuple" and len(items) == len(cls.python._fields):
        return make_tuple(cls.python, items)
    if cls.kind != "object" or items:
        raise ev.error(f"a `{cls.short_name}` cannot be made in this way")
    return objects.new_instance(ev, cls.python)


def _has_class(value: Value, type_: Type) -> bool:
    name, cls = type_.name, class_of(value)
    if name == "Union":
        return any(_has_class(value, part) for part in type_.parts)
    if name in SIMPLE_TYPES:
        return is_tensor(value) if name == "Tensor" else any(shape.variety.cls is cls for shape in SIMPLE_TYPES[name])
    if name.lower() in ("list", "dict", "tuple"):
        return t.kind_of_class(cls) == name.lower()
    if type_.cls and not name.endswith("Interface"):
        return cls is type_.cls.python or (name == "NamedTuple" and cls is tuple)
    return name == "Any" or value is not None


@Intrinsic
def has_class(ev: Evaluator, value: Value, type_: Type) -> bool:
    """Whether the value is of the type, whatever it holds."""
    return _has_class(ev.need(value), type_)


@Intrinsic
def cast(ev: Evaluator, value: Value, type_: Type) -> Value:
    """TorchScript has tested the type already. This rules out the other alternatives for the compiler too."""
    if not _has_class(value := ev.need(value), type_):
        ev.throw(TypeError, f"a {class_of(value).__name__} is not a {type_}")
    return value


@Intrinsic
def empty_list(ev: Evaluator, type_: Type) -> Value:
    return ev.heap.allocate([], {CONTENTS: Items(()), _DECLARED_TYPE: type_})


@Intrinsic
def innermost_kind(ev: Evaluator, data: Value) -> str:
    """The kind of the numbers in nested lists, which TorchScript knows even of an empty one. "" if it is not known."""
    data = ev.need(data)
    if type(data) is Dynamic:
        kinds = {shape.variety.kind for shape in t.reachable_shapes((data.shape,))} - {"list"}
        return kinds.pop() if len(kinds) == 1 else ""
    if type(data) is not list:
        return type(data).__name__
    if items := objects.items(ev, data):
        return innermost_kind.handler(ev, next(leaves(items[0], ev.narrow), None))
    declared = ev.heap.record(data).slots.get(_DECLARED_TYPE, Type(""))
    while type(declared) is Type and declared.parts:
        declared = declared.parts[0]
    return declared.name


@Intrinsic
def to_list(ev: Evaluator, tensor: Value, type_: Type) -> Value:
    def nested(level: Type) -> t.Type:
        return (
            t.container(list, nested(level.parts[0])) if level.name == "List" else SIMPLE_TYPES.get(level.name, t.ANY)
        )

    if not is_tensor(tensor := ev.need(tensor)):
        mismatch(ev, "only a tensor has `tolist`", [tensor])
    result = ev.variable(t.NEVER)
    ev.append("tensor::tolist", [residual.to_runtime(ev, tensor)[0]], [result], residual.OPERATOR_ERRORS)
    hints.expect(ev, result, wanted := nested(type_), "the result of tolist() must be")
    return residual.from_runtime(result, wanted)
