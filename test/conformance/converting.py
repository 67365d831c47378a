"""Makes TorchScript archives of conformance cases, and compares their conversions with `torch.jit.load`."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from typing import Any

import torch
from harness import Call, Case, difference, leaves, observe
from torch.utils import _pytree as pytree


def _tensors(value: Any) -> tuple[torch.Tensor, ...]:
    return tuple(leaf for _, leaf in leaves(value) if isinstance(leaf, torch.Tensor))


class _Flat(torch.nn.Module):
    """Takes and gives nothing but tensors, as the tracer wants. Other arguments stay as in the example."""

    def __init__(self, target: Any, example: Call) -> None:
        super().__init__()
        self.target, self.example = target, example

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        given = iter(tensors)
        args, kwargs = pytree.tree_map_only(
            torch.Tensor, lambda _: next(given), (self.example.args, self.example.kwargs)
        )
        return _tensors(self.target(*args, **kwargs))


def calls_of(case: Case, how: str) -> list[Call]:
    if how == "script":
        return case.calls()
    flat = [_tensors([call.args, call.kwargs]) for call in case.calls()]
    return [Call(*tensors) for tensors in flat if len(tensors) == len(flat[0])]


def archive_of(case: Case, how: str) -> bytes:
    """`how` is "script" or "trace". Raises what TorchScript does if it cannot do that, or load the result."""
    if how == "script":
        return saved(torch.jit.script(case.target()))
    return saved(torch.jit.trace(_Flat(case.target(), case.calls()[0]), calls_of(case, how)[0].args, check_trace=False))


def saved(scripted: Any) -> bytes:
    torch.jit.save(scripted, file := io.BytesIO())
    torch.jit.load(io.BytesIO(file.getvalue()))
    return file.getvalue()


def _observed(module: Any, method: str, call: Call, grad_mode: bool, held: list[Any]) -> list[tuple[str, Any]]:
    """TorchScript has two classes for all errors, so only whether a call raises is compared."""
    facts = observe(
        module if method == "forward" else getattr(module, method), call, grad_mode, method == "forward", held
    )
    return [(key, key == "raised" or value) for key, value in facts]


def disagreement(
    archive: bytes,
    converted: Any,
    calls: Callable[[], Sequence[Call]],
    method: str = "forward",
    tolerance: float = 1e-4,
    grad: bool = True,
    optimized: bool = False,
) -> str | None:
    """The first way in which `converted` differs from the archive as TorchScript loads it, or None.

    TorchScript's optimiser has faults of its own, so it is off by default. Autocast regions do nothing without it.
    """
    reference = torch.jit.load(io.BytesIO(archive))
    wanted_before: list[Any] = []
    got_before: list[Any] = []
    for grad_mode in (True, False) if grad else (False,):
        for index, (ours, theirs) in enumerate(zip(calls(), calls())):
            with torch.jit.optimized_execution(optimized):
                want = _observed(reference, method, theirs, grad_mode, wanted_before)
            got = _observed(converted, method, ours, grad_mode, got_before)
            if found := difference(want, got, tolerance):
                return f"call {index}, grad mode {grad_mode}: {found}"
    return None
