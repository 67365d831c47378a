"""Builds torchscribe, runs the conformance cases and the kernel checks on a GPU, times the fusion workloads beside
eager, torch.compile and a copy, and writes a report. With --device cpu it takes the same steps with no GPU: the cases
and the timings use the CPU, the CUDA kernels run on the emulator, and no speed is required."""

from __future__ import annotations

import argparse
import concurrent.futures
import dataclasses
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).parents[2]
CORES = len(os.sched_getaffinity(0))
LEAST_SHARE_OF_COPY = 0.85
NOISE = 0.02  # a peer that is ahead by less than this is level
DESCRIBE = """
import platform, sys, torch
if sys.argv[1] == "cuda" and not torch.cuda.is_available():
    sys.exit("PyTorch finds no GPU. Run tools/gpu-check --device cpu to take the same steps without one.")
device = torch.cuda.get_device_name() if sys.argv[1] == "cuda" else f"no GPU ({platform.machine()})"
print(f"{device}, torch {torch.__version__}, Python {platform.python_version()}")
"""
Item = TypeVar("Item")


@dataclasses.dataclass
class Outcome:
    summary: str
    failures: list[str] = dataclasses.field(default_factory=list)
    left_out: list[str] = dataclasses.field(default_factory=list)
    table: list[str] = dataclasses.field(default_factory=list)


class Check:
    def __init__(self, options: argparse.Namespace) -> None:
        self.device, self.deadline = options.device, time.monotonic() + options.limit
        self.environment = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHON": sys.executable, "PYTHONUNBUFFERED": "1"}
        # Another compiler's new warnings are no reason to stop.
        self.environment.setdefault("WERROR", "OFF")
        if self.device == "cpu":
            self.environment["CUDA_VISIBLE_DEVICES"] = ""

    def run(self, *command: str | Path, threads: int = CORES) -> tuple[int, str]:
        """The exit status and the output. At the deadline, the command and all that it has started are stopped."""
        environment = self.environment | {"OMP_NUM_THREADS": str(threads)}
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            child = subprocess.Popen(
                command, cwd=ROOT, env=environment, stdout=output, stderr=output, start_new_session=True
            )
            ending = ""
            try:
                child.wait(max(self.deadline - time.monotonic(), 0))
            except subprocess.TimeoutExpired:
                ending = "\nstopped at the time limit"
            finally:
                if child.poll() is None:
                    os.killpg(child.pid, signal.SIGKILL)
            output.seek(0)
            return child.wait(), output.read() + ending

    def side_by_side(self, items: Iterable[Item], command: Callable[[Item], list[str | Path]]) -> list[tuple[int, str]]:
        with concurrent.futures.ThreadPoolExecutor(CORES) as pool:
            return list(pool.map(lambda item: self.run(sys.executable, *command(item), threads=1), items))

    def build(self) -> Outcome:
        status, output = self.run(ROOT / "tools/build")
        return Outcome("failed", [tail(output)]) if status else Outcome("built in place")

    def conformance(self) -> Outcome:
        folder = ROOT / "test/conformance"
        files = [*sorted(folder.glob("zoo/*.py")), *sorted(folder.glob("cases/*.py"))]  # the slowest first
        results = self.side_by_side(files, lambda file: [folder / "on_device.py", file, "--device", self.device])
        outcome, passed = Outcome(""), 0
        for file, (status, output) in zip(files, results):
            verdicts = records(output)
            for verdict in verdicts:
                passed += verdict["kind"] == "pass"
                line = f"{file.stem}.{verdict['name']}: {verdict['detail']}"
                if verdict["kind"] != "pass":
                    (outcome.left_out if verdict["kind"] == "left out" else outcome.failures).append(line)
            if status or not verdicts:
                outcome.failures.append(f"{file.name}: {tail(output)}")
        if not passed:
            outcome.failures.append("no case passed")
        outcome.summary = f"{passed} cases agree with eager on {self.device}"
        return outcome

    def kernels(self) -> Outcome:
        folder = ROOT / "test/kernels"
        runs: list[list[str | Path]] = [[file] for file in sorted(folder.glob("on_cuda/check_*.py"))]
        runs.append([folder / "test_cuda.py", "--deselect=test/kernels/test_cuda.py::test_on_the_emulator"])
        pytest = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short"]
        outcome, passed = Outcome(""), 0
        for status, output in self.side_by_side(runs, lambda arguments: [*pytest, *arguments]):
            passed += sum(map(int, re.findall(r"(\d+) passed", output)[-1:]))
            outcome.left_out += re.findall(r"^SKIPPED (.*)", output, re.MULTILINE)
            if status:
                outcome.failures.append(tail(output, 60))
        outcome.summary = f"{passed} checks pass on {'the GPU' if self.device == 'cuda' else 'the emulator'}"
        return outcome

    def timings(self) -> Outcome:
        status, output = self.run(sys.executable, "-m", "gpu_check.timings", self.device)
        outcome = Outcome("microseconds a call, the median of interleaved rounds", [tail(output)] if status else [])
        outcome.table = [
            "| Workload | MB moved | Eager | torch.compile | Copy | torchscribe | Share of the copy's bandwidth |",
            "|---|--:|--:|--:|--:|--:|--:|",
        ]
        for row in records(output):
            name, times = row["name"], row["times"]
            share = times["copy"] / times["torchscribe"]
            cells = [
                f"{times[runner] * 1e6:.1f}" if runner in times else "-"
                for runner in ("eager", "torch.compile", "copy", "torchscribe")
            ]
            outcome.table.append(f"| {name} | {row['bytes'] / 1e6:.0f} | {' | '.join(cells)} | {share:.0%} |")
            missing = [f"{name}: {reason}" for reason in row["missing"]]
            if self.device == "cpu":
                outcome.left_out += missing
                continue
            outcome.failures += missing
            if row["memory_bound"] and share < LEAST_SHARE_OF_COPY:
                outcome.failures.append(f"{name} has less than {LEAST_SHARE_OF_COPY:.0%} of the copy's bandwidth")
            if times["torchscribe"] > times.get("torch.compile", float("inf")) * (1 + NOISE):
                outcome.failures.append(f"{name} is behind torch.compile")
        return outcome


