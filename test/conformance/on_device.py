#!/usr/bin/env python3
"""Runs one file of conformance cases with their models and inputs on a device, and prints a record for each.

CUDA does not survive a fork and is slow to start, so one child loads the file and takes the cases in turn. After a
crash or a device-side assert, a new child goes on with the next case.
"""

from __future__ import annotations

import argparse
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
from harness import Case, load_cases, observe
from run import judge, make_parser

SECONDS_A_CASE = 300


def report(name: str, kind: str, detail: str) -> None:
    print("\nrecord:", json.dumps({"name": name, "kind": kind, "detail": " ".join(detail.split())[:300]}), flush=True)


def moved(case: Case, device: str) -> Case:
    def on_device(make: Callable[[], Any]) -> Callable[[], Any]:
        def made() -> Any:
            with torch.device(device):
                return make()

        return made

    return dataclasses.replace(case, build=on_device(case.build), inputs=on_device(case.inputs))


def obstacle_to(case: Case) -> str | None:
    """Why eager cannot be the oracle. A case may make a tensor on the CPU, or index out of range on purpose."""
    try:
        target = case.target()
        facts = [fact for call in case.calls() for fact in observe(target, call, case.grad, False, [])]
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    if not is_device_usable():
        return "a device-side assert"
    notes = [value for key, value in facts if key == "note"]
    return notes[0] if notes and not case.raises and case.refuse is None else None


def is_device_usable() -> bool:
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


def work(file: Path, device: str, progress: Any) -> None:
    try:
        cases = load_cases(file)
    except ModuleNotFoundError as error:
        return report("*", "left out", f"needs {error.name}")
    # With TF32, two runs of one model differ by more than the cases allow.
    torch.backends.cudnn.allow_tf32 = False
    options = make_parser().parse_args([str(file)])
    for case in cases[progress.next :]:
        progress.next, progress.name = progress.next + 1, case.name
        signal.alarm(SECONDS_A_CASE)
        if device != "cpu" and (obstacle := obstacle_to(case := moved(case, device))):
            kind, detail = "left out", f"eager fails on {device}: {obstacle}"
        else:
            with tempfile.TemporaryDirectory() as folder:
                kind, detail = judge(case, options, f"{folder}/program.scribe")
        report(case.name, "left out" if kind == "invalid" and device != "cpu" else kind, detail)
        progress.name = None
        if not is_device_usable():
            return
    progress.finished = True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--device", default="cuda")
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
