#!/usr/bin/env python3
"""Times 100 chunks of audio through silero_vad.jit, with its state carried, as TorchScript loads it and converted.

It needs the silero-vad package. The exit status is 0 if the conversion agrees with TorchScript and its best round is
no slower, both as it comes and frozen.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import math
import sys
import warnings
from typing import Any

import torch
from compare import keep_freed_memory, mean_time
from torch import Tensor

import torchscribe as ts

ROUNDS, CHUNKS, CHUNK_SIZE, SAMPLE_RATE = 12, 100, 512, 16000


def listen(model: Any, chunks: Tensor) -> Tensor:
    model.reset_states()
    return torch.cat([model(chunk, SAMPLE_RATE) for chunk in chunks])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1, help="the package itself sets 1")
    torch.set_num_threads(parser.parse_args().threads)
    warnings.simplefilter("ignore")
    keep_freed_memory()
    path = str(importlib.metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad.jit"))
    converted = ts.from_torchscript(path)
    models = {"torch.jit.load": torch.jit.load(path), "converted": converted, "frozen": ts.freeze(converted)}
    torch.manual_seed(0)
    chunks = torch.randn(CHUNKS, 1, CHUNK_SIZE) * 0.1
    best = dict.fromkeys(models, math.inf)
    with torch.no_grad():
        wanted = listen(models["torch.jit.load"], chunks)
        for model in models.values():
            torch.testing.assert_close(listen(model, chunks), wanted, rtol=1e-4, atol=1e-5)
        for _ in range(ROUNDS):
            best = {name: min(best[name], mean_time(listen, (model, chunks), 0.2)) for name, model in models.items()}
    for name, seconds in best.items():
        print(f"{name:16}{seconds / CHUNKS * 1e6:7.1f} µs a chunk   ratio {seconds / best['torch.jit.load']:.2f}")
    return 0 if max(best.values()) == best["torch.jit.load"] else 1


if __name__ == "__main__":
    sys.exit(main())
