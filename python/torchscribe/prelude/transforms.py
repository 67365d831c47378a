"""What `torch.func` and forward-mode autograd ask of PyTorch's bindings. The rest compiles from their source."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from ..frontend.model import types as t
from ..frontend.model.registry import register, replaces, stands_in_for
from .primitives import operator, unsupported

_enter, _exit = operator("transform::enter", t.OPAQUE, may_raise=True), operator("transform::exit")
_level = operator("transform::level", t.INT)
_swap_forward_grad = operator("mode::swap_forward_grad", t.BOOL)
_functorch: Any = torch._C._functorch
_OPEN: list[tuple[str, Any]] = []  # the kind and the scope of each; only compiled code writes it, and puts it back
GATHERING: list[bool] = []  # likewise


def _replaces_binding(name: str) -> Any:
    """PyTorch wraps some of these once more, for its exporter."""
    owner = _functorch if hasattr(_functorch, name) else torch._C
    return replaces(getattr(owner, name), f"torch._functorch.predispatch.{name}")


def refuse_inside_transforms(what: str) -> None:
    if _OPEN:
        unsupported(f"{what} is not supported inside a transform of `torch.func`, or with dual tensors")


@replaces(torch._C._are_functorch_transforms_active)
def are_active() -> bool:
    return any([kind != "dual" for kind, _ in _OPEN])  # noqa: C419 - a list is quicker to compile


def refuse_new_leaf() -> None:
    if are_active():
        raise RuntimeError("requires_grad_() cannot be called inside a transform of torch.func")


def _open(kind: str, batch_size: Any = None, randomness: Any = None) -> int:
    _OPEN.append((kind, _enter(kind, batch_size, randomness)))
    return _level()


def _close(level: Any = None) -> None:
    _exit(_OPEN.pop()[1])


for _name in ("_vmap_decrement_nesting", "_grad_decrement_nesting", "_jvp_decrement_nesting", "_exit_dual_level"):
    _replaces_binding(_name)(_close)


@contextlib.contextmanager
def _within(kind: str, batch_size: Any = None, randomness: Any = None) -> Any:
    level = _open(kind, batch_size, randomness)
    try:
        yield level
    finally:
        _close()


@replaces("torch._functorch.vmap.vmap_increment_nesting")
def batching(batch_size: int, randomness: str) -> Any:
    return _within("vmap", batch_size, randomness)


@replaces("torch._functorch.eager_transforms.grad_increment_nesting")
def differentiating() -> Any:
    return _within("grad")


@_replaces_binding("_jvp_increment_nesting")
def enter_jvp() -> int:
    return _open("jvp")


@_replaces_binding("_enter_dual_level")
def enter_dual_level() -> int:
    _open("dual")
    return 0  # PyTorch has no other


_replaces_binding("_add_batch_dim")(operator("transform::batch", t.TENSOR, may_raise=True))
_replaces_binding("_remove_batch_dim")(operator("transform::unbatch", t.TENSOR, may_raise=True))
_replaces_binding("is_batchedtensor")(operator("transform::is_batched", t.BOOL))
_replaces_binding("is_functorch_wrapped_tensor")(operator("transform::is_wrapped", t.BOOL))
_replaces_binding("_wrap_for_grad")(operator("transform::wrap", t.TENSOR, may_raise=True))
_replaces_binding("_unwrap_for_grad")(operator("transform::unwrap", t.TENSOR, may_raise=True))
register(("torch._functorch.predispatch._make_dual",), torch._make_dual)
register(("torch._functorch.predispatch._unpack_dual",), torch._unpack_dual)


@replaces("torch._functorch.eager_transforms._set_tensor_requires_grad")
def make_differentiable(x: torch.Tensor) -> torch.Tensor:
    x.requires_grad = True
    return x


@replaces(torch._C._set_fwd_grad_enabled)
def set_forward_grad(enabled: bool) -> None:
    _swap_forward_grad(enabled)


@replaces(torch._C._is_fwd_grad_enabled)
def is_forward_grad_enabled() -> bool:
    enabled = _swap_forward_grad(True)
    _swap_forward_grad(enabled)
    return enabled


@stands_in_for(torch.autograd.forward_ad._set_fwd_grad_enabled)
class SetForwardGrad:
    def __init__(self, mode: bool) -> None:
        self.prev = _swap_forward_grad(mode)


@replaces("torch._dynamo._trace_wrapped_higher_order_op.TransformGetItemToIndex")
class Gathering:
    """The mode under which `vmap` builds attention masks. An index that is one number then gathers, like any tensor."""

    def __enter__(self) -> Gathering:
        GATHERING.append(True)
        return self

    def __exit__(self, *error: Any) -> None:
        GATHERING.pop()


def _flattened(index: Any) -> list[Any]:
    return [leaf for part in index for leaf in _flattened(part)] if isinstance(index, (tuple, list)) else [index]


def gather(x: torch.Tensor, index: Any) -> Any:
    parts = _flattened(index)
    if not all([isinstance(part, (torch.Tensor, int)) for part in parts]):  # noqa: C419 - as above
        return x[index]
    if not parts:
        unsupported("an empty index is not supported under `TransformGetItemToIndex`")
    positions = [torch.tensor(int(part), device=x.device) if isinstance(part, int) else part for part in parts]
    return torch.ops.aten.index(x, positions)


@replaces(
    "torch._functorch.eager_transforms.enable_inplace_requires_grad",
    "torch._dynamo.compiled_autograd._disable",
    torch.autograd.graph.disable_saved_tensors_hooks,
)
def _unneeded_guard(*arguments: Any) -> Any:
    return contextlib.nullcontext()


@replaces(
    "torch._functorch.predispatch.lazy_load_decompositions",
    "torch._functorch.vmap.lazy_load_decompositions",
    "torch.autograd.forward_ad._maybe_load_decompositions",
)
def _load_decompositions() -> None:
    """Those for `vmap` only make it faster. An operator that needs one for `jvp` raises without it."""
