"""Runs a small network with torchscribe-run on one device, compares it with eager, and prints a record."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import nn

import torchscribe as ts

from .turns import Turn


def check(device: str, is_frozen: bool, folder: Path) -> str:
    turn = Turn()
    layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.SiLU(), nn.Flatten(), nn.Linear(576, 64), nn.ReLU()]
    model, x = nn.Sequential(*layers, nn.Linear(64, 64), nn.LayerNorm(64), nn.Tanh()).eval(), torch.randn(2, 3, 8, 8)
    ts.save(ts.freeze(ts.script(model)) if is_frozen else ts.script(model), folder / "model.scribe")
    save_file({"input": x}, folder / "in")
    runner = [
        str(Path(ts.__file__).parent / "bin/torchscribe-run"),
        "model.scribe",
        "--inputs=in",
        f"--device={device}",
    ]
    environment = os.environ | {"NVIDIA_TF32_OVERRIDE": "0"}  # or cuDNN keeps ten bits of each factor
    turn.wait()
    # The second makes enough calls for a graph to be replayed, and would warn if none could be.
    for option in ("--outputs=out", "--bench=200"):
        done = subprocess.run([*runner, option], cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode or done.stderr:
            raise SystemExit(f"torchscribe-run {option}: status {done.returncode}: {done.stderr}")
    torch.testing.assert_close(load_file(folder / "out")["output"], model(x), rtol=1e-4, atol=1e-5)
    return done.stdout.strip()


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as scratch:
        timing = check(sys.argv[1], sys.argv[2] == "frozen", Path(scratch))
    print("record:", json.dumps({"timing": timing, "missing": []}))
