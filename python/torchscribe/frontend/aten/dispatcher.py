"""Calls any operator of the dispatcher, choosing its overload as PyTorch's Python binding would."""

from __future__ import annotations

import functools
import types
from collections.abc import Sequence
from typing import Any

import torch

from ...prelude.arrays import Array
from ..machine import objects, overriding, residual
from ..machine.evaluator import Evaluator
from ..model import registry
from ..model import types as t
from ..model.graph import DEFAULT
from ..model.values import Choice, Dynamic, Spread, Value, class_of, is_a, is_tensor, leaves, make_tuple
from ..semantics import binding, calls, operators, sequences
from . import quantised, schemas, settings
from .schemas import NO_FIT, Schema

Keywords = dict[str, Value]
_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim", "x": "input", "a": "input", "x1": "input", "x2": "other"}
# The binding passes a factor as a tensor, which autograd saves, and which `mul_` does not round to its own dtype first.
# In the IR these overloads mean such a call, so PyTorch's own go by their aliases.
_ALIASES = {"aten::mul": "aten::multiply", "aten::div": "aten::true_divide", "aten::div_": "aten::true_divide_"}
_NOT_AS_BOUND = {
    f"aten::{name}.{overload}"
    for name in "mul mul_ multiply multiply_ div div_ divide divide_ true_divide true_divide_".split()
    for overload in ("Scalar", "Scalar_mode")
} - {f"{name}.Scalar" for name in _ALIASES}
# PyTorch's decompositions call these to skip a check of the indices, which a file may not do.
_CHECKED_FORMS = {"aten::_unsafe_index": "aten::index", "aten::_unsafe_index_put": "aten::index_put"}
_INT_LISTS = ("List[int]", "List[SymInt]")


def intrinsic_for(ev: Evaluator, callee: Any) -> registry.Intrinsic | None:
    cls = type(callee)
    if overriding.is_binding(callee) and cls is not types.WrapperDescriptorType:
        return _bound_operator(callee, cls is types.MethodDescriptorType)
    if issubclass(cls, torch._ops.OpOverloadPacket):
        return _direct_operator(callee._qualified_op_name, None)
    if issubclass(cls, torch._ops.OpOverload):
        return _direct_operator(callee._schema.name, callee._schema.overload_name)
    return None


@functools.cache
def _bound_operator(callee: Any, is_method: bool) -> registry.Intrinsic | None:
    def handler(ev: Evaluator, /, *values: Value, **named: Value) -> Value:
        return call(ev, callee.__name__, values, named, is_method)

    return registry.Intrinsic(handler, True) if schemas.overloads(f"aten::{callee.__name__}") else None


def _direct_operator(name: str, overload: str | None) -> registry.Intrinsic:
    """`torch.ops.namespace.name`, which takes its schema as it is written, and gives lists for lists."""
    name = (_ALIASES if overload == "Scalar" else _CHECKED_FORMS).get(name, name)

    def is_meant(op: str) -> bool:
        return op not in _NOT_AS_BOUND if overload is None else op.partition(".")[2] == overload

    def handler(ev: Evaluator, /, *arguments: Value, **keywords: Value) -> Value:
        wanted = [schema for schema in schemas.overloads(name) if is_meant(schema.op)]
        if not wanted:
            raise ev.error(f"`{name}` is not an operator of the dispatcher")
        matches = [_match(ev, schema, arguments, keywords, True, False) for schema in wanted]
        schema, values = _best(ev, wanted, matches, [*arguments, *keywords.values()])
        results = [calls.call(ev, list, (r,)) if is_a(r, tuple) else r for r in emit(ev, schema, values)]
        return tuple(results) if len(results) > 1 else next(iter(results), None)

    return registry.Intrinsic(handler)


@functools.cache
def _candidates(name: str, with_out: bool) -> list[Schema]:
    bound = [s for s in schemas.overloads(f"aten::{name}") if "generated" not in s.tags and s.op not in _NOT_AS_BOUND]
    return [schema for schema in bound if bool(schema.outs) == with_out]


