"""torchscribe-run with text, JSON, .npy files and streams."""

import dataclasses
import json
import math
import subprocess

import numpy as np
import pytest
import torch
from processes import PACKAGE, runner
from safetensors import safe_open
from torch import Tensor

import torchscribe as ts


@pytest.fixture
def run(tmp_path):
    """Gives what the runner printed, or else its error."""

    def run(target, *words, **options):
        ts.save(ts.script(target), tmp_path / "model.scribe")
        done = runner(tmp_path, "model.scribe", *words, capture_output=True, text=True, **options)
        assert done.returncode in (0, 1), done.stderr
        return "failed: " + done.stderr if done.returncode else done.stdout

    return run


@dataclasses.dataclass
class Options:
    repeats: int
    gain: float = 0.5
    tags: list[str] = dataclasses.field(default_factory=list)


def describe(text: str, x: Tensor, options: Options, counts: dict[int, float] | None = None):
    return {"text": text * options.repeats, "y": x * options.gain, "tags": options.tags, "counts": counts}


def test_arguments_from_the_command_line_a_file_or_stdin(run, tmp_path):
    text = 'é "1" \\ \n=🙂'
    given = {"text": text, "x": [[1.0, 2.5]], "options": {"repeats": 2}, "counts": {"3": 1e-7}}
    expected = {"text": text * 2, "y": [[0.5, 1.25]], "tags": [], "counts": {"3": 1e-7}}
    words = [f"--input={name}={json.dumps(value)}" for name, value in given.items() if name != "text"]
    assert json.loads(run(describe, "--text", f"text={text}", *words)) == expected
    assert json.loads(run(describe, "--inputs", "-", input=json.dumps(given))) == expected
    (tmp_path / "in.json").write_text(json.dumps(given, indent=2, ensure_ascii=False), "utf-8-sig", newline="\r\n")
    assert run(describe, "--inputs", "in.json", "--outputs", "out.json") == ""
    assert json.loads((tmp_path / "out.json").read_text()) == expected


def test_numbers_keep_their_type_and_their_digits(run):
    def echo(values: list[int | float]):
        return values

    values = [1, 1.0, 0.1, -0.0, 1e300, 2**62 + 1, math.inf]
    assert repr(json.loads(run(echo, f"--input=values={json.dumps(values)}"))) == repr(values)


def test_a_string_is_never_dropped(run, tmp_path):
    def label(x):
        return x + 1, "größer"

    run(label, "--input", "x=[1]", "--outputs", "out.safetensors")
    with safe_open(tmp_path / "out.safetensors", "pt") as file:
        assert file.metadata() == {"output.1": "größer"} and file.get_tensor("output.0").tolist() == [2]


@pytest.mark.parametrize("dtype", ["<f4", ">f8", "<f2", "i1", ">i8", "?", "<c8"])
@pytest.mark.parametrize("order", "CF")
def test_npy_files(run, tmp_path, dtype, order):
    array = np.arange(6).reshape(2, 3).astype(dtype, order=order)
    np.save(tmp_path / "x.npy", array)
    assert run(lambda x: x.t(), "--inputs", "x.npy", "--outputs", "y.npy") == ""
    np.testing.assert_array_equal(
        np.load(tmp_path / "y.npy"), array.T.astype(array.dtype.newbyteorder("=")), strict=True
    )


def test_mistakes_are_named(run, tmp_path):
    np.save(tmp_path / "x.npy", np.ones(4))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    (tmp_path / "list.json").write_text("[1]")
    for cause, words in {
        "--text any text": ["--input", "x=hello"],
        "takes a parameter's name": ["--text", "hello"],
        "cut.npy": ["--input", "x=cut.npy"],
        "must hold an object": ["--inputs", "list.json"],
        "would replace the input": ["--input", "x=x.npy", "--outputs", "x.npy"],
        "holds one tensor": ["--inputs", "x.npy", "--outputs", "y.npy"],
    }.items():
        error = run(lambda x: (x, x), *words)
        assert error.startswith("failed") and cause in error and error.count("\n") == 1
    assert not (tmp_path / "y.npy").exists()


def words_of(text: str):
    try:
        for word in text.split():
            yield word + " "
        raise ValueError("no more")
    finally:
        print("closed")


def test_a_stream_gives_lines_or_raw_text(run):
    def count(n: int):
        for i in range(n):
            yield i, torch.full((1,), i / 2)

    assert [json.loads(line) for line in run(count, "--input=n=2").splitlines()] == [[0, [0.0]], [1, [0.5]]]
    assert run(lambda text="": (word + "-" for word in text.split()), "--text=text=a b", "--raw") == "a-b-"


def test_a_stream_that_fails_leaves_the_old_output(run, tmp_path):
    (tmp_path / "out.jsonl").write_text("old")
    assert "ValueError: no more" in run(words_of, "--text=text=a b", "--outputs=out.jsonl")
    assert (tmp_path / "out.jsonl").read_text() == "old"


def test_the_first_line_comes_while_the_second_is_still_being_computed(tmp_path):
    def endless(step: int):
        yield "first"
        turn = 0
        while turn >= 0:
            turn = (turn + step) % 7
        yield "second"

    ts.save(ts.script(endless), tmp_path / "model.scribe")
    words = [PACKAGE / "bin/torchscribe-run", tmp_path / "model.scribe", "--input=step=1"]
    with subprocess.Popen(["timeout", "60", *words], stdout=subprocess.PIPE, text=True) as process:
        line, status = process.stdout.readline(), process.poll()
        process.terminate()
    assert (line, status) == ('"first"\n', None)
