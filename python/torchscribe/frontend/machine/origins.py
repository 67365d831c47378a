"""Where a run-time tensor comes from. That decides whether it can be a `Parameter` or an `nn.Buffer`."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator

import torch

from ..model.frames import Position, call_chain
from ..model.graph import Function, Node, Var
from ..source.errors import compile_error

BUFFER_FLAGS = ("_is_buffer", "persistent")
_RETURNING_THEIR_OPERAND = frozenset(
    f"aten::{name}"
    for name in """to type_as contiguous dropout feature_dropout alpha_dropout feature_alpha_dropout flatten positive
    conj real resolve_conj resolve_neg atleast_1d atleast_2d atleast_3d pin_memory to_dense coalesce""".split()
) | {"copy"}


class Origins:
    def __init__(self, functions: Iterable[Function]) -> None:
        self.writers: dict[Var, list[Node]] = collections.defaultdict(list)
        for function in functions:
            for node in function.nodes():
                for output in node.outputs:
                    self.writers[output].append(node)

    def of(self, var: Var, through_copies: bool = True) -> Iterator[Var]:
        """The variables whose very tensor it may hold, other than those that an operator has made."""
        reached = [var]
        for one in reached:
            if not self.writers[one]:
                yield one
            for node in self.writers[one]:
                name = node.op.partition(".")[0]
                if name == "copy" and not through_copies:
                    yield one
                elif name in _RETURNING_THEIR_OPERAND or name.endswith("_"):
                    reached += [source for source in node.operands[:1] if type(source) is Var and source not in reached]
                elif not name.startswith(("aten::", "tensor::")):
                    yield one


class Buffers:
    """The `nn.Buffer`s that compiled code makes. One is known by its variable, and is a plain tensor in any other."""

    def __init__(self) -> None:
        self.made: dict[Var, bool] = {}  # and whether each is persistent
        self._persistence: dict[tuple[int, str], bool] = {}  # by the identity of a module
        self._taken_for_plain: dict[Var, Position | None] = {}

    def flags(self, var: Var, position: Position | None) -> dict[str, bool]:
        if var in self.made:
            return dict(zip(BUFFER_FLAGS, (True, self.made[var]), strict=True))
        self._taken_for_plain.setdefault(var, position)
        return {}

    def keeps_persistence(self, module: torch.nn.Module, name: str, is_persistent: bool) -> bool:
        """Notes a registration. A program has one list of what its `state_dict` holds."""
        is_unlisted = name in module._non_persistent_buffers_set
        is_open = not is_unlisted and module._buffers.get(name) is None  # `state_dict` skips a None
        first = is_persistent if is_open else not is_unlisted
        return self._persistence.setdefault((id(module), name), first) == is_persistent

    def is_persistent(self, module: torch.nn.Module, name: str) -> bool:
        return self._persistence.get((id(module), name), name not in module._non_persistent_buffers_set)

    def check(self, methods: list[Function], functions: list[Function]) -> None:
        """It waits for the whole program, since a later turn or call may bring a buffer to an earlier line."""
        if not self.made:
            return
        origins = Origins(functions)
        passed_on = {var for function in functions if function not in methods for var in function.parameters}
        for var, position in self._taken_for_plain.items():
            for source in origins.of(var):
                if source in passed_on or (origins.writers[source] and source not in source.function.weights):
                    reason = "compiled code makes an `nn.Buffer`, and cannot tell whether this tensor is one"
                    raise compile_error(reason, call_chain(position))
