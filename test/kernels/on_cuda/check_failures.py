"""A failing NVRTC or driver. A process warns only once, so each case runs in a fork of this one."""

import multiprocessing
import warnings

import pytest
import torch

import torchscribe as ts

FUNCTIONS = [lambda x: -x.abs(), lambda x: (x + 1).sum(0)]


def assert_one_warning(break_something, cause):
    def case():
        programs, x = [ts.script(function) for function in FUNCTIONS], torch.arange(8.0).to("cuda")
        break_something()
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


def test_architecture_older_than_nvrtc_knows(emulator):
    assert_one_warning(lambda: setattr(emulator.controls, "architectures", (20, 20)), "NVRTC failed")


@pytest.mark.parametrize(
    "function",
    "cuInit cuDeviceGet cuDeviceGetAttribute cuDevicePrimaryCtxRetain cuCtxPushCurrent_v2 cuModuleLoadData "
    "cuThreadExchangeStreamCaptureMode cuModuleGetFunction cuLaunchKernelEx".split(),
)
def test_failing_call(emulator, function):
    assert_one_warning(lambda: setattr(emulator.controls, "failing", function.encode()), "out of memory")
