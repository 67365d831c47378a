"""The C API, through its binding in c_binding.py."""

import ctypes
import os
import re
import subprocess
import threading
from collections import namedtuple
from ctypes import byref, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

import pytest
import torch
from c_binding import (
    ARCHIVE_ERROR,
    CANCELLED,
    ENABLE_GRAD,
    HEADER,
    INVALID_ARGUMENT,
    LIBRARY,
    OTHER,
    PROGRAM_ERROR,
    READ_ONLY,
    ROW_MAJOR_ON_CPU,
    Failure,
    Lent,
    array,
    do,
    fails,
    from_c,
    get,
    tensor_from_c,
    to_c,
)
from torch import nn

import torchscribe as ts


def call(module, method, *arguments, flags=0, stop=None, **keywords):
    values = array(c_void_p, [to_c(value) for value in (*arguments, *keywords.values())])
    names = array(c_char_p, [None] * len(arguments) + [name.encode() for name in keywords]) if keywords else None
    return get("call", module, method.encode(), values, names, c_size_t(len(values)), flags, stop)


State = namedtuple("State", "hidden cell")


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 2)
        self.history = [0]

    def forward(self, x, scale: float = 1.0):
        return {"y": self.linear(x).t() * scale, "grad": torch.is_grad_enabled(), "training": self.training}

    @ts.export
    def echo(self, value: object):
        return value

    @ts.export
    def double(self, x):
        return x.mul_(2)

    @ts.export
    def views(self, x):
        z = torch.complex(x, x)
        return x.t(), z.conj(), x.to_sparse(), x.device, 1j

    @ts.export
    def step(self, state: State, dtype: torch.dtype):
        return State(state.cell.to(dtype), state.hidden)

    @ts.export
    def spin(self, started):
        started.zero_()
        while self.history[0] >= 0:
            self.history[0] += 1


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model, path = Model().eval(), tmp_path_factory.mktemp("c") / "model.scribe"
    ts.save(ts.script(model), path, extra_files={"blob": b"a\0b"})
    return model, path


@pytest.fixture
def module(saved):
    yield (handle := get("load", bytes(saved[1]), None))
    LIBRARY.torchscribe_free_module(handle)


def test_header_is_plain_c_and_the_library_has_all_that_it_declares():
    flags = ["-std=c89", "-pedantic", "-Wall", "-Werror", "-fsyntax-only", "-xc"]
    subprocess.run([os.environ.get("CC", "cc"), *flags, HEADER], check=True)
    names = re.findall(r"(torchscribe_\w+)\(", HEADER.read_text())
    assert len(names) > 30 and [name for name in names if not hasattr(LIBRARY, name)] == []
    assert f"#define TORCHSCRIBE_ABI_VERSION {LIBRARY.torchscribe_abi_version()}\n" in HEADER.read_text()


def test_call_agrees_with_eager(module, saved):
    x = torch.randn(4, 3)
    with torch.no_grad():
        torch.testing.assert_close(from_c(call(module, "forward", x)), saved[0](x))
    result = call(module, "forward", scale=3, x=x, flags=ENABLE_GRAD)
    torch.testing.assert_close(from_c(result), saved[0](x, 3))
    assert from_c(get("lookup", result, b"grad")) is True
    assert from_c(get("methods", module))["forward"] == ["x", "scale"]


def test_values_come_back_as_they_went(module):
    value = {"a": [None, True, -(2**63), 0.5], 3: ("naïve\0", (), []), "": {}}
    assert repr(from_c(call(module, "echo", value))) == repr(value)


def test_plain_values_stand_for_named_tuples_and_dtypes(module):
    hidden, cell = torch.randn(2), torch.randn(2)
    torch.testing.assert_close(from_c(call(module, "step", (hidden, cell), "float64")), (cell.double(), hidden))


def test_tensors_cross_without_a_copy_and_are_deleted_once(module):
    whole = torch.arange(12.0).view(3, 4)
    part = whole[1:, ::2]
    lent = Lent(part, data=whole.data_ptr(), byte_offset=16)
    result = call(module, "double", argument := to_c(lent))
    returned = tensor_from_c(result)
    assert whole[1].tolist() == [8, 5, 12, 7]
    assert (returned.data_ptr(), returned.stride()) == (part.data_ptr(), part.stride())
    for handle in (argument, result):
        LIBRARY.torchscribe_free_value(handle)
    assert lent.deletions == 0
    del returned
    assert lent.deletions == 1


def test_read_only_memory_is_not_written(module):
    x = torch.ones(2, 2)
    assert from_c(call(module, "double", Lent(x, flags=READ_ONLY, strides=None))).sum() == 8
    assert x.sum() == 4


def test_results_that_dlpack_cannot_describe(module):
    x = torch.randn(2, 3)
    result = call(module, "views", x)
    transposed, conjugate, sparse, device, number = (get("item", result, c_size_t(i)) for i in range(5))
    torch.testing.assert_close(tensor_from_c(transposed, ROW_MAJOR_ON_CPU), x.t().contiguous(), check_stride=True)
    torch.testing.assert_close(from_c(conjugate), torch.complex(x, -x))
    fails(INVALID_ARGUMENT, "sparse", from_c, sparse)
    torch.testing.assert_close(tensor_from_c(sparse, ROW_MAJOR_ON_CPU), x)
    assert from_c(device) == "cpu" and get("kind", call(module, "echo", number), gives=c_int32).value == OTHER


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"major": 2}, "version 1"),
        ({"ndim": -1}, "no shape"),
        ({"shape": None}, "no shape"),
        ({"shape": array(c_int64, [2, -2])}, "negative size"),
        ({"shape": array(c_int64, [2**40, 2**40])}, "overflow"),
        ({"strides": array(c_int64, [2, -1])}, "negative stride"),
        ({"strides": array(c_int64, [2**62, 1])}, "overflow"),
        ({"data": None}, "no data"),
        ({"byte_offset": 1}, "not aligned"),
        ({"dtype": 2 | 24 << 8 | 1 << 16}, "24"),
        ({"device_type": 2, "device_id": 300}, "device index"),
        ({"device_type": 7}, "neither the CPU nor CUDA"),
    ],
)
def test_bad_tensor_is_refused_and_deleted(changes, message):
    lent = Lent(torch.ones(2, 2), **changes)
    fails(INVALID_ARGUMENT, message, to_c, lent)
    assert lent.deletions == 1