def call(
    ev: Evaluator, name: str, arguments: Sequence[Value], keywords: Keywords | None = None, is_method: bool = False
) -> Value:
    """Calls `torch.<name>`, or the method of that name on the first argument."""
    keywords = {key: _unboxed(ev, value) for key, value in (keywords or {}).items()}
    arguments = [_unboxed(ev, value) for value in arguments]
    out = ev.need(keywords.pop("out", None))
    candidates = _candidates(name, out is not None)
    is_factory = any(p.name == "pin_memory" for schema in candidates for p in schema.parameters)
    requires_grad = keywords.pop("requires_grad", False) if is_factory else False
    if is_factory and not is_method and name in settings.FACTORIES and ev.narrow(keywords.get("device")) is None:
        keywords["device"] = settings.default_device(ev)
    is_unpacked = Spread in map(type, arguments) and not any(_takes_sizes(schema, is_method) for schema in candidates)
    if is_unpacked:
        arguments = binding.without_spreads(ev, arguments)
    wraps = torch._C._should_allow_numbers_as_tensors(name)
    matches = []
    for schema in candidates:
        named = _schema_names(schema, keywords)
        if out is not None:
            outs = (out,) if len(schema.outs) == 1 else sequences.need_items(ev, out)
            named |= {parameter.name: value for parameter, value in zip(schema.outs, outs, strict=False)}
        positional = arguments
        if is_method:
            named["self"], positional = arguments[0], arguments[1:]
        if _takes_sizes(schema, is_method) and _are_loose_sizes(ev, positional):
            positional = (sequences.gather(ev, positional),)
        matches.append(_match(ev, schema, positional, named, wraps, is_method))
    if is_unpacked and all(cost >= NO_FIT for cost, _ in matches):  # one of the lengths that the inputs may give
        ev.throw(TypeError, f"{name}() cannot take these {len(arguments)} arguments")
    schema, values = _best(ev, candidates, matches, [*arguments, *keywords.values()])
    results = emit(ev, schema, values)
    if requires_grad is not False:
        ev.emit("tensor::set_requires_grad", results[0], requires_grad)
    if len(results) < 2:
        return next(iter(results), None)
    cls = getattr(torch.return_types, name, tuple) if schema.returns[0][0] else tuple
    return make_tuple(cls, results)


def _unboxed(ev: Evaluator, value: Value) -> Value:
    if type(value) not in (tuple, list):
        return operators.unboxed(ev, value)
    items = sequences.known_items(ev, value) if type(ev.narrow(value)) is not Dynamic else None
    return tuple(operators.unboxed(ev, item) for item in items) if items and Array in map(class_of, items) else value


def _takes_sizes(schema: Schema, is_method: bool) -> bool:
    """Whether the one positional parameter is a list of ints, which may then be written without brackets."""
    positional = [p for p in schema.parameters if not p.is_keyword_only and not (is_method and p.name == "self")]
    return len(positional) == 1 and positional[0].type in _INT_LISTS


def _are_loose_sizes(ev: Evaluator, values: Sequence[Value]) -> bool:
    if len(values) != 1 or type(values[0]) is Spread:
        return bool(values)
    return bool(operators.number_kinds(ev, values[0])) or is_tensor(ev.need(values[0]))


def _schema_names(schema: Schema, keywords: Keywords) -> Keywords:
    if not keywords:
        return {}
    names = {parameter.name for parameter in schema.parameters}
    renamed = {}
    for key, value in keywords.items():
        key = key if key in names else _NUMPY_NAMES.get(key, key)
        renamed["self" if key == "input" and key not in names else key] = value
    return renamed


