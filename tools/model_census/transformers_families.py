"""Every model type that transformers' AutoModel knows is a family. Nothing here names one."""

from __future__ import annotations

import functools
import inspect
import re
from typing import Any

import torch
import transformers
import transformers.modeling_layers  # what every model imports: once, before the forks
import transformers.modeling_utils
from harness import Call
from transformers.models.auto import modeling_auto as auto

from .subjects import Family, Subject, first_fit, parameter_limit, pictures, prepare

PARAMETER_LIMIT = 10_000_000
VOCABULARY, DEPTH, SIDE = 128, 2, 64

# The class that stands for a model type comes from the first of these that has one.
HEADS = (
    auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES,
    auto.MODEL_MAPPING_NAMES,
)

LAYERS = r"(num|n)_(\w+_)?layers?|(en|de)coder_layers|depth"
# An int in a configuration is capped by the first pattern that its name matches.
CAPS = {
    r"\w*vocab_size\w*": VOCABULARY,
    LAYERS: DEPTH,
    r"\w*(key_value|kv)_heads": 2,
    r"(qk_\w+|v)_head_dim|\w*head_(dim|size)|d_kv|d_head|rotary_dim|kv_channels": 16,
    r"\w*heads?": 4,
    r"\w*(intermediate_size|ffn_dim|ffn_hidden_size|mlp_dim)\w*|d_ff|d_inner|n_inner|dff": 96,
    r"\w*(hidden_size|hidden_dim|embed_dim|embedding_size|embedding_dim|projection_dim)|d_model|n_embd|dim": 64,
    r"\w*_rank": 16,
    r"\w*experts_per_tok\w*|moe_top_?k|moe_k|top_k_experts": 2,
    r"\w*shared_experts|n_group|topk_group|first_k_dense_replace": 1,
    r"\w*experts": 4,
    r"max_\w*position\w*|n_positions|n_ctx": 128,
    r"sliding_window|attention_window|attention_chunk_size|chunk_size": 8,
    r"num_queries": 8,
    r"image_size": SIDE,
    r"num_frames": 4,
}
DERIVED = ("out_features", "out_indices", "stage_names", "per_layer_config", "qk_head_dim")


def shrink(settings: dict[str, Any]) -> dict[str, Any]:
    """A configuration, as a dict, with its sizes capped."""
    depths = [v for k, v in settings.items() if isinstance(k, str) and re.fullmatch(LAYERS, k) and type(v) is int]

    staged = "depths" in settings  # then lists have one entry a stage, and the width doubles at each

    def small(name: Any, value: Any) -> Any:
        if not isinstance(name, str):
            return value
        if isinstance(value, dict):
            return shrink(value)
        if isinstance(value, (list, tuple)):
            if name == "depths":
                return [min(depth, DEPTH) for depth in value]
            if not staged and len(value) in depths and len(value) > DEPTH:  # one entry a layer: keep two that differ
                return [value[0], next((entry for entry in value if entry != value[0]), value[0])]
        if type(value) is not int:
            return value
        if staged and name != "image_size":
            return 24 if name == "embed_dim" else value
        if name == "num_key_value_heads" and value == settings.get("num_attention_heads"):
            name = "num_attention_heads"
        if re.search(r"token_(id|index)$", name):
            return value if value < VOCABULARY else VOCABULARY - 1 - value % 16
        return min(value, next((cap for pattern, cap in CAPS.items() if re.fullmatch(pattern, name)), value))

    return {name: small(name, value) for name, value in settings.items() if name not in DERIVED}


def _setting(config: Any, name: str, default: Any) -> Any:
    parts = [config, *(getattr(config, part, None) for part in config.sub_configs)]
    return next((value for part in parts if (value := getattr(part, name, None))), default)


def _inputs(config: Any, names: list[str], video: bool, batch: int, resized: bool) -> Call:
    length = 13 if resized else 8
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[-1, -3:] = int(batch != 2)  # only the first call has padding

    def images() -> torch.Tensor:
        size = _setting(config, "image_size", SIDE)
        height, width = (size, size) if isinstance(size, int) else size[-2:]
        shape = (batch, height + 32 * resized, width + 32 * resized, _setting(config, "num_channels", 3))
        if video:
            return torch.stack([pictures(*shape) for _ in range(_setting(config, "num_frames", 4))], dim=1)
        return pictures(*shape)

    def spectra() -> torch.Tensor:
        bins = _setting(config, "num_mel_bins", None) or _setting(config, "feature_projection_input_dim", 80)
        if positions := _setting(config, "max_source_positions", 0):
            return torch.randn(batch, bins, 2 * positions)
        return torch.randn(batch, 8 * length, bins)

    makers = {
        "input_ids": lambda: torch.randint(4, VOCABULARY - 16, (batch, length)),
        "attention_mask": lambda: mask,
        "decoder_input_ids": lambda: torch.randint(4, VOCABULARY - 16, (batch, length - 3)),
        "pixel_values": images,
        "input_values": lambda: torch.randn(batch, 400 * length),
        "input_features": spectra,
    }
    return Call(**{name: makers[name]() for name in names})


def _class_name(family: str) -> str:
    names = next(head[family] for head in HEADS if family in head)
    return names if isinstance(names, str) else names[0]


def _build(member: str) -> Subject:
    model_class = getattr(transformers, member)
    config = model_class.config_class.from_dict(shrink(model_class.config_class().to_dict()))
    accepted = inspect.signature(model_class.forward).parameters
    decoder = ["decoder_input_ids"] if "decoder_input_ids" in accepted else []
    text = ["input_ids", "attention_mask"] if "attention_mask" in accepted else ["input_ids"]

    def attempt(names: list[str], video: bool) -> Subject:
        with parameter_limit(PARAMETER_LIMIT):
            model = model_class(config)
        return prepare(model, functools.partial(_inputs, config, names + decoder, video))

    choices = [
        ([*text, "pixel_values"], False),
        (["pixel_values"], True),
        (["pixel_values"], False),
        (["input_values"], False),
        (["input_features"], False),
        (text, False),
    ]
    return first_fit([functools.partial(attempt, *choice) for choice in choices if set(choice[0]) <= set(accepted)])


def families() -> list[Family]:
    transformers.logging.set_verbosity_error()
    return [Family(name, functools.partial(_class_name, name), _build) for name in auto.MODEL_MAPPING_NAMES]
