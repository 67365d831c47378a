"""`torchscribe bundle`."""

import json
import re
import shutil
import subprocess

import pytest
import torch

import torchscribe as ts
from torchscribe._cli import main


def smooth(x):
    return (x * x + 1).rsqrt().sum(-1)


@pytest.fixture
def model(tmp_path):
    ts.save(ts.freeze(ts.script(smooth)), tmp_path / "model.scribe")
    return str(tmp_path / "model.scribe")


def test_a_moved_bundle_runs_on_its_own_files(model, tmp_path, capsys):
    assert main(["bundle", model, "-o", str(tmp_path / "made")]) == 0
    assert ("CPU-only build" in capsys.readouterr().out) == bool(torch.version.cuda)
    folder = (tmp_path / "made").rename(tmp_path / "another place")
    try:
        words = ["./torchscribe-run", "model.scribe", "--input", "x=[[1.0, 2.0]]"]
        environment = {"TORCHSCRIBE_CC": "/bin/false", "LD_DEBUG": "libs"}
        done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True, check=True)
        torch.testing.assert_close(torch.tensor(json.loads(done.stdout)), smooth(torch.tensor([[1.0, 2.0]])))
        loaded = re.findall(r"calling init: (.*)", done.stderr)
        assert any("libtorch_cpu" in path for path in loaded)
        assert [path for path in loaded if not path.startswith((str(folder), "/lib", "/usr/lib"))] == []
        assert not [*folder.rglob("libtorch_cuda*"), *folder.rglob("libtorch_python*")]
        assert (folder / "torchscribe/include/torchscribe/c_api.h").is_file()
        assert (folder / "torch/include/ATen/ATen.h").is_file()
    finally:
        shutil.rmtree(folder)


def test_mistakes_leave_nothing_behind(model, tmp_path, capsys):
    (tmp_path / "broken.scribe").write_bytes(b"nothing")
    before = sorted(tmp_path.iterdir())
    for cause, words in {
        "is not an empty folder": [model, "-o", tmp_path],
        "is not a folder": [model, "-o", tmp_path / "a/b"],
        "broken.scribe": [tmp_path / "broken.scribe", "-o", tmp_path / "made"],
    }.items():
        assert main(["bundle", *map(str, words)]) == 1
        assert cause in capsys.readouterr().err
    assert sorted(tmp_path.iterdir()) == before
