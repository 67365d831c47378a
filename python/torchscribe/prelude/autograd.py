"""Autograd used from inside a program."""

from __future__ import annotations

from typing import Any

import torch
import torch.utils.checkpoint

from ..frontend.registry import STAND_INS, replaces
from .primitives import attach_backward, gradients, operator, register_hook, run_checkpointed, unsupported

_backward = operator("autograd::backward", may_raise=True)
_set_version = operator("tensor::set_version", may_raise=True)
_Function: Any = torch.autograd.Function


def _as_tuple(tensors: Any, count: int = 0) -> Any:
    if tensors is None:
        return (None,) * count
    return (tensors,) if isinstance(tensors, torch.Tensor) else tuple(tensors)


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
    if is_grads_batched:
        unsupported("`is_grads_batched` is not supported")
    if materialize_grads and allow_unused is False:
        raise ValueError("`materialize_grads` needs `allow_unused`")
    outputs, inputs = _as_tuple(outputs), _as_tuple(inputs)
    retains = create_graph if retain_graph is None else retain_graph
    allows = materialize_grads if allow_unused is None else allow_unused
    found = gradients(outputs, inputs, _as_tuple(grad_outputs, len(outputs)), retains, create_graph, allows)
    if not materialize_grads:
        return found
    pairs = zip(inputs, found, strict=False)
    return tuple([torch.zeros_like(x, requires_grad=create_graph) if g is None else g for x, g in pairs])


@replaces(torch.autograd.backward)
def backward(
    tensors: Any, grad_tensors: Any = None, retain_graph: Any = None, create_graph: bool = False, *, inputs: Any = None
) -> None:
    tensors = _as_tuple(tensors)
    retains = create_graph if retain_graph is None else retain_graph
    _backward(tensors, _as_tuple(grad_tensors, len(tensors)), retains, create_graph, _as_tuple(inputs))


class _HookHandle:
    def remove(self) -> None:
        unsupported("removing a tensor hook is not supported")


@replaces(torch.Tensor.register_hook)
def hook_tensor(tensor: torch.Tensor, hook: Any) -> _HookHandle:
    register_hook(tensor, hook)
    return _HookHandle()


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
_HANDED_OVER = ("to_save", "dirty_tensors", "non_differentiable")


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
    if use_reentrant is None or use_reentrant or context_fn is not None:
        unsupported("`checkpoint` is supported with `use_reentrant=False` and no `context_fn`")
    override = getattr(torch.utils.checkpoint, "_enable_checkpoint_early_stop", None)
    tensors = tuple([x for x in args if isinstance(x, torch.Tensor)])
    stops_early = early_stop if override is None else override
    return run_checkpointed(lambda: function(*args, **kwargs), tensors, preserve_rng_state, stops_early)
