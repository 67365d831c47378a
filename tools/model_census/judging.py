"""Builds and judges one family in a forked child, so that a crash or a hang costs that family alone."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
import resource
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from harness import difference

import torchscribe

from .subjects import TOLERANCE, Family, Subject, brief, watch

KINDS = ("pass", "refused", "wrong", "raised", "crashed")
MEMORY_LIMIT = 10 << 30

Backend = Callable[[Subject, Path], Any]


@dataclasses.dataclass
class Verdict:
    kind: str  # one of KINDS; "unfit" if eager gives nothing to compare with; "fit" if there was no backend
    member: str = ""
    detail: str = ""


def compile_save_and_load(subject: Subject, folder: Path, freezes: bool = False) -> Any:
    example = subject.calls[0]
    program = torchscribe.script(subject.model, example_inputs=example.args, example_kwargs=example.kwargs)
    torchscribe.save(torchscribe.freeze(program) if freezes else program, folder / "model.scribe")
    return torchscribe.load(folder / "model.scribe")


BACKENDS: dict[str, Backend] = {
    "torchscribe": compile_save_and_load,
    "frozen": functools.partial(compile_save_and_load, freezes=True),
    "eager": lambda subject, folder: subject.model,
}


def _compare(subject: Subject, backend: Backend, folder: Path, verbose: bool) -> tuple[str, str]:
    try:
        program = backend(subject, folder)
    except torchscribe.CompileError as error:
        traceback.print_exc()
        return "refused", str(error).strip().partition("\n")[0]
    for index, (call, expected) in enumerate(zip(subject.calls, subject.expected)):
        facts = watch(program, call)
        if "raised" in (known := dict(facts)):
            if verbose:
                _show_traceback(program, call)
            return "raised", f"call {index}: {known['raised']}: {' '.join(known['note'].split())}"
        if found := difference(expected, facts, TOLERANCE):
            return "wrong", f"call {index}: {found}"
    return "pass", ""


def _show_traceback(program: Any, call: Any) -> None:
    try:
        with torch.no_grad():
            program(*call.args, **call.kwargs)
    except Exception:
        traceback.print_exc()


def _work(family: Family, member: str, backend: Backend | None, timeout: int, folder: Path, verbose: bool) -> None:
    """Records, before each step, the verdict that holds if the process dies in it."""

    def record(kind: str, detail: str = "") -> None:
        (folder / "next").write_text(json.dumps([kind, member, detail]))
        (folder / "next").replace(folder / "verdict")

    stage = "unfit"
    try:
        signal.alarm(timeout)
        member = member or family.choose()
        torch.manual_seed(0)
        subject = family.build(member)
        if backend is None:
            return record("fit")
        record(stage := "crashed")
        signal.alarm(timeout)
        record(*_compare(subject, backend, folder, verbose))
    except Exception as error:
        traceback.print_exc()
        record(stage, brief(error))


def judge(family: Family, backend: Backend | None, timeout: int, member: str = "", verbose: bool = False) -> Verdict:
    """`member`, if known, saves choosing it again."""
    torch.testing.assert_close(torch.ones(1), torch.ones(1))  # its lazy imports, which each child would repeat
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sys.stdout.flush()
        if (child := os.fork()) == 0:
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
                if hard == resource.RLIM_INFINITY or hard > MEMORY_LIMIT:
                    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, hard))
                for stream in () if verbose else (1, 2):
                    os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
                _work(family, member, backend, timeout, folder, verbose)
                sys.stdout.flush()
            finally:
                os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        file = folder / "verdict"
        verdict = Verdict(*json.loads(file.read_text())) if file.exists() else Verdict("unfit", member)
    if verdict.kind in ("unfit", "crashed") and not verdict.detail:
        verdict.detail = "timed out" if status == -signal.SIGALRM else f"exit status {status}"
    return verdict
