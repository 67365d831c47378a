#!/usr/bin/env python3
"""Compares the peak memory of a step with eager's, on each job of gradients.py.

Each figure comes from a fresh process on Linux: the most resident memory during three steps, less what was resident
before them. It includes the blocks that torchscribe's pool holds idle. Large blocks are mapped one by one, so that the
holes in malloc's heap count against neither. The status is 1 if torchscribe needs more than eager on any job.
"""

from __future__ import annotations

import ctypes
import os
import subprocess
import sys
from pathlib import Path

from gradients import BACKENDS, JOBS, prepare, step_of
from memory import megabytes


def peak(name: str, backend: str) -> float:
    job = JOBS[name]
    model, inputs, resized = prepare(job)
    step = step_of(BACKENDS[backend](model, inputs, job), job)
    step(*resized)  # starts threads and builds kernels, at a size that leaves few blocks in the pool
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's high-water mark
    before = megabytes("RssAnon")
    for _ in range(3):
        step(*inputs)
    return megabytes("VmHWM") - megabytes("RssFile") - before


def main() -> int:
    if len(sys.argv) == 3:
        print(peak(*sys.argv[1:]))
        return 0
    environment, ratios = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}, []
    print(f"{'MB':16}{'eager':>8}{'torchscribe':>13}")
    for name in JOBS:
        commands = ([sys.executable, __file__, name, backend] for backend in ("eager", "torchscribe"))
        eager, ours = (float(subprocess.check_output(command, env=environment)) for command in commands)
        ratios.append(ours / eager)
        print(f"{name:16}{eager:8.2f}{ours:13.2f}{ratios[-1]:8.2f}x", flush=True)
    return 0 if max(ratios) <= 1 else 1


if __name__ == "__main__":
    sys.exit(main())
