"""Generated CUDA, built as host C++ and run one thread after another. This tests its indexing, not the launch code."""

import ctypes
import re
import struct
import subprocess

import pytest
import torch

HOST = """
#include <math.h>
#include <string.h>
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
static struct { unsigned x; } gridDim, blockDim, blockIdx, threadIdx;
static float __uint_as_float(unsigned x) { float y; memcpy(&y, &x, 4); return y; }
static unsigned __float_as_uint(float x) { unsigned y; memcpy(&y, &x, 4); return y; }
%s
extern "C" void launch(const Arguments* arguments) {
  gridDim.x = 3, blockDim.x = 4;
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x)
    for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) fused(*arguments);
}
"""


def function(aten, x, y):
    return [aten.maximum(aten.mul.Scalar(x, 1.5), aten.relu(y))]


@pytest.mark.parametrize(
    "make, lanes",
    [
        (lambda: (torch.randn(7, 24), torch.randn(24)), 4),
        (lambda: (torch.randn(7, 24).bfloat16(), torch.randn(7, 1).bfloat16()), 8),
        (lambda: (torch.randn(7, 23), torch.randn(23)), 1),
        (lambda: (torch.randn(7, 28)[:, 1:25], torch.randn(24)), 1),
        (lambda: (torch.randn(3, 5, 16)[..., ::2], torch.randn(5, 1).double()), 1),
    ],
    ids=["aligned", "broadcast", "odd", "misaligned", "strided"],
)
def test_source_computes_eagers_result(chain, tmp_path, make, lanes):
    program, (x, y) = chain(function), make()
    [source] = program.sources(x, y, target="cuda")
    [want] = program.eager(x, y)
    assert re.search(r"RANK = (\d+), LANES = (\d+)", source).groups() == (str(want.dim()), str(lanes))

    library = tmp_path / "kernel.so"
    command = ["c++", "-std=c++17", "-shared", "-fPIC", "-w", "-x", "c++", "-", "-o", library]
    subprocess.run(command, input=HOST % source, text=True, check=True)
    got = torch.full_like(want, float("nan"))
    words = [want.numel() // lanes, *reversed(want.shape)]
    for tensor in (got, x, y):
        words += [tensor.data_ptr(), *reversed(tensor.expand_as(want).stride())]
    ctypes.CDLL(str(library)).launch(struct.pack(f"{len(words)}qf4x", *words, 1.5))
    assert got.equal(want)
