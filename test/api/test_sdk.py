"""Projects outside the tree find the CMake package, and what they build agrees with eager."""

import dataclasses
import enum
import logging
import os
import runpy
import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import doc_snippets
import pytest
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

import torchscribe as ts

PACKAGE = Path(ts.__file__).parent
EXAMPLES = Path(__file__).parents[2] / "examples/deploy"

# One precompiled header serves the three programs, which would each take as long as it does.
CPP_PROJECT = """
cmake_minimum_required(VERSION 3.18)
project(outside LANGUAGES CXX)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
add_compile_options(-Wall -Wextra -Werror)
find_package(torchscribe 0.1 REQUIRED)
find_package(Threads REQUIRED)
add_executable(client client.cpp)
target_link_libraries(client PRIVATE torchscribe::torchscribe Threads::Threads)
target_precompile_headers(client PRIVATE <torchscribe/module.h>)
add_subdirectory(cpp)
target_precompile_headers(serve REUSE_FROM client)
target_precompile_headers(train REUSE_FROM client)
"""


def execute(*command, succeeds=True):
    env = os.environ | {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True, env=env, timeout=1200)
    assert result.returncode == (0 if succeeds else 1), result.stdout + result.stderr
    return result.stdout if succeeds else result.stderr


def configure(project, prefix, *options, succeeds=True):
    options = (f"-DCMAKE_PREFIX_PATH={prefix}", "-GNinja", *options)
    return execute("cmake", "-S", project, "-B", project / "build", *options, succeeds=succeeds)


def build(project, prefix, *options):
    configure(project, prefix, *options)
    execute("cmake", "--build", project / "build", "--parallel", 2)
    return project / "build"


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    project = tmp_path_factory.mktemp("outside")
    shutil.copytree(EXAMPLES / "cpp", project / "cpp")
    shutil.copy(Path(__file__).with_name("client.cpp"), project)
    (project / "CMakeLists.txt").write_text(CPP_PROJECT)
    return build(project, PACKAGE)


@pytest.fixture
def regressor(tmp_path):
    model = runpy.run_path(str(EXAMPLES / "model.py"))["Regressor"]().eval()
    ts.save(ts.script(model), tmp_path / "model.scribe")
    return model


def test_serving_example(programs, regressor, tmp_path):
    lines = execute(programs / "serve", tmp_path / "model.scribe").splitlines()
    assert len(lines) == 32
    for request, line in enumerate(lines):
        rows = torch.arange(request, request + 4.0 * (1 + request % 5)).sin().view(-1, 4)
        torch.testing.assert_close(torch.tensor([float(word) for word in line.split()[2:]]), regressor(rows))


def test_training_example(programs, regressor, tmp_path):
    output = execute(programs / "train", tmp_path / "model.scribe", tmp_path / "trained.scribe")
    losses = [float(line.split()[-1]) for line in output.splitlines()]
    assert losses[-1] < losses[0] / 4

    torch.manual_seed(0)
    optimizer = torch.optim.SGD(regressor.train().parameters(), lr=0.02)
    for _ in range(200):
        x = torch.randn(64, 4)
        optimizer.zero_grad()
        nn.functional.mse_loss(regressor(x), x.square().sum(1)).backward()
        optimizer.step()
    trained = ts.load(tmp_path / "trained.scribe")
    assert not trained.training
    torch.testing.assert_close(trained.state_dict(), regressor.state_dict())


def test_c_example_with_a_package_that_was_moved(regressor, tmp_path):
    moved = tmp_path / "another place/torchscribe"
    for folder in ("include", "lib"):
        shutil.copytree(PACKAGE / folder, moved / folder)
    project = shutil.copytree(EXAMPLES / "c", tmp_path / "c")
    predict = build(project, moved, "-DCMAKE_C_FLAGS=-std=c99 -pedantic -Wall -Wextra -Werror") / "predict"
    assert str(moved / "lib/libtorchscribe.so") in execute("ldd", predict)

    output = execute(predict, tmp_path / "model.scribe", 1, -2, 0.5, 3)
    torch.testing.assert_close(torch.tensor([float(output)]), regressor(torch.tensor([[1, -2, 0.5, 3]])))
    assert "return self.layers(x)" in execute(predict, tmp_path / "model.scribe", 1, 2, succeeds=False)


