#!/usr/bin/env python3
"""Times the compilation of BERT: beside torch.export at the first depth, and at each greater depth for linearity.

    python tools/bench/compile_time.py
    python tools/bench/compile_time.py --layers 2 4 --width 64 --rounds 1

Each figure is the best of its rounds. A round is a forked child that has imported both compilers and compiled nothing,
so no cache is warm. torch.export gets dynamic batch and length, as a torchscribe program has. A result counts only if
it agrees with eager at a second size. "First call" is the call that follows, in which torchscribe optimises.

Last comes the whole of `generate()`, with sampling, for a Llama of 30 layers.

The exit status is 0 if torchscribe is no slower than torch.export, its time a layer grows by at most a quarter, and
`generate()` takes under 20 times as long as the first BERT.
"""

from __future__ import annotations

import argparse
import concurrent.futures
import gc
import multiprocessing
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch._dynamo  # torch.export would import it on the clock
from transformers import BertConfig, BertModel, LlamaConfig, LlamaForCausalLM

import torchscribe
import torchscribe.frontend

VOCABULARY = 1000
ALLOWED_GROWTH = 1.25
ALLOWED_FOR_GENERATION = 20

Inputs = dict[str, torch.Tensor]


def with_torchscribe(model: BertModel, inputs: Inputs) -> Callable[[], Any]:
    program = torchscribe.script(model, example_kwargs=inputs)
    return lambda: program


def with_export(model: BertModel, inputs: Inputs) -> Callable[[], Any]:
    shapes = {name: dict.fromkeys((0, 1), torch.export.Dim.AUTO) for name in inputs}
    return torch.export.export(model, (), inputs, dynamic_shapes=shapes).module


COMPILERS = {"torchscribe": with_torchscribe, "torch.export": with_export}


def sentences(batch: int, length: int) -> Inputs:
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[-1, -2:] = 0
    return {"input_ids": torch.randint(VOCABULARY, (batch, length)), "attention_mask": mask}


def measure(compiler: str, layers: int, width: int) -> tuple[float, float]:
    """Seconds to compile, and for the first call."""
    sizes = {"hidden_size": width, "num_attention_heads": width // 64, "intermediate_size": 4 * width}
    model = BertModel(BertConfig(vocab_size=VOCABULARY, num_hidden_layers=layers, **sizes)).eval()
    example, other = sentences(2, 8), sentences(3, 13)
    start = time.perf_counter()
    callable_form = COMPILERS[compiler](model, example)
    compiling = time.perf_counter() - start
    program = callable_form()
    with torch.no_grad():
        start = time.perf_counter()
        result = program(**other)
        calling = time.perf_counter() - start
        torch.testing.assert_close(result.last_hidden_state, model(**other).last_hidden_state, rtol=1e-3, atol=1e-3)
    return compiling, calling


class Sampler(torch.nn.Module):
    def __init__(self, layers: int, width: int) -> None:
        super().__init__()
        sizes = {
            "hidden_size": width,
            "intermediate_size": 4 * width,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
        }
        self.net = LlamaForCausalLM(
            LlamaConfig(vocab_size=VOCABULARY, num_hidden_layers=layers, pad_token_id=0, **sizes)
        )

    def forward(self, count: int, **inputs: torch.Tensor) -> Any:
        return self.net.generate(**inputs, max_new_tokens=count, do_sample=True, top_p=0.9)


def measure_generation(layers: int, width: int) -> float:
    model, other = Sampler(layers, width).eval(), sentences(3, 13)
    start = time.perf_counter()
    program = torchscribe.script(model, (4,), sentences(2, 8))
    compiling = time.perf_counter() - start
    results = []
    for one in (program, model):
        torch.manual_seed(0)
        results.append(one(6, **other))
    torch.testing.assert_close(*results)
    return compiling


def in_child(work: Callable[..., Any], *arguments: Any) -> Any:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(work, *arguments).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--layers", type=int, nargs="+", default=[12, 30, 60, 120], help="the depths")
    parser.add_argument("--width", type=int, default=128, help="a multiple of 64")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if min(*options.layers, options.rounds, options.width) < 1 or options.width % 64:
        parser.error("every number must be positive, and the width a multiple of 64")
    torch.set_num_threads(1)  # an OpenMP pool would not survive the forks
    gc.freeze()  # or each child copies the whole heap in its first collection

    depths = sorted(set(options.layers))
    runs = [("torch.export", depths[0]), *(("torchscribe", layers) for layers in depths)]
    rounds = [[in_child(measure, *run, options.width) for run in runs] for _ in range(options.rounds)]
    seconds = {}
    print("compiler      layers  compile (s)  ms a layer  first call (s)")
    for (compiler, layers), results in zip(runs, zip(*rounds)):
        compiling, calling = map(min, zip(*results))
        seconds[compiler, layers] = compiling
        print(f"{compiler:12}{layers:8}{compiling:13.2f}{1000 * compiling / layers:12.1f}{calling:16.2f}")

    first = seconds["torchscribe", depths[0]]
    ratio = first / seconds["torch.export", depths[0]]
    growth = max(seconds["torchscribe", layers] / layers for layers in depths) / (first / depths[0])
    print(f"\nAt {depths[0]} layers torchscribe takes {ratio:.2f} times as long as torch.export.")
    print(f"Up to {depths[-1]} layers its time a layer is at most {growth:.2f} times that at {depths[0]}.")
    for low, high in zip(depths, depths[1:]):  # free of the fixed cost, which flatters the figure above
        added = (seconds["torchscribe", high] - seconds["torchscribe", low]) / (high - low)
        print(f"From {low} to {high} layers, each added layer takes {1000 * added:.1f} ms.")
    generating = min(in_child(measure_generation, 30, options.width) for _ in range(options.rounds))
    print(f"generate() of 30 layers takes {generating:.1f} s, {generating / first:.1f} times the first BERT.")
    return 0 if ratio <= 1 and growth <= ALLOWED_GROWTH and generating < ALLOWED_FOR_GENERATION * first else 1


if __name__ == "__main__":
    sys.exit(main())
