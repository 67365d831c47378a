"""What has to be right from the first use of CUDA on. Each case is a fork of this process, which never starts it."""

import io
import multiprocessing

import pytest
import torch
from cuda_emulator import IS_PRELOADED
from torch import nn

import torchscribe as ts


@pytest.fixture
def in_fork(request):
    if IS_PRELOADED:
        request.getfixturevalue("emulator")

    def run(case):
        child = multiprocessing.get_context("fork").Process(target=case)
        child.start()
        child.join(60)
        child.kill()
        assert child.exitcode == 0

    return run


def saved(target):
    ts.save(ts.script(target), file := io.BytesIO())
    return io.BytesIO(file.getvalue())


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(4))

    def forward(self):
        return torch.rand_like(self.scale)


def draw():
    return torch.rand(4, device="cuda")


@pytest.mark.parametrize(("target", "device"), [(Noisy(), "cuda"), (draw, None)], ids=["weights", "named_device"])
def test_a_seed_that_python_has_put_off_is_applied(in_fork, target, device):
    def case():
        torch.manual_seed(7)
        assert not torch.cuda.is_initialized()
        program = ts.load(saved(target), map_location=device)
        assert torch.cuda.is_initialized() == bool(device)
        first = program()
        assert torch.cuda.is_initialized()
        torch.manual_seed(7)
        assert first.equal(draw())

    in_fork(case)


@pytest.mark.parametrize(("architecture", "is_binary"), [(104, True), (89, True), (250, False)])
def test_an_architecture_that_nvrtc_does_not_know_takes_the_nearest(in_fork, emulator, architecture, is_binary):
    def case():
        emulator.controls.architectures[0] = architecture
        program, x = ts.script(lambda x: x * 2 + 1), torch.arange(8.0).cuda()
        result, fused, _ = ts._C.count_fusion(lambda: program(x))
        assert fused and result.equal(x * 2 + 1)
        assert (
            ts._C.build_cubin(*ts.kernels(program, x, target="cuda"), architecture).startswith(b"\x7fELF") == is_binary
        )

    in_fork(case)
