"""Writes the networks: a few layers of the kinds that freezing replaces, with awkward weights and inputs."""

from __future__ import annotations

import random

_HEADER = """\
import torch
import torch.nn.functional as F
from fuzzer.awkward import data, weigh
from harness import case
from torch import nn
"""
_DATA = ("normal", "normal", "sparse", "few", "positive", "holed", "binary", "steep", "flat", "huge", "spoilt")
_WEIGHTS = ("default",) * 4 + ("positive", "ones", "integers", "pruned", "masked", "peaked", "scaled")
_ACTIVATIONS = (
    *("{}.relu()", "F.relu({}, inplace=True)", "F.relu6({})", "F.gelu({})", "F.gelu({}, approximate='tanh')"),
    *("F.silu({})", "{}.sigmoid()", "{}.tanh()", "F.hardswish({})", "F.hardsigmoid({})", "F.leaky_relu({}, 0.1)"),
    *("{}.clamp(-1, 2)", "{}.abs()", "{} / 49", "{} * 0.3", "{} - 1"),
)


class _Writer:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.pick = lambda *options: self.random.choice(options)
        self.layers: list[str] = []
        self.lines: list[str] = []
        self.width = self.pick(3, 8, 16, 16, 20, 32, 32, 48, 64)  # channels or features

    def layer(self, text: str) -> str:
        name = f"self.layer{len(self.layers)}"
        self.layers.append(f"{name} = weigh({text}, {self.pick(*_WEIGHTS)!r})")
        return name

    def widen(self) -> tuple[int, int]:
        before, self.width = self.width, self.pick(self.width, self.width, 5, 16, 24, 32, 40)
        return before, self.width

    def convolution(self, rank: int) -> tuple[str, bool]:
        """And whether its result has the shape of its input."""
        before, after = self.widen()
        size, stride, dilation = self.pick(1, 3, 3, 3, 3, 5), self.pick(1, 1, 1, 1, 2), self.pick(1, 1, 1, 1, 2)
        groups = self.pick(*(count for count in (1, 1, 1, 1, 4, before) if before % count == after % count == 0))
        shape = f"{before}, {after}, {size}, {stride}, {dilation * (size // 2)}, {dilation}, {groups}"
        return self.layer(
            f"nn.Conv{rank}d({shape}, bias={self.pick(True, False)})"
        ) + "(x)", before == after and stride == 1

    def image_step(self, rank: int) -> str:
        kind = self.random.random() if self.lines else 0
        if kind < 0.6:
            value, keeps_shape = self.convolution(rank)
            if self.random.random() < 0.3:
                value = f"{self.layer(f'nn.BatchNorm{rank}d({self.width})')}({value})"
            return f"{value} + x" if keeps_shape and self.random.random() < 0.5 else value
        if kind < 0.7:
            before, after = self.widen()
            return self.layer(f"nn.ConvTranspose{rank}d({before}, {after}, {self.pick('2, 2', '4, 2, 1')})") + "(x)"
        if kind < 0.78:
            self.width *= 2
            return f"torch.cat([x, {self.pick(*_ACTIVATIONS[2:]).format('x')}], 1)"
        if rank == 1:
            return "x * x.mean(-1, keepdim=True)"
        return self.pick(
            *("F.max_pool2d(x, 3, 2, 1)", "F.avg_pool2d(x, 3, 1, 1)", "F.avg_pool2d(x, 7, 2, 3)"),
            *(
                "F.interpolate(x, scale_factor=2)",
                "x * F.adaptive_avg_pool2d(x, 1)",
                "x - x.mean((2, 3), keepdim=True)",
            ),
        )

    def attention(self) -> str:
        heads = self.pick(*(count for count in (1, 2, 4) if self.width % count == 0))
        if self.random.random() < 0.25:
            layer = self.layer(f"nn.MultiheadAttention({self.width}, {heads}, batch_first=True)")
            return f"{layer}(x, x, x, need_weights=False)[0]"
        for name in "qkv":
            value = self.layer(f"nn.Linear({self.width}, {self.width})") + "(x)" if self.pick(0, 1) else "x"
            self.lines.append(f"{name} = {value}.unflatten(-1, ({heads}, -1)).transpose(1, 2)")
        near = "torch.ones(x.size(1), x.size(1), dtype=torch.bool).triu(-2).tril(3)"
        option = self.pick("", ", is_causal=True", f", {near}", ", scale=0.05")
        return f"F.scaled_dot_product_attention(q, k, v{option}).transpose(1, 2).flatten(2)"

    def recurrence(self) -> str:
        (before, after), both = self.widen(), self.pick(False, False, True)
        self.width *= 1 + both
        kind = self.pick("LSTM({})", "GRU({})", "RNN({})", "RNN({}, nonlinearity='relu')")
        options = f"{before}, {after}, batch_first=True, bidirectional={both}, bias={self.pick(True, True, False)}"
        return self.layer("nn." + kind.format(options)) + "(x)[0]"

    def sequence_step(self) -> str:
        kind = self.random.random()
        if kind < 0.35:
            before, after = self.widen()
            value = self.layer(f"nn.Linear({before}, {after}, bias={self.pick(True, False)})") + "(x)"
            return self.pick(value, f"{value} + x", f"F.silu({value}) * x") if before == after else value
        if kind < 0.55:
            return self.attention()
        if kind < 0.72:
            return self.recurrence()
        if kind < 0.8:
            return self.layer(f"nn.{self.pick('LayerNorm', 'RMSNorm')}({self.width}, eps=1e-5)") + "(x)"
        return self.pick("x.softmax(-1)", "x @ x.mT @ x", "x - x.mean(-1, keepdim=True)", "x * x.sum(1, keepdim=True)")

    def inputs(self, family: str) -> str:
        def call() -> str:
            batch, long = self.pick(1, 1, 2, 3), self.pick(1, 4, 7, 12, 17, 24)
            shapes = {"images": (self.width, long, self.pick(5, 8, 16, 21)), "signals": (self.width, 3 * long)}
            shape = batch, *shapes.get(family, (long, self.width))
            layout = self.pick("", "", ".contiguous(memory_format=torch.channels_last)") if family == "images" else ""
            return f"        (data({self.pick(*_DATA)!r}, {shape}){layout},),\n"

        return f"def inputs():\n    return [\n{call()}{call()}{call()}    ]\n"


def program(seed: int) -> str:
    writer = _Writer(seed)
    family = writer.pick("images", "images", "images", "signals", "sequences", "sequences", "sequences")
    inputs, kept = writer.inputs(family), []
    for index in range(writer.pick(1, 1, 2, 2, 3)):
        value = writer.sequence_step() if family == "sequences" else writer.image_step(1 + (family == "images"))
        writer.lines.append("x = " + (writer.pick(*_ACTIVATIONS).format(f"({value})") if writer.pick(0, 1) else value))
        if writer.random.random() < 0.3:
            writer.lines.append(f"kept{index} = x")
            kept.append(f"kept{index}")
    make = "\n        ".join(["super().__init__()", *writer.layers, "self.eval()"])
    run = "\n        ".join([*writer.lines, f"return [{', '.join([*kept, 'x'])}]"])
    methods = f"    def __init__(self):\n        {make}\n\n    def forward(self, x):\n        {run}\n"
    return f"{_HEADER}\n\n{inputs}\n\n@case(inputs, grad=False)\nclass Network(nn.Module):\n{methods}"
