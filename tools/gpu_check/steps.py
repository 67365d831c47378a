"""Each step fills in its outcome, and yields whenever that has news."""

from __future__ import annotations

import concurrent.futures
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .report import Outcome

ROOT = Path(__file__).parents[2]
CORES = len(os.sched_getaffinity(0))
# Those that are likeliest to find a fault come first, and the longest last.
STEPS = ("kernels", "replay", "gradients", "native", "timings", "models", "conformance", "frozen")
FUSION_WORKLOADS = ("bias_gelu", "rms_norm", "masked_softmax", "pairwise_iou")
MODELS = ("decoder", "encoder", "resnet")
LEAST_SHARE_OF_COPY, LEAST_GAIN_IN_DECODING = 0.85, 1.2
NOISE = 0.02  # a peer that is ahead by less than this is level

Arguments = Sequence[str | Path]


class Check:
    def __init__(self, device: str, deadline: float) -> None:
        self.device, self.deadline = device, deadline
        self.place = "the GPU" if device == "cuda" else "the emulator"
        self.environment = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHON": sys.executable, "PYTHONUNBUFFERED": "1"}
        # Another compiler's new warnings are no reason to stop.
        self.environment.setdefault("WERROR", "OFF")
        if device == "cpu":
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

    def with_cuda(self, runs: dict[str, Arguments]) -> Iterator[tuple[str, int, str]]:
        """Runs Python with each list of arguments, side by side, and gives the results as they come."""
        python = [sys.executable, *(["-m", "cuda_emulator"] if self.device == "cpu" else [])]
        with concurrent.futures.ThreadPoolExecutor(CORES) as pool:
            names = {pool.submit(self.run, *python, *arguments, threads=1): name for name, arguments in runs.items()}
            for done in concurrent.futures.as_completed(names):
                yield names[done], *done.result()

    def measure(self, outcome: Outcome, module: str, names: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
        """The records of those that succeed. They take turns to measure."""
        command = (sys.executable, "-m", f"gpu_check.{module}", self.device)
        with concurrent.futures.ThreadPoolExecutor(len(names)) as pool:
            for name, (status, output) in zip(names, pool.map(lambda name: self.run(*command, name), names)):
                if status:
                    outcome.failures.append(f"{name}: {tail(output)}")
                    continue
                [record] = records(output)
                lacks = outcome.left_out if self.device == "cpu" else outcome.failures
                lacks += [f"{name}: {x}" for x in record["missing"]]
                yield name, record

    def build(self, outcome: Outcome) -> Iterator[None]:
        status, output = self.run(ROOT / "tools/build")
        outcome.failures += [tail(output)] if status else []
        yield

    def checks(self, outcome: Outcome, *names: str) -> Iterator[None]:
        pytest, passed = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short"], 0
        for _, status, output in self.with_cuda({x: [*pytest, f"test/kernels/on_cuda/check_{x}.py"] for x in names}):
            passed += sum(map(int, re.findall(r"(\d+) passed", output)[-1:]))
            outcome.summary = f"{passed} checks pass on {self.place}"
            outcome.left_out += re.findall(r"^SKIPPED (.*)", output, re.MULTILINE)
            outcome.failures += [tail(output, 80)] if status else []
            yield

    def kernels(self, outcome: Outcome) -> Iterator[None]:
        return self.checks(outcome, "agreement", "devices", "failures", "launches", "starting")

    def replay(self, outcome: Outcome) -> Iterator[None]:
        return self.checks(outcome, "replay", "layers", "attention")

    def gradients(self, outcome: Outcome) -> Iterator[None]:
        return self.checks(outcome, "gradients")

    def native(self, outcome: Outcome) -> Iterator[None]:
        for name, record in self.measure(outcome, "native", ("scripted", "frozen")):
            outcome.summary += f"The {name} program agrees with eager: {record['timing']}\n"
            yield

    def timings(self, outcome: Outcome) -> Iterator[None]:
        outcome.summary = "Microseconds a call, the median of interleaved rounds."
        runners = ("eager", "torch.compile", "copy", "torchscribe")
        outcome.table = table_head("Workload", "MB moved", *runners, "Share of the copy's bandwidth")
        for name, record in self.measure(outcome, "timings", FUSION_WORKLOADS):
            times = record["times"]
            share = times["copy"] / times["torchscribe"]
            outcome.table.append(row(name, f"{record['bytes'] / 1e6:.0f}", *cells(times, runners), f"{share:.0%}"))
            if self.device == "cuda" and record["memory_bound"] and share < LEAST_SHARE_OF_COPY:
                outcome.failures.append(f"{name} has less than {LEAST_SHARE_OF_COPY:.0%} of the copy's bandwidth")
            if self.device == "cuda" and times["torchscribe"] > times.get("torch.compile", 1e9) * (1 + NOISE):
                outcome.failures.append(f"{name} is behind torch.compile")
            yield

    def models(self, outcome: Outcome) -> Iterator[None]:
        outcome.summary = (
            "Microseconds a call, or for the decoder a token, at batch 1: the median of interleaved rounds."
        )
        runners = ("eager", "torch.compile", "reduce-overhead", "torchscribe")
        outcome.table = table_head("Model", *runners, "Times as fast as reduce-overhead")
        for name, record in self.measure(outcome, "models", MODELS):
            times = record["times"]
            gain = times.get("reduce-overhead", 0) / times["torchscribe"]
            outcome.table.append(row(name, *cells(times, runners), f"{gain:.2f}" if gain else "-"))
            if self.device == "cuda" and name == "decoder" and 0 < gain < LEAST_GAIN_IN_DECODING:
                outcome.failures.append(f"decoding is not {LEAST_GAIN_IN_DECODING} times as fast as reduce-overhead")
            yield

    def conformance(self, outcome: Outcome, *options: str) -> Iterator[None]:
        folder, passed = ROOT / "test/conformance", 0
        files = [*sorted(folder.glob("zoo/*.py")), *sorted(folder.glob("cases/*.py"))]  # the slowest first
        for file, status, output in self.with_cuda({x.stem: [folder / "on_device.py", x, *options] for x in files}):
            verdicts = records(output)
            for verdict in verdicts:
                passed += verdict["kind"] == "pass"
                if verdict["kind"] != "pass":
                    line = f"{file}.{verdict['name']}: {verdict['detail']}"
                    (outcome.left_out if verdict["kind"] == "left out" else outcome.failures).append(line)
            outcome.failures += [f"{file}: {tail(output)}"] if status or not verdicts else []
            outcome.summary = f"{passed} cases agree with eager on {self.place}"
            yield
        outcome.failures += [] if passed else ["no case passed"]

    def frozen(self, outcome: Outcome) -> Iterator[None]:
        return self.conformance(outcome, "--freeze")


def records(output: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in re.findall(r"^record: (.*)", output, re.MULTILINE)]


def tail(output: str, lines: int = 20) -> str:
    return "\n".join(output.strip().splitlines()[-lines:])


def row(*texts: str) -> str:
    return f"| {' | '.join(texts)} |"


def table_head(*titles: str) -> list[str]:
    return [row(*titles), "|---|" + "--:|" * (len(titles) - 1)]


def cells(times: dict[str, float], runners: Sequence[str]) -> list[str]:
    return [f"{times[runner] * 1e6:.1f}" if runner in times else "-" for runner in runners]
