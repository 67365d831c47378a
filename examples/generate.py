"""Greedy decoding with a pretrained language model. The loop and its key-value cache are in the one saved file."""

import tempfile
from pathlib import Path

import torch
from native import run_natively
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

import torchscribe

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = ["What is the capital of France?", "Explain to a child, in a few sentences, why the sky is blue by day."]
MAX_NEW_TOKENS = 16


class Greedy(nn.Module):
    def __init__(self, decoder: nn.Module, end_token: int) -> None:
        super().__init__()
        self.decoder, self.end_token = decoder, end_token

    @torch.no_grad()
    def forward(self, prompt: Tensor, max_new_tokens: int) -> Tensor:
        """Continues one prompt, of shape (1, length), and returns the new tokens."""
        tokens, step, cache = prompt, prompt, None
        for _ in range(max_new_tokens):
            out = self.decoder(input_ids=step, past_key_values=cache, use_cache=True)
            step, cache = out.logits[:, -1:].argmax(-1), out.past_key_values
            tokens = torch.cat([tokens, step], dim=1)
            if step.item() == self.end_token:
                break
        return tokens[0, prompt.shape[1] :]


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    model = Greedy(AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32), tokenizer.eos_token_id).eval()

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "greedy.scribe")
        torchscribe.save(torchscribe.script(model), path)
        for question in QUESTIONS:
            chat = [{"role": "user", "content": question}]
            text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
            prompt = tokenizer(text, return_tensors="pt").input_ids
            tokens = run_natively(path, prompt=prompt, max_new_tokens=torch.tensor(MAX_NEW_TOKENS))["output"]
            torch.testing.assert_close(tokens, model(prompt, MAX_NEW_TOKENS))
            print(f"{question}\n  {prompt.shape[1]} tokens in, {len(tokens)} out: {tokenizer.decode(tokens)}")
    print("torchscribe-run agrees with eager.")


if __name__ == "__main__":
    main()
