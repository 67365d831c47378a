"""The parameters of a compiled method: their types, and which of them are assumed to keep one value."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import inspect
import typing
from collections import abc
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..._boxes import box_for
from ..machine import hints, objects, residual
from ..machine.evaluator import Evaluator
from ..model import types as t
from ..model.frames import Frame, Position, call_chain
from ..model.graph import Var
from ..model.heap import Record
from ..model.values import ABSENT, Dynamic, Value, certainly
from ..source.code import code_of
from ..source.errors import CompileError, compile_error
from ..source.files import NoSource

_Kind = inspect.Parameter
_KIND_NAMES: dict[Any, str] = {_Kind.POSITIONAL_ONLY: "positional_only", _Kind.KEYWORD_ONLY: "keyword_only"}


@dataclasses.dataclass
class Parameter:
    name: str
    kind: str
    default: Any
    example: Any
    is_positional: bool  # how it is passed on to the Python function
    type: t.Type | None = None  # None: it is assumed to be `fixed`
    narrowed: t.Type | None = None  # an object's type with its flags as in the example, which may be assumed too
    fixed: Any = ABSENT  # what it may be assumed to be, if compilation cannot go on otherwise


class Signature:
    key_orders: Sequence[list[str]] = ()  # of the dicts in the examples, for callers whose files lose the order

    keys_assumed_because: str | None = None  # that a dict argument has those of its example

    def __init__(self, function: Any, example: tuple[Sequence[Any], Mapping[str, Any]] | None) -> None:
        self.function = function
        self.name = getattr(function, "__name__", "forward")
        declared = inspect.signature(function)
        try:
            given = declared.bind(*example[0], **example[1]).arguments if example else {}
        except TypeError as error:
            raise TypeError(f"the examples do not fit `{self.name}{declared}`: {error}") from None
        self.parameters: list[Parameter] = []
        for index, one in enumerate(declared.parameters.values()):
            if one.kind is _Kind.VAR_POSITIONAL:
                if not example and not index:
                    raise self._error(f"`*{one.name}` says nothing of the arguments")
                for place, value in enumerate(given.get(one.name, ())):
                    self.parameters.append(Parameter(f"{one.name}_{place}", "positional_only", ABSENT, value, True))
            elif one.kind is _Kind.VAR_KEYWORD:
                for name, value in given.get(one.name, {}).items():
                    self.parameters.append(Parameter(name, "keyword_only", ABSENT, value, False))
            else:
                is_positional = index < len(example[0]) if example else one.default is one.empty
                is_positional = one.kind is _Kind.POSITIONAL_ONLY or (
                    is_positional and one.kind is not one.KEYWORD_ONLY
                )
                default = ABSENT if one.default is one.empty else one.default
                kind = _KIND_NAMES.get(one.kind, "positional")
                self.parameters.append(Parameter(one.name, kind, default, given.get(one.name, ABSENT), is_positional))
        self.key_orders = _key_orders(list(given.values()))
        annotations = hints.of_function(function)
        for parameter in self.parameters:
            self._infer(parameter, annotations.get(parameter.name, ABSENT), example is not None)

    def definition(self) -> Position | None:
        with contextlib.suppress(NoSource, AttributeError):
            code = code_of(inspect.unwrap(getattr(self.function, "__func__", self.function)))
            return Frame(code, {}, Record(None, 0), None), code.tree
        return None

    def sent_type(self) -> t.Type:
        """What may be sent to the generator that it gives: None, and the `S` of an annotation `Generator[Y, S, R]`."""
        annotation = hints.of_function(self.function).get("return")
        if typing.get_origin(annotation) is abc.Generator and len(parts := typing.get_args(annotation)) > 1:
            with contextlib.suppress(hints.Unsupported):
                return t.join(t.NONE, hints.type_of(parts[1]))
        return t.NONE

    def _error(self, reason: str) -> CompileError:
        return compile_error(reason, call_chain(self.definition()), "pass `example_inputs`")

    def _infer(self, parameter: Parameter, annotation: Any, has_example: bool) -> None:
        declared, problem = None, None
        try:
            declared = None if annotation is ABSENT else hints.type_of(annotation)
        except hints.Unsupported as reason:
            problem = reason
        example, default = parameter.example, parameter.default
        if example is not ABSENT:
            parameter.type = _from_example(example, declared)
            if example is None or isinstance(example, (bool, str, enum.Enum)):
                parameter.fixed = example
            elif any(shape.variety.kind == "object" for shape in t.reachable_shapes(parameter.type)):
                parameter.narrowed = hints.type_of_value(example, fixes_flags=True)
        elif default is not ABSENT:
            parameter.fixed = default
            if not has_example and declared:
                parameter.type = t.join(declared, _widened(default))
            elif not has_example and default is None and not problem:
                parameter.type = t.TENSOR + t.NONE
            elif default is not None and hints.is_literal(default):
                parameter.type = _widened(default)
        elif problem:
            raise self._error(f"cannot compile for `{parameter.name}`: {problem}")
        else:
            parameter.type = declared or t.TENSOR

    @property
    def has_assumptions(self) -> bool:
        return any(p.narrowed or (p.type not in (None, t.NONE) and p.fixed is not ABSENT) for p in self.parameters)

    def describe(self, symbol: Any) -> list[tuple[str, str, bool, Any]]:
        def default(value: Any) -> Any:
            return None if value is ABSENT else value if hints.is_literal(value) else symbol(value)

        return [(p.name, p.kind, p.default is not ABSENT, default(p.default)) for p in self.parameters]

    def receive(self, ev: Evaluator, assumed_because: str | None) -> tuple[list[Value], dict[str, Value]]:
        """Declares the function's parameters, checks them, and gives the arguments to call the Python function with."""
        positional, keywords = [], {}
        for parameter in self.parameters:
            subject = f"{self.name}(): argument '{parameter.name}' must be"
            is_assumed = parameter.type is None or (assumed_because is not None and parameter.fixed is not ABSENT)
            narrowed = parameter.narrowed if assumed_because else None
            var = ev.variable(narrowed or parameter.type or hints.type_of_value(parameter.fixed), parameter.name)
            ev.function.parameters.append(var)
            if is_assumed:
                value = parameter.fixed
                why = "the value that it was compiled for" + (
                    f" because of\n{assumed_because}\n" if parameter.type else ""
                )
                spec = "is", value if hints.is_literal(value) else ev.state.symbol(value)
                ev.append("py::expect", [var, spec, f"{subject} {value!r:.80}, {why}"], [], frozenset([TypeError]))
                if parameter.example is ABSENT and not parameter.is_positional:
                    continue
            elif self.keys_assumed_because and _is_record(parameter.example):
                value = self._open_record(ev, var, parameter.example, subject)
            else:
                detail = f" with flags as in the example, because of\n{assumed_because}\n" if narrowed else ""
                hints.expect(ev, var, var.type, subject, detail)
                value = residual.from_runtime(var)
            if parameter.is_positional:
                positional.append(value)
            else:
                keywords[parameter.name] = value
        return positional, keywords

    def _open_record(self, ev: Evaluator, var: Var, example: dict[str, Any], subject: str) -> Value:
        """A virtual dict with the argument's items. What is written to it is written to the argument too."""
        hints.expect(ev, var, var.type, subject)
        argument = certainly(Dynamic, residual.from_runtime(var, var.type[:1]))
        keys = residual.to_runtime(ev, ev.query("py::tuple", argument, gives=t.container(tuple, t.STR)))[0]
        message = f"{subject} a dict with the keys {list(example)}, because of\n{self.keys_assumed_because}\n"
        ev.append("py::expect", [keys, ("is", tuple(example)), message], [], frozenset([TypeError]))
        table = {}
        for key, item in example.items():
            ev.append("py::getitem", [var, key], [held := ev.variable(_widened(item))])
            hints.expect(ev, held, held.type, f"{subject} a dict whose '{key}' is")
            table[key] = residual.from_runtime(held)
        made = objects.new_dict(ev, table)
        ev.lookups.mirrored[ev.heap.record(made)] = argument
        return made

    @property
    def may_assume_keys(self) -> bool:
        """With a second dict among the arguments, they might be one and the same."""
        shapes = [shape for p in self.parameters for shape in t.reachable_shapes(p.type or t.NEVER)]
        has_one_dict = sum(shape.variety.kind == "dict" for shape in shapes) == 1
        return has_one_dict and not self.keys_assumed_because and any(_is_record(p.example) for p in self.parameters)