def records(output: str) -> list[dict]:
    return [json.loads(line) for line in re.findall(r"^record: (.*)", output, re.MULTILINE)]


def tail(output: str, lines: int = 20) -> str:
    return "\n".join(output.strip().splitlines()[-lines:])


def section(title: str, outcome: Outcome, seconds: float) -> str:
    verdict = "FAILED" if outcome.failures else "passed"
    parts = [f"## {title}: {verdict} in {seconds:.0f} s", outcome.summary, "\n".join(outcome.table)]
    for heading, lines in (("Failures", outcome.failures), ("Left out", outcome.left_out)):
        if lines:
            parts.append("\n".join([f"{heading}:", "", "```text", *lines, "```"]))
    return "\n\n".join(filter(None, parts)) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/gpu-check", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--report", type=Path, default=ROOT / "build/gpu-check.md", help="default: build/gpu-check.md")
    parser.add_argument("--limit", type=float, help="seconds until steps are stopped; default: 570 on a GPU, else none")
    options = parser.parse_args()
    if options.limit is None:
        options.limit = 570 if options.device == "cuda" else 1e6
    check, start = Check(options), time.monotonic()
    status, machine = check.run(sys.executable, "-W", "ignore", "-c", DESCRIBE, options.device)
    if status:
        print(f"tools/gpu-check: {tail(machine, 1)}", file=sys.stderr)
        return 1

    parts = [f"# tools/gpu-check --device {options.device}\n\n{tail(machine, 1)}, {CORES} cores\n"]
    options.report.parent.mkdir(parents=True, exist_ok=True)

    def add(text: str) -> None:
        print(text, flush=True)
        parts.append(text)
        options.report.write_text("\n".join(parts))

    print(parts[0], flush=True)
    failed = []
    # The conformance cases take longest, so they come last.
    for title in ("build", "kernels", "timings", "conformance"):
        began = time.monotonic()
        outcome = getattr(check, title)()
        add(section(title.capitalize(), outcome, time.monotonic() - began))
        if outcome.failures:
            failed.append(title)
        if "build" in failed:
            break
    add(f"**{'FAILED: ' + ', '.join(failed) if failed else 'All passed'}** in {time.monotonic() - start:.0f} s.\n")
    print(f"The report is in {options.report}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
