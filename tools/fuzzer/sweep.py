"""Compiles calls of every operator in PyTorch's `OpInfo` database, on its float32 and int64 samples, and compares each
with eager: results, aliasing, writes, gradients and random draws.

The samples take turns among the function, the method and the in-place method, and between constant and run-time
numbers. Some more follow a pointwise operator, with autograd off, so that they run in a kernel if they can.

An operator gets the worst verdict of its samples. One that has no sample on the CPU in these dtypes is not counted.
The exit status is 0 if 95% pass and the rest are refused, or excused as rounding.
"""

from __future__ import annotations

import argparse
import collections
import random
import sys
import warnings

KINDS = ("pass", "excused", "refused", "wrong", "crashed")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/sweep", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("names", nargs="*", metavar="OPERATOR", help="only these, such as `add` or `div.floor_rounding`")
    add("-n", "--count", type=int, help="only this many operators, picked by the seed")
    add("--samples", type=int, default=12, metavar="N", help="at most N samples of each dtype (default: 12)")
    add("--fused", type=int, default=2, metavar="N", help="and N more that may fuse (default: 2)")
    add("--seed", type=int, default=0, help="picks the samples and their values (default: 0)")
    return parser.parse_args()


def main() -> int:
    options = parse()
    warnings.simplefilter("ignore")

    # Imported late, so that --help is quick.
    from .judging import Verdict
    from .samples import Outcome, judge, operators
    from .workers import Died, Worker

    worker = Worker(judge, builds_kernels=True)
    if unknown := [name for name in options.names if name not in operators()]:
        sys.exit(f"tools/sweep: no operator is called {', '.join(unknown)}")
    names = options.names or list(operators())
    if options.count is not None:
        names = random.Random(options.seed).sample(names, min(options.count, len(names)))
    counts: collections.Counter[str] = collections.Counter()
    for name in names:
        try:
            outcome = worker(name, options.samples, options.fused, options.seed)
        except Died as death:
            outcome = Outcome([Verdict("crashed", str(death))])
        if outcome.verdicts:
            worst = max(outcome.verdicts, key=lambda verdict: KINDS.index(verdict.kind))
            counts.update({worst.kind: 1, "samples": len(outcome.verdicts), "fused": outcome.kernel_runs > 0})
            if worst.kind != "pass":
                print(f"{worst.kind:8}{name}: {worst.detail}", flush=True)
    total = sum(counts[kind] for kind in KINDS)
    print(f"{total} operators: " + ", ".join(f"{counts[kind]} {kind}" for kind in KINDS))
    print(f"{counts['samples']} samples compared; {counts['fused']} operators also ran in a kernel")
    return 0 if total and not counts["wrong"] + counts["crashed"] and counts["pass"] >= 0.95 * total else 1


if __name__ == "__main__":
    sys.exit(main())