def test_another_version_of_pytorch_is_refused(tmp_path):
    header = tmp_path / "torch/include/torch/headeronly/version.h"
    header.parent.mkdir(parents=True)
    header.write_text("#define TORCH_VERSION_MAJOR 2\n#define TORCH_VERSION_MINOR 9\n")
    project = shutil.copytree(EXAMPLES / "c", tmp_path / "c")
    error = configure(project, PACKAGE, f"-DTORCHSCRIBE_TORCH_DIR={tmp_path / 'torch'}", succeeds=False)
    assert "needs PyTorch {}.{},".format(*torch.__version__.split(".")) in " ".join(error.split())


def test_snippets_of_the_deployment_page(tmp_path):
    doc_snippets.write_files("deployment.md", tmp_path)
    names = doc_snippets.run_python("deployment.md", tmp_path)
    output = "".join(doc_snippets.run_shell(text, tmp_path) for text in doc_snippets.snippets("deployment.md", "sh"))
    model, x = names["model"], names["x"]
    torch.testing.assert_close(load_file(tmp_path / "out.safetensors"), {"output": model(x)})
    printed = dict(line.split(": ", 1) for line in output.splitlines() if ": " in line)
    assert printed["forward"].startswith("median")
    for language in ("C++", "C"):
        assert float(printed[f"from {language}"]) == pytest.approx(model(x, temperature=2.0)[0, 0].item(), abs=1e-5)


class Span(NamedTuple):
    low: Tensor
    high: Tensor


class Mode(enum.Enum):
    MIN = "min"
    MAX = "max"


@dataclasses.dataclass
class Options:
    repeats: int
    mode: Mode
    note: str | None = None


