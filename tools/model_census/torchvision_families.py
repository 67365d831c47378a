"""Every source file of torchvision.models that registers a float model is a family."""

from __future__ import annotations

import collections
import functools
from typing import Any
from unittest import mock

import torch
from harness import Call
from torch import nn
from torchvision import models

from .subjects import Family, Subject, first_fit, pictures, prepare

FRAMES = 8
SIDES = {"video": (64,), "optical_flow": (128,), "detection": (64,)}
OTHER_SIDES = (64, 96, 224)

# Few boxes, and no threshold that random weights could fail to reach. A detector ignores the others' options.
DETECTOR = {
    "min_size": 64,
    "max_size": 96,
    "rpn_pre_nms_top_n_test": 20,
    "rpn_post_nms_top_n_test": 8,
    "rpn_score_thresh": 0.0,
    "box_score_thresh": 0.0,
    "box_detections_per_img": 4,
    "score_thresh": 0.0,
    "topk_candidates": 20,
    "detections_per_img": 4,
}


def _family(member: str) -> str:
    return models.get_model_builder(member).__module__.removeprefix("torchvision.models.")


def _size(member: str) -> tuple[float, str]:
    return min((w.meta["num_params"] for w in models.get_model_weights(member)), default=float("inf")), member


def _inputs(task: str, side: int, batch: int, resized: bool) -> Call:
    height, width = (side + 32, side + 16) if resized else (side, side)
    if task == "detection":
        return Call([pictures(1, height + 8 * i, width)[0] for i in range(batch)])
    if task == "video":
        return Call(torch.stack([pictures(batch, height, width) for _ in range(FRAMES)], dim=2))
    if task == "optical_flow":
        return Call(pictures(batch, height, width), pictures(batch, height, width), num_flow_updates=2 + resized)
    return Call(pictures(batch, height, width))


def _construct(member: str, side: int) -> nn.Module:
    family = _family(member)
    task = family.partition(".")[0]
    options: dict[str, Any] = {} if task == "optical_flow" else {"num_classes": 10}
    if task in ("detection", "segmentation"):
        options |= {"weights_backbone": None, **(DETECTOR if task == "detection" else {})}
    if family.startswith("detection.ssd"):  # these resize every picture to a size of their own
        del options["min_size"], options["max_size"]
    if family == "vision_transformer":
        options["image_size"] = side

    # The builder of this one fixes the size of a clip, at which one call takes many seconds.
    def small_mvit(mvit: Any = models.video.MViT, **arguments: Any) -> nn.Module:
        return mvit(**arguments | {"spatial_size": (side, side), "temporal_size": FRAMES})

    with mock.patch.object(models.video.mvit, "MViT", small_mvit):
        model = models.get_model(member, weights=None, **options)
    if family == "video.s3d":  # its last pooling is as large as a full-size clip's features
        model.avgpool = nn.AvgPool3d((1, 2, 2), stride=1)
    return model


def _build(member: str) -> Subject:
    task = _family(member).partition(".")[0]

    def attempt(side: int) -> Subject:
        return prepare(_construct(member, side), functools.partial(_inputs, task, side), second_batch=1)

    return first_fit([functools.partial(attempt, side) for side in SIDES.get(task, OTHER_SIDES)])


def families() -> list[Family]:
    members = collections.defaultdict(list)
    for member in models.list_models(exclude="quantized_*"):
        members[_family(member)].append(member)
    return [Family(name, functools.partial(min, names, key=_size), _build) for name, names in members.items()]
