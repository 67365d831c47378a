"""Answers to questions about how the code is being run."""

from __future__ import annotations

import contextvars
from typing import Any

import torch

from ... import _settings
from ...prelude import primitives
from ..aten import settings
from ..machine import objects, residual, snapshot
from ..machine.evaluator import Evaluator
from ..model.registry import intrinsic
from ..model.values import ABSENT, Value
from ..semantics import natives


def _answer(value: Any, *targets: Any) -> None:
    intrinsic(*targets, takes_spreads=True)(lambda ev, /, *arguments, **keywords: value)


# Compiled code answers as eager does, since libraries change their results when told that they are being compiled.
_answer(
    False,
    torch.jit.is_scripting,
    torch.jit.is_tracing,
    torch.compiler.is_compiling,
    torch.compiler.is_dynamo_compiling,
    torch.compiler.is_exporting,
    torch._C._is_tracing,
    torch._C._is_torch_function_mode_enabled,
    torch.cuda.is_current_stream_capturing,
    "torch.xpu.graphs.is_current_stream_capturing",
    "torch.onnx.is_in_onnx_export",
    "torch.fx._symbolic_trace.is_fx_tracing",
    "torch.fx._symbolic_trace.is_fx_symbolic_tracing",
)
_answer(0, torch._C._len_torch_dispatch_stack, torch._C._len_torch_function_stack)
_answer(None, torch._C._get_tracing_state, torch._C._log_api_usage_once)

_HINTS = ("mark_static_address", "mark_static", "mark_dynamic", "maybe_mark_dynamic", "graph_break")
_answer(None, *(f"torch._dynamo.decorators.{name}" for name in _HINTS))  # for another compiler; eager ignores them
# Once Dynamo has run in a process, it has every new or changed module report to it.
_answer(
    None, *(f"torch._dynamo.mutation_guard.{name}" for name in ("GenerationTracker.tag", "MutationTracker.on_mutation"))
)

_answer(None, torch.cuda.empty_cache)


def _read_setting(name: str) -> Any:
    return lambda ev: settings.read(ev, name)


for _name, _getter in (_settings.NATIVE | _settings.OF_PYTHON).items():
    intrinsic(_getter)(_read_setting(_name))
intrinsic(torch.cuda.is_available)(settings.cuda_is_available)


def _about_the_gpu(function: Any) -> Any:
    def handler(ev: Evaluator, /, *arguments: Value, **keywords: Value) -> Value:
        if not torch.cuda.is_available():
            raise ev.error("this asks about a GPU, and there is none where the program is compiled")
        ev.state.snapshot.add(f"environment torch.cuda.{function.__name__}()")
        return natives.run(ev, function, *residual.concrete(ev, arguments), **keywords)

    return handler


for _function in (torch.cuda.is_bf16_supported, torch.cuda.get_device_capability):
    intrinsic(_function)(_about_the_gpu(_function))


@intrinsic(contextvars.ContextVar.get)
def _get(ev: Evaluator, variable: Any, default: Value = ABSENT) -> Value:
    def otherwise() -> Value:
        try:
            return contextvars.Context().run(variable.get) if default is ABSENT else default
        except LookupError:
            ev.throw(LookupError, variable.name)

    variable = ev.need(variable)
    name, read = f"the context variable `{variable.name}`", lambda: variable.get(...)
    return ev.or_else(snapshot.of_this_thread(ev, variable, name, read, objects.load(ev, variable)), otherwise)


@intrinsic(contextvars.ContextVar.set)
def _set(ev: Evaluator, variable: Value, value: Value) -> Value:
    token = objects.new_instance(ev, primitives.Token)
    objects.store(ev, token, objects.load(ev, ev.need(variable)))
    objects.store(ev, variable, value)
    return token


@intrinsic(contextvars.ContextVar.reset)
def _reset(ev: Evaluator, variable: Value, token: Value) -> None:
    objects.store(ev, ev.need(variable), objects.load(ev, ev.need(token)))
