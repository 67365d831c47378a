"""Compares what a saved program gives with what its eager model gives."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import Any

import torch

from .._objects import read_attributes
from ..frontend.machine.objects import is_modelled
from .sources import Mistake

# Kernels round differently from eager's, and a deep model adds that up.
_TOLERANCES = {torch.float64: 1e-9, torch.complex128: 1e-9, torch.float16: 1e-2, torch.bfloat16: 5e-2}
_USUAL_TOLERANCE = 1e-4


def _parts(value: Any) -> dict[str, Any] | None:
    """None for a value that is compared whole."""
    if isinstance(value, (list, tuple)):
        return {f"[{index}]": item for index, item in enumerate(value)}
    if isinstance(value, Mapping):
        return {f"[{key!r}]": item for key, item in value.items()}
    cls: Any = type(value)
    if isinstance(value, (set, enum.Enum)) or callable(value) or not is_modelled(cls):
        return None
    return {f".{name}": item for name, item in read_attributes(value).items()}


class Comparison:
    """Raises Mistake at the first difference."""

    def __init__(self, tolerance: float | None) -> None:
        self.tolerance, self.largest = tolerance, 0.0
        self._seen: dict[tuple[int, int], Any] = {}

    def compare(self, path: str, saved: Any, eager: Any) -> None:
        if isinstance(saved, torch.Tensor) and isinstance(eager, torch.Tensor):
            return self._compare_tensors(path, saved.detach(), eager.detach())
        if type(saved).__qualname__ != type(eager).__qualname__:
            raise Mistake(f"{path} is a {type(saved).__name__}, and in eager a {type(eager).__name__}")
        if type(eager) in (float, complex):
            return self._compare_tensors(path, torch.tensor(saved), torch.tensor(eager))
        ours, theirs = _parts(saved), _parts(eager)
        if ours is None or theirs is None:
            if saved != eager and not callable(eager):
                raise Mistake(f"{path} is {saved!r:.80}, and in eager {eager!r:.80}")
        elif odd := sorted(ours.keys() ^ theirs.keys()):
            raise Mistake(f"{path}{odd[0]} exists only in {'the file' if odd[0] in ours else 'eager'}")
        elif (id(saved), id(eager)) not in self._seen:
            self._seen[id(saved), id(eager)] = saved, eager  # either may hold itself
            for key in theirs:
                self.compare(path + key, ours[key], theirs[key])

    def _compare_tensors(self, path: str, saved: torch.Tensor, eager: torch.Tensor) -> None:
        if (saved.dtype, saved.shape, saved.layout) != (eager.dtype, eager.shape, eager.layout):
            forms = [f"{one.dtype} {list(one.shape)} {one.layout}" for one in (saved, eager)]
            raise Mistake(f"{path} is {forms[0]}, and in eager {forms[1]}")
        self.compare_elements(path, saved.to_dense().cpu(), eager.to_dense().cpu())

    def compare_elements(self, path: str, saved: torch.Tensor, eager: torch.Tensor) -> None:
        if not (eager.is_floating_point() or eager.is_complex()):
            if not torch.equal(saved, eager):
                raise Mistake(f"{path} differs from eager in {int((saved != eager).sum())} of {eager.numel()} elements")
            return
        tolerance = _TOLERANCES.get(eager.dtype, _USUAL_TOLERANCE) if self.tolerance is None else self.tolerance
        saved, eager = (one.to(torch.complex128 if one.is_complex() else torch.float64) for one in (saved, eager))
        largest = float((saved - eager).abs().nan_to_num(0, 0, 0).max()) if eager.numel() else 0.0
        self.largest = max(self.largest, largest)
        if wrong := int((~torch.isclose(saved, eager, tolerance, tolerance, equal_nan=True)).sum()):
            amount = f"by up to {largest:.3g}; the tolerance is {tolerance:g}" if largest else "which are not finite"
            raise Mistake(f"{path} differs from eager in {wrong} of {eager.numel()} elements, {amount}")
