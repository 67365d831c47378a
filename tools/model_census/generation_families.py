"""Every model type of transformers that continues or translates a text is a family, sampled through `generate()`."""

from __future__ import annotations

import functools
from typing import Any

import torch
import transformers
import transformers.generation.utils  # once, before the forks
from harness import Call
from torch import Tensor, nn
from transformers.models.auto import modeling_auto as auto

from .subjects import Family, Subject, parameter_limit, prepare
from .transformers_families import PARAMETER_LIMIT, VOCABULARY, shrink

HEADS = {**auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, **auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES}
SAMPLING = {"do_sample": True, "temperature": 0.8, "top_k": 20, "top_p": 0.9, "repetition_penalty": 1.2}


class Sampler(nn.Module):
    """It gives the logits too, since small errors would seldom change a token."""

    def __init__(self, net: Any) -> None:
        super().__init__()
        self.net = net

    def forward(self, input_ids: Tensor, attention_mask: Tensor, max_new_tokens: int) -> tuple[Tensor, Tensor]:
        found = self.net.generate(
            input_ids=input_ids,
            attention_mask=attention_mask,
            max_new_tokens=max_new_tokens,
            return_dict_in_generate=True,
            output_logits=True,
            **SAMPLING,
        )
        return found.sequences, torch.stack(found.logits)


def _inputs(batch: int, resized: bool) -> Call:
    length = 11 if resized else 6
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[-1, :2] = 0
    return Call(torch.randint(4, VOCABULARY - 16, (batch, length)), mask, 7 if resized else 4)


def _build(member: str) -> Subject:
    model_class = getattr(transformers, member)
    config = model_class.config_class.from_dict(shrink(model_class.config_class().to_dict()))
    with parameter_limit(PARAMETER_LIMIT):
        net = model_class(config)
    return prepare(Sampler(net), _inputs)


def families() -> list[Family]:
    transformers.logging.set_verbosity_error()
    return [Family(name, functools.partial(HEADS.__getitem__, name), _build) for name in HEADS]
