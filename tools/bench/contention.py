#!/usr/bin/env python3
"""Times one thread against two while another process keeps each core busy.

    python tools/bench/contention.py --at-most 3

Figures are the mean of all calls in a window of some seconds, in microseconds, so that slow calls count.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from compare import keep_freed_memory, mean_time
from workloads import WORKLOADS

import torchscribe as ts

FORMS: dict[str, Callable[[torch.nn.Module, tuple[Any, ...]], Any]] = {
    "eager": lambda model, inputs: model,
    "scripted": lambda model, inputs: ts.script(model, example_inputs=inputs),
    "frozen": lambda model, inputs: ts.freeze(ts.script(model, example_inputs=inputs)),
}


@contextlib.contextmanager
def busy_cores() -> Iterator[None]:
    spinners = []
    try:
        for core in os.sched_getaffinity(0):
            spinners.append(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            os.sched_setaffinity(spinners[-1].pid, {core})
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def times_of(run: Callable[..., Any], inputs: tuple[Any, ...], seconds: float) -> list[float]:
    mean_time(run, inputs, 1.0)  # kernels are built on an idle machine
    times = []
    with busy_cores():
        for threads in (1, 2):
            torch.set_num_threads(threads)
            times.append(mean_time(run, inputs, seconds))
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-k", "--keywords", nargs="*", default=[], help="workload names or groups")
    parser.add_argument("-f", "--forms", nargs="*", choices=FORMS, default=["scripted", "frozen"])
    parser.add_argument("--seconds", type=float, default=3.0)
    parser.add_argument("--at-most", type=float, default=float("inf"), help="the largest ratio that passes")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    keep_freed_memory()
    print(f"{'':26}{'1 thread':>12}{'2 threads':>12}{'ratio':>8}")
    worst = 0.0
    for name, work in WORKLOADS.items():
        if options.keywords and not {name, work.group} & set(options.keywords):
            continue
        for form in options.forms:
            torch.manual_seed(0)
            model, inputs = work.build().eval(), work.inputs()
            one, two = times_of(FORMS[form](model, inputs), inputs, options.seconds)
            worst = worst if form == "eager" else max(worst, two / one)
            print(f"{name:16}{form:10}{one * 1e6:12.1f}{two * 1e6:12.1f}{two / one:8.2f}", flush=True)
    print(f"worst ratio of a compiled program: {worst:.2f}")
    return int(worst > options.at_most)


if __name__ == "__main__":
    sys.exit(main())
