"""Generates programs, compiles each, and compares it with eager PyTorch: plain, and frozen if it is a module.

A seed gives one program, and decides whether it is saved and loaded first. Every fifth is a network, whose results
are judged element by element, and every tenth a long run of differentiable operators. Outside networks, first and
second derivatives are compared.
A failure is shrunk and written to a file, as a conformance case.

Verdicts:
  excused   differs in a way that docs/language.md lists, or crashes eager itself
  refused   a CompileError, or a call that breaks a checked assumption
  slow      not compiled in 30 s, but stopped by a lower limit on operators, so it is no hang
  wrong     differs from eager in anything that the conformance harness compares
  crashed   any other error in compiling, saving or loading; a signal; a timeout

The exit status is 0 if none is wrong or crashed, and fewer than 5% are refused or slow.
"""

from __future__ import annotations

import argparse
import collections
import importlib
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import writing
from .shrinking import shrink

KINDS = ("pass", "excused", "refused", "slow", "wrong", "crashed", "invalid")
FAILURES = KINDS[4:]
SAVES_EVERY = 4


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/fuzz", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("-n", "--count", type=int, default=1000, help="how many programs (default: 1000)")
    add("--seed", type=int, default=0, help="the first seed; the others follow it (default: 0)")
    add("--only", type=int, nargs="+", metavar="SEED", help="these seeds instead; refusals are shrunk too")
    add("--no-compiler", action="store_true", help="interpret the kernels instead of building them, which is quicker")
    add("--shrink", type=int, default=5, metavar="N", help="shrink the first N failures (default: 5)")
    add("--stop", action="store_true", help="stop at the first failure")
    add("--out", type=Path, default=Path(__file__).parents[2] / "build/fuzz", help="the folder for failures")
    add("--plant", choices=("merge", "alias", "restore"), help="plant this fault in the compiler first")
    add("--show", action="store_true", help="print the programs, and run nothing")
    add("-v", "--verbose", action="store_true", help="also list what is refused or excused")
    return parser.parse_args()


def symptom(kind: str, detail: str) -> str:
    """What has to stay the same while a program shrinks, so that it does not drift to another fault."""
    if kind in ("refused", "crashed"):
        return re.sub(r"`.*?`|\d+", "", detail)[:40] + kind
    return kind + "".join(re.findall(r"(?:saw|saw raised =) '(\w+)'", detail)[:1])


def main() -> int:
    options = parse()
    seeds = options.only or range(options.seed, options.seed + options.count)
    if options.show:
        print(*map(writing.program, seeds), sep="\n")
        return 0
    warnings.simplefilter("ignore")
    if not options.no_compiler:
        warnings.filterwarnings("error", "torchscribe interprets")  # which would hide a kernel that fails to build

    # Imported late, so that --help is quick.
    from . import faults
    from .judging import Verdict, as_conformance_case, compile_under_limit, judge
    from .workers import Died, Worker

    importlib.import_module("torch._dynamo")  # eager's `checkpoint` would, in every child
    if options.plant:
        faults.plant(options.plant)
    worker = Worker(judge, builds_kernels=not options.no_compiler)

    def run(source: str, seed: int, seconds: float = 30) -> Verdict:
        try:
            return worker(source, seed % SAVES_EVERY == 1, seconds=seconds)
        except Died as death:
            return Verdict("crashed", str(death))

    def ends(work: Callable[..., Any], *arguments: Any, seconds: float = 30) -> bool:
        try:
            Worker(work, builds_kernels=False)(*arguments, seconds=seconds)
        except Died:
            return False
        return True

    def after_crash(source: str, verdict: Verdict) -> Verdict:
        """Sets apart a crash of eager's own, and a compilation that is long but that the limit on operators bounds."""
        if not ends(as_conformance_case, source):
            return Verdict("excused", "eager alone ends the process, or hangs")
        if verdict.detail == "timed out" and not ends(compile_under_limit, source, 1, seconds=10):
            return Verdict("slow", "timed out in compiling") if ends(compile_under_limit, source, 100) else verdict
        return verdict

    def shrunk(source: str, seed: int, verdict: Verdict) -> str:
        """An edit may well make a loop endless, so each try gets little time."""
        return shrink(source, lambda smaller: symptom(*run(smaller, seed, seconds=3)[:2]) == symptom(*verdict[:2]))

    counts: collections.Counter[str] = collections.Counter()
    for seed in seeds:
        source = writing.program(seed)
        verdict = run(source, seed)
        if verdict.kind == "crashed":
            verdict = after_crash(source, verdict)
        counts.update(
            {verdict.kind: 1, "calls": verdict.calls, "returns": verdict.returns, "frozen": int(verdict.is_frozen)}
        )
        if verdict.kind in FAILURES or (verdict.kind != "pass" and options.only):
            if counts["shrunk"] < options.shrink and verdict.kind != "invalid":
                counts["shrunk"] += 1
                source = shrunk(source, seed, verdict)
                verdict = run(source, seed)
                source = Worker(as_conformance_case, builds_kernels=False)(source)
            options.out.mkdir(parents=True, exist_ok=True)
            (file := options.out / f"seed_{seed}.py").write_text(f"# {verdict.kind}: {verdict.detail}\n{source}")
            print(f"{verdict.kind:8}{file}: {verdict.detail}", flush=True)
            if options.stop:
                break
        elif verdict.kind != "pass" and options.verbose:
            print(f"{verdict.kind:8}seed {seed}: {verdict.detail}", flush=True)
    total = sum(counts[kind] for kind in KINDS)
    print(f"{total} programs: " + ", ".join(f"{counts[kind]} {kind}" for kind in KINDS))
    print(f"{counts['calls']} calls compared, of which {counts['returns']} returned and the rest raised")
    print(f"{counts['frozen']} programs were compared frozen too")
    has_failed = any(counts[kind] for kind in FAILURES)
    return 0 if not has_failed and 20 * (counts["refused"] + counts["slow"]) < total else 1


if __name__ == "__main__":
    sys.exit(main())
