#!/usr/bin/env python3
"""Compares the anonymous memory that BERT-base adds to a new process: in eager, and loaded from a frozen file.

Each figure is taken after a call on 128 tokens. The exit status is 0 if torchscribe's is at most 1.25 times eager's.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import torch
from first_result import in_new_process
from memory import megabytes
from transformers import BertConfig, BertModel

import torchscribe as ts

LARGEST_RATIO = 1.25
TOKENS = torch.arange(1000, 1128)[None]


def save(path: Path) -> None:
    ts.save(ts.freeze(ts.script(BertModel(BertConfig()).eval(), example_inputs=(TOKENS,))), path)


def added_megabytes(path: Path | None) -> float:
    before = megabytes("RssAnon")
    model = ts.load(path) if path else BertModel(BertConfig()).eval()
    with torch.no_grad():
        model(TOKENS)
    return megabytes("RssAnon") - before


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        in_new_process(save, path := Path(folder, "bert.scribe"))
        ours, eager = in_new_process(added_megabytes, path), in_new_process(added_megabytes, None)
    print(f"eager {eager:.0f} MB   torchscribe {ours:.0f} MB   ratio {ours / eager:.2f}")
    return 0 if ours <= LARGEST_RATIO * eager else 1


if __name__ == "__main__":
    sys.exit(main())
