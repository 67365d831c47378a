"""Hands autograd the code that it runs later: custom backward passes, hooks and checkpoints."""

from __future__ import annotations

from typing import Any

from ...prelude import primitives
from ..machine import residual
from ..machine.evaluator import Evaluator
from ..model import types as t
from ..model.registry import intrinsic
from ..model.values import Dynamic, Value
from ..semantics import calls, outlining, sequences

_GRADIENT = t.TENSOR + t.NONE


def _type_of(ev: Evaluator, value: Value) -> tuple[Value, t.Type]:
    held = residual.runtime_value(ev, value)
    return held, residual.to_runtime(ev, held)[1]


def _opened(ev: Evaluator, value: Value) -> Value:
    known = sequences.known_items(ev, value) if type(value) is Dynamic and value.kind == "tuple" else None
    return value if known is None else tuple(known)


@intrinsic(primitives.gradients)
def _gradients(ev: Evaluator, outputs: Value, inputs: Any, *rest: Value) -> Value:
    inputs, allow_unused = ev.need(inputs), ev.narrow(rest[-1])
    item = t.TENSOR if allow_unused is False else _GRADIENT
    type_ = t.container(tuple, item) if type(inputs) is Dynamic else t.fixed_tuple([item] * len(inputs))
    return _opened(ev, ev.emit("autograd::grad", outputs, inputs, *rest, gives=type_, errors=residual.ANY_ERROR))


@intrinsic(primitives.register_hook)
def _register_hook(ev: Evaluator, tensor: Value, hook: Value) -> None:
    closure, _ = outlining.closure(ev, "hook", [t.TENSOR], lambda grad: calls.call(ev, hook, (grad,)))
    ev.emit("autograd::register_hook", tensor, closure)


@intrinsic(primitives.attach_backward)
def _attach(
    ev: Evaluator, name: str, inputs: Value, outputs: Value, saved: Value, marks: Any, backward: Value
) -> Value:
    materializes = ev.need_bool(marks[-1])
    (outputs, output_type), (saved, saved_type) = _type_of(ev, ev.need(outputs)), _type_of(ev, ev.need(saved))

    def gradient_type(item: t.Type) -> t.Type:
        return t.TENSOR if materializes and item == t.TENSOR else _GRADIENT

    items = output_type[0].items
    grads = t.container(tuple, _GRADIENT) if items is None else t.fixed_tuple(map(gradient_type, items))

    def body(*values: Value) -> Value:
        return calls.call(ev, backward, [_opened(ev, value) for value in values])

    closure, _ = outlining.closure(ev, "backward", [saved_type, grads], body)
    return _opened(ev, ev.emit("autograd::attach", name, inputs, outputs, saved, *marks, closure, gives=output_type))


@intrinsic(primitives.run_checkpointed)
def _checkpoint(ev: Evaluator, body: Value, tensors: Value, keeps_rng: Value, stops_early: Value) -> Value:
    closure, result = outlining.closure(ev, "checkpoint", [], lambda: calls.call(ev, body))
    operands = closure, tensors, keeps_rng, stops_early
    return ev.emit("autograd::checkpoint", *operands, gives=result, errors=residual.ANY_ERROR)