def test_state_and_extra_files(saved):
    data = saved[1].read_bytes()
    module = get("load_bytes", data, c_size_t(len(data)), b"cpu")
    torch.testing.assert_close(from_c(get("get", module, b"linear.weight")), saved[0].linear.weight)
    do("set", module, b"linear.bias", to_c(torch.tensor([5.0, 7.0])))
    do("train", module, 1)
    result = from_c(call(module, "forward", torch.zeros(1, 3)))
    assert result["y"].tolist() == [[5], [7]] and result["training"]
    do("extra_file", module, b"blob", byref(blob := c_void_p()), byref(size := c_size_t()))
    assert ctypes.string_at(blob, size.value) == b"a\0b"
    fails(INVALID_ARGUMENT, "no extra file 'x'", do, "extra_file", module, b"x", byref(blob), byref(size))


def test_errors_have_a_status_and_a_message(module, saved):
    error = fails(PROGRAM_ERROR, r"self\.linear\(x\)", call, module, "forward", torch.ones(5))
    assert error.python_class == "builtins.RuntimeError"
    assert fails(ARCHIVE_ERROR, "No such file", get, "load", b"missing.scribe", None).python_class == ""
    fails(ARCHIVE_ERROR, "cannot load", get, "load_bytes", None, c_size_t(0), None)
    fails(INVALID_ARGUMENT, "gpu", get, "load", bytes(saved[1]), b"gpu")
    fails(INVALID_ARGUMENT, "`module` is null", call, None, "forward")
    fails(INVALID_ARGUMENT, r"`arguments\[0\]` is null", call, module, "forward", c_void_p())
    fails(INVALID_ARGUMENT, "result is null", do, "new_none", None)
    fails(INVALID_ARGUMENT, "flags 4", call, module, "echo", 1, flags=4)
    fails(INVALID_ARGUMENT, "is a string, not an int", get, "to_int", to_c("1"))
    fails(INVALID_ARGUMENT, "no item 1 among 1", get, "item", to_c([0]), c_size_t(1))
    fails(INVALID_ARGUMENT, "no key 'b'", get, "lookup", to_c({"a": 0, 1: 2}), b"b")
    fails(INVALID_ARGUMENT, "UTF-8", get, "new_string", b"\xff", c_size_t(1))
    fails(INVALID_ARGUMENT, "hash", to_c, {(1, 2): 0})
    fails(INVALID_ARGUMENT, "positive", do, "set_num_threads", 0)


def test_stop_ends_a_running_call_and_one_that_waits_for_its_turn(module):
    running, waiting, started, statuses = get("new_stop"), get("new_stop"), torch.ones(1), []

    def attempt(method, argument, stop):
        with pytest.raises(Failure) as caught:
            call(module, method, argument, stop=stop)
        statuses.append((method, caught.value.status))

    threads = [threading.Thread(target=attempt, args=("spin", started, running), daemon=True)]
    threads.append(threading.Thread(target=attempt, args=("echo", 1, waiting), daemon=True))
    threads[0].start()
    while started.item() and threads[0].is_alive():
        threads[0].join(0.01)
    threads[1].start()
    for thread, stop in ((threads[1], waiting), (threads[0], running)):
        thread.join(0.05)
        assert thread.is_alive()
        do("request_stop", stop)
        thread.join(60)
        LIBRARY.torchscribe_free_stop(stop)
    assert statuses == [("echo", CANCELLED), ("spin", CANCELLED)]
    assert from_c(get("get", module, b"history"))[0] > 0


def test_mapped_file(saved):
    handle, x = get("load_mapped", bytes(saved[1]), None), torch.ones(4, 3)
    assert str(saved[1]) in Path("/proc/self/maps").read_text()
    torch.testing.assert_close(from_c(call(handle, "forward", x))["y"], saved[0](x)["y"])
    LIBRARY.torchscribe_free_module(handle)


def counting(progress):
    try:
        while True:
            yield progress.add_(1) * 2
    finally:
        progress.fill_(-1)


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_stream_computes_each_item_when_asked_and_frees_what_it_holds(tmp_path, is_cancelled):
    ts.save(ts.script(counting), tmp_path / "model.scribe")
    module, stop = get("load", os.fsencode(tmp_path / "model.scribe"), None), get("new_stop")
    argument = to_c(lent := Lent(torch.zeros(1)))
    stream = get("open_stream", module, b"forward", byref(argument), None, c_size_t(1), 0, stop)
    LIBRARY.torchscribe_free_value(argument), LIBRARY.torchscribe_free_module(module)
    assert lent.tensor == 0
    assert from_c(get("next", stream)) == 2 and lent.tensor == 1 and lent.deletions == 0
    if is_cancelled:
        LIBRARY.torchscribe_request_stop(stop)
        fails(CANCELLED, "(?i)cancel|stop", get, "next", stream)
        assert get("next", stream).value is None
    LIBRARY.torchscribe_free_stream(stream)
    assert lent.tensor == -1 and lent.deletions == 1
