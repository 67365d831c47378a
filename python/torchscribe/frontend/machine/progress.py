"""Shows on a terminal that a long compilation is moving, and where it is."""

from __future__ import annotations

import contextlib
import shutil
import sys
import threading
import time
from collections.abc import Iterator

from ..model.frames import call_chain
from .evaluator import Evaluator

QUIET_SECONDS = 2.0
_INTERVAL = 0.2
_CLEAR_LINE = "\r\x1b[K"


class _Display(threading.local):
    began = 0.0
    due: float | None = None  # when to write next; None unless standard error is a terminal
    is_shown = False


_display = _Display()


@contextlib.contextmanager
def shown() -> Iterator[None]:
    _display.began = time.monotonic()
    _display.due = _display.began + QUIET_SECONDS if sys.stderr and sys.stderr.isatty() else None
    try:
        yield
    finally:
        if _display.is_shown:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
        _display.due, _display.is_shown = None, False


def tick(ev: Evaluator) -> None:
    if _display.due is None or (now := time.monotonic()) < _display.due:
        return
    _display.due, _display.is_shown = now + _INTERVAL, True
    function = next((place.function for place in call_chain(ev.position)), "")
    line = f"torchscribe: compiling, {now - _display.began:.0f} s, {ev.counts.emitted} operators, in {function}"
    print(_CLEAR_LINE + line[: shutil.get_terminal_size().columns - 1], end="", file=sys.stderr, flush=True)
