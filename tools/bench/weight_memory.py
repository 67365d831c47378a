#!/usr/bin/env python3
"""Compares the anonymous memory that BERT-base adds to a new process: in eager, and loaded from a frozen file.

Each figure is taken after a call on 128 tokens. A program that reads its file holds the plain weights beside the
packed ones. The exit status is 0 if one that maps it takes at most 1.25 times eager's memory.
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


def added_megabytes(path: Path | None, mmap: bool) -> float:
    before = megabytes("RssAnon")
    model = ts.load(path, mmap=mmap) if path else BertModel(BertConfig()).eval()
    with torch.no_grad():
        model(TOKENS)
    return megabytes("RssAnon") - before


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        in_new_process(save, path := Path(folder, "bert.scribe"))
        ways = (None, False), (path, False), (path, True)
        eager, read, mapped = (in_new_process(added_megabytes, *way) for way in ways)
    print(f"eager {eager:.0f} MB, read {read:.0f} MB, mapped {mapped:.0f} MB: {mapped / eager:.2f} of eager")
    return 0 if mapped <= LARGEST_RATIO * eager else 1


if __name__ == "__main__":
    sys.exit(main())
