"""Matches a call's arguments to a Python function's parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from . import objects, sequences
from .values import Spread, Value

if TYPE_CHECKING:
    from .calls import Callee
    from .evaluator import Evaluator


def without_spreads(ev: Evaluator, arguments: Sequence[Value]) -> Sequence[Value]:
    if Spread not in map(type, arguments):
        return arguments
    flat: list[Value] = []
    for argument in arguments:
        flat += sequences.need_items(ev, argument.values) if type(argument) is Spread else [argument]
    return flat


def bind(ev: Evaluator, callee: Callee, arguments: Sequence[Value], keywords: dict[str, Value]) -> dict[str, Value]:
    code = callee.code
    names = code.positional
    if not code.star or Spread in map(type, arguments[: len(names)]):
        arguments = without_spreads(ev, arguments)
    variables = dict(zip(names, arguments, strict=False))
    if code.star:
        variables[code.star] = sequences.gather(ev, arguments[len(names) :])
    elif len(arguments) > len(names):
        ev.throw(TypeError, f"{code.name}() takes {len(names)} positional arguments but {len(arguments)} were given")
    others = {}
    for name, value in keywords.items():
        if name in code.keywords:
            if name in variables:
                ev.throw(TypeError, f"{code.name}() got multiple values for argument '{name}'")
            variables[name] = value
        elif code.double_star:
            others[name] = value
        else:
            ev.throw(TypeError, f"{code.name}() got an unexpected keyword argument '{name}'")
    if len(arguments) < len(names) or code.keyword_only:
        defaults = dict(zip(reversed(names), reversed(callee.defaults), strict=False)) | callee.keyword_defaults
        for name in (*names[len(arguments) :], *code.keyword_only):
            if name not in variables:
                if name not in defaults:
                    ev.throw(TypeError, f"{code.name}() missing required argument: '{name}'")
                variables[name] = defaults[name]
    if code.double_star:
        variables[code.double_star] = objects.new_dict(ev, others)
    return variables
