"""Greedy decoding: a hand-written loop around an unmodified transformers model and its own cache.

The weights, prompts and end tokens are such that some calls stop early and some reach the limit.
"""

import torch
import transformers as hf
from harness import model
from torch import nn

TOKENS = {"vocab_size": 40, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
LAYERS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}


class Greedy(nn.Module):
    def __init__(self, decoder, end_token):
        super().__init__()
        self.decoder, self.end_token = decoder, end_token

    @torch.no_grad()
    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor, max_new_tokens: int):
        tokens, step_ids, cache = input_ids, input_ids, None
        done = torch.zeros(input_ids.shape[0], dtype=torch.bool)
        while tokens.shape[1] < input_ids.shape[1] + max_new_tokens:
            out = self.decoder(input_ids=step_ids, attention_mask=attention_mask, past_key_values=cache, use_cache=True)
            cache = out.past_key_values
            step_ids = out.logits[:, -1].argmax(-1).masked_fill(done, self.end_token)[:, None]
            tokens = torch.cat([tokens, step_ids], dim=1)
            attention_mask = torch.cat([attention_mask, torch.ones_like(step_ids)], dim=1)
            done = done | (step_ids[:, 0] == self.end_token)
            if done.all():
                break
        return tokens


def lively(net):
    """Redraws the weights at a scale where attention, masks and biases all show in the result."""
    with torch.no_grad():
        for parameter in net.parameters():
            if parameter.dim() > 1:
                parameter.normal_(std=parameter[0].numel() ** -0.5)
            else:
                parameter.add_(torch.randn_like(parameter) * 0.1)
    return net.eval()


def prompts():
    calls = []
    for batch, length, padded, limit in [(2, 6, True, 12), (3, 9, False, 5), (1, 4, False, 20)]:
        ids, mask = torch.randint(3, 40, (batch, length)), torch.ones(batch, length, dtype=torch.long)
        if padded:
            ids[-1, :2] = mask[-1, :2] = 0
        calls.append((ids, mask, limit))
    return calls


def declare(name, loop, model_class, end_token, **config):
    def build():
        config_object = model_class.config_class(**TOKENS, **config, tie_word_embeddings=False)
        return lively(loop(model_class(config_object), end_token))

    model(name, build, prompts)


declare("gpt2_greedy", Greedy, hf.GPT2LMHeadModel, 36, n_embd=32, n_layer=2, n_head=4)
declare("llama_greedy", Greedy, hf.LlamaForCausalLM, 39, **LAYERS, num_key_value_heads=2)
