#!/usr/bin/env python3
"""Times other programs of the kinds in workloads.py, as compare.py does, to show how far its figures carry."""

from __future__ import annotations

import sys

import compare
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from workloads import Workload


class GatedRecurrence(nn.Module):
    def __init__(self, size: int = 96) -> None:
        super().__init__()
        self.gates, self.candidate = nn.Linear(2 * size, 2 * size), nn.Linear(2 * size, size)

    def forward(self, xs: Tensor) -> Tensor:
        h = torch.zeros_like(xs[0])
        states = []
        for x in xs.unbind(0):
            reset, update = torch.sigmoid(self.gates(torch.cat([x, h], -1))).chunk(2, -1)
            h = (1 - update) * h + update * torch.tanh(self.candidate(torch.cat([x, reset * h], -1)))
            states.append(h)
        return torch.stack(states)


class AttendingDecoder(nn.Module):
    def __init__(self, size: int = 64) -> None:
        super().__init__()
        self.query, self.key, self.score = nn.Linear(size, size), nn.Linear(size, size), nn.Linear(size, 1)
        self.cell = nn.GRUCell(size, size)

    def forward(self, memory: Tensor) -> Tensor:
        keys, h = self.key(memory), memory.mean(1)
        for _ in range(memory.size(1)):
            weights = self.score(torch.tanh(keys + self.query(h).unsqueeze(1))).softmax(1)
            h = self.cell((weights * memory).sum(1), h)
        return h


class SelectiveScan(nn.Module):
    def forward(self, x: Tensor, step: Tensor, b: Tensor, c: Tensor, a: Tensor) -> Tensor:
        state, y = x.new_zeros(x.size(1), b.size(1)), torch.empty_like(x)
        for t in range(x.size(0)):
            dt = F.softplus(step[t]).unsqueeze(-1)
            state = torch.exp(-dt * a.abs()) * state + dt * b[t] * x[t].unsqueeze(-1)
            y[t] = (state * c[t]).sum(-1)
        return y


class ForwardAlgorithm(nn.Module):
    def forward(self, emissions: Tensor, transitions: Tensor) -> Tensor:
        score = emissions[0]
        for t in range(1, emissions.size(0)):
            score = torch.logsumexp(score.unsqueeze(2) + transitions + emissions[t].unsqueeze(1), dim=1)
        return torch.logsumexp(score, dim=1)


class FocalLoss(nn.Module):
    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        p = torch.sigmoid(logits)
        loss = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        hit = p * targets + (1 - p) * (1 - targets)
        return ((0.25 * targets + 0.75 * (1 - targets)) * loss * (1 - hit) ** 2).mean()


class Distillation(nn.Module):
    def forward(self, student: Tensor, teacher: Tensor, labels: Tensor) -> Tensor:
        soft = F.kl_div(F.log_softmax(student / 2, -1), F.softmax(teacher / 2, -1), reduction="batchmean")
        return 2 * soft + 0.5 * F.cross_entropy(student, labels, label_smoothing=0.1)


class DiceLoss(nn.Module):
    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        p = logits.softmax(1)
        truth = F.one_hot(labels, logits.size(1)).permute(0, 3, 1, 2).float()
        return 1 - ((2 * (p * truth).sum((2, 3)) + 1) / (p.sum((2, 3)) + truth.sum((2, 3)) + 1)).mean()


class RobustRegression(nn.Module):
    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return F.smooth_l1_loss(x, y) + F.mse_loss(x.tanh(), y) + (1 - F.cosine_similarity(x, y, dim=-1)).mean()


class SmallUNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.SiLU())

        self.down, self.middle, self.up, self.head = block(3, 16), block(16, 32), block(48, 16), nn.Conv2d(16, 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skip = self.down(x)
        low = self.middle(F.max_pool2d(skip, 2))
        return self.head(self.up(torch.cat([skip, F.interpolate(low, scale_factor=2.0)], 1)))


def _digits() -> nn.Module:
    features = [nn.Conv2d(1, 16, 5), nn.LeakyReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 5), nn.ELU(), nn.AvgPool2d(2)]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(512, 64), nn.ReLU(), nn.Linear(64, 10), nn.LogSoftmax(1))


def _keywords() -> nn.Module:
    layers: list[nn.Module] = []
    for index, inputs in enumerate((40, 64, 64, 64)):
        layers += [nn.Conv1d(inputs, 64, 3, padding=2**index, dilation=2**index), nn.BatchNorm1d(64), nn.PReLU(64)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(64, 12))


def _upscaler() -> nn.Module:
    body = [nn.Conv2d(3, 32, 5, padding=2), nn.LeakyReLU(0.2), nn.Conv2d(32, 16, 3, padding=1, padding_mode="reflect")]
    return nn.Sequential(*body, nn.InstanceNorm2d(16), nn.ReLU(), nn.ConvTranspose2d(16, 3, 4, 2, 1), nn.Tanh())


R = torch.randn


def _other(timed: int, size: int | None) -> int:
    return timed if size is None else timed + 3


VARIANTS = {
    "gru_loop": Workload("recurrence", GatedRecurrence, lambda n=100: (R(n, 2, 96),), False, ("onnxruntime",)),
    "attention_loop": Workload("recurrence", AttendingDecoder, lambda n=50: (R(2, n, 64),), False, ("onnxruntime",)),
    "selective_scan": Workload(
        "recurrence", SelectiveScan, lambda n=100: (R(n, 128), R(n, 128), R(n, 16), R(n, 16), R(128, 16)), False
    ),
    "forward_algorithm": Workload("recurrence", ForwardAlgorithm, lambda n=100: (R(n, 8, 17), R(17, 17)), False),
    "focal_loss": Workload("loss", FocalLoss, lambda n=8000: (R(n, 80), (R(n, 80) > 2).float())),
    "distillation": Workload("loss", Distillation, lambda n=512: (R(n, 1000), R(n, 1000), torch.randint(1000, (n,)))),
    "dice_loss": Workload("loss", DiceLoss, lambda n=128: (R(4, 8, n, n), torch.randint(8, (4, n, n)))),
    "regression": Workload("loss", RobustRegression, lambda n=1024: (R(n, 512), R(n, 512))),
    "small_unet": Workload("convolution", SmallUNet, lambda n=None: (R(1, 3, 2 * _other(48, n), 96),)),
    "digits": Workload("convolution", _digits, lambda n=None: (R(_other(4, n), 1, 28, 28),)),
    "keywords": Workload("convolution", _keywords, lambda n=100: (R(1, 40, n),)),
    "upscaler": Workload("convolution", _upscaler, lambda n=64: (R(1, 3, n, n),)),
}

if __name__ == "__main__":
    sys.exit(compare.main(VARIANTS))
