#!/usr/bin/env python3
"""Times four larger models. The method and the options are those of compare.py."""

from __future__ import annotations

import sys
from collections.abc import Callable

import compare
import torch
import transformers as hf
from torch import Tensor, nn
from workloads import GreedyDecoder, Workload, vision


class Speech(nn.Module):
    """The encoder of Whisper-tiny."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = hf.WhisperModel(hf.WhisperConfig()).encoder

    def forward(self, features: Tensor) -> Tensor:
        return self.encoder(features).last_hidden_state


class Picture(nn.Module):
    """ViT-Base."""

    def __init__(self) -> None:
        super().__init__()
        self.vit = hf.ViTForImageClassification(hf.ViTConfig(num_labels=1000))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.vit(pixels).logits


def distilgpt2() -> nn.Module:
    return GreedyDecoder(hf.GPT2LMHeadModel(hf.GPT2Config(n_layer=6)))


def batch(*shape: int, timed: int = 1) -> Callable[..., tuple[Tensor]]:
    """The second size is another batch: these models fix the rest."""
    return lambda size=None: (torch.randn(timed if size is None else 2, *shape),)


def prompt(length: int = 16) -> tuple[Tensor]:
    return (torch.randint(3, 50000, (1, length)),)


MODELS = {
    "resnet50_8": Workload("model", vision("resnet50"), batch(3, 224, 224, timed=8)),
    "vit_base": Workload("model", Picture, batch(3, 224, 224)),
    "distilgpt2": Workload("control", distilgpt2, prompt, False, ("torchscript", "onnxruntime")),
    "whisper_encoder": Workload("model", Speech, batch(80, 3000)),
}

if __name__ == "__main__":
    sys.exit(compare.main(MODELS))
