"""The parameters and buffers of a compiled module, which live in its program's slots."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from typing import Any, NamedTuple, NoReturn

import torch

from torchscribe import _C

_UNTIED = (
    "`{}` has been untied, and the program was compiled for one tensor under several names. "
    "Give them all the same one, or untie it in the original module and compile that."
)


def refuse_new_structure(name: str) -> NoReturn:
    raise AttributeError(
        f"cannot add, replace or remove `{name}`: a compiled module's submodules and the names of its state are fixed. "
        "Change the original module and compile it again."
    )


class Slots(MutableMapping[str, Any]):
    """In the place of the dict that nn.Module keeps them in."""

    def __init__(self, program: _C.Program, slots: dict[str, int]) -> None:
        self._program, self.slots = program, slots
        self.shared: dict[str, tuple[SharedSlots, str]] = {}  # with its path, for a name whose slot has others

    def __getitem__(self, name: str) -> Any:
        if name in self.shared:
            shared, path = self.shared[name]
            if path in shared.apart:
                return shared.apart[path]
        if self._program.is_absent(self.slots[name]):
            raise KeyError(name)
        return self._program.slot(self.slots[name])

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self.slots and not self._program.is_absent(self.slots[name])

    def __setitem__(self, name: str, value: Any) -> None:
        if name not in self.slots:
            refuse_new_structure(name)
        if name in self.shared:
            shared, path = self.shared[name]
            shared.assign(self.slots[name], path, value)
        else:
            self._program.set_slot(self.slots[name], value)

    def __delitem__(self, name: str) -> None:
        refuse_new_structure(name)

    def __iter__(self) -> Iterator[str]:
        return (name for name, slot in self.slots.items() if not self._program.is_absent(slot))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def copy(self) -> dict[str, Any]:
        return dict(self)


class SharedSlots:
    """Tied names that the code cannot tell apart have one slot. While they differ, the program refuses to run."""

    def __init__(self, program: _C.Program) -> None:
        self._program = program
        self.paths: dict[int, list[str]] = {}  # by slot
        self.apart: dict[str, Any] = {}  # by path: what is not in the slot

    def assign(self, slot: int, path: str, value: Any) -> None:
        old, paths = self._program.slot(slot), self.paths[slot]
        self.apart[path] = value
        if all(self.apart.get(other, old) is value for other in paths):
            self._program.set_slot(slot, value)
        for other in paths:
            if self.apart.get(other) is self._program.slot(slot):
                self.apart.pop(other, None)
        self._program.obstacle = _UNTIED.format(next(iter(self.apart))) if self.apart else ""


def note_shared_slots(program: _C.Program, tables: Iterable[tuple[str, Slots]]) -> None:
    names: dict[int, list[tuple[str, Slots, str]]] = {}
    for prefix, table in tables:
        for name, slot in table.slots.items():
            names.setdefault(slot, []).append((f"{prefix}.{name}".lstrip("."), table, name))
    shared = SharedSlots(program)
    for slot, group in names.items():
        if len(group) > 1:
            shared.paths[slot] = [path for path, _, _ in group]
            for path, table, name in group:
                table.shared[name] = shared, path


@contextlib.contextmanager
def sealed_again(weights: Callable[[], Iterable[tuple[Any, Any]]]) -> Iterator[None]:
    """Around PyTorch's own updates of frozen weights, which keep no pointer. Calls then need not compare contents."""
    before = {key: tensor is not None and _C.is_sealed(tensor) for key, tensor in weights()}
    yield
    for key, tensor in weights():
        if tensor is not None and before.get(key):
            _C.seal(tensor)


class _Shared(NamedTuple):
    table: dict[str, Any]
    name: str
    tensor: torch.Tensor
    slot: int


def follow_conversions(program: _C.Program, parameters: list[torch.Tensor], buffers: list[_Shared]) -> None:
    """`to` on the original converts the parameters that it shares with the program in place, and rebinds its buffers.

    The program then converts its own buffers likewise, or it would take inputs of neither kind.
    """
    kinds = [(tensor.dtype, tensor.device) for tensor in parameters]

    def catch_up(program: _C.Program) -> None:
        is_converted = kinds != [(tensor.dtype, tensor.device) for tensor in parameters]
        now = []
        for table, name, old, slot in buffers:
            new, own = table.get(name), program.slot(slot)
            if new is None or not isinstance(own, torch.Tensor):
                continue
            if is_converted and (new.dtype, new.device) != (old.dtype, old.device):
                program.set_slot(slot, new if own is old else own.to(new.device, new.dtype))
            now.append(_Shared(table, name, new, slot))
        follow_conversions(program, parameters, now)

    program.watch(buffers if parameters else [], catch_up)


def follow(program: _C.Program, pairs: Iterable[tuple[Any, torch.nn.Module]]) -> None:
    """`pairs` has each compiled module with its original."""
    parameters, buffers = [], []
    for module, original in pairs:
        parameters += [tensor for tensor in module._parameters.values() if tensor is not None]
        for name, slot in module._buffers.slots.items() if type(original._buffers) is dict else ():
            if (tensor := original._buffers.get(name)) is not None:
                buffers.append(_Shared(original._buffers, name, tensor, slot))
    follow_conversions(program, parameters, buffers)
