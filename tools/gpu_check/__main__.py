"""Checks and times the CUDA path, in steps that can be run alone. It downloads nothing, and first builds in place.

  kernels      generated kernels, their launches and devices, beside eager
  replay       CUDA graphs and frozen layers
  gradients    fused backward passes
  native       torchscribe-run
  timings      the fusion workloads, beside eager, torch.compile and a copy
  models       a decoder, an encoder and a ResNet, beside eager and torch.compile with and without its graphs
  conformance  the cases and the zoo with their models on the device, gradients included
  frozen       the same, frozen

The report is written again after each part of a step, and keeps the latest result of every step that has ever run here.
With --device cpu, `native`, `timings` and `models` use the CPU and require no speed, and the rest use the emulator.
"""

from __future__ import annotations

import argparse
import sys
import time
from pathlib import Path

from .report import Outcome, Report
from .steps import CORES, ROOT, STEPS, Check, tail

DESCRIBE = """
import platform, sys, torch
if sys.argv[1] == "cuda" and not torch.cuda.is_available():
    sys.exit("PyTorch finds no GPU. Run tools/gpu-check --device cpu to take the same steps without one.")
device = torch.cuda.get_device_name() if sys.argv[1] == "cuda" else f"no GPU ({platform.machine()})"
print(f"{device}, torch {torch.__version__}, Python {platform.python_version()}")
"""


def main() -> int:
    parser = argparse.ArgumentParser(
        "tools/gpu-check", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("steps", nargs="*", metavar="STEP", help="default: all, in that order")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--report", type=Path, default=ROOT / "build/gpu-check.md", help="default: build/gpu-check.md")
    parser.add_argument(
        "--limit", type=float, help="seconds for a step, the first with the build; default: 570 on a GPU"
    )
    options = parser.parse_args()
    if unknown := set(options.steps) - set(STEPS):
        parser.error(f"there is no step {', '.join(sorted(unknown))}")
    limit = options.limit or (570 if options.device == "cuda" else 1e6)
    check = Check(options.device, time.monotonic() + limit)
    status, machine = check.run(sys.executable, "-W", "ignore", "-c", DESCRIBE, options.device)
    if status:
        print(f"tools/gpu-check: {tail(machine, 1)}", file=sys.stderr)
        return 1

    report = Report(options.report, ROOT / f"build/gpu-check-{options.device}", f"{tail(machine, 1)}, {CORES} cores")
    failed = []
    for step in ("build", *(options.steps or STEPS)):
        outcome, began = Outcome(), time.monotonic()
        report.keep(step, outcome)
        for _ in getattr(check, step)(outcome):
            outcome.seconds = time.monotonic() - began
            report.keep(step, outcome)
        outcome.has_ended = True
        print(report.keep(step, outcome), flush=True)
        failed += [step] if outcome.failures else []
        if "build" in failed:
            break
        if step != "build":
            check.deadline = time.monotonic() + limit
    print(f"FAILED: {', '.join(failed)}." if failed else "All passed.", f"The report is in {options.report}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
