"""Programs that move between the CPU and CUDA."""

import copy
import io
import os
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
import torch
from c_binding import LIBRARY, Lent, to_c
from cuda_emulator import IS_PRELOADED
from cuda_emulator.building import build
from torch import nn

import torchscribe as ts


class Model(nn.Module):
    """Has what freezing packs or folds on the CPU, tied weights, and tensors made on the weights' device."""

    def __init__(self):
        super().__init__()
        self.convolution = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.ReLU())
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


def test_device_beyond_the_last_is_refused(cuda):
    with pytest.raises(ts.ArchiveError, match=r"cannot be put on cuda:99 \(there are only"):
        reloaded(ts.script(Model()), map_location="cuda:99")


def test_a_lent_tensor_is_given_back_only_when_the_device_has_read_it(cuda, emulator):
    class Watched(Lent):
        def count(self, _):
            self.was_busy = emulator.controls.is_busy

    handle = to_c(lent := Watched(x := torch.ones(3).cuda(), device_type=2))
    x + 1
    assert emulator.controls.is_busy
    LIBRARY.torchscribe_free_value(handle)
    assert not lent.was_busy


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4)

    def forward(self, x):
        self.lstm.flatten_parameters()
        return self.lstm(x)[0] if len(x) > 1 else x @ self.lstm.weight_ih_l0.t()  # the emulator has no cuDNN


@pytest.mark.filterwarnings("ignore:RNN module weights")
@pytest.mark.parametrize("compiled_on", ["cpu", "cuda"])
def test_flatten_parameters(cuda, compiled_on):
    model, x = Recurrent(), torch.randn(1 if IS_PRELOADED else 5, 2, 3)
    moved = copy.deepcopy(model).to(compiled_on)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        result = reloaded(ts.script(moved), map_location="cuda")(x.cuda())
    torch.testing.assert_close(result.cpu(), model(x), rtol=1e-4, atol=1e-5)


class Trainer(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.losses = nn.Parameter(torch.ones(3)), []

    def forward(self, x):
        loss = (self.weight * x).sum()
        self.losses.append(loss.item())
        loss.backward()


def test_a_hook_can_read_the_state_of_a_program_that_calls_backward(cuda):
    program, seen = ts.script(Trainer().cuda()), []
    program.weight.register_hook(lambda _: seen.append(list(program.losses)))
    caller = threading.Thread(target=program, args=(torch.ones(3).cuda(),), daemon=True)
    caller.start()
    caller.join(20)
    assert seen == [[3.0]] and not caller.is_alive()


def test_pytorch_for_rocm_is_not_taken_for_one_without_cuda(emulator, tmp_path):
    """Its library has another name. PyTorch's folder is the one that holds libc10."""
    libraries = Path(torch.__file__).parent / "lib"
    shutil.copy(libraries / "libc10.so", tmp_path)
    build(tmp_path, f"-Wl,--no-as-needed,-rpath,{libraries}", f"-L{libraries}", "-ltorch_cuda").rename(
        tmp_path / "libtorch_hip.so"
    )
    ts.save(ts.script(nn.Linear(2, 2)), tmp_path / "model.scribe")
    command = [
        Path(ts.__file__).parent / "bin/torchscribe-run",
        "model.scribe",
        "--device=cuda:7",
        "--input=input=[1.0]",
    ]
    variables = os.environ | {"LD_PRELOAD": f"{os.environ['LD_PRELOAD']} {tmp_path / 'libc10.so'}"}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert "there are only 2 CUDA devices" in done.stderr
