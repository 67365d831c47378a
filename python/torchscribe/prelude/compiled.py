"""The native parts of a program that is compiled already. The rest of its Python face compiles from its source."""

from __future__ import annotations

from typing import Any

from .. import _C, _customs
from .._compiled import CompiledMethod, HookedForward
from ..frontend.model.registry import replaces, stands_in_for
from .primitives import call_linked, is_absent_in_linked, read_linked, write_linked


@stands_in_for(_C.Program)
class Program:
    def slot(self, index: int) -> Any:
        return read_linked(self, index)

    def is_absent(self, index: int) -> bool:
        return is_absent_in_linked(self, index)

    def set_slot(self, index: int, value: Any) -> None:
        write_linked(self, index, value)


@stands_in_for(CompiledMethod, HookedForward)
class Method:
    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return call_linked(self, *arguments, **keywords)


replaces(_customs.call_part)(_customs.refuse_part)
