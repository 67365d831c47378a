#!/usr/bin/env python3
"""Compares peak memory with eager's, for 50 operators inside no_grad on a 64 MB tensor that requires grad.

    python tools/bench/memory.py

Each figure comes from a fresh process on Linux: the most resident memory during one call, less what was resident just
before it. "interpreted" is torchscribe with no C compiler. The status is 1 if torchscribe needs more than eager.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import warnings
from pathlib import Path

import torch
from torch import Tensor

ELEMENTS = 16 << 20
ROUNDS = 10  # of five operators
RUNNERS = {"eager": {}, "torchscribe": {}, "interpreted": {"TORCHSCRIBE_CC": os.devnull}}


def chain(x: Tensor) -> Tensor:
    with torch.no_grad():
        y = x
        for _ in range(ROUNDS):
            y = torch.tanh(y * 0.5 + 0.25).abs() - 0.5
    return y


def megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) / 1024


def peak_of_one_call(runner: str) -> float:
    run = chain
    if runner != "eager":
        import torchscribe as ts

        run = ts.script(chain)
    x = torch.randn(ELEMENTS, requires_grad=True)
    torch.testing.assert_close(run(x), chain(x))  # also starts threads and builds kernels
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's high-water mark
    before = megabytes("VmRSS")
    run(x)
    return megabytes("VmHWM") - before


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=RUNNERS, help="measure one runner in this process and print the bare figure")
    options = parser.parse_args()
    if options.only:
        warnings.simplefilter("ignore")
        print(round(peak_of_one_call(options.only)))
        return 0
    peaks = {}
    for runner, environment in RUNNERS.items():
        command = [sys.executable, __file__, "--only", runner]
        peaks[runner] = int(subprocess.check_output(command, env={**os.environ, **environment}))
        print(f"{runner:12}{peaks[runner]:6} MB", flush=True)
    # A tensor more or less is 64 MB. A megabyte either way is the kernel's page accounting.
    return 0 if max(peaks.values()) <= peaks["eager"] + 1 else 1


if __name__ == "__main__":
    sys.exit(main())
