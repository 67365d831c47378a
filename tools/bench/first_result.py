#!/usr/bin/env python3
"""Times the way from a model to its first result, beside Inductor, each in a new process with empty caches.

The exit status is 0 if torchscribe takes at most a fifth of Inductor's time on each workload.
"""

from __future__ import annotations

import concurrent.futures
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

NAMES = ("resnet18", "minilm_128")
LARGEST_SHARE = 0.2


def seconds_to_first_result(name: str, backend: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TORCHSCRIBE_CACHE_DIR=cache, TORCHINDUCTOR_CACHE_DIR=cache)
        import torch
        import torch._dynamo
        from compare import BACKENDS
        from workloads import WORKLOADS

        import torchscribe  # noqa: F401 - like Dynamo, imported off the clock

        torch.set_grad_enabled(False)
        work = WORKLOADS[name]
        model, inputs = work.build().eval(), work.inputs()
        start = time.perf_counter()
        result = BACKENDS[backend](model, inputs, work)(*inputs)
        elapsed = time.perf_counter() - start
        torch.testing.assert_close(result, model(*inputs), rtol=1e-3, atol=1e-4)
    return elapsed


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> int:
    shares = []
    for name in NAMES:
        ours, theirs = (
            in_new_process(seconds_to_first_result, name, backend) for backend in ("torchscribe", "inductor")
        )
        shares.append(ours / theirs)
        print(f"{name:12}torchscribe {ours:5.1f} s   inductor {theirs:5.1f} s   share {shares[-1]:.2f}", flush=True)
    return 0 if max(shares) <= LARGEST_SHARE else 1


if __name__ == "__main__":
    sys.exit(main())
