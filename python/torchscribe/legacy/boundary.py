"""The methods of the root module as callers see them. TorchScript converts and copies what goes in and comes out."""

from __future__ import annotations

import functools
from typing import Any

import torch

from ..frontend.driver.signatures import Parameter, Signature
from ..frontend.machine import hints, objects, residual
from ..frontend.machine.evaluator import Evaluator
from ..frontend.model import types as t
from ..frontend.model.graph import Var
from ..frontend.model.registry import Intrinsic
from ..frontend.model.values import ABSENT, Dynamic, Value, make_tuple
from ..frontend.semantics import calls, conversions
from . import intrinsics
from .definitions import Function, Library, Type
from .prelude import boundary

_CODED = (torch.dtype, torch.layout, torch.memory_format)
# What a caller may pass for each simple type, and the function that converts it.
_SIMPLE: dict[str, tuple[t.Type, Any]] = {
    **{name: (type_, None) for name, type_ in intrinsics.SIMPLE_TYPES.items()},
    "int": (t.join(t.INT, t.BOOL, *(t.SIMPLE[cls] for cls in _CODED)), boundary.as_int),
    "float": (t.FLOAT + t.INT + t.BOOL, float),
    "bool": (t.BOOL + t.INT, bool),
    "complex": (t.NUMBER, complex),
    "Device": (t.DEVICE + t.STR, torch.device),
    "Any": (t.ANY, None),
}
_MOST_PARTS = 1000  # in the type of a parameter, whose classes may refer to each other without end


def _parts(type_: Type) -> tuple[Type, ...]:
    return tuple(type_.cls.attributes.values()) if type_.cls else type_.parts


def _is_too_large(type_: Type) -> bool:
    reached = [type_]
    for part in reached:
        reached += () if part.name == "Module" else _parts(part)
        if len(reached) > _MOST_PARTS:
            return True
    return False


def _kinds(type_: Type) -> t.Type:
    """The outermost kinds of what a caller may pass."""
    if type_.name in _SIMPLE:
        return _SIMPLE[type_.name][0]
    if type_.name == "Union":
        return t.join(*map(_kinds, type_.parts))
    if type_.name == "Enum" and type_.cls:
        return hints.type_of(type_.cls.python)
    classes = {"List": (list, tuple), "Dict": (dict,), "object": (object,)}.get(type_.name, (tuple, list))
    return t.join(*map(t.container, classes))


def _spec(ev: Evaluator, type_: Type) -> Any:
    """What `py::expect` checks. It names no class, since the caller's named tuples and enums are not the archive's."""
    if type_.name == "Any":
        return "Any"
    if type_.name in _SIMPLE:
        kinds = [shape.variety.kind for shape in _kinds(type_)]
        return ("union", *kinds) if kinds[1:] else kinds[0]
    if type_.name in ("Enum", "object"):
        return "symbol" if type_.name == "Enum" else "object"
    if type_.name not in ("Union", "List", "Dict", "Tuple", "NamedTuple"):
        ev.throw(TypeError, f"a {type_} cannot be passed to a compiled program")
    parts = [_spec(ev, part) for part in _parts(type_)]
    if type_.name == "List":
        return "union", ("list", *parts), ("tuple*", *parts)
    return {"Union": "union", "Dict": "dict"}.get(type_.name, "tuple"), *parts


def _fetch(ev: Evaluator, op: str, source: Any, key: Value, type_: Type) -> Value:
    ev.append(op, [source, residual.to_runtime(ev, key)[0]], [raw := ev.variable(_kinds(type_))], residual.ANY_ERROR)
    if op == "py::getattr":
        ev.append("py::expect", [raw, _spec(ev, type_), f"attribute '{key}' must be {type_}"], [], residual.ANY_ERROR)
    return _received(ev, raw, type_)


