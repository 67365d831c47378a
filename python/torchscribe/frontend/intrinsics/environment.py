"""Answers to questions about how the code is being run, and calls that only log, warn or lock."""

from __future__ import annotations

import contextvars
import logging
import threading
import warnings
from typing import TYPE_CHECKING, Any

import torch

from ...prelude import primitives
from .. import objects
from ..registry import intrinsic
from ..values import ABSENT, Value

if TYPE_CHECKING:
    from ..evaluator import Evaluator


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
    torch.overrides.has_torch_function,
    torch.overrides.has_torch_function_unary,
    torch.overrides.has_torch_function_variadic,
    torch._C._is_torch_function_mode_enabled,
    torch._C._are_functorch_transforms_active,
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

_LOGGING = ("debug", "info", "warning", "warn", "error", "exception", "critical", "log")
_answer(
    None,
    warnings.warn,
    *(getattr(owner, name) for owner in (logging, logging.Logger) for name in _LOGGING if hasattr(owner, name)),
)
_answer(None, warnings.simplefilter, warnings.filterwarnings)
_answer(None, warnings.catch_warnings.__init__, warnings.catch_warnings.__enter__, warnings.catch_warnings.__exit__)

# What these guard is in the overlay, which belongs to one compilation.
for _lock in (type(threading.Lock()), type(threading.RLock())):
    _answer(True, _lock.__enter__, _lock.acquire)
    _answer(None, _lock.__exit__, _lock.release)


@intrinsic(contextvars.ContextVar.get)
def _get(ev: Evaluator, variable: Value, default: Value = ABSENT) -> Value:
    def otherwise() -> Value:
        try:
            return contextvars.Context().run(variable.get) if default is ABSENT else default
        except LookupError:
            ev.throw(LookupError, variable.name)

    return ev.or_else(objects.load(ev, ev.need(variable)), otherwise)


@intrinsic(contextvars.ContextVar.set)
def _set(ev: Evaluator, variable: Value, value: Value) -> Value:
    token = objects.new_instance(ev, primitives.Token)
    objects.store(ev, token, objects.load(ev, ev.need(variable)))
    objects.store(ev, variable, value)
    return token


@intrinsic(contextvars.ContextVar.reset)
def _reset(ev: Evaluator, variable: Value, token: Value) -> None:
    objects.store(ev, ev.need(variable), objects.load(ev, ev.need(token)))