class Brittle(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        if gradient.sum() > 0:
            raise KeyError("brittle")
        return gradient


class Service(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.twin = nn.Linear(2, 2), nn.Linear(2, 2, bias=False)
        nn.init.constant_(self.head.weight, 0.5)
        nn.init.zeros_(self.head.bias)
        self.twin.weight = self.head.weight
        self.register_buffer("unit", torch.ones(2))
        self.register_buffer("scratch", torch.ones(2), persistent=False)
        self.calls, self.limit = 0, 100.0

    def forward(self, x, scale: float = 1.0, *, shift: int = 0):
        self.calls += 1
        y = (self.head(x) * self.unit * scale + shift) * (2 if self.training else 1)
        return y.clamp(max=self.limit)

    @ts.export
    def describe(self, span: Span, options: Options, dtype: torch.dtype, size: torch.Size):
        end = span.high if options.mode is Mode.MAX else span.low
        return f"{int(end.sum()) * options.repeats} {options.note} {dtype} {size.numel()}"

    @ts.export
    def count(self, progress, last: int):
        try:
            for number in range(last):
                yield progress.add_(1) * number
            while last == 2:
                progress.add_(0)
        finally:
            progress.fill_(-1)

    @ts.export
    def fail_in_backward(self, x):
        return Brittle.apply(x).sum()

    @ts.export
    def complain(self, count: int):
        warnings.warn(f"{count} items", FutureWarning, stacklevel=1)
        logging.getLogger("service").info("got %d", count)
        logging.getLogger("detail").debug("unseen")

    @ts.export
    def spin_on_numbers(self, started, turns: int):
        started.zero_()
        with torch.no_grad():
            turn = 0
            try:
                while turn != turns:
                    turn += 1
            finally:
                started.fill_(7)
        return turn

    @ts.export
    def spin_on_tensors(self, started, turns: int):
        started.zero_()
        with torch.inference_mode(), torch.autocast("cpu"):
            total = torch.zeros(())
            while total != turns:
                try:
                    total = total + 1
                except BaseException:
                    pass
        return total


@pytest.fixture(scope="module")
def client(programs):
    path = programs / "service.scribe"
    ts.save(ts.script(Service().eval(), mutable=["limit"]), path, extra_files={"labels.txt": "cat dog"})

    def run(scenario):
        records = ("\n" + execute(programs / "client", scenario, path)).split("\n@")[1:]
        return {label: text.strip() for label, text in (record.split(": ", 1) for record in records)}

    return run


def test_loading(client):
    seen = client("loading")
    assert (seen["from bytes"], seen["device"], seen["extra"]) == ("2", "meta", "cat dog")
    assert seen["mapped"] == "2"
    assert seen["cut"].startswith("archive") and "cut short" in seen["cut"]
    assert seen["unwritable"].startswith("archive cannot save")


def test_methods_keywords_and_defaults(client):
    seen = client("calls")
    assert seen["method forward"] == "x:Tensor scale:int|float=1. *shift:int=0"
    assert {"method describe", "method spin_on_numbers"} < seen.keys()
    assert (seen["defaults"], seen["positional"], seen["keywords"]) == ("2", "6", "6")
    x = torch.ones(2)
    assert seen["classes"] == Service().describe(Span(x, x * 4), Options(3, Mode.MAX), torch.half, torch.Size([2, 5]))
    assert seen["wrong class"].startswith("builtins.TypeError") and "argument 'span' must be" in seen["wrong class"]
    assert seen["wrong shape"].startswith("builtins.RuntimeError") and "y = (self.head(x)" in seen["wrong shape"]
    assert "unexpected keyword argument 'offset'" in seen["wrong keyword"]
    assert "no method 'missing'; it has 'forward', 'complain'" in seen["wrong method"]


def test_parameters_state_and_training(client):
    seen = client("state")
    assert seen["parameters"].split() == [name for name, _ in Service().named_parameters()]
    assert seen["buffers"].split() == [name for name, _ in Service().named_buffers()]
    assert (seen["calls"], seen["after set"]) == ("2", "22 20")
    assert (seen["training"], seen["after train"], seen["after eval"]) == ("0", "1 True 30", "0")
    assert 'mutable=["head.in_features"]' in seen["baked"]
    assert seen["unknown"].startswith("builtins.AttributeError") and "`tail.weight`" in seen["unknown"]
    assert seen["wrong type"].startswith("builtins.TypeError") and seen["not a tensor"].startswith("builtins.TypeError")
    assert seen["kept"] == "15."


def test_gradients(client):
    model, x = Service().eval(), torch.ones(2, requires_grad=True)
    model(x, 2.0).sum().backward()
    seen = client("gradients")
    assert seen.pop("in backward").startswith("builtins.KeyError")
    assert seen == {
        "gradients": f"{x.grad.sum():g} {model.head.weight.grad.sum():g}",
        "under no_grad": "0",
    }


def test_cancelling_ends_an_endless_call_and_restores_the_modes(client):
    seen = client("cancelling")
    for method in ("spin_on_numbers", "spin_on_tensors"):
        assert seen[method].startswith("cancelled") and f"in Service.{method}" in seen[method]
        assert seen[f"modes after {method}"] == "10float"
    assert seen["cleaned up after spin_on_numbers"] == "7"
    assert seen["stopped before"].startswith("cancelled")


def test_streams(client):
    seen = client("streams")
    assert (seen["opened"], seen["first"], seen["dropped"], seen["all"]) == ("0", "0 1", "-1 1", "0 2 6")
    assert seen["stopped"].startswith("cancelled") and seen["after stop"] == "-1 1 0"
    assert "stream" in seen["called"] and seen["streaming"] == "count"


def test_messages_reach_a_handler(client):
    assert client("messages") == {"FutureWarning": "30 3 items", "service": "20 got 3"}
