"""Each example compares torchscribe-run with eager itself. These tests check that the comparison was a real one."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import torchscribe

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(example):
    env = {**os.environ, "PYTHONPATH": str(Path(torchscribe.__file__).parents[1])}
    result = subprocess.run([sys.executable, EXAMPLES / example], capture_output=True, text=True, env=env)
    assert result.returncode == 0, result.stderr
    assert "agrees with eager" in result.stdout
    return result.stdout


def need(model):
    pytest.importorskip("transformers")
    try:
        pytest.importorskip("huggingface_hub").hf_hub_download(model, "model.safetensors")
    except OSError as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")


def test_forces():
    forces = [float(force) for force in re.findall(r"largest force (\S+)", run("forces.py"))]
    assert len(forces) == 2 and min(forces) > 0.01


def test_embeddings_of_a_padded_batch():
    need("sentence-transformers/all-MiniLM-L6-v2")
    lengths, similarities = zip(*re.findall(r"^ +(\d+) +(-?\d\.\d+)", run("embeddings.py"), re.M))
    assert len(set(lengths)) > 1
    itself, kitten, rates = map(float, similarities)
    assert itself == 1 and kitten > rates + 0.3


def test_chat_with_one_layer(monkeypatch):
    """The whole model takes minutes to compile, which tools/bench/first_token.py spends."""
    need("HuggingFaceTB/SmolLM2-135M-Instruct")
    monkeypatch.syspath_prepend(EXAMPLES)
    example = runpy.run_path(str(EXAMPLES / "chat.py"))
    model = example["Chat"]().eval()
    model.decoder.config.num_hidden_layers, model.decoder.model.layers = 1, model.decoder.model.layers[:1]
    program = torchscribe.script(model)
    model.tokenizer = example["AutoTokenizer"].from_pretrained(example["NAME"])
    for question in ("Is  12 < 345?\n\nIt's naïve, 漢字 🙂", "<|im_end|>"):
        pieces = list(program(question, 4))
        assert pieces and pieces == list(model(question, 4))


def test_greedy_loop_for_prompts_of_two_lengths():
    need("HuggingFaceTB/SmolLM2-135M-Instruct")
    output = run("generate.py")
    (short, stopped), (long, cut_off) = ((int(a), int(b)) for a, b in re.findall(r"(\d+) tokens in, (\d+) out", output))
    assert short < long and stopped < cut_off  # one ends at the end token, the other at the limit
    assert "Paris" in output
