#!/usr/bin/env python3
"""Times a training step (forward, backward, SGD) of compiled models beside eager's, in interleaved rounds.

The exit status is 0 if no compiled model's best round is slower than eager's.
"""

from __future__ import annotations

import copy
import math
import sys
from collections.abc import Callable

import torch
from compare import keep_freed_memory, mean_time
from torch import Tensor, nn
from workloads import WORKLOADS

import torchscribe as ts

ROUNDS = 8
SIZES = {"policy_mlp": 32, "lstm_loop": 100, "mobilenet_v3": 96, "minilm_16": 16}


def step_of(model: nn.Module) -> Callable[..., Tensor]:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

    def step(*inputs: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = model(*inputs).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def main() -> int:
    keep_freed_memory()
    ratios = []
    for name, size in SIZES.items():
        model, inputs = WORKLOADS[name].build().train(), WORKLOADS[name].inputs(size)
        steps = step_of(model), step_of(ts.script(copy.deepcopy(model), example_inputs=inputs))
        losses = []
        for step in steps:
            torch.manual_seed(0)
            losses.append([step(*inputs) for _ in range(2)])
        torch.testing.assert_close(*losses, rtol=1e-3, atol=1e-5)
        best = [math.inf, math.inf]
        for _ in range(ROUNDS):
            best = [min(so_far, mean_time(step, inputs, 0.3)) for so_far, step in zip(best, steps)]
        ratios.append(best[1] / best[0])
        print(f"{name:14}eager {best[0] * 1e3:7.2f} ms   torchscribe {best[1] * 1e3:7.2f} ms   ratio {ratios[-1]:.2f}")
    return 0 if max(ratios) <= 1 else 1


if __name__ == "__main__":
    sys.exit(main())
