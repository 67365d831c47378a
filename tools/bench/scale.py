#!/usr/bin/env python3
"""Measures how the time and memory to compile, save, load and optimise grow from 5,000 nodes to 50,000.

Each measurement is a forked child. Time is CPU time, and memory is the growth of the peak resident size in that step.
The exit status is 0 if no step's cost for each node more than doubles.
"""

from __future__ import annotations

import concurrent.futures
import gc
import multiprocessing
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import torchscribe as ts

SIZES = 5_000, 50_000
ALLOWED_GROWTH = 2
# Below these, a figure is mostly noise.
SMALLEST = {"s": 0.01, "MB": 4.0}


class Straight(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x: Tensor) -> Tensor:
        return x + torch.tanh(self.linear(x)) * 0.01


class Branching(Straight):
    def forward(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            is_large = bool(x.sum() > 1)
        return super().forward(x) if is_large else x * 1.01


def status(field: str) -> float:
    """In MB."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def cost(step: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    resident, start = status("VmRSS"), time.process_time()
    return step(), {"s": time.process_time() - start, "MB": status("VmHWM") - resident}


def count_nodes(program: Any) -> int:
    return program.graph.count("::")


def compile_and_save(layer: type[nn.Module], nodes: int, path: Path) -> dict[str, Any]:
    each = count_nodes(ts.script(nn.Sequential(*(layer() for _ in range(10))))) / 10
    model = nn.Sequential(*(layer() for _ in range(round(nodes / each))))
    program, compiling = cost(lambda: ts.script(model))
    return {"compile": compiling, "save": cost(lambda: ts.save(program, path))[1]}


def load(path: Path) -> dict[str, Any]:
    program, loading = cost(lambda: ts.load(path))
    with torch.no_grad():
        return {"load": loading, "optimise": cost(lambda: program.graph_for(torch.ones(4)))[1]}


def in_child(function: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> int:
    torch.set_num_threads(1)  # an OpenMP pool would not survive the forks
    gc.freeze()  # or each child copies the whole heap in its first collection
    worst = 0.0
    print(f"{'':22}" + "".join(f"{nodes:>10,}" for nodes in SIZES) + "  growth for each node")
    for layer in (Straight, Branching):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.scribe")
            small, large = (in_child(compile_and_save, layer, nodes, path) | in_child(load, path) for nodes in SIZES)
        for step in small:
            for unit, smallest in SMALLEST.items():
                low, high = small[step][unit], large[step][unit]
                growth = high / max(low, smallest) * SIZES[0] / SIZES[1]
                worst = max(worst, growth)
                print(f"{layer.__name__:10}{step:9}{unit:3}{low:10.2f}{high:10.2f}{growth:10.2f}")
    return 0 if worst <= ALLOWED_GROWTH else 1


if __name__ == "__main__":
    sys.exit(main())
