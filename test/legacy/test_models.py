"""Real models. `tools/convert_cases.py` takes the whole zoo."""

import functools
import importlib.metadata
from pathlib import Path

import pytest
import torch
from archives import check
from assembly import reloaded
from converting import archive_of, calls_of
from doc_snippets import run_python, run_shell, snippets
from harness import load_cases

import torchscribe as ts


@functools.cache
def zoo(file):
    return {case.name: case for case in load_cases(Path(__file__).parents[1] / f"conformance/zoo/{file}.py")}


@pytest.mark.parametrize(
    "file, name, how",
    [
        ("torch_nn", "transformer_encoder", "script"),
        ("torch_nn", "packed_lstm", "script"),
        ("torch_nn", "einops_attention", "trace"),
        ("vision", "vit", "script"),
        ("text", "llama", "trace"),
    ],
)
def test_zoo_model(file, name, how):
    case = zoo(file)[name]
    check(archive_of(case, how), lambda: calls_of(case, how), grad=False)


def sound(count, rate):
    """Something like a vowel that comes and goes, which the detector takes for speech at times."""
    time = torch.arange(count) / rate
    harmonics = sum(torch.sin(2 * torch.pi * 130 * k * (time + 0.02 * torch.sin(9 * time))) / k for k in range(1, 25))
    return (0.2 * harmonics * torch.sin(5 * time).relu() + 0.01 * torch.randn(count)).unsqueeze(0)


@torch.no_grad()
def test_silero_vad():
    path = importlib.metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad.jit")
    converted, reference = ts.from_torchscript(path), torch.jit.load(path)
    torch.manual_seed(0)
    wide, narrow = sound(100 * 512, 16000), sound(5000, 8000)

    def listen(model):
        model.reset_states()
        return torch.cat([model(chunk, 16000) for chunk in wide.split(512, 1)]), model.audio_forward(narrow, 8000)

    wanted = listen(reference)
    assert wanted[0].max() - wanted[0].min() > 0.1
    for model in (converted, reloaded(ts.freeze(converted))):
        torch.testing.assert_close(listen(model), wanted, rtol=1e-3, atol=1e-5)
    assert converted.sample_rates == [8000, 16000]
    with pytest.raises(ValueError, match="Supported sampling rates"):
        converted(wide[:, :512], 12345)


def test_the_page_on_moving_from_torchscript(tmp_path):
    names = run_python("torchscript.md", tmp_path)
    assert names["calls_so_far"] == 1 and names["files"] == {"labels.txt": b"cat dog"}
    for snippet in snippets("torchscript.md", "sh"):
        if not snippet.startswith("tools/"):  # the benchmark and the sweep are long
            run_shell(snippet, tmp_path)
    torch.testing.assert_close(ts.load(tmp_path / "old.scribe")(names["x"]), names["old"](names["x"]))
