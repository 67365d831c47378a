"""A file names the dispatcher's custom operators, and the caller loads their library."""

import io
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

import torchscribe

PACKAGE = Path(torchscribe.__file__).parent


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path, root = tmp_path_factory.mktemp("operators") / "liboperators.so", Path(torch.__file__).parent
    flags = ["-std=c++20", "-shared", "-fPIC", f"-isystem{root / 'include'}", "-o", path]
    flags += [f"-L{root / 'lib'}", f"-Wl,-rpath,{root / 'lib'}", "-ltorch_cpu", "-lc10"]
    subprocess.run([os.environ.get("CXX", "c++"), Path(__file__).with_name("operators.cpp"), *flags], check=True)
    torch.ops.load_library(path)
    return path


def clipped(x: Tensor, limit: float):
    y, count = torch.ops.scribe_test.clip_and_count(x, limit=limit)
    total = torch.zeros(())
    before = total + 1
    torch.ops.scribe_test.accumulate.default(total, y)  # has no result, and must be neither dropped nor moved
    return y, count, before, total + 1, torch.ops.scribe_test.clip_and_count(x)[1]


def reloaded(program):
    torchscribe.save(program, file := io.BytesIO())
    file.seek(0)
    return torchscribe.load(file)


def in_fresh_python(code, *arguments):
    env = {**os.environ, "PYTHONPATH": str(PACKAGE.parent)}
    result = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, env=env)
    assert result.returncode == 0, result.stderr
    return result.stdout


LOAD_WITHOUT_THEN_WITH = """
import sys, torch, torchscribe
try:
    torchscribe.load(sys.argv[1])
except torchscribe.ArchiveError as error:
    print(error)
{load_library}
print(torchscribe.load(sys.argv[1])({arguments}))
"""


def test_own_library_agrees_with_eager(library):
    program = reloaded(torchscribe.script(clipped))
    for size, limit in [(5, 0.25), (40, 1.5)]:
        x = torch.randn(size, requires_grad=True)
        got, expected = program(x, limit), clipped(x, limit)
        torch.testing.assert_close(got, expected)
        torch.testing.assert_close(*(torch.autograd.grad(result[0].sum(), x) for result in (got, expected)))
    with pytest.raises(ValueError, match="the limit is negative"):
        program(x, -1.0)


def test_file_loads_only_after_its_library(library, tmp_path):
    torchscribe.save(torchscribe.script(clipped), path := tmp_path / "model.scribe")
    assert b"scribe_test::clip_and_count" in path.read_bytes() and library.name.encode() not in path.read_bytes()
    code = LOAD_WITHOUT_THEN_WITH.format(
        load_library="torch.ops.load_library(sys.argv[2])", arguments="torch.arange(4.0), 1.0"
    )
    output = in_fresh_python(code, path, library)
    assert "scribe_test::clip_and_count" in output and "load that library" in output
    assert output.splitlines()[-1] == str(clipped(torch.arange(4.0), 1.0))


@pytest.mark.parametrize("frozen", [False, True])
def test_operator_that_this_version_of_a_library_lacks_fails_only_when_reached(frozen):
    common, newer = (torch.library.Library("versions_test", "FRAGMENT") for _ in range(2))
    common.define("old(Tensor x) -> Tensor")
    common.impl("old", lambda x: x * 2, "CPU")

    def define_new(library):
        library.define("new(Tensor x, ScalarType dtype) -> (Tensor, Tensor)")
        library.impl("new", lambda x, dtype: (x.to(dtype) * 3, x + 1), "CPU")

    class Either(torch.nn.Module):
        def forward(self, x: Tensor, is_new: bool):
            if not is_new:
                return torch.ops.versions_test.old(x)
            try:
                with torch.no_grad():
                    return torch.ops.versions_test.new(x, torch.float64)[0]
            except Exception:
                return x

    define_new(newer)
    program, x = torchscribe.script(Either()), torch.ones(2)
    torchscribe.save(torchscribe.freeze(program) if frozen else program, file := io.BytesIO())
    newer._destroy()

    program = torchscribe.load(io.BytesIO(file.getvalue()))
    for _ in range(3):
        assert torch.equal(program(x, False), x * 2)
        with pytest.raises(RuntimeError, match="unknown operator versions_test::new"):
            program(x, True)
        assert torch.is_grad_enabled()

    define_new(newer := torch.library.Library("versions_test", "FRAGMENT"))
    torch.testing.assert_close(reloaded(program)(x, True), x.double() * 3)  # saving it again lost nothing
    newer._destroy()
    common._destroy()


def test_files_cannot_add_operators_without_limit():
    code = """
import torch
from torchscribe._C import ir
library = torch.library.Library("some", "DEF")
library.define("known(Tensor x) -> Tensor")
for names in (["a" * 1000], [f"a{n}" for n in range(1000)], ["a0"], ["one_more"]):
    try:
        ir.load("func @f(%x: Tensor) { " + " ".join(f"some::{name}(x=%x)" for name in names) + " return %x }")
        print("loads")
    except Exception as error:
        print("limit" if "past the limit" in str(error) else error)
"""
    assert in_fresh_python(code).split() == ["limit", "loads", "loads", "limit"]


def test_runner_needs_the_library_too(library, tmp_path):
    torchscribe.save(torchscribe.script(clipped), path := tmp_path / "model.scribe")
    save_file(inputs := {"x": torch.randn(6), "limit": torch.tensor(0.25)}, tmp_path / "in")
    command = [PACKAGE / "bin/torchscribe-run", path, "--inputs", tmp_path / "in", "--outputs", tmp_path / "out"]
    without = subprocess.run(command, capture_output=True, text=True)
    assert without.returncode == 1 and "scribe_test::clip_and_count" in without.stderr
    subprocess.run([*command, "--library", library.name], cwd=library.parent, check=True)
    torch.testing.assert_close(load_file(tmp_path / "out")["output.3"], clipped(inputs["x"], 0.25)[3])


def test_torchvision_nms(tmp_path):
    ops = pytest.importorskip("torchvision.ops")

    def keep(boxes: Tensor, scores: Tensor, overlap: float):
        return ops.nms(boxes, scores, overlap)

    torchscribe.save(torchscribe.script(keep), path := tmp_path / "nms.scribe")
    assert b"torchvision::nms" in path.read_bytes()
    program = torchscribe.load(path)
    torch.manual_seed(0)
    for count, overlap in [(10, 0.2), (50, 0.5)]:
        corners, scores = torch.rand(count, 2), torch.rand(count)
        boxes = torch.cat([corners, corners + 0.7], dim=1)
        kept = program(boxes, scores, overlap)
        assert torch.equal(kept, keep(boxes, scores, overlap)) and 1 < len(kept) < count

    arguments = "torch.tensor([[0.0, 0, 1, 1]] * 2), torch.tensor([0.1, 0.9]), 0.5"
    output = in_fresh_python(
        LOAD_WITHOUT_THEN_WITH.format(load_library="import torchvision", arguments=arguments), path
    )
    assert re.search("torchvision::q?nms", output) and "load that library" in output
    assert output.splitlines()[-1] == "tensor([1])"
