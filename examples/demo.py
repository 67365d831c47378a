"""Compiles a model, saves it, runs it without Python, and compares it with eager PyTorch."""

import subprocess
import tempfile
import time
import timeit
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

import torchscribe


class Equilibrium(nn.Module):
    """Iterates a layer to its fixed point without recording gradients, then takes one step that does."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.inject = nn.Linear(width, width)
        self.mix = nn.Linear(width, width, bias=False)

    def step(self, z: Tensor, drive: Tensor) -> Tensor:
        return 0.5 * z + 0.5 * torch.tanh(self.mix(z) + drive)

    def forward(self, x: Tensor) -> tuple[Tensor, int]:
        drive = self.inject(x)
        with torch.no_grad():
            z, steps = torch.zeros_like(drive), 0
            while steps < 500:
                previous, z = z, self.step(z, drive)
                steps += 1
                if (z - previous).abs().max() < 1e-4:
                    break
        return self.step(z, drive), steps


def run_natively(path: Path, x: Tensor) -> tuple[Tensor, int, float]:
    inputs, outputs = path.with_name("in.safetensors"), path.with_name("out.safetensors")
    save_file({"x": x}, inputs)
    runner = Path(torchscribe.__file__).parent / "bin/torchscribe-run"  # also installed beside `python`
    start = time.perf_counter()
    subprocess.run([runner, path, "--inputs", inputs, "--outputs", outputs], check=True)
    seconds = time.perf_counter() - start
    results = load_file(outputs)
    return results["output.0"], int(results["output.1"]), seconds


def milliseconds(function: nn.Module, x: Tensor) -> float:
    """The fastest of the calls that fit into half a second."""
    times: list[float] = []
    while sum(times) < 0.5:
        times.append(timeit.timeit(lambda: function(x), number=1))
    return min(times) * 1000


def main() -> None:
    torch.manual_seed(0)
    model = Equilibrium()
    program = torchscribe.script(model)
    print(program.graph)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.scribe")
        torchscribe.save(program, path)
        loaded = torchscribe.load(path)
        print(f"Saved {path.name}: {path.stat().st_size:,} bytes. Each line below runs that one file.\n")

        print("batch | steps: eager  native | largest error: native  gradient | ms a call: eager  compiled")
        for batch, scale in ((1, 0.01), (16, 1.0), (256, 1.0)):
            x = torch.randn(batch, 64) * scale
            expected, steps = model(x)
            native, native_steps, seconds = run_natively(path, x)
            (wanted,) = torch.autograd.grad(expected.mean(), model.mix.weight)
            (gradient,) = torch.autograd.grad(loaded(x)[0].mean(), loaded.mix.weight)
            error, gradient_error = (native - expected.detach()).abs().max(), (gradient - wanted).abs().max()
            print(
                f"{batch:5} | {steps:12} {native_steps:7} | {error:21.1e} {gradient_error:9.1e} |"
                f" {milliseconds(model, x):16.2f} {milliseconds(loaded, x):9.2f}"
            )
            torch.testing.assert_close((native, gradient), (expected, wanted), atol=2e-4, rtol=1e-4)

    print(f"\nEverything agrees with eager. The whole torchscribe-run process took {seconds:.2f} s, with no Python.")


if __name__ == "__main__":
    main()
