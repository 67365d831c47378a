"""Autograd used from inside a program."""

from __future__ import annotations

import weakref
from operator import index
from typing import Any

import torch
import torch.utils.checkpoint

from ..frontend.model import types as t
from ..frontend.model.registry import STAND_INS, replaces, stands_in_for
from .primitives import (
    at_run_time,
    attach_backward,
    gradients,
    new_key,
    operator,
    register_hook,
    run_checkpointed,
    unsupported,
)
from .random import default_generator
from .transforms import are_active, batching, refuse_inside_transforms

_backward = operator("autograd::backward", may_raise=True)
_is_plain_backward = operator("autograd::is_plain_backward", t.BOOL)
_set_version = operator("tensor::set_version", may_raise=True)
_Function: Any = torch.autograd.Function
_functorch: Any = torch._C._functorch


def _flags(*values: Any) -> list[bool]:
    """The engine takes an integer for a flag."""
    return [value if isinstance(value, bool) else index(value) != 0 for value in values]


def _as_tuple(tensors: Any, count: int = 0) -> Any:
    if tensors is None:
        return (None,) * count
    return (tensors,) if isinstance(tensors, torch.Tensor) else tuple(tensors)


def _batched_gradients(outputs: Any, inputs: Any, given: Any, *flags: bool) -> Any:
    with batching(len(given[0]), "error") as level:
        found = gradients(outputs, inputs, tuple([_functorch._add_batch_dim(one, 0, level) for one in given]), *flags)
        return tuple(
            [one if one is None else _functorch._remove_batch_dim(one, level, len(given[0]), 0) for one in found]
        )


@replaces(torch.autograd.grad)
def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: Any = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: Any = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    if materialize_grads and allow_unused is False:
        raise ValueError("`materialize_grads` needs `allow_unused`")
    outputs, inputs = _as_tuple(outputs), _as_tuple(inputs)
    retains = create_graph if retain_graph is None else retain_graph
    allows = materialize_grads if allow_unused is None else allow_unused
    given, flags = _as_tuple(grad_outputs, len(outputs)), _flags(retains, create_graph, allows)
    found = (_batched_gradients if is_grads_batched else gradients)(outputs, inputs, given, *flags)
    if not materialize_grads:
        return found
    pairs = zip(inputs, found, strict=False)
    return tuple([torch.zeros_like(x, requires_grad=create_graph) if g is None else g for x, g in pairs])


@replaces(torch.autograd.backward)
def backward(
    tensors: Any, grad_tensors: Any = None, retain_graph: Any = None, create_graph: bool = False, *, inputs: Any = None
) -> None:
    if are_active():
        raise RuntimeError("backward() cannot be called inside a transform of torch.func")
    tensors = _as_tuple(tensors)
    retains = create_graph if retain_graph is None else retain_graph
    _backward(tensors, _as_tuple(grad_tensors, len(tensors)), *_flags(retains, create_graph), _as_tuple(inputs))


class _HookHandle:
    def __init__(self) -> None:
        self.is_active = at_run_time([True])

    def remove(self) -> None:
        self.is_active[0] = False


@replaces(torch.Tensor.register_hook)
def hook_tensor(tensor: torch.Tensor, hook: Any) -> _HookHandle:
    handle = _HookHandle()
    is_active = handle.is_active
    register_hook(tensor, lambda grad: hook(grad) if is_active[0] else None)
    return handle


@replaces(torch._C._autograd._unsafe_set_version_counter)
def set_versions(tensors: Any, versions: Any) -> None:
    for tensor, version in zip(tensors, versions, strict=True):
        _set_version(tensor, version)


class _Context:
    """The `ctx` of a custom function."""

    def __init__(self, needs_input_grad: Any) -> None:
        self.needs_input_grad = needs_input_grad
        self.to_save: Any = ()
        self.dirty_tensors: Any = ()
        self.non_differentiable: Any = ()
        self.materialize_grads = True

    def save_for_backward(self, *tensors: Any) -> None:
        self.to_save = tensors

    def save_for_forward(self, *tensors: Any) -> None:
        """Forward-mode differentiation does not run through compiled code."""

    def mark_dirty(self, *tensors: Any) -> None:
        self.dirty_tensors = tensors

    def mark_non_differentiable(self, *tensors: Any) -> None:
        self.non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        self.materialize_grads = value


