"""A missing or failing NVRTC or driver. A process warns only once, so each case runs in a fork of this one."""

import ctypes.util
import multiprocessing
import warnings

import pytest
import torch

import torchscribe as ts

FUNCTIONS = [lambda x: -x.abs(), lambda x: (x + 1).sum(0)]


def assert_one_warning(emulator, break_something, cause):
    def case():
        programs, x = [ts.script(function) for function in FUNCTIONS], torch.arange(8.0).to("cuda")
        break_something([source for program in programs for source in ts.kernels(program, x, target="cuda")])
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for function, program in [*zip(FUNCTIONS, programs)] * 2:
                result, fused, _ = ts._C.count_fusion(lambda program=program: program(x))
                assert not fused
                assert result.cpu().equal(function(x.cpu()))
        [message] = [str(warning.message) for warning in caught]
        assert message.startswith("torchscribe runs CUDA operators unfused") and cause in message, message

    child = multiprocessing.get_context("fork").Process(target=case)
    child.start()
    child.join()
    assert child.exitcode == 0


def test_missing_driver(bare_emulator):
    if ctypes.util.find_library("cuda"):
        pytest.skip("this machine has a driver")
    assert_one_warning(bare_emulator, lambda sources: None, "cannot find the CUDA driver")


def test_architecture_that_nvrtc_does_not_know(bare_emulator):
    def pretend(sources):
        bare_emulator.install_driver()
        bare_emulator.controls.architectures[0] = 990

    assert_one_warning(bare_emulator, pretend, "NVRTC failed")


@pytest.mark.parametrize(
    "function",
    "cuInit cuDeviceGet cuDeviceGetAttribute cuDevicePrimaryCtxRetain cuCtxPushCurrent_v2 cuModuleLoadData "
    "cuThreadExchangeStreamCaptureMode cuModuleGetFunction cuLaunchKernel aoti_torch_get_current_cuda_stream".split(),
)
def test_failing_call(bare_emulator, function):
    def fail(sources):
        bare_emulator.install_driver()
        if function in ("cuModuleGetFunction", "cuLaunchKernel") or "stream" in function:
            bare_emulator.prepare(sources)
        bare_emulator.controls.failing = function.encode()

    assert_one_warning(bare_emulator, fail, "out of memory" if function.startswith("cu") else "current stream")
