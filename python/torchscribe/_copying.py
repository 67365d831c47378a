"""Teaches `copy` and `pickle` about a `_C.Program`.

Its tensors pass through them as any module's do. So they stay tied to an optimizer's, `torch.load` maps their devices,
and `torch.multiprocessing` shares their memory.
"""

from __future__ import annotations

import copy
import copyreg
import io
from typing import Any

import torch

from torchscribe import _C


def share_tensors(program: _C.Program) -> _C.Program:
    """A program that starts with the same tensors, and has the rest of its state to itself."""
    return whole(program).copy(lambda tensor: tensor)


def whole(program: _C.Program) -> _C.Program:
    """Refuses a program whose slots do not hold all that its module shows."""
    if program.obstacle:
        raise RuntimeError(program.obstacle)
    return program


def _deep_copy(program: _C.Program, memo: dict[int, Any]) -> _C.Program:
    def counterpart(held: Any) -> Any:
        # An `ignore` method runs on the original module, which must have the copy's weights from now on.
        is_module = isinstance(getattr(held, "__self__", held), torch.nn.Module)
        return copy.deepcopy(held, memo) if is_module else memo.get(id(held), held)

    objects = counterpart if program.calls_python() else None
    return whole(program).copy(lambda tensor: copy.deepcopy(tensor, memo), objects).sealed()


def take_apart(program: _C.Program) -> tuple[_C.Program, list[torch.Tensor]]:
    """A copy whose tensors are all empty, and the tensors that belong in their places."""
    tensors = []

    def take(tensor: torch.Tensor) -> torch.Tensor:
        tensors.append(tensor)
        return torch.empty(0, device="cpu")

    return whole(program).copy(take), tensors


def _reduce(program: _C.Program) -> tuple[Any, ...]:
    shell, tensors = take_apart(program)
    file = io.BytesIO()
    shell.save_to_stream(file.write, {})
    return restore, (file.getvalue(), tensors)


def restore(file: bytes, tensors: list[torch.Tensor]) -> _C.Program:
    """Pickles name this function."""
    remaining = iter(tensors)
    return _C.load_bytes(file, None, True)[0].copy(lambda _: next(remaining)).sealed()


copyreg.pickle(_C.Program, _reduce)
_C.Program.__deepcopy__ = _deep_copy  # type: ignore[attr-defined]
