"""Strings, formatting and `print`."""

from __future__ import annotations

import functools
import json
import string
from typing import Any

import torch

from ... import _C
from ...prelude import json_text, primitives
from ..machine import residual
from ..machine.evaluator import Evaluator
from ..model import types as t
from ..model.registry import intrinsic, methods
from ..model.values import Dynamic, Value, certainly, is_a
from ..semantics import attributes, calls, conversions, natives, operators, sequences, text

intrinsic(str)(lambda ev, value="": text.render(ev, str, value))
intrinsic(repr)(lambda ev, value: text.render(ev, repr, value))
intrinsic(format)(lambda ev, value, spec="": text.render(ev, format, value, spec))
intrinsic(primitives.write)(lambda ev, line: ev.query("py::print", line))
intrinsic(torch.Tensor.__repr__)(lambda ev, tensor: ev.emit("py::repr", tensor, gives=t.STR))

for _method, _how in ((object.__format__, format), (object.__str__, str), (object.__repr__, repr)):
    intrinsic(_method)(
        lambda ev, value, *spec, method=_method, how=_how: text.render_natively(ev, method, how, ev.need(value), *spec)
    )
intrinsic(*methods("__format__", int, float, complex, str))(
    lambda ev, value, spec: text.render(ev, format, value, spec)
)


def _result_type(name: str) -> t.Type:
    if name.startswith("is") or name.endswith("with"):
        return t.BOOL
    if name in ("find", "rfind", "index", "rindex", "count"):
        return t.INT
    if name.endswith("partition"):
        return t.fixed_tuple([t.STR] * 3)
    return t.container(list, t.STR) if "split" in name else t.STR


def _either(ev: Evaluator, function: Any, op: str, gives: t.Type, *values: Value, **keywords: Value) -> Value:
    """Runs `function` now if all that it takes is known, and emits `op` if not."""
    values = tuple(value if operators.is_runtime(ev.narrow(value)) else ev.need(value) for value in values)
    if natives.is_inert(ev, (*values, *keywords.values())):
        return natives.call(ev, function, values, keywords)
    if keywords.keys() - {"sep", "maxsplit"} or not _C.has_primitive(op):
        raise ev.error(f"this call of `{function.__qualname__}` is supported only on strings known at compile time")
    values = tuple(str.__str__(value) if isinstance(value, str) else value for value in values)  # an enum of strings
    if keywords:
        values = (values[0], values[1] if values[1:] else keywords.get("sep"), keywords.get("maxsplit", -1))
    return ev.emit(op, *sequences.detached(ev, values), gives=gives)


def _string_method(method: Any) -> Any:
    name = method.__name__
    return lambda ev, *values, **keywords: _either(ev, method, f"str::{name}", _result_type(name), *values, **keywords)


for _name, _method in vars(str).items():
    if not _name.startswith("_") and _name not in ("join", "format", "maketrans", "encode"):
        intrinsic(_method)(_string_method(_method))
intrinsic(ascii)(lambda ev, value: _either(ev, ascii, "py::ascii", t.STR, value))
intrinsic(ord)(lambda ev, value: _either(ev, ord, "py::ord", t.INT, value))
intrinsic(chr)(lambda ev, value: _either(ev, chr, "py::chr", t.STR, value))
intrinsic(str.__contains__)(lambda ev, a, b: _either(ev, str.__contains__, "py::contains", t.BOOL, a, b))
intrinsic(str.__mul__, str.__rmul__)(lambda ev, a, b: _either(ev, str.__mul__, "py::mul", t.STR, a, b))


@intrinsic(str.join)
def _join(ev: Evaluator, separator: Value, parts: Value) -> Value:
    return ev.atomic(_either, str.join, "str::join", t.STR, separator, conversions.to_tuple(ev, parts))


def _with_string(ev: Evaluator, a: Value, b: Value, *, name: str) -> Value:
    if not is_a(ev.need(b), str):
        return NotImplemented
    return _either(ev, getattr(str, f"__{name}__"), f"py::{name}", t.STR if name == "add" else t.BOOL, a, b)


for _name in ("add", "eq", "ne", "lt", "le", "gt", "ge"):
    intrinsic(getattr(str, f"__{_name}__"))(functools.partial(_with_string, name=_name))


@intrinsic(str.__mod__)
def _percent(ev: Evaluator, template: Value, values: Value) -> Value:
    def shown(value: Value) -> Value:
        return value if residual.is_builtin_data(ev, value) else calls.call(ev, str, (value,))

    values = ev.need(values)
    if not natives.is_inert(ev, values):
        values = tuple(map(shown, values)) if type(values) is tuple else shown(values)
    return ev.atomic(_either, str.__mod__, "py::mod", t.STR, template, values)


@intrinsic(json.dumps)
def _dumps(ev: Evaluator, *values: Value, **options: Value) -> Value:
    return calls.natively_or(ev, json.dumps, values, options, lambda: calls.call(ev, json_text.dumps, values, options))


@intrinsic(str.format)
def _format(ev: Evaluator, template: Value, /, *values: Value, **named: Value) -> Value:
    if type(template := ev.need(template)) is Dynamic:
        raise ev.error("a format string must be known at compile time")
    automatic = iter(range(len(values) + 1))

    def field(name: str) -> Value:
        first, *_ = name.replace("[", ".").split(".")
        key = next(automatic, len(values)) if not first else int(first) if first.isdigit() else first
        value = natives.run(ev, (named if isinstance(key, str) else values).__getitem__, key)
        for part in name[len(first) :].replace("[", ".[").split(".")[1:]:
            index = part.strip("[]")
            if part.startswith("["):
                value = operators.get_item(ev, value, int(index) if index.isdigit() else index)
            else:
                value = attributes.get(ev, value, part)
        return value

    def fill(pattern: str) -> Value:
        parts = []
        for literal, name, spec, conversion in natives.run(ev, lambda: list(string.Formatter().parse(pattern))):
            parts.append(literal)
            if name is not None:
                value = field(name)
                if conversion:
                    value = calls.call(ev, {"s": str, "r": repr, "a": ascii}[conversion], (value,))
                parts.append(calls.call(ev, format, (value, fill(spec or ""))))
        return text.concatenate(ev, parts)

    return fill(certainly(str, template))
