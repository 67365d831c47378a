"""Narrow weights as Python sees them: which to leave out, and what the others stand for."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from torchscribe import _C
from torchscribe._compiled import CompiledModule

PRECISIONS = ("bfloat16", "int8", "int4")


class NarrowWeight(NamedTuple):
    data: torch.Tensor
    precision: str
    sizes: tuple[int, ...]
    dtype: torch.dtype
    transposed: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sizes[::-1] if self.transposed else self.sizes

    def widen(self) -> torch.Tensor:
        return _C.widen(tuple(self))


def _slots_by_name(program: Any) -> Iterator[tuple[str, int]]:
    for path, module in program.named_modules(remove_duplicate=False) if isinstance(program, CompiledModule) else ():
        for name, _, slot in module._members:
            yield f"{path}.{name}".lstrip("."), slot


def spared_slots(program: Any, patterns: Iterable[str]) -> set[int]:
    named, spared = list(_slots_by_name(program)), set()
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise TypeError(f"exclude takes the names of layers, not a {type(pattern).__name__}")
        forms = (pattern, f"{pattern}.*")
        found = {slot for name, slot in named if any(fnmatch.fnmatchcase(name, form) for form in forms)}
        if not found:
            raise ValueError(
                f"`{pattern}` names no submodule or weight. Names are those of named_modules(), with * for any text"
            )
        spared |= found
    return spared


def narrow_weights(program: Any) -> dict[str, NarrowWeight]:
    """By each of their names."""
    described = program._program.narrow_slots()
    return {
        name: NarrowWeight(program._program.slot(slot), *described[slot])
        for name, slot in _slots_by_name(program)
        if slot in described
    }
