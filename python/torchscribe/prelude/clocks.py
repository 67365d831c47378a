"""The clocks of `time`."""

from __future__ import annotations

import time
from typing import Any

from ..frontend.model import types as t
from ..frontend.model.registry import replaces
from .primitives import operator

_read = operator("ts::clock", t.INT)


def _declare(in_seconds: Any, in_nanoseconds: Any, is_steady: bool) -> None:
    @replaces(in_nanoseconds)
    def nanoseconds() -> int:
        return _read(is_steady)

    @replaces(in_seconds)
    def seconds() -> float:
        return _read(is_steady) / 1e9


_declare(time.time, time.time_ns, False)
_declare(time.monotonic, time.monotonic_ns, True)
_declare(time.perf_counter, time.perf_counter_ns, True)
