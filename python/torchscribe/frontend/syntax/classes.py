"""A `class` statement. It makes a real class, whose methods are the shells of closures."""

from __future__ import annotations

import abc
import dataclasses
from typing import Any

import torch

from ..machine import walker
from ..machine.evaluator import Evaluator
from ..model.registry import Intrinsic, intrinsic
from ..model.values import IS_LOCAL, Closure, Value
from ..semantics import natives
from ..source.desugar import Class

# Making a class of one of these runs nobody's code.
_QUIET_METACLASSES = (type, abc.ABCMeta, type(torch.autograd.Function), type(torch.Tensor))
_RUN_BY_PYTHON = ("__set_name__", "__getattribute__", "__get__", "__init_subclass__", "__new__", "__slots__")


def _make(ev: Evaluator, node: Class) -> Value:
    bases = tuple(ev.need(walker.evaluate(ev, base)) for base in node.bases)
    members = {name: ev.need(walker.evaluate(ev, value)) for name, value in zip(node.names, node.values, strict=True)}
    ev.frame.node = node
    if unseen := [name for name in _RUN_BY_PYTHON if name in members]:
        raise ev.error(f"a class that compiled code defines cannot have `{unseen[0]}`")
    if not all(map(_is_quiet, bases)) or any(hasattr(type(one), "__set_name__") for one in _plain(members)):
        raise ev.error("defining this class would run a metaclass, an `__init_subclass__` or a `__set_name__`")
    members |= {"__module__": ev.frame.globals.get("__name__"), "__annotations__": dict(node.annotations)}
    members |= {"__qualname__": f"{ev.frame.code.name}.<locals>.{node.name}", IS_LOCAL: True}
    return natives.run(ev, type, node.name, bases, members)


def _plain(members: dict[str, Value]) -> list[Value]:
    return [one for one in members.values() if not isinstance(one, (property, dataclasses.Field))]


def _is_quiet(base: Any) -> bool:
    inherited = base.__mro__[:-1] if type(base) in _QUIET_METACLASSES else None
    return inherited is not None and not any("__init_subclass__" in vars(cls) for cls in inherited)


def _around_closure(kind: type) -> None:
    @intrinsic(kind)
    def make(ev: Evaluator, function: Value) -> Value:
        function = ev.need(function)
        return kind(function) if type(function) is Closure else natives.call(ev, kind, (function,), {})


_around_closure(staticmethod)
_around_closure(classmethod)


@intrinsic(dataclasses.dataclass)
def _dataclass(ev: Evaluator, cls: Any = None, /, **options: Value) -> Value:
    options = {name: ev.need_bool(value) for name, value in options.items()}
    if cls is None:
        return Intrinsic(lambda ev, cls: _dataclass(ev, cls, **options))
    if IS_LOCAL not in vars(cls := ev.need(cls)) or options.get("slots"):
        raise ev.error("compiled code can make a dataclass only of a class that it defines, without slots")
    return natives.run(ev, dataclasses.dataclass, cls, **options)


walker.FORMS[Class] = _make
