"""Counts the operators that programs still send to PyTorch's dispatcher."""

from __future__ import annotations

import collections
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

STEPS = (0, 10, 20, 40, 80)


def note_operators(run: Callable[[], Any], file: Path) -> None:
    """Adds a line with the calls and the seconds of each operator that no other operator has called."""
    with torch.no_grad(), torch.autograd.profiler.profile(use_kineto=False) as profile:
        run()
    found: dict[str, list[float]] = collections.defaultdict(lambda: [0, 0])
    whole = 0.0
    for event in profile.function_events:
        whole += event.cpu_time_total if event.cpu_parent is None else 0
        is_outermost = event.cpu_parent is not None and event.cpu_parent.name.startswith("torchscribe::")
        if is_outermost and not event.name.startswith("torchscribe::"):
            found[event.name][0] += 1
            found[event.name][1] += event.cpu_time_total
    with file.open("a") as lines:
        print(json.dumps({name: (calls, time / whole) for name, (calls, time) in found.items()}), file=lines)


def summary(file: Path) -> str:
    models = [json.loads(line) for line in file.read_text().splitlines()]
    users = collections.Counter(name for model in models for name in model)
    ranked = [name for name, _ in users.most_common()]
    lines = [f"{'operator':46}{'models':>7}{'calls':>8}{'mean share of the time':>24}"]
    for name in ranked:
        calls, shares = zip(*(model[name] for model in models if name in model))
        lines.append(f"{name:46}{users[name]:7}{sum(calls):8}{sum(shares) / len(models):24.2%}")
    for count in STEPS:
        served = sum(set(model) <= set(ranked[:count]) for model in models)
        lines.append(f"{served} of {len(models)} models need no more than the first {count} of these {len(ranked)}")
    return "\n".join(lines)
