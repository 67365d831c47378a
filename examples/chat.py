"""From a question to a streamed answer with no Python. One file holds the chat template, the tokenizer and the loop.

Compiling it takes a few minutes.
"""

import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import regex
import torch
from huggingface_hub import hf_hub_download
from native import RUNNER
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer, ClvpTokenizer

import torchscribe

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = ["What is the capital of France?", "Explain to a child of 10, in a few sentences, why the sky is blue."]
MAX_NEW_TOKENS = 16


class BytePairs(ClvpTokenizer):
    """transformers' one byte-level BPE in Python, without its rewriting of text for speech."""

    normalizer = str


def python_tokenizer() -> BytePairs:
    usual = AutoTokenizer.from_pretrained(NAME)
    files = hf_hub_download(NAME, "vocab.json"), hf_hub_download(NAME, "merges.txt")
    tokenizer = BytePairs(*files, **usual.special_tokens_map, chat_template=usual.chat_template)
    # This model takes each digit alone.
    tokenizer.pat = regex.compile(r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|\s+(?![^\s\p{N}])|\s+")
    return tokenizer


class Chat(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.decoder = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
        self.tokenizer = python_tokenizer()

    def forward(self, question: str, max_new_tokens: int = 256) -> Iterator[str]:
        chat = [{"role": "user", "content": question}]
        prompt = self.tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        return self.answer(torch.tensor([self.tokenizer.encode(prompt)]), max_new_tokens)

    @torch.no_grad()
    def answer(self, step: Tensor, max_new_tokens: int) -> Iterator[str]:
        cache, unsaid = None, []
        for _ in range(max_new_tokens):
            out = self.decoder(input_ids=step, past_key_values=cache, use_cache=True, logits_to_keep=1)
            step, cache = out.logits.argmax(-1), out.past_key_values
            if int(step) == self.tokenizer.eos_token_id:
                break
            unsaid.append(int(step))
            text = self.tokenizer.decode(unsaid)
            if text.endswith("\ufffd"):  # a character may take several tokens
                text = ""
            else:
                unsaid.clear()
            yield text


def main() -> None:
    model, answers = Chat().eval(), {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "chat.scribe")
        torchscribe.save(torchscribe.script(model), path)
        for question in QUESTIONS:
            inputs = ["--text", f"question={question}", "--input", f"max_new_tokens={MAX_NEW_TOKENS}"]
            answers[question] = subprocess.check_output([RUNNER, path, *inputs, "--raw"], text=True)

    model.tokenizer = AutoTokenizer.from_pretrained(NAME)
    for question, answer in answers.items():
        expected = list(model(question, MAX_NEW_TOKENS))
        assert answer == "".join(expected), (answer, expected)
        print(f"{question}\n  {len(expected)} pieces: {answer}")
    print("torchscribe-run agrees with eager.")


if __name__ == "__main__":
    main()
