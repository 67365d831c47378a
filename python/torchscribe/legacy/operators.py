"""`torch.name(...)` and `ops.space.name(...)`: one of TorchScript's builtins, or an operator of the dispatcher."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence

import torch

from .. import _C
from ..frontend.aten import dispatcher, schemas
from ..frontend.machine import objects, residual
from ..frontend.machine.evaluator import Evaluator
from ..frontend.model.graph import DEFAULT
from ..frontend.model.registry import Intrinsic
from ..frontend.model.values import Items, Value, class_of, leaves
from ..frontend.semantics import calls, natives
from . import intrinsics, packed
from .prelude import Overload, overloads_of

Keywords = dict[str, Value]
_CODED_TYPE = re.compile("|".join(intrinsics.CODED))
RESTORING = "#restoring"  # the function that a `__setstate__` is evaluated into, which must stay empty
_LONGEST_STATIC = 4096  # items in a list or a string that is computed at compile time


@functools.lru_cache(maxsize=4096)
def named(name: str, version: int) -> Intrinsic:
    """The operator as it was in that version of the format."""
    builtins = overloads_of(name, version)
    return Intrinsic(lambda ev, /, *values, **keywords: _call(ev, name, builtins, values, keywords))


def _call(ev: Evaluator, name: str, builtins: Sequence[Overload], values: Sequence[Value], keywords: Keywords) -> Value:
    for builtin in builtins:
        if _fits(ev, builtin, values, keywords):
            return _bounded(ev, calls.call(ev, builtin.function, values, keywords), values)
    if name in packed.PACKERS and ev.method.name == RESTORING and not ev.counts.emitted:
        return natives.run(
            ev, getattr(torch.ops.quantized, name.partition("::")[2]), *residual.concrete(ev, tuple(values))
        )
    known = schemas.overloads(name)
    if not builtins:
        _admit(ev, name)
    matches = [(match, schema) for schema in known if (match := _match(ev, schema, values, keywords))]
    if matches:
        (_, given), schema = min(matches, key=lambda found: found[0][0])
        return _emit(ev, schema, given)
    if not builtins and not known:
        if name.startswith(("aten::", "cuda::")):
            raise ev.error(f"the operator `{name}` is not supported")
        raise ev.error(f"the operator `{name}` is not registered", "load its library first, as for torch.jit.load")
    given = [*values, *keywords.values()]
    operands = [ev.need(value) for value in given]
    items = [item for value in operands if type(value) is list for item in objects.items(ev, value)]
    for item in items:
        ev.need(item)
    kinds = ", ".join(class_of(value).__name__ for value in operands)
    intrinsics.mismatch(ev, f"the operator `{name}` is not supported for ({kinds})", given + items)


def _admit(ev: Evaluator, op: str) -> None:
    if objection := _C.objection_to(op):
        raise ev.error(objection.replace("it uses", "the archive uses", 1))


def _fits(ev: Evaluator, builtin: Overload, values: Sequence[Value], keywords: Keywords) -> bool:
    try:
        given = builtin.signature.bind(*values, **keywords).arguments
    except TypeError:
        return False
    undecided = []
    for name, value in given.items():
        if (classes := builtin.classes[name]) is not None:
            answers = {_is_one_of(class_of(leaf), classes) for leaf in leaves(value, ev.narrow)}
            if answers == {False}:
                return False
            undecided += [value] if False in answers else []
    for value in undecided:
        ev.need(value)
    return True


def _is_one_of(cls: type, classes: tuple[type, ...]) -> bool:
    return cls in classes if cls is bool else issubclass(cls, classes)


def _bounded(ev: Evaluator, result: Value, operands: Sequence[Value]) -> Value:
    """Keeps what is computed at compile time small, however often the code doubles it."""
    for value in (result, *operands[:1]):
        if type(ev.narrow(value)) is list and ev.heap.is_virtual(value):
            if type(held := objects.load(ev, value)) is Items and len(held.values) > _LONGEST_STATIC:
                residual.materialise(ev, value)
    if type(result) is int and not -(1 << 63) <= result < 1 << 63:
        ev.throw(OverflowError, "this int does not fit in 64 bits")
    return residual.runtime_value(ev, result) if type(result) is str and len(result) > _LONGEST_STATIC else result


def _match(
    ev: Evaluator, schema: schemas.Schema, values: Sequence[Value], keywords: Keywords
) -> tuple[int, list[Value]] | None:
    """The cost of calling this overload and a value for each of its parameters, or None if it does not fit."""
    positional = [parameter.name for parameter in schema.parameters if not parameter.is_keyword_only]
    given = dict(zip(positional, values)) | keywords
    if len(given) < len(values) + len(keywords) or given.keys() - {parameter.name for parameter in schema.parameters}:
        return None
    if len(values) > len(positional) or any(p.name not in given and not p.has_default for p in schema.parameters):
        return None
    cost = 0
    for p in schema.parameters:
        if p.name in given and cost < schemas.NO_FIT:
            cost += schemas.fit(ev, given[p.name], _CODED_TYPE.sub("int", p.type), p.length)
    return (cost, [given.get(p.name, DEFAULT) for p in schema.parameters]) if cost < schemas.NO_FIT else None


def _emit(ev: Evaluator, schema: schemas.Schema, values: list[Value]) -> Value:
    _admit(ev, schema.op)
    for index, parameter in enumerate(schema.parameters):
        if (family := _CODED_TYPE.search(parameter.type)) and values[index] is not DEFAULT:
            values[index] = calls.call(ev, intrinsics.decode, (values[index], family[0]))
    results = dispatcher.emit(ev, schema, values)
    for index, (_, returned) in enumerate(schema.returns):
        if returned in intrinsics.CODED:
            results[index] = calls.call(ev, intrinsics.encode, (results[index],))
        elif returned.startswith("List"):
            results[index] = calls.call(ev, list, (results[index],))
    return tuple(results) if len(results) > 1 else next(iter(results), None)
