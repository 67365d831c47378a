"""Gives each name of a tied tensor a slot of its own, so that rebinding one leaves the others, as in eager.

The evaluator knows a tensor by its identity, so each name after the first holds a twin. Code that could tell a twin
from the tensor is compiled again with one slot for all the names.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from ..model.signals import Restart


class Ties:
    def __init__(self, modules: list[torch.nn.Module]) -> None:
        self._twins: dict[tuple[int, str], tuple[dict[str, Any], torch.Tensor]] = {}  # by table and name
        self._originals: dict[int, torch.Tensor] = {}  # by the identity of a twin
        self._joined: set[int] = set()  # by the identity of an original
        seen: set[int] = set()
        for table in (table for module in modules for table in (module._parameters, module._buffers)):
            for name, tensor in table.items() if isinstance(table, dict) else ():
                if id(tensor) in seen and type(tensor) in (torch.Tensor, torch.nn.Parameter):
                    twin = tensor.detach().as_subclass(type(tensor))
                    vars(twin).update(vars(tensor))
                    self._twins[id(table), name], self._originals[id(twin)] = (table, twin), tensor
                seen.add(id(tensor))

    def twins(self) -> Iterator[tuple[dict[str, Any], str, torch.Tensor]]:
        for (_, name), (table, twin) in self._twins.items():
            if id(self.original(twin)) not in self._joined:
                yield table, name, twin

    def as_seen(self, table: Any, name: str) -> Any:
        return self._twins[id(table), name][1] if (id(table), name) in self._twins else table.get(name)

    def original(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._originals.get(id(tensor), tensor)

    def slot_owner(self, tensor: torch.Tensor) -> torch.Tensor:
        return self.original(tensor) if id(self.original(tensor)) in self._joined else tensor

    def note_identity(self, value: Any) -> None:
        """Called before the identity of a static value is used."""
        if id(value) in self._originals:
            self._joined.add(id(self._originals[id(value)]))
            raise Restart
