"""Runs jobs in a forked child that lives until one of them kills it, so that a crash or a hang costs that job alone."""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import torch

_JOBS_IN_A_LIFE = 2000  # compiled sources stay in the frontend's caches


class Died(Exception):
    """The job killed the child."""


class Worker:
    def __init__(self, work: Callable[..., Any], builds_kernels: bool) -> None:
        self._work, self._builds_kernels = work, builds_kernels
        self._child: tuple[Any, Connection] | None = None
        self._jobs = 0
        torch.set_num_threads(1)  # an OpenMP pool would not survive the fork

    def __call__(self, *arguments: Any, seconds: float = 30) -> Any:
        """`seconds` count the child's own CPU time, so that a busy machine fails nothing."""
        if self._child is None:
            gc.freeze()  # or the child copies the whole heap in its first collection
            ours, theirs = multiprocessing.Pipe()
            process = multiprocessing.get_context("fork").Process(target=self._serve, args=(theirs, ours), daemon=True)
            process.start()
            theirs.close()
            self._child, self._jobs = (process, ours), 0
        process, pipe = self._child
        pipe.send((arguments, seconds))
        self._jobs += 1
        try:
            result, is_clean = pipe.recv()
        except EOFError:
            process.join()
            self._child = None
            status = process.exitcode
            raise Died("timed out" if status == -signal.SIGPROF else f"exit status {status}") from None
        if not is_clean or self._jobs == _JOBS_IN_A_LIFE:
            process.kill()
            process.join()
            self._child = None
        return result

    def _serve(self, pipe: Connection, other_end: Connection) -> None:
        other_end.close()
        sys.unraisablehook = lambda _: None  # eager reports an error in a dropped generator's cleanup this way
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        if not self._builds_kernels:
            os.environ["TORCHSCRIBE_CC"] = os.environ["TORCHSCRIBE_CACHE_DIR"] = os.devnull
        while True:
            arguments, seconds = pipe.recv()
            signal.setitimer(signal.ITIMER_PROF, seconds)
            result = self._work(*arguments)
            is_in_a_mode = torch.is_inference_mode_enabled() or torch.is_autocast_enabled("cpu")
            pipe.send((result, torch.is_grad_enabled() and not is_in_a_mode))
