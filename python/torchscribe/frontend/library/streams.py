"""Hands the items of a generator to the caller, who may do anything before asking for the next."""

from __future__ import annotations

import types

from ...prelude import primitives
from ..machine import hints, objects, residual
from ..machine.evaluator import Evaluator
from ..model import types as t
from ..model.frames import RESUME
from ..model.registry import intrinsic
from ..model.values import Dynamic, Value
from ..semantics import calls, operators


@intrinsic(primitives.suspend)
def _suspend(ev: Evaluator, item: Value) -> Value:
    stream = ev.calls.stream
    assert stream
    operand, _ = residual.to_caller(ev, item)
    ev.append("yield", [operand], [sent := ev.variable(stream.sent)], residual.ANY_ERROR)
    ev.state.reload(ev, checks=True)
    flags = ev.state.flags
    now = tuple(ev.query("state::get", ev.state.places[flag].number, gives=t.BOOL) for flag in flags)
    if stream.training_assumed_because is None:
        for flag, value in zip(flags, now, strict=True):
            ev.state.overlay(ev, flag, value)
    else:
        before = tuple(objects.entry(ev, flag.holder.target, flag.name, flag.key) for flag in flags)
        cause = stream.training_assumed_because
        message = f"the training mode cannot change while this generator is open, because of\n{cause}"
        is_same = operators.truth(ev, ev.query("py::eq", now, before, gives=t.BOOL))
        ev.branch(is_same, lambda: None, lambda: ev.throw_past_handlers(message))
    return Dynamic(sent, t.OPAQUE[0])  # it is not checked yet


@intrinsic(primitives.check_sent)
def _check_sent(ev: Evaluator, sent: Dynamic) -> Value:
    hints.expect(ev, sent.var, sent.var.type, "by the method's annotation, what is sent to its generator must be")
    return residual.from_runtime(sent.var)


@intrinsic(primitives.advance)
def _advance(ev: Evaluator, generator: Value, sent: Value) -> Value:
    has_begun = ev.need(ev.read(ev.heap.record(generator), RESUME)) is not None
    return calls.call(ev, types.GeneratorType.send, (generator, sent if has_begun else None))
