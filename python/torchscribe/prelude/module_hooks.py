"""A module's full backward hooks. Its inputs and its outputs each pass through a function whose backward runs them."""

from __future__ import annotations

import warnings
from typing import Any

import torch

from ..frontend.model.registry import replaces
from .primitives import at_run_time


class _Watched(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, action: Any, *tensors: torch.Tensor) -> Any:
        ctx.action = action
        ctx.mark_non_differentiable(*[tensor for tensor in tensors if not tensor.requires_grad])
        ctx.set_materialize_grads(False)
        ctx.kinds = tuple([(tensor.shape, tensor.dtype, tensor.device, tensor.requires_grad) for tensor in tensors])
        return tensors

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return None, *_filled(ctx.action(grads, ctx.kinds), ctx.kinds)


def _filled(grads: Any, kinds: Any) -> Any:
    return [
        None if not is_live else torch.zeros(shape, dtype=dtype, device=device) if grad is None else grad
        for grad, (shape, dtype, device, is_live) in zip(grads, kinds)
    ]


def _watch(values: Any, action: Any) -> tuple[Any, bool]:
    """`action` gets a gradient or None for each value, and a function that puts zeros for those that are missing."""
    places = tuple([place for place, value in enumerate(values) if isinstance(value, torch.Tensor)])
    if not torch.is_grad_enabled() or not any([values[place].requires_grad for place in places]):  # noqa: C419
        return values, False
    count = len(values)

    def spread(found: Any, others: Any) -> Any:
        return tuple([found[places.index(place)] if place in places else others[place] for place in range(count)])

    def run(grads: Any, kinds: Any) -> Any:
        changed = action(spread(grads, (None,) * count), spread(_filled(grads, kinds), (None,) * count))
        return [changed[place] for place in places]

    watched = spread(_Watched.apply(run, *[values[place] for place in places]), values)
    return watched if type(values) is tuple else type(values)(*watched), True


def _through(hooks: Any, module: Any, grads: Any, *others: Any) -> Any:
    for hook in hooks:
        changed = hook(module, grads, *others)
        if changed is not None:
            if len(changed) != len(grads):
                raise RuntimeError(f"a backward hook returned {len(changed)} gradients, and not {len(grads)}")
            grads = changed
    return grads


@replaces(torch.utils.hooks.BackwardHook)
class BackwardHooks:
    def __init__(self, module: Any, user_hooks: Any, user_pre_hooks: Any) -> None:
        self.module, self.hooks, self.pre_hooks = module, tuple(user_hooks), tuple(user_pre_hooks)

    def setup_input_hook(self, args: Any) -> Any:
        # The outputs' gradients wait here. The first item only shows the compiler their type.
        module, hooks, waiting = self.module, self.hooks, at_run_time([[torch.empty(0), None]])

        def at_inputs(_: Any, grads: Any) -> Any:
            return _through(hooks, module, grads, tuple(waiting.pop())) if len(waiting) > 1 else grads

        watched, self.has_inputs = _watch(args, at_inputs)
        self.waiting, self.count = waiting, len(args)
        return watched

    def setup_output_hook(self, args: Any) -> Any:
        module, hooks, pre_hooks, waiting = self.module, self.hooks, self.pre_hooks, self.waiting
        has_inputs, nothing = self.has_inputs, (None,) * self.count

        def at_outputs(grads: Any, _: Any) -> Any:
            grads = _through(pre_hooks, module, grads)
            if has_inputs:
                waiting[1:] = [list(grads)]
            elif hooks:
                warnings.warn("Full backward hook is firing though no input of the module requires grad", stacklevel=1)
                for hook in hooks:
                    if any([one is not None for one in hook(module, nothing, tuple(grads)) or ()]):  # noqa: C419
                        raise RuntimeError("a backward hook returned a gradient, though no input requires one")
            return grads

        watched, _ = _watch(args if isinstance(args, tuple) else (args,), at_outputs)
        return watched if isinstance(args, tuple) else watched[0]
