"""Programs that move between the CPU and CUDA."""

import copy
import io
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import torchscribe as ts


class Model(nn.Module):
    """Has what freezing packs or folds on the CPU, tied weights, and tensors made on the weights' device."""

    def __init__(self):
        super().__init__()
        self.convolution = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU())
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
        self.second.weight = self.first.weight
        self.register_buffer("scale", torch.rand(16)[8:])

    def forward(self, x):
        x = self.convolution(x).flatten(2).transpose(1, 2)
        steps = torch.arange(x.size(1), device=next(self.parameters()).device)
        return self.second(torch.tanh(self.first(x) * self.scale.exp()) + steps[:, None]).softmax(-1)


def reloaded(program, **options):
    ts.save(program, file := io.BytesIO())
    return ts.load(io.BytesIO(file.getvalue()), **options)


@pytest.fixture
def agrees_on(cuda, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)

    def check(device, program, model):
        assert {tensor.device.type for tensor in program.state_dict().values()} == {device}
        assert program.second.weight is program.first.weight
        x = torch.randn(2, 3, 4, 4)
        if device == "cuda":
            cuda.prepare(program, x.to(device))
        [result] = cuda.run(program, x.to(device))
        assert result.device.type == device
        torch.testing.assert_close(result.cpu(), model(x), rtol=1e-4, atol=1e-5)

    return check


@pytest.mark.parametrize("finish", [lambda program: program, ts.freeze], ids=["scripted", "frozen"])
def test_there_and_back(agrees_on, finish):
    model = Model().eval()
    program = finish(ts.script(model))
    agrees_on("cpu", program, model)
    agrees_on("cuda", reloaded(program, map_location="cuda"), model)
    agrees_on("cuda", program.to("cuda"), model)
    assert model.first.weight.device.type == "cpu"
    agrees_on("cuda", reloaded(program), model)
    agrees_on("cpu", reloaded(program, map_location="cpu"), model)
    agrees_on("cpu", program.cpu(), model)


def test_compiled_on_cuda_and_loaded_on_the_cpu(agrees_on):
    model = Model().eval()
    program = ts.script(copy.deepcopy(model).to("cuda"), example_inputs=torch.randn(1, 3, 2, 2).to("cuda"))
    agrees_on("cuda", ts.freeze(program), model)
    agrees_on("cpu", reloaded(program, map_location="cpu"), model)


def test_devices_that_the_code_names_are_kept(cuda):
    def function(x):
        return x.cuda(), torch.ones(2, device="cuda"), x.cpu()

    for target in ("cpu", "cuda"):
        results = reloaded(ts.script(function), map_location=target)(torch.ones(2).to(target))
        assert [result.device.type for result in results] == ["cuda", "cuda", "cpu"]


@pytest.mark.usefixtures("gpu")
def test_native_runner_needs_no_python(tmp_path):
    model, x = Model().eval(), torch.randn(2, 3, 4, 4)
    ts.save(ts.script(model), tmp_path / "model.scribe")
    save_file({"x": x}, tmp_path / "in")
    runner = Path(ts.__file__).parent / "bin/torchscribe-run"
    command = [runner, "model.scribe", "--inputs=in", "--outputs=out", "--device=cuda"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "unfused" not in done.stderr, done.stderr
    torch.testing.assert_close(load_file(tmp_path / "out")["output"], model(x).detach(), rtol=2e-2, atol=1e-3)  # TF32


def test_device_beyond_the_last_is_refused(cuda):
    with pytest.raises(ts.ArchiveError, match=r"cannot be put on cuda:99 \(there are only"):
        reloaded(ts.script(Model()), map_location="cuda:99")
