"""Source for the methods that `dataclasses` and `namedtuple` generate, which keep none."""

from __future__ import annotations

import dataclasses
import inspect
import math
import reprlib
import types
from typing import Any

_COMPARISONS = {"__eq__": "==", "__lt__": "<", "__le__": "<=", "__gt__": ">", "__ge__": ">="}

_Probe: Any = dataclasses.make_dataclass("_Probe", ["field"])

# The wrappers that keep a `__repr__` from recurring without end, by thread and `id`. The evaluator has its own limit.
RECURSION_GUARDS = (reprlib.recursive_repr()(repr).__code__, _Probe.__repr__.__code__)
# Before Python 3.13 dataclasses are compared as tuples, in which an object always equals itself.
_COMPARES_FIELD_BY_FIELD = _Probe(math.nan) != _Probe(math.nan)


def source_of(function: types.FunctionType, cls: Any) -> str | None:
    code = function.__code__
    if code.co_filename != "<string>":
        return None
    if "_tuple_new" in function.__globals__:
        first, *fields = code.co_varnames[: code.co_argcount]
        items = "".join(f"{field}, " for field in fields)
        return f"def __new__({first}, {items}): return _tuple_new({first}, ({items}))"
    name = function.__name__
    for owner in getattr(cls, "__mro__", ()):
        if "__dataclass_fields__" in vars(owner) and inspect.unwrap(vars(owner).get(name, len)) is function:
            return _dataclass_method(function, owner, cls)
    return None


def _dataclass_method(function: types.FunctionType, owner: Any, cls: type) -> str | None:
    name, fields = function.__name__, dataclasses.fields(owner)
    if name == "__init__":
        return _dataclass_init(function, owner)
    if name == "__eq__" and _COMPARES_FIELD_BY_FIELD:
        result = " and ".join(f"self.{f.name} == other.{f.name}" for f in fields if f.compare) or "True"
        result = f"({result}) if other.__class__ is self.__class__ else NotImplemented"
        return f"def __eq__(self, other): return self is other or ({result})"
    if name in _COMPARISONS:
        ours, theirs = ("".join(f"{side}.{f.name}, " for f in fields if f.compare) for side in ("self", "other"))
        result = f"({ours}) {_COMPARISONS[name]} ({theirs})"
        return f"def {name}(self, other): return {result} if other.__class__ is self.__class__ else NotImplemented"
    if name == "__repr__":
        parts = ", ".join(f"{f.name}={{self.{f.name}!r}}" for f in fields if f.repr)
        return f"def __repr__(self): return f'{{self.__class__.__qualname__}}({parts})'"
    if name in ("__setattr__", "__delattr__") and cls is owner:
        return f"def {name}(self, name, value=None): raise FrozenInstanceError(f'cannot change field {{name!r}}')"
    return None


def _dataclass_init(function: types.FunctionType, owner: Any) -> str:
    code = function.__code__
    self, *positional = code.co_varnames[: code.co_argcount]
    keyword_only = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    parameters = [self, *positional, *(("*", *keyword_only) if keyword_only else ())]
    # A field may be named like a builtin, so the body reaches all that it needs through `self`.
    root = f"{self}.__class__.__mro__[-1]"
    lines = []
    for field in dataclasses.fields(owner):
        declared = f"{self}.__dataclass_fields__[{field.name!r}]"
        if field.default_factory is not dataclasses.MISSING:
            value = f"{declared}.default_factory()"
            if field.init:
                value += f" if {field.name}.__class__.__name__ == '_HAS_DEFAULT_FACTORY_CLASS' else {field.name}"
        elif field.init:
            value = field.name
        elif field.default is not dataclasses.MISSING and "__slots__" in vars(owner):
            value = f"{declared}.default"
        else:
            continue
        if owner.__dataclass_params__.frozen:
            lines.append(f"{root}.__setattr__({self}, {field.name!r}, {value})")
        else:
            lines.append(f"{self}.{field.name} = {value}")
    if hasattr(owner, "__post_init__"):
        stored = {field.name for field in dataclasses.fields(owner)}
        extra = [name for name in owner.__dataclass_fields__ if name not in stored and name in parameters]
        lines.append(f"{self}.__post_init__({', '.join(extra)})")
    return f"def __init__({', '.join(parameters)}):\n" + "".join(f"    {line}\n" for line in lines or ["pass"])