def apply(cls: Any, *inputs: Any) -> Any:
    refuse_inside_transforms("a custom `Function`")
    context: Any = _Context(tuple([isinstance(x, torch.Tensor) and x.requires_grad for x in inputs]))
    with torch.no_grad():
        if cls.setup_context is _Function.setup_context:
            result = cls.forward(context, *inputs)
        else:
            result = cls.forward(*inputs)
            cls.setup_context(context, inputs, result)
    saved, marks = context.to_save, (context.dirty_tensors, context.non_differentiable, context.materialize_grads)
    # The backward pass must not hold the outputs itself, or they and their graph would keep each other alive.
    kept = {name: value for name, value in vars(context).items() if name not in _HANDED_OVER}

    def run_backward(saved_tensors: Any, grads: Any) -> Any:
        twin: Any = _Context(())
        twin.__dict__.update(kept)
        twin.saved_tensors = saved_tensors
        found = (cls.backward if cls.vjp is _Function.vjp else cls.vjp)(twin, *grads)
        return found if isinstance(found, tuple) else (found,)

    tensors = tuple([x if isinstance(x, torch.Tensor) else None for x in inputs])
    outputs = result if isinstance(result, tuple) else (result,)
    outputs = attach_backward(cls.__name__, tensors, tuple(outputs), saved, marks, run_backward)
    return outputs if isinstance(result, tuple) else outputs[0]


STAND_INS[_Function] = {"apply": classmethod(apply)}
if hasattr(_Function.apply, "__func__"):  # where it is written in Python, for `name = Subclass.apply`
    replaces(_Function.apply.__func__)(apply)
_HANDED_OVER = ("to_save", "dirty_tensors", "non_differentiable")


class _FailsInBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, message: str, *values: Any) -> Any:
        ctx.message = message
        return values

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        raise RuntimeError(ctx.message)


@replaces(torch._C._functions.DelayedError)
def delayed_error(message: bytes, count: int) -> Any:
    """What `once_differentiable` puts behind its results."""

    def guard(*values: Any) -> Any:
        guarded = _FailsInBackward.apply(message.decode(), *values)
        return guarded[0] if len(values) == 1 else guarded

    return guard


class _Recomputed(torch.autograd.Function):
    """A reentrant checkpoint: its backward pass runs the function again, and differentiates that."""

    @staticmethod
    def forward(ctx: Any, function: Any, keeps_rng: bool, *arguments: Any) -> Any:
        tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
        ctx.save_for_backward(*tensors)
        ctx.function, ctx.arguments = function, [_Recomputed if isinstance(x, torch.Tensor) else x for x in arguments]
        device = tensors[0].device if tensors else torch.device("cpu")
        ctx.generators = (torch.default_generator, default_generator(device)) if keeps_rng else ()
        ctx.states = [generator.get_state() for generator in ctx.generators]
        ctx.autocast = device.type, torch.get_autocast_dtype(device.type), torch.is_autocast_enabled(device.type)
        return function(*arguments)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        saved = iter([x.detach().requires_grad_(x.requires_grad) for x in ctx.saved_tensors])
        arguments = [next(saved) if x is _Recomputed else x for x in ctx.arguments]
        present = [generator.get_state() for generator in ctx.generators]
        try:
            _set_states(ctx.generators, ctx.states)
            with torch.enable_grad(), torch.autocast(*ctx.autocast):
                result = ctx.function(*arguments)
        finally:
            _set_states(ctx.generators, present)
        pairs = zip(result if isinstance(result, tuple) else (result,), grads)
        live = [(y, grad) for y, grad in pairs if isinstance(y, torch.Tensor) and y.requires_grad]
        if not live:
            raise RuntimeError("no result of this checkpoint requires grad")
        if not _is_plain_backward():
            raise RuntimeError("a reentrant checkpoint works with neither `autograd.grad` nor `backward(inputs=...)`")
        backward([y for y, _ in live], [grad for _, grad in live])
        return None, None, *[x.grad if isinstance(x, torch.Tensor) else None for x in arguments]


def _set_states(generators: Any, states: Any) -> None:
    for generator, state in zip(generators, states):
        generator.set_state(state)


@replaces(torch.utils.checkpoint.checkpoint)
def checkpoint(
    function: Any,
    *args: Any,
    use_reentrant: Any = None,
    context_fn: Any = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    refuse_inside_transforms("`checkpoint`")
    if context_fn is not None and context_fn is not torch.utils.checkpoint.noop_context_fn:
        unsupported("`checkpoint` is not supported with a `context_fn`")
    if use_reentrant is None or use_reentrant:
        if kwargs:
            raise ValueError("a reentrant checkpoint passes no keyword arguments")
        return _Recomputed.apply(function, preserve_rng_state, *args)
    override = getattr(torch.utils.checkpoint, "_enable_checkpoint_early_stop", None)
    tensors = tuple([x for x in args if isinstance(x, torch.Tensor)])
    stops_early = early_stop if override is None else override
    return run_checkpointed(lambda: function(*args, **kwargs), tensors, preserve_rng_state, stops_early)


@stands_in_for(torch.utils.hooks.RemovableHandle)
class HookHandle:
    """PyTorch's takes its key from a counter of the whole process, which a program cannot write."""

    def __init__(self, hooks_dict: Any, *, extra_dict: Any = None) -> None:
        extras = [extra_dict] if isinstance(extra_dict, dict) else extra_dict or []
        self.id, self.hooks_dict_ref = new_key(hooks_dict), weakref.ref(hooks_dict)
        self.extra_dict_ref = tuple([weakref.ref(table) for table in extras])
