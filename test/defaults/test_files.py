"""Saving and loading lose nothing, and a file says nothing of the machine that made it."""

import io
import os
import subprocess
import sys

import pytest
import torch
from processes import PACKAGE, runner
from safetensors.torch import load, load_file, save_file
from torch import nn
from torch.testing import assert_close

import torchscribe as ts

X = torch.arange(4.0)


@pytest.fixture
def model(tmp_path):
    model = nn.Linear(4, 4096)
    ts.save(ts.script(model), tmp_path / "model.scribe", extra_files={"labels.txt": "cat"})
    save_file({"input": X}, tmp_path / "in")
    return model


def is_mapped(path):
    with open("/proc/self/maps") as maps:
        return str(path) in maps.read()


def extra_files(path):
    ts.load(path, extra_files=(files := {}))
    return files


@pytest.mark.parametrize("mmap", [False, True])
def test_file_is_mapped_only_on_request(model, tmp_path, mmap):
    loaded = ts.load(tmp_path / "model.scribe", mmap=mmap)
    assert is_mapped(tmp_path / "model.scribe") == mmap
    ts.save(loaded, tmp_path / "model.scribe")
    assert_close(loaded(X), model(X))


def test_runner_maps_on_request(model, tmp_path):
    assert runner(tmp_path, "model.scribe", "--mmap", "--inputs", "in", "--outputs", "out").returncode == 0
    assert_close(load_file(tmp_path / "out")["output"], model(X).detach())


def test_extra_files_are_added_to_those_that_were_loaded(model, tmp_path):
    path = tmp_path / "model.scribe"
    ts.save(ts.load(path), path, extra_files={"notes.txt": "tuned"})
    assert extra_files(path) == {"labels.txt": b"cat", "notes.txt": b"tuned"}
    ts.save(ts.load(path), path, extra_files={"labels.txt": None})
    assert extra_files(path) == {"notes.txt": b"tuned"}


@pytest.mark.parametrize("target", ["model.scribe", "not_yet.scribe"])
def test_save_follows_a_link(model, tmp_path, target):
    (tmp_path / "latest").symlink_to(target)
    ts.save(ts.script(nn.Linear(2, 3)), tmp_path / "latest")
    assert (tmp_path / "latest").is_symlink() and ts.load(tmp_path / target).weight.shape == (3, 2)


@pytest.mark.parametrize("output", ["model.scribe", "in", "./in", "link"])
def test_runner_overwrites_no_input(model, tmp_path, output):
    (tmp_path / "link").symlink_to("model.scribe")
    before = (tmp_path / output).read_bytes()
    done = runner(tmp_path, "model.scribe", "--inputs", "in", "--outputs", output)
    assert done.returncode == 1 and b"would replace the input" in done.stderr
    assert (tmp_path / output).read_bytes() == before


def chatty(x):
    print("hello")
    return x + 1


@pytest.mark.parametrize("redirected", [False, True], ids=["pipe", "file"])
def test_runner_keeps_prints_out_of_a_result_on_stdout(tmp_path, redirected):
    ts.save(ts.script(chatty), tmp_path / "model.scribe")
    save_file({"x": X}, tmp_path / "in")
    with open(tmp_path / "captured", "w+b") as file:
        streams = {"stdout": file if redirected else subprocess.PIPE, "stderr": subprocess.PIPE}
        done = runner(tmp_path, "model.scribe", "--inputs", "in", "--outputs", "/dev/stdout", **streams)
        file.seek(0)
        assert_close(load(file.read() if redirected else done.stdout)["output"], X + 1)
    assert done.stderr == b"hello\n"


def joined(columns: dict[str, torch.Tensor]):
    return torch.cat(list(columns.values()))


@pytest.mark.parametrize("has_example", [False, True])
def test_runner_orders_a_dict_as_the_example_or_says_so(tmp_path, has_example):
    columns = {"price": torch.ones(1), "age": torch.zeros(1)}
    ts.save(ts.script(joined, (columns,) if has_example else None), tmp_path / "model.scribe")
    save_file({f"columns.{name}": value for name, value in columns.items()}, tmp_path / "in")
    done = runner(tmp_path, "model.scribe", "--inputs", "in", "--outputs", "out")
    assert (b"in the file's order" in done.stderr) != has_example
    assert load_file(tmp_path / "out")["output"].tolist() == ([1, 0] if has_example else [0, 1])


def uncompilable_in_training(self, x):
    return x.numpy().view("u1") if self.training else x


def test_deferred_refusal_holds_no_absolute_path():
    model = type("Partly", (nn.Module,), {"forward": uncompilable_in_training})().eval()
    ts.save(ts.script(model), file := io.BytesIO())
    assert b"could not be compiled" in file.getvalue()
    assert os.fsencode(os.path.dirname(__file__)) not in file.getvalue()


SCALE = 3.0


class Baked(nn.Module):
    def __init__(self):
        super().__init__()
        self.offset, self.unread = 1.0, 2.0

    def forward(self, x):
        return x * SCALE + self.offset + float(os.environ.get("SHIFT", "0"))


def test_inspect_lists_the_snapshot(tmp_path):
    ts.save(ts.script(Baked()), tmp_path / "model.scribe")
    command = [sys.executable, "-m", "torchscribe", "inspect", tmp_path / "model.scribe"]
    text = subprocess.check_output(command, text=True, env=os.environ | {"PYTHONPATH": str(PACKAGE.parent)})
    assert all(name in text for name in ("SCALE", "offset", "SHIFT")) and "unread" not in text
