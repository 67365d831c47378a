#!/usr/bin/env python3
"""Times loading a 1 GB model, checksum included, beside torch.jit.load.

Each figure is the median over new processes, with both files in the page cache. Mapped weights are read late, so the
time to the first result is given too. The exit status is 0 if torchscribe is faster on both, mapped or not.
"""

from __future__ import annotations

import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from first_result import in_new_process
from torch import nn

import torchscribe as ts

LAYERS, WIDTH, ROUNDS = 64, 2048, 3
LOADERS: dict[str, Callable[[Path], Any]] = {
    "load": lambda folder: ts.load(folder / "torchscribe"),
    "load, mapped": lambda folder: ts.load(folder / "torchscribe", mmap=True),
    "torch.jit.load": lambda folder: torch.jit.load(folder / "torchscript"),
}
X = torch.linspace(-1, 1, WIDTH)[None]

warnings.filterwarnings("ignore", message=".*torch.jit.*")


def save(folder: Path) -> list[float]:
    model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))).eval()
    ts.save(ts.script(model), folder / "torchscribe")
    torch.jit.save(torch.jit.script(model), folder / "torchscript")
    return model(X)[0].tolist()


def seconds(loader: str, folder: Path, expected: list[float]) -> tuple[float, float]:
    """Until the model is loaded, and until it has given a result."""
    start = time.perf_counter()
    model = LOADERS[loader](folder)
    loaded = time.perf_counter()
    with torch.no_grad():
        result = model(X)
    called = time.perf_counter()
    torch.testing.assert_close(result[0], torch.tensor(expected))
    return loaded - start, called - start


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        expected = in_new_process(save, Path(folder))
        print(f"{Path(folder, 'torchscribe').stat().st_size / 1e9:.2f} GB")
        rounds = [[in_new_process(seconds, name, Path(folder), expected) for name in LOADERS] for _ in range(ROUNDS)]
    ratios = []
    for index, label in enumerate(("loaded", "first result")):
        medians = [statistics.median(times[index] for times in loader) for loader in zip(*rounds)]
        ratios += [ours / medians[-1] for ours in medians[:-1]]
        print(
            f"{label:14}", *(f"{name} {one:.3f} s ({one / medians[-1]:.2f})  " for name, one in zip(LOADERS, medians))
        )
    return 0 if max(ratios) < 1 else 1


if __name__ == "__main__":
    sys.exit(main())
