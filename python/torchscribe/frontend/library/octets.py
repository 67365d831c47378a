"""Hands `bytes` to the prelude where they cannot be worked out at compile time."""

from __future__ import annotations

from typing import Any

from ...prelude import octets
from ..machine.evaluator import Evaluator
from ..model.registry import intrinsic, register
from ..model.values import Value, bind
from ..semantics import calls, iteration


def _natively_or(native: Any, twin: Value) -> None:
    @intrinsic(native)
    def call(ev: Evaluator, /, *arguments: Value, **keywords: Value) -> Value:
        return calls.natively_or(ev, native, arguments, keywords, lambda: calls.call(ev, twin, arguments, keywords))


_natively_or(bytes, octets.make)
_natively_or(str.encode, octets.encode)
for _name in "__getitem__ __contains__ __add__ __mul__ __eq__ __lt__ __gt__ join split replace find".split():
    _natively_or(vars(bytes)[_name], bind(octets.call_method, _name))
_natively_or(bytes.__ne__, bind(octets.call_method, "__ne__"))
register((bytearray,), octets.make_array)
intrinsic(bytes.__iter__)(lambda ev, data: iteration.cursor(ev, tuple(ev.need(data))))