def _received(ev: Evaluator, raw: Var, type_: Type) -> Value:
    """What TorchScript makes of a checked argument."""
    if type_.name in _SIMPLE:
        kinds, convert = _SIMPLE[type_.name]
        value = residual.from_runtime(raw, kinds)
        return value if convert is None else calls.call(ev, convert, (value,))
    if type_.name == "Union":
        return _one_of(ev, raw, type_.parts)
    if type_.name == "List":
        item = _kinds(type_.parts[0])
        if type_.parts[0].name in ("Tensor", "str"):
            ev.append("py::list", [raw], [copied := ev.variable(t.container(list, item))])
            return residual.from_runtime(copied)
        fetch = Intrinsic(lambda ev, index: _fetch(ev, "py::getitem", raw, index, type_.parts[0]))
        ev.append("py::len", [raw], [length := ev.variable(t.INT)])
        return calls.call(ev, boundary.collect, (fetch, residual.from_runtime(length)))
    if type_.name == "Dict":
        ev.append("dict::items", [raw], [items := ev.variable(t.container(list))])
        return calls.call(ev, dict, (_received(ev, items, Type("List", (Type("Tuple", type_.parts),))),))
    python: Any = type_.cls.python if type_.cls else tuple
    if type_.name == "Enum":
        ev.append("py::getattr", [raw, "name"], [name := ev.variable(t.STR)], residual.ANY_ERROR)
        other = functools.partial(ev.throw, TypeError, f"this is not a member of {type_}")
        return conversions.select(ev, residual.from_runtime(name), dict(python.__members__), other)
    if type_.name == "object" and type_.cls:
        made = objects.new_instance(ev, python)
        for attribute, part in type_.cls.attributes.items():
            calls.call(ev, object.__setattr__, (made, attribute, _fetch(ev, "py::getattr", raw, attribute, part)))
        return made
    return make_tuple(python, [_fetch(ev, "py::getitem", raw, index, part) for index, part in enumerate(_parts(type_))])


def _one_of(ev: Evaluator, raw: Var, options: tuple[Type, ...]) -> Value:
    """A value that has one of the types already keeps it: 1 stays an int in a `Union[float, int]`."""
    exact = [(shape.variety.kind, o) for o in options for shape in intrinsics.SIMPLE_TYPES.get(o.name, ())]
    tests = exact + [
        (_spec(ev, option), option) for option in options if _kinds(option) != intrinsics.SIMPLE_TYPES.get(option.name)
    ]

    def choose(index: int) -> Value:
        spec, option = tests[index]
        if index == len(tests) - 1:
            return _received(ev, raw, option)
        fits = Dynamic(residual.matches(ev, raw, spec), t.BOOL[0])
        return ev.branch(fits, lambda: _received(ev, raw, option), lambda: choose(index + 1))

    return choose(0)


class Entry(Signature):
    def __init__(self, library: Library, function: Function) -> None:
        self.name, self.function = function.tree.name, None
        declared = list(zip(function.tree.args.args, function.tree.args.defaults))[1:]
        self.types = [library.type_of(parameter.annotation, function.file) for parameter, _ in declared]
        if any(map(_is_too_large, self.types)):
            raise function.file.damage(function.tree, f"a parameter's type has more than {_MOST_PARTS} parts")
        self.result = library.type_of(function.tree.returns, function.file)
        defaults = {p.arg: library.literal(default, function.file) for p, default in declared if default}
        self.parameters = [
            Parameter(p.arg, "positional", defaults.get(p.arg, ABSENT), ABSENT, True) for p, _ in declared
        ]

    def describe(self, symbol: Any) -> list[tuple[str, str, bool, Any]]:
        return [
            (p.name, p.kind, p.default is not ABSENT, None if p.default is ABSENT else p.default)
            for p in self.parameters
        ]

    def receive(self, ev: Evaluator, assumed_because: str | None) -> tuple[list[Value], dict[str, Value]]:
        """Declares the parameters. `arguments` checks and converts them, once the method is being evaluated."""
        ev.function.parameters += [ev.variable(_kinds(type_), p.name) for p, type_ in zip(self.parameters, self.types)]
        return [], {}

    def arguments(self, ev: Evaluator) -> list[Value]:
        for parameter, type_, raw in zip(self.parameters, self.types, ev.method.parameters):
            message = f"{self.name}(): argument '{parameter.name}' must be {type_}"
            ev.append("py::expect", [raw, _spec(ev, type_), message], [], frozenset([TypeError]))
        return [_received(ev, raw, type_) for type_, raw in zip(self.types, ev.method.parameters)]
