"""These checks run on a GPU or, as `python -m cuda_emulator -m pytest FILE`, on the emulator. That takes over its
process, so the suite leaves them to ../test_cuda.py, and pytest collects them only when they are named."""

import pytest
import torch
from cuda_emulator import IS_PRELOADED
from cuda_emulator.emulator import Emulator
from torch.utils._pytree import tree_leaves, tree_map_only

import torchscribe as ts
from torchscribe import _C


class Gpu:
    """The part of the emulator's interface that a real device has too."""

    synchronize = staticmethod(torch.cuda.synchronize)

    def prepare(self, sources, device=0):
        pass


class Cuda:
    def __init__(self, device):
        self.device = device

    @staticmethod
    def put(value, device="cuda:0"):
        """Copies tensors to the device with their strides and offsets."""

        def copy(tensor):
            whole = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
            return whole.to(device).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

        return tree_map_only(torch.Tensor, copy, value)

    def prepare(self, program, *inputs, device=0):
        sources = ts.kernels(program, inputs, target="cuda")
        self.device.prepare(sources, device)
        return sources

    def run(self, program, *inputs, runs="all fused"):
        """The results, in a list. `runs` is as for the fixture `agrees`."""
        results, fused, unfused = _C.count_fusion(lambda: program(*inputs))
        self.device.synchronize()
        assert (fused and not unfused) if runs == "all fused" else runs in (None, (fused, unfused))
        return tree_leaves(results)

    @staticmethod
    def compare(results, expected):
        """Floats may differ by some roundings of the largest of them."""
        for got, want in zip(results, tree_leaves(expected), strict=True):
            assert (got.device, got.dtype, got.shape) == (want.device, want.dtype, want.shape)
            assert got.stride() == want.stride()
            got, want, tolerance, scale = got.cpu(), want.cpu(), 0, 0
            if want.is_floating_point() and want.numel():
                tolerance = torch.finfo(want.dtype).eps * (2 if want.itemsize == 2 else 64)
                scale = float(want.nan_to_num(0, 0, 0).abs().max())
            torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance * scale, equal_nan=True)

    def check(self, function, *inputs, program=None, runs="all fused"):
        """Compares with eager on the device, and returns the sources of the kernels."""
        program = program or ts.script(function)
        sources = self.prepare(program, *inputs)
        self.compare(self.run(program, *inputs, runs=runs), function(*inputs))
        return sources


@pytest.fixture(scope="session")
def emulator():
    if not IS_PRELOADED:
        pytest.skip("needs the emulator")
    return Emulator()


@pytest.fixture
def gpu():
    if IS_PRELOADED or not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return Gpu()


@pytest.fixture
def cuda(request):
    with torch.no_grad():
        yield Cuda(request.getfixturevalue("emulator" if IS_PRELOADED else "gpu"))
