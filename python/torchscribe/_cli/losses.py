"""What `check` reports of a program with narrow weights: how far it is from eager, and which layers take it there."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch

from .._narrow import NarrowWeight
from .comparison import Comparison
from .sources import Mistake, doing, printable

# Rounding moves no weight this far, as a relative L2 error.
_MOST_ROUNDING = {"bfloat16": 0.01, "int8": 0.03, "int4": 0.4}
# From eager with the same rounded weights, a program differs only in how it rounds activations.
_MOST_UNEXPLAINED = 0.25


class Distance(Comparison):
    """Measures the relative L2 error of each tensor. Only another structure, or other NaNs, are a difference."""

    def __init__(self) -> None:
        super().__init__(None)
        self.unequal_integers = 0

    def compare_elements(self, path: str, saved: torch.Tensor, eager: torch.Tensor) -> None:
        if not (eager.is_floating_point() or eager.is_complex()):
            self.unequal_integers += int((saved != eager).sum())
            return
        finite = eager.isfinite()
        if not torch.equal(saved.isfinite(), finite):
            raise Mistake(f"{path} differs from eager in which elements are finite")
        wide = torch.promote_types(eager.dtype, torch.float32)
        saved, eager = (one.to(wide).where(finite, 0) for one in (saved, eager))
        self.largest = max(self.largest, float(((saved - eager).norm() / eager.norm()).nan_to_num(0)))

    @staticmethod
    def between(path: str, saved: Any, eager: Any) -> Distance:
        distance = Distance()
        distance.compare(path, saved, eager)
        return distance

    def __str__(self) -> str:
        unequal = f", and {self.unequal_integers} whole numbers differ" if self.unequal_integers else ""
        return f"{self.largest:.3g}{unequal}"


class Losses:
    def __init__(self, model: Any, weights: dict[str, NarrowWeight]) -> None:
        self._model, self._weights = model, weights
        self._tensors: dict[str, torch.Tensor] = {}
        for name, weight in weights.items():
            with doing(f"finding {name} in the model"):
                self._tensors[name] = operator.attrgetter(name)(model)
            if Distance.between(name, weight.widen(), self._tensors[name]).largest > _MOST_ROUNDING[weight.precision]:
                raise Mistake(f"{name} was not rounded from the model's. Name the original weights with --weights")

    def _rounded(self, names: Iterable[str]) -> Any:
        """A copy of the model in its present state, with those weights rounded."""
        shared: dict[int, Any] = {id(self._tensors[name]): self._tensors[name] for name in self._weights}
        for name in names:
            original, rounded = self._tensors[name], self._weights[name].widen()
            is_parameter = isinstance(original, torch.nn.Parameter)
            shared[id(original)] = torch.nn.Parameter(rounded, False) if is_parameter else rounded
        return copy.deepcopy(self._model, shared)

    def report(self, title: str, found: Any, run: Callable[[Any], Any], tolerance: float | None, layers: int) -> None:
        """`run` calls a model. It leaves the eager one in its state after the call."""
        first_names = {id(self._tensors[name]): name for name in reversed(self._weights)}.values()
        unexplained = Distance.between(f"for {title}, the call", found, run(self._rounded(self._weights)))
        expected = run(self._rounded(()))
        distance = Distance.between(f"for {title}, the call", found, expected)
        print(printable(f"{title}: the distance from eager is {distance}"))
        print(f"  from eager with the same rounded weights it is {unexplained}")
        alone = {name: _distance_or_none(run(self._rounded([name])), expected) for name in first_names if layers > 0}
        ranked = sorted(alone.items(), key=lambda item: _rank(item[1]), reverse=True)
        if ranked:
            print("  with only one weight rounded, it is largest for:")
        for name, one in ranked[:layers]:
            print(printable(f"    {name} ({self._weights[name].precision}): {one or 'another structure'}"))
        run(self._model)
        if tolerance is not None and (distance.largest > tolerance or distance.unequal_integers):
            raise Mistake(f"for {title}, the distance from eager is {distance}; the tolerance is {tolerance:g}")
        if tolerance is None and unexplained.largest > _MOST_UNEXPLAINED:
            raise Mistake(f"for {title}, the program is further from eager than its rounded weights explain")


def _distance_or_none(found: Any, expected: Any) -> Distance | None:
    try:
        return Distance.between("", found, expected)
    except Mistake:  # such as a text of another length
        return None


def _rank(distance: Distance | None) -> tuple[float, float]:
    return (distance.unequal_integers, distance.largest) if distance else (torch.inf, torch.inf)
