"""`threading`: locks exclude at run time. Its other ways to wait keep their state in Python, and are refused."""

from __future__ import annotations

import queue
import threading
from typing import Any

from ..machine import residual
from ..machine.evaluator import Evaluator
from ..model import types as t
from ..model.registry import intrinsic, methods
from ..model.values import Value
from ..semantics import operators

_Lock: Any = type(threading.Lock())
_RLock: Any = type(threading.RLock())


@intrinsic(*methods("acquire", _Lock, _RLock))
def _acquire(ev: Evaluator, lock: Value, blocking: Value = True, timeout: Value = -1) -> Value:
    lock, timeout = ev.need(lock), ev.branch(operators.truth(ev, blocking), lambda: timeout, lambda: 0)
    has_it = ev.emit(
        "lock::acquire", lock, isinstance(lock, _RLock), timeout, gives=t.BOOL, errors=residual.INTERRUPTIONS
    )
    ev.state.reload(ev)
    return True if type(timeout) is int and timeout == -1 else has_it


intrinsic(*methods("__enter__", _Lock, _RLock))(lambda ev, lock: _acquire(ev, lock))
intrinsic(*methods("__exit__", _Lock, _RLock))(lambda ev, lock, *error: ev.query("lock::release", lock))
intrinsic(*methods("release", _Lock, _RLock))(lambda ev, lock: ev.emit("lock::release", lock))


@intrinsic(
    *(threading.Semaphore.acquire, threading.Semaphore.release, threading.BoundedSemaphore.release),
    *(threading.Event.is_set, threading.Event.set, threading.Event.clear, threading.Event.wait),
    *(threading.Condition.wait, threading.Condition.notify, threading.Barrier.wait),
    *(queue.Queue.put, queue.Queue.get, queue.Queue.qsize, queue.Queue.empty, queue.Queue.full),
)
def _refuse(ev: Evaluator, /, *arguments: Value, **keywords: Value) -> None:
    advice = "use a `Lock`, or mark a function around it with `torchscribe.ignore`"
    raise ev.error("other threads change this object in Python, where a compiled program cannot see it", advice)
