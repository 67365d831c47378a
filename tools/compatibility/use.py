"""What a user does first. It runs in a new environment, in a folder with a copy of the C example."""

import subprocess
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

import torchscribe

SCRIPTS = Path(sys.executable).parent


class Gated(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(4, 3)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            scale = x.abs().max()
        y = self.layer(x / scale)
        return y.tanh() * 2 + 1 if x.sum() > 0 else -y


def main() -> None:
    assert Path(torchscribe.__file__).is_relative_to(SCRIPTS.parent), torchscribe.__file__
    model = Gated().eval().requires_grad_(False)
    torchscribe.save(torchscribe.freeze(torchscribe.script(model)), "model.scribe")
    for x in (torch.rand(2, 4), -torch.rand(5, 4)):
        torch.testing.assert_close(torchscribe.load("model.scribe")(x), model(x))
        save_file({"x": x}, "in")
        runner = [str(SCRIPTS / "torchscribe-run"), "model.scribe", "--inputs", "in", "--outputs", "out"]
        subprocess.run(runner, check=True, env={})
        torch.testing.assert_close(load_file("out"), {"output": model(x)})

    subprocess.run([SCRIPTS / "torchscribe", "inspect", "model.scribe"], check=True)
    prefix = subprocess.check_output([sys.executable, "-m", "torchscribe", "--cmake-prefix"], text=True).strip()
    subprocess.run([SCRIPTS / "cmake", "-S", "client", "-B", "built", f"-DCMAKE_PREFIX_PATH={prefix}"], check=True)
    subprocess.run([SCRIPTS / "cmake", "--build", "built"], check=True)
    printed = subprocess.check_output(["built/predict", "model.scribe", "1", "2", "3", "4"], env={})
    torch.testing.assert_close(torch.tensor(list(map(float, printed.split()))), model(torch.arange(1.0, 5.0)))
    print(f"Python {sys.version.split()[0]}, torch {torch.__version__}: the native results agree with eager")


if __name__ == "__main__":
    main()