def _is_record(example: Any) -> bool:
    return type(example) is dict and all(type(key) is str for key in example)


def _key_orders(pending: list[Any]) -> list[list[str]]:
    orders: dict[tuple[str, ...], None] = {}
    seen = set()
    for value in pending:
        if id(value) in seen or callable(value) or isinstance(value, torch.Tensor):
            continue
        seen.add(id(value))
        if isinstance(value, dict) and len(value) > 1 and all(type(key) in (str, int) for key in value):
            orders[tuple(str(key).encode(errors="replace").decode() for key in value)] = None
        pending += dict.values(value) if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else ()
        pending += objects.real_attributes(value).values() if objects.is_modelled(type(value)) else ()
    return [*map(list, orders)]


def _widened(value: Any) -> t.Type:
    if isinstance(value, enum.Enum):
        return hints.type_of(type(value))
    return hints.REAL if type(value) is float else hints.type_of_value(value)


def _from_example(example: Any, declared: t.Type | None) -> t.Type:
    if not box_for(type(example)) and residual.plain_number(example) is not example:
        if not isinstance(example, enum.Enum):
            raise TypeError(f"an example must be a Python number, not a {type(example).__name__}")
    found = _widened(example)
    passed = tuple(shape for shape in declared or () if shape.variety.kind != "None")
    is_precise = declared is not t.ANY and example is not None and not isinstance(example, torch.Tensor)
    if is_precise and any(shape.variety == found[0].variety and not _is_vague(shape) for shape in passed):
        return t.join(passed, found)
    return found


def _is_vague(shape: t.Shape) -> bool:
    return any(
        part is t.ANY
        for inner in t.reachable_shapes((shape,))
        if inner.contents
        for part in inner.contents.parts.values()
    )
