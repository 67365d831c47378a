"""Every model and every scheduler of diffusers is a family. Nothing here names one."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import diffusers
import diffusers.models.modeling_utils  # once, before the forks
import torch
from harness import Call
from torch import Tensor, nn

from .subjects import Family, Subject, Unfit, first_fit, parameter_limit, prepare

PARAMETER_LIMIT = 20_000_000
TEXT = r"cross_attention_dim|joint_attention_dim|caption_channels|text_(embed_)?dim|cap_feat_dim|context_in_dim"
# An int among a constructor's defaults is capped by the first pattern that its name matches.
CAPS = {
    r"\w*num_\w*(layers|blocks)\w*|n_\w*layers|layers_per_block|depth\w*": 1,
    r"num_(attention_|kv_|key_value_)?heads": 2,
    rf"{TEXT}|pooled_projection_dim|ffn_dim|base_dim|decoder_base_dim": 32,
    r"sample_(size|height|width)": 16,
}
# The layouts that the main input is tried in: batch, channels, frames, side and length.
LAYOUTS = ("bcss", "bcfss", "bfcss", "blc", "bcl")
CONDITIONS = ("timestep", "encoder_hidden_states")  # passed even if they have a default
EXTRAS = ("pooled_projections", "img_ids", "txt_ids", "class_labels", "encoder_attention_mask", "guidance")


class Denoiser(nn.Module):
    """A whole sampling loop, with as many steps as the caller asks for."""

    def __init__(self, scheduler: Any) -> None:
        super().__init__()
        self.scheduler, self.net = scheduler, nn.Conv2d(3, 3, 3, padding=1)

    def forward(self, x: Tensor, steps: int) -> Tensor:
        self.scheduler.set_timesteps(steps)
        for time in self.scheduler.timesteps:
            is_scaled = hasattr(self.scheduler, "scale_model_input")
            noise = self.net(self.scheduler.scale_model_input(x, time) if is_scaled else x).tanh()
            x = self.scheduler.step(noise, time, x).prev_sample
        return x


def _noise(batch: int, resized: bool) -> Call:
    side = 12 if resized else 8
    return Call(torch.randn(batch, 3, side, side), 7 if resized else 5)


def _defaults(cls: Any) -> dict[str, Any]:
    return {name: one.default for name, one in inspect.signature(cls.__init__).parameters.items() if name != "self"}


def _shrunk(cls: Any, keeps_heads: bool) -> dict[str, Any]:
    def small(name: str, value: Any) -> Any:
        if name.endswith("block_out_channels") and isinstance(value, (tuple, list)):
            return [32] * len(value)
        if type(value) is not int or (keeps_heads and name.endswith("heads")):
            return value
        return min(value, next((cap for pattern, cap in CAPS.items() if re.fullmatch(pattern, name)), value))

    return {name: small(name, value) for name, value in _defaults(cls).items() if value is not inspect.Parameter.empty}


def _inputs(config: Any, names: list[str], layout: str, batch: int, resized: bool) -> Call:
    def setting(pattern: str, default: int) -> int:
        return next((v for name, v in config.items() if re.fullmatch(pattern, name) and type(v) is int), default)

    side, words = 32 if resized else 16, 7 if resized else 5
    sizes = {"b": batch, "c": setting("in_channels|input_channels", 3), "f": 5, "s": side, "l": 4 * side}
    makers: dict[str, Callable[[], Tensor]] = {
        names[0]: lambda: torch.randn([sizes[letter] for letter in layout]),
        # Some models multiply these by 1,000, and the sine of a far larger number would show only its rounding.
        **dict.fromkeys(("timestep", "guidance"), lambda: torch.rand(batch)),
        "class_labels": lambda: torch.randint(500, (batch,)),
        "encoder_hidden_states": lambda: torch.randn(batch, words, setting(TEXT, 32)),
        "encoder_attention_mask": lambda: torch.ones(batch, words),
        "pooled_projections": lambda: torch.randn(batch, setting("pooled_projection_dim", 32)),
        "img_ids": lambda: torch.randint(8, (sizes["l"], 3)).float(),
        "txt_ids": lambda: torch.zeros(words, 3),
        "controlnet_cond": lambda: torch.randn(batch, 3, 8 * side, 8 * side),
    }
    if unknown := [name for name in names if name not in makers]:
        raise Unfit(f"there is no generic `{unknown[0]}`")
    return Call(**{name: makers[name]() for name in names})


def _build(member: str) -> Subject:
    cls = getattr(diffusers, member)
    if not issubclass(cls, nn.Module):
        return prepare(Denoiser(cls()), _noise)
    _, main, *others = inspect.signature(cls.forward).parameters.values()

    @functools.cache
    def model(keeps_heads: bool) -> Any:
        with parameter_limit(PARAMETER_LIMIT):
            return cls(**_shrunk(cls, keeps_heads))

    def attempt(keeps_heads: bool, extras: tuple[str, ...], layout: str) -> Subject:
        named = [one for one in others if one.kind is one.POSITIONAL_OR_KEYWORD]
        names = [main.name, *(one.name for one in named if one.default is one.empty or one.name in extras)]
        return prepare(model(keeps_heads), functools.partial(_inputs, model(keeps_heads).config, names, layout))

    groups = dict.fromkeys(
        tuple(one.name for one in others if one.name in group)
        for group in (CONDITIONS, CONDITIONS + EXTRAS[:3], CONDITIONS + EXTRAS)
    )
    choices = [(keeps, extras, layout) for keeps in (False, True) for extras in groups for layout in LAYOUTS]
    return first_fit([functools.partial(attempt, *choice) for choice in choices])


def families() -> list[Family]:
    diffusers.logging.set_verbosity_error()
    tables = (diffusers._import_structure[part] for part in ("models", "schedulers"))
    classes = {name: getattr(diffusers, name) for table in tables for name in table}
    bases = (diffusers.ModelMixin, diffusers.SchedulerMixin)
    names = [name for name, cls in classes.items() if isinstance(cls, type) and issubclass(cls, bases)]
    return [Family(name, functools.partial(str, name), _build) for name in names]
