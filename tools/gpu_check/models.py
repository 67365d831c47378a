"""Checks one whole model in float32, times it at batch 1 beside its peers, and prints a record.

The weights are random. A GPU is timed in bfloat16; for the CPU the models are shrunk.
"""

from __future__ import annotations

import copy
import json
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torchvision
import transformers
from torch import Tensor, nn

import torchscribe as ts

from .turns import Turn

ROUNDS, WARM_UPS, CALLS = 5, 8, 10
PROMPT, FEW_TOKENS, MANY_TOKENS = 16, 8, 72
MODES = {"torch.compile": "default", "reduce-overhead": "reduce-overhead"}


class Decoder(nn.Module):
    """Has the shape of SmolLM2-135M. Each token is fetched, as a server that streams them has to."""

    def __init__(self, is_small: bool) -> None:
        super().__init__()
        sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
        vocabulary, layers = (512, 1) if is_small else (49152, 30)
        config = transformers.LlamaConfig(vocab_size=vocabulary, num_hidden_layers=layers, **sizes)
        self.llama = transformers.LlamaForCausalLM(config)

    def new_cache(self) -> Any:
        return transformers.StaticCache(config=self.llama.config, max_cache_len=128)

    def step(self, ids: Tensor, cache: Any) -> Tensor:
        return self.llama(input_ids=ids, past_key_values=cache, use_cache=True, logits_to_keep=1).logits.argmax(-1)

    def forward(self, ids: Tensor, tokens: int) -> list[int]:
        cache, found = self.new_cache(), []
        for _ in range(tokens):
            ids = self.step(ids, cache)
            found.append(int(ids))
        return found

    def compiled(self, mode: str) -> Callable[[Tensor, int], list[int]]:
        """As generate() has it: the prompt runs in eager, and one cache serves every call."""
        step, cache = torch.compile(self.step, mode=mode, dynamic=False), self.new_cache()

        def run(ids: Tensor, tokens: int) -> list[int]:
            cache.reset()
            found = []
            for index in range(tokens):
                ids = (step if index else self.step)(ids, cache).clone()
                found.append(int(ids))
            return found

        return run


class Encoder(nn.Module):
    def __init__(self, is_small: bool) -> None:
        super().__init__()
        self.bert = transformers.BertModel(transformers.BertConfig(num_hidden_layers=1 if is_small else 12))

    def forward(self, ids: Tensor) -> Tensor:
        return self.bert(input_ids=ids).last_hidden_state


def build(name: str, is_small: bool) -> tuple[nn.Module, Tensor]:
    if name == "decoder":
        return Decoder(is_small), torch.randint(512, (1, PROMPT))
    if name == "encoder":
        return Encoder(is_small), torch.randint(512, (1, 128))
    size = 64 if is_small else 224
    return (torchvision.models.resnet18 if is_small else torchvision.models.resnet50)(), torch.randn(1, 3, size, size)


def seconds(run: Callable[..., Any], x: Tensor, *more: int) -> float:
    """Each result is waited for."""
    began = time.perf_counter()
    for _ in range(1 if more else CALLS):
        run(x, *more)
        if x.is_cuda:
            torch.cuda.synchronize()
    return (time.perf_counter() - began) / (1 if more else CALLS)


def measure(name: str, device: str) -> dict[str, Any]:
    turn = Turn()
    model, x = build(name, device == "cpu")
    model, x = model.eval().requires_grad_(False).to(device), x.to(device)
    more = (FEW_TOKENS,) if name == "decoder" else ()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        program = ts.freeze(ts.script(copy.deepcopy(model), (x, *more)))
        for _ in range(WARM_UPS):
            torch.testing.assert_close(program(x, *more), model(x, *more), rtol=1e-3, atol=1e-3)
    if device == "cuda":
        model, x = model.bfloat16(), x.bfloat16() if x.is_floating_point() else x
        program = ts.freeze(ts.script(copy.deepcopy(model), (x, *more)))

    def timed(run: Callable[..., Any]) -> float:
        if not more:
            return seconds(run, x)
        return (seconds(run, x, MANY_TOKENS) - seconds(run, x, FEW_TOKENS)) / (MANY_TOKENS - FEW_TOKENS)

    runners, missing = {"eager": model, "torchscribe": program}, []
    for peer, mode in MODES.items():
        try:
            compiled: Any = (
                model.compiled(mode) if isinstance(model, Decoder) else torch.compile(model, mode=mode, dynamic=False)
            )
            timed(compiled)
            runners[peer] = compiled
        except Exception as error:
            missing.append(f"{peer} fails: {' '.join(str(error).split())[:200]}")
    turn.wait()
    rounds = [{runner: timed(run) for runner, run in runners.items()} for _ in range(1 + ROUNDS)][1:]
    if device == "cuda" and not ts._C.count_graph_launches():
        missing.append("torchscribe has replayed no graph")
    return {
        "times": {runner: statistics.median(one[runner] for one in rounds) for runner in runners},
        "missing": missing,
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    print("record:", json.dumps(measure(sys.argv[2], sys.argv[1])))
