"""Builds and judges one family in a forked child, so that a crash or a hang costs that family alone."""

from __future__ import annotations

import copy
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
from harness import Call, difference
from torch.utils._pytree import tree_map_only

import torchscribe

from .operators import note_operators
from .subjects import TOLERANCE, Facts, Family, Subject, brief, watch

KINDS = ("pass", "rounding", "refused", "wrong", "raised", "crashed")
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


def compile_and_count(subject: Subject, folder: Path, file: Path) -> Any:
    program, call = compile_save_and_load(subject, folder, freezes=True), subject.calls[0]
    if "raised" not in dict(watch(program, call)):
        note_operators(lambda: program(*call.args, **call.kwargs), file)
    return torchscribe.load(folder / "model.scribe")


def _compare(subject: Subject, backend: Backend, folder: Path, verbose: bool) -> tuple[str, str]:
    try:
        program = backend(subject, folder)
    except torchscribe.CompileError as error:
        traceback.print_exc()
        return "refused", str(error).strip().partition("\n")[0]
    verdict = "pass", ""
    for index, (call, expected) in enumerate(zip(subject.calls, subject.expected)):
        facts = watch(program, call)
        if "raised" in (known := dict(facts)):
            if verbose:
                _show_traceback(program, call)
            return "raised", f"call {index}: {known['raised']}: {' '.join(known['note'].split())}"
        if found := difference(expected, facts, TOLERANCE):
            if not _is_rounding(subject, index, facts):
                return "wrong", f"call {index}: {found}"
            verdict = "rounding", f"call {index}: {found}"
    return verdict


def _is_rounding(subject: Subject, index: int, facts: Facts) -> bool:
    """Whether each tensor that differs is one where eager misses the float64 result, and by half as much or more."""

    def widened(value: Any) -> Any:
        return tree_map_only(torch.Tensor, lambda one: one.double() if one.is_floating_point() else one, value)

    model = copy.deepcopy(subject.model).double()
    calls = [Call(*widened(call.args), **widened(call.kwargs)) for call in subject.calls[: index + 1]]
    exact = dict([watch(model, call) for call in calls][-1])
    for wanted, got in zip(subject.expected[index], facts):
        if difference([wanted], [got], TOLERANCE):
            eager, ours, best = widened([wanted[1], got[1], exact.get(wanted[0])])
            are_tensors = all(isinstance(one, torch.Tensor) for one in (eager, ours, best))
            if not are_tensors or not eager.shape == ours.shape == best.shape or wanted[1].dtype != got[1].dtype:
                return False
            is_eager_off = eager.is_floating_point() and difference([("", best)], [("", eager)], TOLERANCE)
            if not (is_eager_off and (ours - best).abs().max() <= 2 * (eager - best).abs().max()):
                return False
    return len(facts) == len(subject.expected[index])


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
