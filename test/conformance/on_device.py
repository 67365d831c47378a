#!/usr/bin/env python3
"""Runs one file of conformance cases with their models and inputs on a device, and prints a record for each.

Under `python -m cuda_emulator`, the device is the emulator.

CUDA does not survive a fork and is slow to start, so one child loads the file and takes the cases in turn. After a
crash or a device-side assert, a new child goes on with the next case.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import json
import multiprocessing
import signal
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from cuda_emulator import IS_PRELOADED
from cuda_emulator.emulator import Emulator
from harness import Case, load_cases, observe
from run import FREEZE, judge, make_parser

SECONDS_A_CASE = 300
ROUNDS = 3 if FREEZE else 1  # enough for graphs to be replayed


def report(name: str, kind: str, detail: str) -> None:
    print("\nrecord:", json.dumps({"name": name, "kind": kind, "detail": " ".join(detail.split())[:300]}), flush=True)


def moved(case: Case, device: str) -> Case:
    def on_device(make: Callable[[], Any]) -> Callable[[], Any]:
        def made() -> Any:
            with torch.device(device):
                return make()

        return made

    return dataclasses.replace(case, build=on_device(case.build), inputs=on_device(case.inputs))


def obstacle_to(case: Case, synchronize: Callable[[], None]) -> str | None:
    """Why eager cannot be the oracle. A case may make a tensor on the CPU, or index out of range on purpose."""
    try:
        target = case.target()
        facts = [fact for call in case.calls() for fact in observe(target, call, case.grad, False, [])]
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    if fault := fault_of_device(synchronize):
        return fault
    notes = [value for key, value in facts if key == "note"]
    return notes[0] if notes and not case.raises and case.refuse is None else None


def fault_of_device(synchronize: Callable[[], None]) -> str | None:
    try:
        if torch.cuda.is_initialized():
            synchronize()
    except RuntimeError as error:
        return str(error)
    return None


def judge_in_folder(case: Case, options: argparse.Namespace) -> tuple[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        return judge(case, options, f"{folder}/program.scribe")


def judge_on(device: str, case: Case, options: argparse.Namespace, synchronize: Callable[[], None]) -> tuple[str, str]:
    """A case that makes tensors of its own gets the device as the default one."""
    for default in contextlib.nullcontext(), torch.device(device):
        with default:
            if not (obstacle := obstacle_to(case, synchronize)):
                return judge_in_folder(case, options)
    return "left out", f"eager fails on {device}: {obstacle}"


def work(file: Path, device: str, progress: Any) -> None:
    try:
        cases = load_cases(file)
    except ModuleNotFoundError as error:
        return report("*", "left out", f"needs {error.name}")
    synchronize = Emulator().synchronize if IS_PRELOADED else torch.cuda.synchronize
    # With TF32, two runs of one model differ by more than the cases allow.
    torch.backends.cudnn.allow_tf32 = False
    options = make_parser().parse_args([str(file), f"--rounds={ROUNDS}"])
    for case in cases[progress.next :]:
        progress.next, progress.name = progress.next + 1, case.name
        signal.alarm(SECONDS_A_CASE)
        if device == "cpu":
            kind, detail = judge_in_folder(case, options)
        else:
            kind, detail = judge_on(device, moved(case, device), options, synchronize)
        if fault := fault_of_device(synchronize):
            kind, detail = (kind, detail) if kind == "left out" else ("crashed", fault)
        report(case.name, "left out" if kind == "invalid" and device != "cpu" else kind, detail)
        progress.name = None
        if fault:
            return
    progress.finished = True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--freeze", action="store_true", help="freeze each module; run.py reads it")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    context = multiprocessing.get_context("fork")
    with context.Manager() as manager:
        progress = manager.Namespace(next=0, name=None, finished=False)
        while not progress.finished:
            first = progress.next
            child = context.Process(target=work, args=(options.file, options.device, progress))
            child.start()
            child.join()
            if progress.name:
                report(progress.name, "crashed", f"exit status {child.exitcode}")
                progress.name = None
            elif progress.next == first:
                raise SystemExit(child.exitcode)


if __name__ == "__main__":
    main()
