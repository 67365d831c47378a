"""Times one fusion workload on one device, and prints a record."""

from __future__ import annotations

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from workloads import WORKLOADS

import torchscribe as ts

from .turns import Turn

Runner = Callable[[], Any]
ROUNDS, CALLS = 7, 10
# For a GPU, the size to ask of each workload and how often to repeat its rows: the tensors must dwarf the cache.
ENLARGED = {"bias_gelu": (3072, 64), "rms_norm": (2048, 64), "masked_softmax": (1024, 4), "pairwise_iou": (8192, 1)}
# It reads next to nothing, and does some thirty operations for each element that it writes.
NOT_MEMORY_BOUND = {"pairwise_iou"}


def inputs_for(name: str, device: str) -> list[torch.Tensor]:
    if device == "cpu":
        return list(WORKLOADS[name].inputs())
    size, repeats = ENLARGED[name]
    tensors = [tensor.to(device) for tensor in WORKLOADS[name].inputs(size)]
    return [torch.cat([tensor] * repeats) if tensor.dim() > 1 else tensor for tensor in tensors]


def seconds_a_call(run: Runner, device: str) -> float:
    run()  # on a GPU, this also keeps the queue from being empty when the clock starts
    if device == "cpu":
        began = time.perf_counter()
        for _ in range(CALLS):
            run()
        return (time.perf_counter() - began) / CALLS
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(CALLS):
        run()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000 / CALLS


def measure(name: str, device: str) -> dict[str, Any]:
    turn = Turn()
    model, inputs = WORKLOADS[name].build().eval(), inputs_for(name, device)
    program, expected = ts.freeze(ts.script(model)), model(*inputs)
    result, fused, unfused = ts._C.count_fusion(lambda: program(*inputs))
    if (fused, unfused) != (1, 0):
        raise RuntimeError(f"{name} did not run fused")
    torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-5)

    # The copy reads and writes as many bytes in all as the workload has to.
    moved = sum(tensor.nbytes for tensor in (*inputs, expected))
    source, target = (torch.randn(moved // 8, device=device) for _ in range(2))
    runners: dict[str, Runner] = {
        "eager": lambda: model(*inputs),
        "copy": lambda: target.copy_(source),
        "torchscribe": lambda: program(*inputs),
    }
    missing = []
    try:
        compiled = torch.compile(model, dynamic=False)
        torch.testing.assert_close(compiled(*inputs), expected, rtol=1e-3, atol=1e-4)
        runners["torch.compile"] = lambda: compiled(*inputs)
    except Exception as error:
        missing.append(f"torch.compile fails: {' '.join(str(error).split())[:200]}")
    turn.wait()
    rounds = [{runner: seconds_a_call(run, device) for runner, run in runners.items()} for _ in range(ROUNDS)]
    times = {runner: statistics.median(round[runner] for round in rounds) for runner in runners}
    memory_bound = name not in NOT_MEMORY_BOUND
    return {"name": name, "bytes": moved, "times": times, "missing": missing, "memory_bound": memory_bound}


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    print("record:", json.dumps(measure(sys.argv[2], sys.argv[1])))
