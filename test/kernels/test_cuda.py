"""CUDA without a GPU: what NVIDIA's compiler makes of the kernels, and the checks in on_cuda/ on the emulator."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from cuda_emulator.building import cuda_header_folder, environment

import torchscribe as ts
from torchscribe import _C

ON_CUDA = Path(__file__).parent / "on_cuda"
FUSION_WORKLOADS = ["bias_gelu", "pairwise_iou", "rms_norm", "masked_softmax"]
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")


@pytest.mark.usefixtures("nvrtc")
@pytest.mark.skipif(not shutil.which("g++") or not cuda_header_folder(), reason="the emulator needs g++ and cuda.h")
@pytest.mark.parametrize(
    "names",
    [["agreement", "devices", "launches"], ["failures"], ["attention", "gradients", "layers", "replay"], ["starting"]],
    ids="+".join,
)
def test_on_the_emulator(names, tmp_path_factory):
    files = [ON_CUDA / f"check_{name}.py" for name in names]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files]
    variables = os.environ | environment(tmp_path_factory.getbasetemp() / "emulator")
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def compile_verbosely(source, architecture):
    """The PTX, and the assembler's report."""
    _C.build_cubin("", architecture)  # loads the library
    nvrtc = ctypes.CDLL(f"libnvrtc.so.{torch.version.cuda.split('.')[0]}")
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    options = [f"--gpu-architecture=sm_{architecture}".encode(), b"--fmad=false", b"--ptxas-options=-v"]
    if tuple(map(int, torch.version.cuda.split("."))) >= (12, 9):
        options.append(b"--no-cache")  # a kernel from the driver's cache comes with no report
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None) == 0
    assert nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options)) == 0

    def fetch(part):
        nvrtc[f"nvrtcGet{part}Size"](program, ctypes.byref(size))
        nvrtc[f"nvrtcGet{part}"](program, text := ctypes.create_string_buffer(size.value))
        return text.value.decode()

    return fetch("PTX"), fetch("ProgramLog")


@pytest.mark.usefixtures("nvrtc")
@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("name", FUSION_WORKLOADS)
def test_workload_is_one_kernel_that_moves_vectors_and_spills_nothing(workloads, name, architecture):
    [source] = ts.kernels(ts.script(workloads[name].build()), workloads[name].inputs(), target="cuda")
    ptx, report = compile_verbosely(source, architecture)
    assert "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in report
    accesses = set(re.findall(r"\b(ld|st)\.global(?:\.nc)?\.(\S+)", ptx))
    mask = {("ld", "v4.u8"), ("ld", "u32")} if name == "masked_softmax" else set()  # four bools
    assert accesses - mask == {("ld", "v4.f32"), ("st", "v4.f32")}
    assert ("shfl.sync" in ptx) == (name in ("rms_norm", "masked_softmax"))
    assert "typedef u32 index_t" in source


@pytest.mark.usefixtures("nvrtc")
@pytest.mark.parametrize("architecture", [75, 80])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_narrow_floats_move_in_128_bits_too(workloads, dtype, architecture):
    inputs = [tensor.to(dtype) for tensor in workloads["rms_norm"].inputs()]
    [source] = ts.kernels(ts.script(workloads["rms_norm"].build()), inputs, target="cuda")
    ptx, report = compile_verbosely(source, architecture)
    assert "0 bytes spill stores" in report
    assert set(re.findall(r"\b(?:ld|st)\.global(?:\.nc)?\.(v?\d*)\.?[a-z](\d+)", ptx)) == {("v4", "32")}


@pytest.mark.usefixtures("nvrtc")
def test_nvrtc_failure_quotes_its_log():
    with pytest.raises(RuntimeError, match='identifier "missing" is undefined'):
        _C.build_cubin("__global__ void f() { missing(); }", 80)


def test_a_thousand_sizes_need_few_kernels():
    program = ts.script(lambda x: torch.softmax(x * 2, -1))
    sources = {s for n in range(2, 9000, 9) for s in ts.kernels(program, (torch.empty(n % 3 + 2, n),), target="cuda")}
    assert len(sources) <= 4


@without_gpu
@pytest.mark.parametrize("model", [torch.nn.Linear(2, 2), torch.nn.ReLU()], ids=["with_weights", "without"])
def test_loading_onto_a_missing_gpu_says_so(tmp_path, model):
    ts.save(ts.script(model), tmp_path / "model.scribe")
    with pytest.raises(ts.ArchiveError, match=r"cannot be put on cuda \(CUDA is not available"):
        ts.load(tmp_path / "model.scribe", map_location="cuda")


@without_gpu
def test_a_fake_gpu_does_not_count(tmp_path):
    ts.save(ts.script(torch.nn.ReLU()), tmp_path / "model.scribe")
    with torch._subclasses.FakeTensorMode():
        torch.empty(1, device="cuda")
    with pytest.raises(ts.ArchiveError, match="CUDA is not available"):
        ts.load(tmp_path / "model.scribe", map_location="cuda")


@without_gpu
def test_moving_to_a_missing_gpu_leaves_the_module_as_it_was():
    model, x = torch.nn.Linear(2, 2), torch.randn(3, 2)
    program = ts.script(model)
    with pytest.raises((RuntimeError, AssertionError), match="NVIDIA|CUDA"):
        program.to("cuda")
    torch.testing.assert_close(program(x), model(x))
