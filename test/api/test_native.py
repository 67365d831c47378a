"""Saved programs run with no Python: through torchscribe-run, and through the C++ API."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

import torchscribe

PACKAGE = Path(torchscribe.__file__).parent
RUNNER = PACKAGE / "bin/torchscribe-run"


def execute(*command):
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def run(tmp_path):
    """Runs model.scribe, and gives the outputs or else the error text."""

    def run(*options, **inputs):
        save_file(inputs, tmp_path / "in")
        result = execute(
            RUNNER, tmp_path / "model.scribe", "--inputs", tmp_path / "in", "--outputs", tmp_path / "out", *options
        )
        assert result.returncode in (0, 1), result.stderr
        return result.stderr if result.returncode else load_file(tmp_path / "out")

    return run


@pytest.fixture
def save(tmp_path):
    return lambda target: torchscribe.save(torchscribe.script(target), tmp_path / "model.scribe")


class Range(NamedTuple):
    low: Tensor
    high: Tensor


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        return self.total.add_(x)


def test_runner_links_no_python():
    libraries = [line.split()[0] for line in execute("ldd", RUNNER).stdout.splitlines()]
    assert "libtorchscribe.so" in libraries and "libtorch_cpu.so" in libraries
    assert not [name for name in libraries if "python" in name.lower()]


def test_inputs_go_by_name_and_parts_of_a_result_get_paths(save, run):
    def parts(x, y, repeats: int = 2):
        return (x - y).t(), {"range": Range(x.min(), x.max()), "count": len(x) * repeats, "nothing": None}

    save(parts)
    x, y = torch.randn(2, 3), torch.randn(3)
    expected = {"output.0": (x - y).t(), "output.1.range.low": x.min(), "output.1.range.high": x.max()}
    torch.testing.assert_close(run(y=y, x=x), {**expected, "output.1.count": torch.tensor(4)})
    assert run(y=y, x=x, repeats=torch.tensor(5))["output.1.count"] == 10


def test_grad_mode_is_off_unless_an_input_requires_grad(save, run):
    def modes(x, y):
        return torch.is_grad_enabled(), (x * 2).requires_grad, (y * 2).requires_grad

    save(modes)
    for options, expected in [((), [False, False, False]), (("--requires-grad", "x"), [True, True, False])]:
        outputs = run(*options, x=torch.ones(1), y=torch.ones(1))
        assert [outputs[f"output.{i}"].item() for i in range(3)] == expected


def test_error_shows_its_class_and_the_python_line(save, run, tmp_path):
    save(Total())
    error = run(x=torch.ones(3))
    assert "return self.total.add_(x)" in error
    assert "RuntimeError: The size of tensor a (2)" in error
    assert not (tmp_path / "out").exists()


def test_mistakes_are_named(save, run):
    assert "model.scribe: No such file" in run(x=torch.ones(2))
    save(Total())
    assert "'z' is not a parameter of forward(x)" in run(z=torch.ones(2))
    assert "no input is named 'x'" in run()
    assert "'z', which is not an input" in run("--requires-grad=z", x=torch.ones(2))
    assert "unknown option --fast" in run("--fast")
    assert "--inputs needs a value" in run("--inputs")
    assert "--requires-grad NAME" in execute(RUNNER, "--help").stdout


def test_pretrained_resnet_at_two_batch_sizes(save, run):
    timm = pytest.importorskip("timm")
    hub = pytest.importorskip("huggingface_hub")
    try:
        weights = hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except OSError as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    model = timm.create_model("resnet18.a1_in1k").eval()
    model.load_state_dict(load_file(weights))
    save(model)
    for batch in (1, 3):
        x = torch.randn(batch, 3, 224, 224)
        with torch.no_grad():
            torch.testing.assert_close(run(x=x), {"output": model(x)}, rtol=1e-4, atol=1e-4)


def test_cpp_api(save, tmp_path):
    here, torch_dir = Path(__file__).parent, Path(torch.__file__).parent
    flags = [f"-I{here.parents[1] / 'csrc/include'}", f"-isystem{torch_dir / 'include'}", "-Wl,--allow-shlib-undefined"]
    for folder in (PACKAGE / "lib", torch_dir / "lib"):
        flags += [f"-L{folder}", f"-Wl,-rpath,{folder}"]
    flags += ["-ltorchscribe", "-ltorch_cpu", "-lc10", "-o", tmp_path / "client"]
    built = execute(os.environ.get("CXX", "c++"), "-std=c++20", here / "client.cpp", *flags)
    assert built.returncode == 0, built.stderr

    save(Total())
    output = execute(tmp_path / "client", tmp_path / "model.scribe").stdout
    assert output.splitlines()[:4] == ["2", "4", "2", "builtins.RuntimeError"]
    assert "return self.total.add_(x)" in output
    assert "cut short" in output
