"""torchscribe-run runs a saved program with no Python."""

import dataclasses
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

import torchscribe

PACKAGE = Path(torchscribe.__file__).parent
RUNNER = PACKAGE / "bin/torchscribe-run"


def execute(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.fixture
def run(tmp_path):
    """Runs model.scribe, and gives the outputs or else the error text."""

    def run(*options, **inputs):
        save_file(inputs, tmp_path / "in")
        result = execute(
            RUNNER, tmp_path / "model.scribe", "--inputs", tmp_path / "in", "--outputs", tmp_path / "out", *options
        )
        assert result.returncode in (0, 1), result.stderr
        return result.stderr if result.returncode else load_file(tmp_path / "out")

    return run


@pytest.fixture
def save(tmp_path):
    return lambda target: torchscribe.save(torchscribe.script(target), tmp_path / "model.scribe")


class Range(NamedTuple):
    low: Tensor
    high: Tensor


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        return self.total.add_(x)

    @torchscribe.export
    def scaled(self, by: float):
        return self.total + by


def test_runner_links_no_python():
    libraries = [line.split()[0] for line in execute("ldd", RUNNER).stdout.splitlines()]
    assert "libtorchscribe.so" in libraries and "libtorch_cpu.so" in libraries
    assert not [name for name in libraries if "python" in name.lower()]


def test_inputs_go_by_name_and_parts_of_a_result_get_paths(save, run):
    def parts(x, y, repeats: int = 2):
        return (x - y).t(), {"range": Range(x.min(), x.max()), "count": len(x) * repeats, "nothing": None}

    save(parts)
    x, y = torch.randn(2, 3), torch.randn(3)
    expected = {"output.0": (x - y).t(), "output.1.range.low": x.min(), "output.1.range.high": x.max()}
    torch.testing.assert_close(run(y=y, x=x), {**expected, "output.1.count": torch.tensor(4)})
    assert run(y=y, x=x, repeats=torch.tensor(5))["output.1.count"] == 10


@dataclasses.dataclass
class Batch:
    tokens: Tensor
    mask: Tensor | None
    length: int


def test_parts_of_containers_are_named_as_those_of_a_result_are(save, run):
    def gather(
        pairs: list[tuple[Tensor, Tensor | None]],
        span: Range,
        batch: Batch,
        weights: dict[str, Tensor],
        ids: dict[int, list[int]],
    ):
        pairs.append((span.high - span.low, batch.mask))
        return pairs, batch.tokens[: batch.length] * weights["layer.0.gain"], ids[7][1]

    save(gather)
    a, b, c = torch.randn(3), torch.randn(3), torch.randn(1)
    inputs = {f"pairs.{index}.0": a + index for index in range(11)} | {"pairs.2.1": c}
    expected = {name.replace("pairs", "output.0"): tensor for name, tensor in inputs.items()}
    expected |= {"output.0.11.0": b - a, "output.1": (b + 1)[:2] * 3, "output.2": torch.tensor(5)}
    inputs |= {"span.low": a, "span.1": b, "batch.tokens": b + 1, "batch.length": torch.tensor(2)}
    inputs |= {"weights.layer.0.gain": torch.tensor(3.0), "ids.7.0": torch.tensor(4), "ids.7.1": torch.tensor(5)}
    torch.testing.assert_close(run(**inputs), expected)

    assert "argument 'span' must be" in run(**inputs | {"span.middle": a + 1})
    assert "argument 'pairs' must be" in run(**inputs | {"pairs.99999999999.0": a + 1})
    assert "'span' is given both as a tensor and in parts" in run(**inputs | {"span": a + 1})


@pytest.mark.parametrize("name", ["float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu", "float4_e2m1fn_x2"])
def test_narrow_dtypes_go_in_and_out(save, run, name):
    save(lambda x: (x[1:], x.view(torch.uint8)))
    x = torch.randint(256, (3, 5), dtype=torch.uint8).view(getattr(torch, name))
    rest, as_bytes = (run(x=x)[f"output.{i}"] for i in (0, 1))
    assert rest.dtype == x.dtype and rest.view(torch.uint8).equal(as_bytes[1:]) and as_bytes.equal(x.view(torch.uint8))


def test_method_threads_and_device(save, run):
    save(Total())
    outputs = run("--method", "scaled", "--threads=1", "--device", "cpu", by=torch.tensor(1.5))
    assert outputs["output"].tolist() == [1.5, 1.5]


def test_bench_repeats_the_call_on_fresh_inputs_and_writes_the_first_result(save, tmp_path):
    def noisy(x):
        print("call", int(x.add_(1)))
        return x

    save(noisy)
    save_file({"x": torch.zeros(())}, tmp_path / "in")
    command = [RUNNER, "model.scribe", "--inputs=in", "--threads", "3", "--bench"]
    *calls, report = execute(*command, "4", "--outputs=out", cwd=tmp_path).stdout.splitlines()
    assert calls == ["call 1"] * 5 and load_file(tmp_path / "out")["output"] == 1
    median, fastest, slowest, _ = map(float, re.findall(r"([\d.]+) ms", report))
    assert 0 < fastest <= median <= slowest and "calls 4, threads 3" in report
    *calls, report = execute(*command, cwd=tmp_path).stdout.splitlines()
    assert len(calls) > 3 and f"calls {len(calls) - 1}," in report


def test_launcher_finds_a_pytorch_that_lies_outside_the_environment(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    (site,) = tmp_path.glob("lib/*/site-packages")
    (site / "torchscribe/bin").mkdir(parents=True)
    (site / "torchscribe/bin/torchscribe-run").write_text('#!/bin/sh\necho "$LD_LIBRARY_PATH" "$@"\n')
    (site / "torchscribe/bin/torchscribe-run").chmod(0o755)
    launcher = shutil.copy(PACKAGE / "bin/launcher/torchscribe-run", tmp_path / "bin")
    assert "the package torch is not installed" in execute(launcher, env={}).stderr
    (site / "shared.pth").write_text(os.path.dirname(torch.__path__[0]))
    assert execute(launcher, "--help", env={}).stdout == f"{torch.__path__[0]}/lib --help\n"


def test_grad_mode_is_off_unless_an_input_requires_grad(save, run):
    def modes(x, y):
        return torch.is_grad_enabled(), (x * 2).requires_grad, (y * 2).requires_grad

    save(modes)
    for options, expected in [((), [False, False, False]), (("--requires-grad", "x"), [True, True, False])]:
        outputs = run(*options, x=torch.ones(1), y=torch.ones(1))
        assert [outputs[f"output.{i}"].item() for i in range(3)] == expected


def test_error_shows_its_class_and_the_python_line(save, run, tmp_path):
    save(Total())
    error = run(x=torch.ones(3))
    assert "return self.total.add_(x)" in error
    assert "RuntimeError: The size of tensor a (2)" in error
    assert not (tmp_path / "out").exists()


def test_mistakes_are_named(save, run):
    assert "model.scribe: No such file" in run(x=torch.ones(2))
    save(Total())
    for cause, error in {
        "'z' is not a parameter of forward(x)": run(z=torch.ones(2)),
        "no input is named 'x'": run(),
        "'z', which is not an input": run("--requires-grad=z", x=torch.ones(2)),
        "--requires-grad x: Only Tensors of floating point": run("--requires-grad=x", x=torch.arange(2)),
        "unknown option --fast": run("--fast"),
        "--inputs needs a value": run("--inputs"),
        "no method 'reset'; it has 'forward', 'scaled'": run("--method=reset"),
        "--threads takes a number from 1": run("--threads", "0"),
        "--bench takes a number from 1": run("--bench=often"),
        "--library: missing.so: cannot open": run("--library", "missing.so"),
        "--device: Expected one of": run("--device", "gpu"),
    }.items():
        assert cause in error and error.count("\n") == 1
    assert "--requires-grad NAME" in execute(RUNNER, "--help").stdout


@pytest.mark.skipif(torch.cuda.is_available() or not torch.version.cuda, reason="needs PyTorch for CUDA, and no GPU")
def test_cuda_library_is_loaded_on_demand_and_finds_no_gpu(save, run):
    save(lambda x: x.cuda())
    assert "CUDA is not available: there is no GPU" in run("--device=cuda", x=torch.ones(2))
    assert re.search("driver|CUDA GPUs|CUDA-capable", run(x=torch.ones(2)))


def test_pretrained_resnet_at_two_batch_sizes(save, run):
    timm = pytest.importorskip("timm")
    hub = pytest.importorskip("huggingface_hub")
    try:
        weights = hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except OSError as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    model = timm.create_model("resnet18.a1_in1k").eval()
    model.load_state_dict(load_file(weights))
    save(model)
    for batch in (1, 3):
        x = torch.randn(batch, 3, 224, 224)
        with torch.no_grad():
            torch.testing.assert_close(run(x=x), {"output": model(x)}, rtol=1e-4, atol=1e-4)
