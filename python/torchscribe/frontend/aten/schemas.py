"""The dispatcher's schemas, and how well a value fits one of their parameters."""

from __future__ import annotations

import functools
import re
from typing import Any, NamedTuple

import torch

from ... import _C
from ..machine import residual
from ..machine.evaluator import Evaluator
from ..model import types as t
from ..model.values import Choice, Dynamic, Value, class_of, is_a, leaves
from ..semantics import sequences
from . import quantised

EXACT, CONVERTED, NO_FIT = 0, 1, 1000
_NAMES_DIMENSIONS = re.compile(r"\w*dim[s\d]?|names|order")


class Parameter(NamedTuple):
    name: str
    type: str
    length: int | None  # of a list that one number may stand for
    has_default: bool
    is_keyword_only: bool
    is_written: bool


class Schema(NamedTuple):
    op: str
    parameters: tuple[Parameter, ...]
    returns: tuple[tuple[str, str], ...]
    tags: frozenset[str]

    @property
    def outs(self) -> list[Parameter]:
        return [p for p in self.parameters if p.is_keyword_only and p.is_written]

    def __str__(self) -> str:
        return f"{self.op}({', '.join(f'{p.name}: {p.type}' for p in self.parameters)})"


def _parameters(operator: str, rows: list[Any]) -> tuple[Parameter, ...]:
    """The schemas of a PyTorch with named tensors show a dimension's name as a `str`, but take no plain string."""
    parameters = [Parameter(*row) for row in rows]
    for index, parameter in enumerate(parameters):
        if operator.startswith("aten::") and _NAMES_DIMENSIONS.fullmatch(parameter.name):
            parameters[index] = parameter._replace(type=parameter.type.replace("str", "Dimname"))
    return tuple(parameters)


def overloads(name: str) -> list[Schema]:
    """Not cached while empty: a library that defines the operator may be loaded later."""
    if name not in _known and (rows := _C.operator_schemas(name)):
        _known[name] = [
            Schema(f"{name}.{overload}" if overload else name, _parameters(name, ps), tuple(rs), frozenset(tags))
            for overload, ps, rs, tags in rows
        ]
    return _known.get(name, [])


_known: dict[str, list[Schema]] = {}
_INTS = {"int": EXACT, "Tensor": CONVERTED}
_FLOATS = {**_INTS, "float": EXACT, "bool": EXACT}
_ACCEPTS: dict[str, dict[str, int]] = {
    "Tensor": {"Tensor": EXACT},
    "number": {**_FLOATS, "complex": EXACT},
    "complex": {**_FLOATS, "complex": EXACT},
    "int": _INTS,
    "SymInt": _INTS,
    "DeviceIndex": _INTS,
    "float": _FLOATS,
    "SymFloat": _FLOATS,
    "bool": {"bool": EXACT},
    "SymBool": {"bool": EXACT},
    "str": {"str": EXACT},
    "ScalarType": {"dtype": EXACT, "Python type": EXACT},
    "Layout": {"layout": EXACT},
    "MemoryFormat": {"memory_format": EXACT},
    "Device": {"device": EXACT, "str": CONVERTED, "int": CONVERTED},
    "Generator": {"Generator": EXACT},
}
PYTHON_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


@functools.cache
def split_type(name: str) -> tuple[str, str]:
    """("List", "int") for "List[int]", and ("", "int") for "int"."""
    outer, bracket, inner = name.partition("[")
    return (outer, inner[:-1]) if bracket else ("", name)


def _kind(value: Value) -> str:
    if type(value) is Dynamic:
        return "Generator" if is_a(value, torch.Generator) else value.kind
    if isinstance(value, type) and value in PYTHON_DTYPES:
        return "Python type"
    cls = class_of(residual.plain_number(value))
    for base in (torch.Tensor, torch.Generator, str, tuple, list):
        if issubclass(cls, base):
            return base.__name__
    return t.SIMPLE_CLASSES.get(cls, "object")


def fit(ev: Evaluator, value: Value, type_: str, length: int | None = None, wraps_numbers: bool = False) -> int:
    """What it costs to pass `value`. Every alternative must fit, but a number's kind is checked at run time."""
    value = ev.narrow(value)
    if type(value) is Choice:
        options = list(leaves(value, ev.narrow))
        if any(is_a(option, list) and type(option) is not Dynamic for option in options):
            ev.need(value)
        costs = [(_kind(o) in t.NUMBER_KINDS, fit(ev, o, type_, length, wraps_numbers)) for o in options]
        number = min((cost for is_number, cost in costs if is_number), default=EXACT)
        return max([number, *(cost for is_number, cost in costs if not is_number)])
    (outer, inner), kind = split_type(type_), _kind(value)
    if outer == "Optional":
        return EXACT if value is None else fit(ev, value, inner, length, wraps_numbers)
    if outer == "List":
        if kind not in ("tuple", "list"):
            return CONVERTED + fit(ev, value, inner) if length and kind in t.NUMBER_KINDS else NO_FIT
        if type(value) is not Dynamic:
            return max((fit(ev, item, inner) for item in sequences.known_items(ev, value) or ()), default=EXACT)
        items = [residual.from_runtime(value.var, (shape,)) for shape in t.item_type(value.shape)]
        return min((fit(ev, item, inner) for item in items), default=EXACT)
    if type(value) is torch.ScriptObject:
        return EXACT if type_ == quantised.class_name(value) else NO_FIT
    if type_ == "Tensor" and wraps_numbers and kind in t.NUMBER_KINDS:
        return CONVERTED
    return EXACT if type_ == "Any" else _ACCEPTS.get(type_, {}).get(kind, NO_FIT)


_RESULTS = {
    "Tensor": t.TENSOR,
    "int": t.INT,
    "SymInt": t.INT,
    "float": t.FLOAT,
    "bool": t.BOOL,
    "SymBool": t.BOOL,
    "number": t.NUMBER,
    "str": t.STR,
    "ScalarType": t.DTYPE,
    "Layout": t.LAYOUT,
    "Device": t.DEVICE,
}


def result_type(name: str) -> t.Type | None:
    outer, inner = split_type(name)
    if not outer:
        return _RESULTS.get(name)
    part = result_type(inner)
    return part and (part + t.NONE if outer == "Optional" else t.container(tuple, part))
