"""Random generators."""

from __future__ import annotations

from typing import Any

import torch

from ..frontend.model import types as t
from ..frontend.model.registry import register, replaces
from .primitives import operator

default_generator = operator("random::default_generator", t.GENERATOR, may_raise=True)
_make = operator("random::make_generator", t.GENERATOR, may_raise=True)
_set_state, _seed = operator("random::set_state", may_raise=True), operator("random::seed", may_raise=True)
_seed_all = operator("ts::manual_seed", may_raise=True)

register((torch.Generator.get_state,), operator("random::state", t.TENSOR, may_raise=True))


@replaces(torch.Generator)
def make(device: Any = "cpu") -> Any:
    return _make(torch.device(device))


@replaces(torch.Generator.set_state)
def set_state(generator: Any, new_state: torch.Tensor) -> Any:
    _set_state(generator, new_state)
    return generator


@replaces(torch.Generator.manual_seed)
def seed_one(generator: Any, seed: int) -> Any:
    _seed(generator, seed)
    return generator


@replaces(torch.manual_seed)
def seed_all(seed: Any) -> Any:
    _seed_all(int(seed))
    return torch.default_generator
