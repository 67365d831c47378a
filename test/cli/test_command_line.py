"""The `torchscribe` command. test/kernels/test_cache_faults.py shows that a warmed cache serves."""

import json
import os
import sys
import warnings
from pathlib import Path
from xml.etree import ElementTree

import doc_snippets
import pytest
import safetensors.torch
import torch

import torchscribe as ts
from torchscribe._cli import listing, main

MODELS = """
import dataclasses
import random

import torch
from torch import nn

import torchscribe as ts


@dataclasses.dataclass
class Result:
    scores: torch.Tensor
    calls: int


class Net(nn.Module):
    step = 1

    def __init__(self, width=4, power=2):
        super().__init__()
        self.first, self.second = nn.Linear(width, width), nn.Linear(width, width)
        self.second.weight = self.first.weight
        self.drop = nn.Dropout()
        self.power, self.calls, self.seen = power, 0, 0

    def forward(self, x, repeats: int = 1, *, mask=None):
        self.calls += 1
        self.seen += self.step
        for _ in range(repeats):
            x = self.second(self.drop(self.first(x)))
        return Result(x**self.power, self.calls)

    @ts.export
    def norm(self, x) -> int:
        return int(x.norm()) * self.power


class Hasty(Net):
    step = 2


class Deep(nn.Sequential):
    def __init__(self, gain=1):
        super().__init__(nn.Linear(64, 64), nn.Linear(64, 64), nn.Linear(64, 32))
        self[1].weight.data[:, 0] = 3 * gain  # coarse steps for its neighbours
        self[0].weight.data[0], self[0].bias.data[0] = 0, 0


def rows():
    return torch.randn(8, 64)


def modes(x):
    y = x.sin() + 1
    with torch.no_grad():
        y = (y * 3).cos()
        with torch.enable_grad():
            y = y.exp()
        y = y.relu()
    with torch.inference_mode():
        z = x.abs()
    if x.sum() > 0:
        print('<script>&"}\\x1b ^7 func( \\ufffe\\n}')
    return y.neg(), z


def joined(parts: list[torch.Tensor], dim: int = 0, then=torch.relu):
    return then(torch.cat(parts, dim))


def noisy(x):
    return x + random.random()


def broken():
    return nn.Linear(undefined, 1)


def wide():
    return torch.randn(2, 9)


example = torch.randn(3, 4)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    (folder / "cli_models.py").write_text(MODELS)
    safetensors.torch.save_file({"x": torch.randn(5, 4), "repeats": torch.tensor(2)}, folder / "in.safetensors")
    return folder


@pytest.fixture
def cli(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line, status=0):
        try:
            found = main(line.split())
        except SystemExit as exit_:
            found = exit_.code
        output, errors = capsys.readouterr()
        assert found == status, errors
        return errors if status else output

    if not Path("net.scribe").exists():
        run("compile cli_models.py:Net -o net.scribe")
        run("compile cli_models:modes -o modes.scribe")
    return run


def test_the_pages_snippets_run_and_print_what_it_shows(tmp_path):
    doc_snippets.write_files("command-line.md", tmp_path)
    safetensors.torch.save_file({"x": torch.randn(3, 16)}, tmp_path / "in.safetensors")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.jit.save(torch.jit.script(torch.nn.Linear(2, 2)), tmp_path / "old.pt", {"note": "kept"})
    output = ""
    for language, text in doc_snippets.blocks("command-line.md"):
        if language == "sh":
            output = doc_snippets.run_shell(
                f"TORCHSCRIBE_CC={'none' * ('-run' in text)}; export TORCHSCRIBE_CC\n{text.strip()} 2>&1", tmp_path
            )
            assert "interprets" not in output
        elif language == "text":
            assert text.strip() in output
    extra_files = {}
    assert ts.load(tmp_path / "converted.scribe", extra_files=extra_files)(torch.ones(2)).shape == (2,)
    assert extra_files == {"note": b"kept"}


def test_version_prefix_and_help(cli):
    assert cli("--version").startswith("torchscribe 0.")
    assert (Path(cli("--cmake-prefix").removesuffix("\n")) / "lib/cmake/torchscribe").is_dir()
    for command in ("compile", "convert", "inspect", "graph", "check", "warm"):
        assert command in cli("--help") and cli(f"{command} --help").startswith(f"usage: torchscribe {command}")


@pytest.mark.parametrize("weights", ["weights.pt", "weights.safetensors"])
def test_compile_takes_literals_weights_and_options(cli, weights):
    eager = sys.modules["cli_models"].Net(4, power=3).eval()
    (
        torch.save(eager.state_dict(), weights)
        if weights.endswith("pt")
        else safetensors.torch.save_model(eager, weights)
    )
    options = f"--weights {weights} --inputs in.safetensors --eval --mutable power --extra-file cli_models.py"
    cli(f"compile cli_models.py:Net(4,power=3) {options} -o out.scribe")
    extra_files, x = {}, torch.randn(2, 4)
    program = ts.load("out.scribe", extra_files=extra_files)
    torch.testing.assert_close(program(x, 3).scores, eager(x, 3).scores)
    assert (program.power, program.training, extra_files) == (3, False, {"cli_models.py": MODELS.encode()})


def test_inspect(cli):
    report = json.loads(cli("inspect net.scribe --json"))
    assert report["methods"] == {
        "forward": "forward(x: Tensor, repeats: int = 1, *, mask: Tensor | None = None) -> Result",
        "norm": "norm(x: Tensor) -> int",
    }
    assert [(one["name"], one["shape"], one["tied_to"]) for one in report["weights"]][1:3] == [
        ("first.bias", [4], None),
        ("second.weight", [4, 4], "first.weight"),
    ]
    assert report["operators"]["aten::linear"] >= 2 and report["attributes"] == {"calls": "0", "seen": "0"}
    assert torch.__version__.startswith(report["versions"]["saved_under_torch"])
    text = cli("inspect net.scribe")
    assert "module Net, in training mode" in text and "Weights (96 bytes" in text and report["methods"]["norm"] in text
    assert "modes.scribe: function" in cli("inspect modes.scribe")


def test_inspect_does_not_let_a_name_steer_the_terminal(cli):
    ts.save(ts.load("net.scribe"), "out.scribe", {"a\x1b[2J\nb": ""})
    assert r"a\x1b[2J\nb" in cli("inspect out.scribe")


def test_graph_as_text(cli):
    assert cli("graph modes.scribe --saved") == ts.load("modes.scribe").graph
    assert cli("graph modes.scribe --inputs cli_models:example").count("ts::fused") >= 2


@pytest.mark.parametrize(
    ("options", "outside"), [("", listing.GRAD_ON), ("--no-grad", listing.GRAD_OFF), ("--saved", listing.UNKNOWN)]
)
def test_picture_colours_each_operator_by_its_mode_and_keeps_strings_as_text(cli, options, outside):
    cli(f"graph modes.scribe {options} -o graph.svg")
    root = ElementTree.parse("graph.svg").getroot()
    assert {element.tag.partition("}")[2] for element in root.iter()} <= {
        "svg",
        "g",
        "rect",
        "text",
        "title",
        "polyline",
        "polygon",
    }
    texts = {element.text: int(element.get("y")) for element in root.iterfind(".//{*}text")}

    def colour(part):
        [y] = [y for text, y in texts.items() if part in text]
        return [box.get("fill") for box in root.iterfind("{*}g/{*}rect") if int(box.get("y")) < y][-1]

    legend = {after.text: before.get("fill") for before, after in zip(root, root[1:]) if after.text in texts}
    modes = {
        "sin": outside,
        "cos": listing.GRAD_OFF,
        "exp(": listing.GRAD_ON,
        "relu": listing.GRAD_OFF,
        "abs": listing.INFERENCE,
        "neg": outside,
    }
    assert {name: colour(f"aten::{name}") for name in modes} == {name: legend[mode] for name, mode in modes.items()}
    assert any(r"<script>&\"}\x1b ^7 func( \ufffe\n}" in text for text in texts)
    assert any(text.startswith("fused group:") for text in texts) == (options != "--saved")


def test_check_agrees_over_several_calls_with_random_draws(cli):
    output = cli("check net.scribe cli_models.py:Net --inputs in.safetensors --inputs cli_models.py:example")
    assert output.count("agrees with eager") == 2
    assert "agrees" in cli("check net.scribe cli_models:Net --method norm --inputs cli_models:example")
    assert "agrees" in cli("check modes.scribe cli_models:modes --inputs cli_models:example")


def test_inputs_may_be_parts_of_a_container_as_for_the_native_runner(cli):
    safetensors.torch.save_file({f"parts.{index}": torch.randn(2) for index in range(2)}, "parts.safetensors")
    cli("compile cli_models:joined -o out.scribe")
    assert "agrees" in cli("check out.scribe cli_models:joined --inputs parts.safetensors")


def test_narrow_weights_are_listed_and_check_names_the_one_that_costs_most(cli):
    cli("compile cli_models:Deep --precision int4 --exclude 2 -o out.scribe")
    weights = {
        one["name"]: (one["dtype"], one["shape"]) for one in json.loads(cli("inspect out.scribe --json"))["weights"]
    }
    assert (weights["1.weight"], weights["2.weight"]) == (("int4", [64, 64]), ("float32", [32, 64]))
    line = "check out.scribe cli_models:Deep --inputs cli_models:rows"
    total, unexplained, _, first, second = cli(line).splitlines()
    assert first.startswith("    1.weight (int4)") and second.startswith("    0.weight (int4)")
    total, unexplained, first, second = (float(text.split()[-1]) for text in (total, unexplained, first, second))
    assert total == pytest.approx(first, rel=0.1) and first > 2 * second and total > 10 * unexplained
    assert len(cli(f"{line} --layers 0 --tolerance {total * 1.1}").splitlines()) == 2
    assert "the tolerance is 0.01" in cli(f"{line} --tolerance 0.01", 1)
    assert "1.weight was not rounded from the model's" in cli(line.replace("Deep", "Deep(-1)"), 1)


def test_check_notices_other_weights_and_can_take_the_files(cli):
    torch.manual_seed(1)
    ts.save(ts.script(sys.modules["cli_models"].Net()), "out.scribe")
    line = "check out.scribe cli_models:Net --inputs in.safetensors"
    assert "before any call, state_dict()['first.weight'] differs from eager" in cli(line, 1)
    assert "agrees" in cli(f"{line} --weights out.scribe")


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "name a command"),
        ("compile cli_models:Net --precision int3 -o old", 2, "invalid choice"),
        ("compile cli_models:Net --exclude first -o old", 1, "--exclude needs --precision"),
        ("compile cli_models:Net --precision int8 --exclude third -o old", 1, "`third` names no submodule"),
        ("frobnicate", 2, "invalid choice"),
        ("compile cli_models.py:Net", 2, "required: -o"),
        ("compile cli_models.py -o old", 1, "expected FILE.py:NAME"),
        ("compile absent.py:Net -o old", 1, "absent.py: No such file"),
        ("compile absent:Net -o old", 1, "No module named 'absent'"),
        ("compile cli_models.py:Absent -o old", 1, "has no 'Absent'"),
        ("compile cli_models.py:example -o old", 1, "gives a Tensor"),
        ("compile cli_models.py:Net(width) -o old", 1, "must be Python literals"),
        ("compile cli_models.py:broken -o old", 1, "NameError at"),
        ("compile cli_models.py:Net(8) --weights net.scribe -o old", 1, "size mismatch"),
        ("compile cli_models.py:Net --weights cli_models.py -o old", 1, "neither safetensors nor"),
        ("compile cli_models.py:Net --mutable absent -o old", 1, "`absent`"),
        ("compile cli_models.py:Net -o absent/old", 1, "No such file"),
        ("compile cli_models.py:Net -o cli_models.py", 1, "would replace the input"),
        ("convert net.scribe -o old", 1, "TorchScript"),
        ("convert old -o old", 1, "would replace the input"),
        ("inspect absent", 1, "No such file"),
        ("inspect in.safetensors", 1, "no torchscribe program"),
        ("inspect net.scribe --library absent.so", 1, "absent.so"),
        ("graph net.scribe -o absent/graph.svg", 1, "cannot write absent/graph.svg"),
        ("graph net.scribe -o graph.png", 1, "written as .svg"),
        ("graph net.scribe --inputs absent -o old", 1, "absent: No such file"),
        ("graph modes.scribe --inputs in.safetensors -o old", 1, "does not fit the parameters"),
        ("compile cli_models:modes --inputs in.safetensors -o old", 1, "does not fit the parameters (x)"),
        ("check net.scribe cli_models:Net(power=3) --inputs in.safetensors", 1, "the result.scores differs from eager"),
        ("check net.scribe cli_models:Hasty --inputs in.safetensors", 1, "seen is 1, and in eager 2"),
        ("check net.scribe cli_models:modes --inputs in.safetensors", 1, "one is a module"),
        ("check net.scribe cli_models:Net --inputs cli_models:wide", 1, "the eager model raised RuntimeError"),
        ("warm net.scribe --inputs in.safetensors --method absent", 1, "it has forward, norm"),
        ("warm net.scribe --inputs cli_models:wide", 1, "cannot be multiplied"),
    ],
)
def test_mistake_gives_one_line_and_writes_nothing(cli, line, status, message):
    Path("old").write_text("old")
    before = set(os.listdir())
    errors = cli(line, status)
    assert errors.startswith("torchscribe") and errors.count("\n") == 1 and message in errors
    assert Path("old").read_text() == "old" and set(os.listdir()) - before <= {"__pycache__"}


def test_code_that_cannot_be_compiled_is_quoted(cli):
    errors = cli("compile cli_models.py:noisy -o absent.scribe", 1)
    assert "return x + random.random()" in errors and "Traceback" not in errors and not Path("absent.scribe").exists()
