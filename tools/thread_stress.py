#!/usr/bin/env python3
"""Calls one module from many threads, each in its own modes, starting with an empty kernel cache.

Every result is compared with eager's. The exit status is 0 if all agree, and if the last four fifths of the calls add
at most 4 MB of anonymous memory.
"""

from __future__ import annotations

import argparse
import concurrent.futures
import contextlib
import itertools
import os
import sys
import tempfile
import threading
from collections.abc import Callable
from typing import Any

import torch
from bench.memory import megabytes
from torch import Tensor, nn

import torchscribe as ts

PHASES = 5
MOST_ADDED_MEGABYTES = 4
MODES: list[Callable[[], contextlib.AbstractContextManager[Any]]] = [
    torch.no_grad,
    torch.inference_mode,
    torch.enable_grad,
    lambda: torch.autocast("cpu", torch.bfloat16),
]


class Mixed(nn.Module):
    """Has something for each kind of code that is built on first use, and raises for an input with no rows."""

    def __init__(self) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU())
        self.project, self.norm = nn.Linear(8, 24), nn.LayerNorm(8)

    def forward(self, x: Tensor) -> dict[str, Any]:
        with torch.no_grad():
            if len(x) == 0:
                raise ValueError("no rows")
            gate = torch.sigmoid(x.mean((1, 2, 3)) * 3 + 1)
        turns = 0
        for turn in range(100 * len(x)):
            turns = (turns * 3 + turn) % 1009
        tokens = self.convolutions(x).flatten(2).transpose(1, 2)
        query, key, value = self.project(tokens)[:, None].chunk(3, -1)
        attended = nn.functional.scaled_dot_product_attention(query, key, value)[:, 0]
        y = self.norm(tokens + attended).tanh() * gate[:, None, None]
        return {"y": y, "turns": turns, "gate requires grad": gate.requires_grad}


def outcome(module: Callable[..., Any], x: Tensor) -> Any:
    """All that a call shows: its result or error, its gradient, and the modes that it leaves."""
    x = x.clone().requires_grad_()
    try:
        seen = module(x)
    except ValueError:
        seen = {}
    if seen and seen["y"].requires_grad:
        seen["gradient"] = torch.autograd.grad(seen["y"].square().mean(), x)[0]
        seen["y"] = seen["y"].detach()
    return seen | {
        "modes": (torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu"))
    }


def agree(actual: Any, expected: Any) -> bool:
    if not isinstance(expected, Tensor):
        return bool(actual == expected)
    alike = (actual.dtype, actual.shape, actual.is_inference()) == (
        expected.dtype,
        expected.shape,
        expected.is_inference(),
    )
    return alike and torch.allclose(actual, expected, rtol=1e-4, atol=1e-5)


def stress(threads: int, calls: int) -> tuple[int, list[float]]:
    """Gives the number of wrong results, and the memory in use after each phase."""
    torch.manual_seed(0)
    model = Mixed().eval()
    programs = [program := ts.script(model), ts.freeze(program)]
    inputs = [torch.randn(rows, 3, 6, 4 + rows) for rows in range(5)]
    memory: list[float] = []
    start, phase_end = (
        threading.Barrier(threads),
        threading.Barrier(threads, lambda: memory.append(megabytes("RssAnon"))),
    )

    def work(thread: int) -> int:
        def in_own_modes(module: Callable[..., Any], x: Tensor) -> Any:
            with MODES[thread % len(MODES)]():  # for each call, since autocast keeps its inputs until it ends
                return outcome(module, x)

        wrong = 0
        try:
            expected = [in_own_modes(model, x) for x in inputs]
            cases = itertools.cycle(itertools.product(zip(inputs, expected), programs))
            start.wait()
            for _ in range(PHASES):
                for (x, wanted), program in itertools.islice(cases, -(-calls // (threads * PHASES))):
                    seen = in_own_modes(program, x)
                    wrong += seen.keys() != wanted.keys() or not all(agree(seen[key], wanted[key]) for key in seen)
                phase_end.wait()
        except Exception:
            start.abort()
            phase_end.abort()
            raise
        return wrong

    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        workers = [pool.submit(work, thread) for thread in range(threads)]
    workers.sort(key=lambda worker: isinstance(worker.exception(), threading.BrokenBarrierError))  # the cause first
    return sum(worker.result() for worker in workers), memory


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--calls", type=int, default=100_000, help="over all threads")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHSCRIBE_CACHE_DIR"] = cache
        wrong, memory = stress(options.threads, options.calls)
        built = len(os.listdir(os.path.join(cache, "kernels")))
    print(f"{options.threads} threads, {options.calls} calls, {built} kernels built, {wrong} wrong")
    print("MB after each fifth:", *(f"{value:.1f}" for value in memory))
    return 0 if wrong == 0 and memory[-1] - memory[0] <= MOST_ADDED_MEGABYTES else 1


if __name__ == "__main__":
    sys.exit(main())