def _match(
    ev: Evaluator, schema: Schema, positional: Sequence[Value], named: Keywords, wraps: bool, is_method: bool
) -> tuple[int, list[Value]]:
    values, cost, used, found = [], 0, 0, 0
    for parameter in schema.parameters:
        if used < len(positional) and not parameter.is_keyword_only and not (is_method and parameter.name == "self"):
            value, used = positional[used], used + 1
        elif parameter.name in named:
            value, found = named[parameter.name], found + 1
        elif parameter.has_default:
            value = DEFAULT
        else:
            return NO_FIT, []
        if value is None and parameter.has_default and parameter.name in ("dtype", "memory_format"):
            value = DEFAULT
        values.append(value)
    if used < len(positional) or found < len(named) or Spread in map(type, values):
        return NO_FIT, []
    for parameter, value in zip(schema.parameters, values, strict=True):
        if value is not DEFAULT and cost < NO_FIT:
            cost += schemas.fit(ev, value, parameter.type, parameter.length, wraps)
    return cost, values


def _best(
    ev: Evaluator, candidates: list[Schema], matches: list[tuple[int, list[Value]]], given: list[Value]
) -> tuple[Schema, list[Value]]:
    best = min(range(len(matches)), key=lambda index: matches[index][0], default=None)
    if best is not None and matches[best][0] < NO_FIT:
        return candidates[best], matches[best][1]
    flat = [ev.need(value.values if type(value) is Spread else value) for value in given]
    for value in list(flat):
        if type(value) in (tuple, list):
            flat += map(ev.need, sequences.known_items(ev, value) or ())
    kinds = ", ".join(class_of(value).__name__ for value in flat[: len(given)])
    name = candidates[0].op.partition(".")[0] if candidates else "this operator"
    # Eager certainly refuses these too, and the path may be one that the inputs never take.
    if any(values for _, values in matches) and (ev.heap.facts.slots or any(value is None for value in flat)):
        if any(value is None or _is_narrowed(value) for value in flat):
            ev.throw(TypeError, f"{name} received an invalid combination of arguments: ({kinds})")
    if any(type(value) is Choice for value in given):  # another of its alternatives may be the one that occurs
        ev.throw_past_handlers(f"no overload of {name} takes ({kinds})")
    raise ev.error(f"no overload of {name} takes ({kinds})", "it takes " + "\n  or ".join(map(str, candidates)))


def _is_narrowed(value: Value) -> bool:
    return type(value) is Dynamic and len(value.var.type) > 1


def _operand(ev: Evaluator, value: Value) -> Any:
    if value is DEFAULT:
        return value
    value = ev.narrow(value)
    if type(value) is Choice and not residual.is_plain(ev, value):
        value = ev.need(value)
    if isinstance(value, type):
        value = schemas.PYTHON_DTYPES[value]
    elif isinstance(value, str):
        value = str.__str__(value)
    elif isinstance(value, (list, tuple)):
        items = objects.items(ev, value) if isinstance(value, list) else tuple(value)
        value = tuple(_as_operand(ev, item) for item in items)
    return residual.to_runtime(ev, _as_operand(ev, value))[0]


def _as_operand(ev: Evaluator, value: Value) -> Value:
    return quantised.load(ev, value) if type(value) is torch.ScriptObject else residual.plain_number(value)


def emit(ev: Evaluator, schema: Schema, values: list[Value]) -> list[Value]:
    operands = [_operand(ev, value) for value in values]
    name = schema.op.partition("::")[2]
    outputs = []
    for index, (_, returned) in enumerate(schema.returns):
        if (type_ := schemas.result_type(returned)) is None:
            raise ev.error(f"`{schema.op}` returns a {returned}, which compiled code cannot hold")
        # Internal operators leave out the results that were not asked for.
        is_optional = (
            type_ == t.TENSOR and len(schema.returns) > 1 and ((index and name[0] == "_") or "backward" in name)
        )
        outputs.append(ev.variable(type_ + t.NONE if is_optional else type_))
    ev.append(schema.op, operands, outputs, residual.OPERATOR_ERRORS)
    first = schema.parameters[0] if schema.parameters else None
    if first and first.is_written and first.type == "Tensor" and name.partition(".")[0].endswith("_") and outputs:
        return [values[0]] if all(map(is_tensor, leaves(values[0], ev.narrow))) else [residual.from_runtime(outputs[0])]
    return [residual.from_runtime(output) for output in outputs]
