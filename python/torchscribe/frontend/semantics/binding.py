"""Matches a call's arguments to a Python function's parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..machine import objects
from ..machine.evaluator import Evaluator
from ..model.frames import CELLS, CODE, DEFAULTS, GLOBALS, KEYWORD_DEFAULTS
from ..model.values import Closure, Spread, Value, class_of
from ..source.code import Code, code_of
from ..source.files import NoSource
from . import sequences


def without_spreads(ev: Evaluator, arguments: Sequence[Value]) -> Sequence[Value]:
    if Spread not in map(type, arguments):
        return arguments
    flat: list[Value] = []
    for argument in arguments:
        flat += sequences.need_items(ev, argument.values) if type(argument) is Spread else [argument]
    return flat


def bind(ev: Evaluator, callee: Callee, arguments: Sequence[Value], keywords: dict[str, Value]) -> dict[str, Value]:
    code = callee.code

    def reject(message: str) -> None:
        if partly := callee.globals.get("STANDS_IN_PARTLY_FOR"):  # the original may well take them
            raise ev.error(f"{partly} is not supported with these arguments when one of them depends on the inputs")
        ev.throw(TypeError, f"{code.name}() {message}")

    names = code.positional
    if not code.star or Spread in map(type, arguments[: len(names)]):
        arguments = without_spreads(ev, arguments)
    variables = dict(zip(names, arguments, strict=False))
    if code.star:
        variables[code.star] = sequences.gather(ev, arguments[len(names) :])
    elif len(arguments) > len(names):
        reject(f"takes {len(names)} positional arguments but {len(arguments)} were given")
    others = {}
    for name, value in keywords.items():
        if name in code.keywords:
            if name in variables:
                ev.throw(TypeError, f"{code.name}() got multiple values for argument '{name}'")
            variables[name] = value
        elif code.double_star:
            others[name] = value
        else:
            reject(f"got an unexpected keyword argument '{name}'")
    if len(arguments) < len(names) or code.keyword_only:
        defaults = dict(zip(reversed(names), reversed(callee.defaults), strict=False)) | callee.keyword_defaults
        for name in (*names[len(arguments) :], *code.keyword_only):
            if name not in variables:
                if name not in defaults:
                    reject(f"missing required argument: '{name}'")
                variables[name] = defaults[name]
    if code.double_star:
        variables[code.double_star] = objects.new_dict(ev, others)
    return variables


def cells_of(ev: Evaluator, slots: dict[Any, Any]) -> dict[str, Value]:
    """One that a loop carries may have been made by any of several calls, each with cells of its own."""
    return {name: ev.need(cell) for name, cell in slots[CELLS]}


class Callee:
    """The parts of a real function or a closure."""

    __slots__ = ("cells", "code", "defaults", "globals", "keyword_defaults")

    def __init__(self, ev: Evaluator, function: Any, arguments: Sequence[Value] = ()) -> None:
        if type(function) is Closure:
            slots = ev.heap.record(function).slots
            self.code: Code = slots[CODE]
            self.globals = slots[GLOBALS].target
            self.cells = cells_of(ev, slots)
            self.defaults, self.keyword_defaults = slots[DEFAULTS], dict(slots[KEYWORD_DEFAULTS])
            return
        try:
            is_generated = arguments and function.__code__.co_filename == "<string>"
            self.code = code_of(function, class_of(ev.need(arguments[0])) if is_generated else None)
        except NoSource as reason:
            raise ev.error(f"cannot read the source of `{function.__qualname__}`: {reason}") from None
        self.globals = function.__globals__
        self.cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        self.defaults, self.keyword_defaults = function.__defaults__ or (), function.__kwdefaults__ or {}
