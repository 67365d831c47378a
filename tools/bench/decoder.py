#!/usr/bin/env python3
"""Measures a narrow language model beside llama.cpp: its file, its process, and a step far into a text.

    python tools/bench/decoder.py [--decoder NAME] [-p int8]

It needs what specialists.py does. The status is 0 if all three ratios are within their limits.
"""

from __future__ import annotations

import argparse
import functools
import os
import re
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import specialists
import torch
from safetensors.torch import save_file
from specialists import MODELS, SCRATCH, Greedy

import torchscribe as ts

POSITION, STEPS, ROUNDS = 2000, 200, 3
LIMITS = {"file": 1.1, "process": 1.25, "step": 1.2}
RUNNER = Path(ts.__file__).with_name("bin") / "torchscribe-run"


def peak_of_runner(program: Any, name: str, inputs: dict[str, torch.Tensor]) -> tuple[int, int]:
    """The file's size, and the most that was resident in torchscribe-run, in bytes. The second run has its kernels."""
    path, inputs_path = f"{SCRATCH.name}/{name}.scribe", f"{SCRATCH.name}/{name}.safetensors"
    ts.save(program, path)
    save_file({key: value.clone() for key, value in inputs.items()}, inputs_path)
    for _ in range(2):
        # A child's own account would start from what this process holds.
        runner = subprocess.Popen([RUNNER, path, "--inputs", inputs_path, "--bench"], stdout=subprocess.DEVNULL)
        peak = 0
        while runner.poll() is None:
            if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{runner.pid}/status").read_text()):
                peak = int(found[1]) << 10
            time.sleep(0.01)
        if runner.returncode:
            raise SystemExit("torchscribe-run failed")
    return os.path.getsize(path), peak


def step_times(makers: list[Callable[..., Callable[[], Any]]], tokens: torch.Tensor) -> list[float]:
    """Of the steps around the position: a run with them, less one without."""
    start = POSITION - STEPS // 2
    runs = [make(tokens[:start], tokens[start : start + steps]) for make in makers for steps in (1, 1 + STEPS)]
    best = [float("inf")] * len(runs)
    for _ in range(ROUNDS):
        for index, run in enumerate(runs):
            began = time.perf_counter()
            run()
            best[index] = min(best[index], time.perf_counter() - began)
    return [(long - short) / STEPS for short, long in zip(best[::2], best[1::2], strict=True)]


def nothing(x: torch.Tensor) -> torch.Tensor:
    return x


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--decoder", default=MODELS["decoder"], metavar="NAME")
    parser.add_argument("-p", "--precision", choices=specialists.PRECISIONS, default="int4")
    options = parser.parse_args()
    MODELS["decoder"] = options.decoder
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    model, text = specialists.chat_model()
    inputs = {"prompt": text[:16], "forced": text[16:32]}
    program = specialists.frozen(Greedy(model), tuple(inputs.values()), options.precision)

    size, peak = peak_of_runner(program, "decoder", inputs)
    _, empty = peak_of_runner(ts.script(nothing), "nothing", {"x": text})
    gguf = os.path.getsize(specialists.gguf_file(options.precision))
    print(f"file     {size / 1e6:.1f} MB; llama.cpp's {gguf / 1e6:.1f} MB: {size / gguf:.2f}")
    held = peak - empty
    print(f"process  {held / 1e6:.1f} MB beyond an empty one's {empty / 1e6:.1f}: {held / size:.2f} of the file")
    makers: list[Callable[..., Any]] = [
        lambda *arguments: functools.partial(program, *arguments),
        functools.partial(specialists.llama_cpp_runner, precision=options.precision),
    ]
    ours, theirs = step_times(makers, text.repeat(POSITION // len(text) + 2))
    print(f"step     {ours * 1e3:.2f} ms at position {POSITION}; llama.cpp {theirs * 1e3:.2f} ms: {ours / theirs:.2f}")
    ratios = {"file": size / gguf, "process": held / size, "step": ours / theirs}
    return 0 if all(ratios[name] <= limit for name, limit in LIMITS.items()) else 1


if __name__ == "__main__":
    sys.exit(main())
