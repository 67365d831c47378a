"""Calls torchscribe-run, for the other examples."""

import subprocess
from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Tensor

import torchscribe

RUNNER = Path(torchscribe.__file__).parent / "bin/torchscribe-run"  # also installed beside `python`


def run_natively(program: Path, **inputs: Tensor) -> dict[str, Tensor]:
    """Runs a saved program in a process that has no Python. The inputs are named after its parameters."""
    inputs_file, outputs_file = program.with_name("in.safetensors"), program.with_name("out.safetensors")
    save_file(inputs, inputs_file)
    subprocess.run([RUNNER, program, "--inputs", inputs_file, "--outputs", outputs_file], check=True)
    return load_file(outputs_file)
