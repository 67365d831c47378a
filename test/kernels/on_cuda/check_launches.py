"""The launch code, and that the emulator catches the faults that it is there to catch."""

import concurrent.futures
import ctypes
import re

import pytest
import torch

import torchscribe as ts


def normalize(x, bias):
    y = x + bias
    return y - y.mean(-1, keepdim=True) + y.amax(-1, keepdim=True)


def staged(table, ids, scale):
    return (table[ids] * scale).softmax(-1)


@pytest.fixture
def rows(cuda):
    """A program whose rows each take several warps, its inputs and its kernel."""
    program, inputs = ts.script(normalize), cuda.put((torch.randn(5, 520), torch.randn(520)))
    [source] = cuda.prepare(program, *inputs)
    return program, inputs, source


@pytest.mark.parametrize(
    "right, wrong, symptom",
    [
        ("__syncthreads();  // these have been written", "", "not close"),
        ("__syncthreads();  // the last totals have been read", "", "not close"),
        ("totals[thread] = x;", "if (thread < 8) __syncthreads(); totals[thread] = x;", "only some threads"),
        ("p0 + (at)", "p0 + (at ^ 4)", "not close"),
        ("p1 + (at)", "p1 + (at + 4)", "illegal memory access"),
        ("p2 + (at)", "p2 + (at ? at - 1 : 0)", "misaligned address"),
        ("  take_turn();", "", "an earlier kernel may be running"),
    ],
    ids=["second_barrier", "first_barrier", "divergent_barrier", "index", "out_of_bounds", "misaligned", "turn"],
)
def test_planted_fault_is_caught(cuda, emulator, rows, right, wrong, symptom):
    program, inputs, source = rows
    assert right in source
    emulator.substitute({source: source.replace(right, wrong)})
    try:
        with pytest.raises((AssertionError, RuntimeError), match=symptom):
            cuda.compare(cuda.run(program, *inputs), normalize(*inputs))
    finally:
        emulator.substitute({source: source})
    cuda.compare(cuda.run(program, *inputs), normalize(*inputs))


def test_grid_stream_and_device(cuda, emulator):
    program, controls = ts.script(normalize), emulator.controls
    for device in (0, 1, 0):
        inputs = cuda.put((torch.randn(100, 64), torch.randn(64)), f"cuda:{device}")
        cuda.prepare(program, *inputs, device=device)
        with torch.cuda.stream(stream := torch.cuda.Stream(device)), torch.cuda.device(0):
            cuda.compare(cuda.run(program, *inputs), normalize(*inputs))
        assert (controls.device, controls.stream) == (device, stream.cuda_stream)
        assert (controls.blocks, controls.threads) == (7, 256)  # 16 rows a block
    with pytest.raises(RuntimeError, match="same device"):
        program(inputs[0], cuda.put(torch.randn(64), "cuda:1"))


@pytest.mark.parametrize("current", [None, 0, 1])
def test_the_threads_context_is_left_as_it_was(cuda, emulator, rows, current):
    program, inputs, _ = rows
    driver = emulator.doubles

    def work():
        before, after = ctypes.c_void_p(), ctypes.c_void_p()
        driver.cuInit(0)
        if current is not None:
            assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(before), ~current) == 0
            assert driver.cuCtxPushCurrent_v2(before) == 0
        results = cuda.run(program, *inputs)
        assert driver.cuCtxGetCurrent(ctypes.byref(after)) == 0 and after.value == before.value
        return results

    with concurrent.futures.ThreadPoolExecutor(1) as fresh_thread:
        cuda.compare(fresh_thread.submit(work).result(), normalize(*inputs))


def test_a_fresh_thread_can_launch(cuda, rows):
    program, inputs, _ = rows
    with concurrent.futures.ThreadPoolExecutor(1) as fresh_thread:
        cuda.compare(fresh_thread.submit(cuda.run, program, *inputs).result(), normalize(*inputs))


def test_kernel_is_loaded_once_and_cached_by_architecture(cuda, emulator, rows, tmp_path, monkeypatch):
    program, inputs, source = rows
    cuda.run(program, *inputs)
    loads = emulator.controls.loads
    cuda.run(ts.script(normalize), *cuda.put((torch.randn(9, 1000), torch.randn(1000))))
    assert emulator.controls.loads == loads

    monkeypatch.setenv("TORCHSCRIBE_CACHE_DIR", str(tmp_path))
    cubins = [ts._C.build_cubin(source, architecture) for architecture in (80, 90)]
    files = {file: file.stat().st_ino for file in tmp_path.glob("kernels/*.cubin")}
    assert len(files) == 2 and cubins[0] != cubins[1]
    assert all(re.search(rb"NVRTC \d+\.\d+ --gpu-architecture=sm_", file.read_bytes()) for file in files)
    assert ts._C.build_cubin(source, 80) == cubins[0]
    assert {file: file.stat().st_ino for file in files} == files


@pytest.fixture
def stages(cuda):
    """A program of two kernels with scratch memory between them, and its inputs."""
    program = ts.script(staged)
    inputs = *cuda.put((torch.randn(9, 40), torch.tensor([3, -1, 0]))), torch.tensor(0.5)
    cuda.prepare(program, *inputs)
    return program, inputs


def test_pytorch_is_asked_only_for_memory(cuda, emulator, stages):
    program, inputs = stages
    emulator.tensors.calls.clear()
    launches = emulator.controls.launches
    cuda.run(program, *inputs)
    assert emulator.tensors.calls == ["aten::empty_strided"] * 2
    assert emulator.controls.launches == launches + 2


def test_position_out_of_range_is_a_device_side_assert(cuda, emulator, stages):
    program, (table, _, scale) = stages
    for position in (9, -10):
        with pytest.raises(RuntimeError, match="device-side assert"):
            cuda.run(program, table, cuda.put(torch.tensor([0, position, 1])), scale)


def test_first_call_can_be_captured_in_a_graph(cuda):
    def function(table, ids):
        return (table[ids] * 3 - 7).log_softmax(-1)  # no other check has this kernel

    program, (table, ids) = ts.script(function), cuda.put((torch.randn(9, 40), torch.tensor([3, -1, 0])))
    cuda.prepare(program, table, ids)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result, fused, unfused = ts._C.count_fusion(lambda: program(table, ids))
    assert (fused, unfused) == (1, 0)
    table.copy_(torch.randn(9, 40))
    graph.replay()
    cuda.device.synchronize()
    cuda.compare([result], function(table, ids))


@pytest.mark.usefixtures("gpu")
def test_kernels_wait_in_the_current_stream_and_the_host_does_not(cuda, stages):
    program, (table, ids, scale) = stages
    cuda.run(program, table, ids, scale)
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        for cycles in (1, 2_000_000_000):  # the first round fills the stream's pool of memory
            result = None
            stream.synchronize()
            torch.cuda._sleep(cycles)
            table.mul_(2)
            result = program(table, ids, scale)
        assert not stream.query()
    stream.synchronize()
    cuda.compare([result], staged(table, ids, scale))
