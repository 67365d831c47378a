"""Sentence embeddings from a pretrained transformers model, computed for a padded batch with no Python."""

import tempfile
from pathlib import Path

import torch
from native import run_natively
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

import torchscribe

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["A cat sleeps.", "The kitten is taking a long nap in the afternoon sun.", "Interest rates rose again."]


class Embedder(nn.Module):
    """Averages the encoder's states over the real tokens, and scales the result to length 1."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        states = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        weights = attention_mask.unsqueeze(-1).to(states.dtype)
        return nn.functional.normalize((states * weights).sum(1) / weights.sum(1), dim=-1)


def main() -> None:
    model = Embedder(AutoModel.from_pretrained(NAME)).eval()
    batch = AutoTokenizer.from_pretrained(NAME)(SENTENCES, padding=True, return_tensors="pt")
    inputs = {"input_ids": batch.input_ids, "attention_mask": batch.attention_mask}

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "embedder.scribe")
        torchscribe.save(torchscribe.script(model), path)
        embeddings = run_natively(path, **inputs)["output"]

    with torch.no_grad():
        torch.testing.assert_close(embeddings, model(**inputs))
    print("tokens  similarity to the first")
    for sentence, mask, similarity in zip(SENTENCES, batch.attention_mask, embeddings @ embeddings[0]):
        print(f"{mask.sum():6}  {similarity:5.2f}  {sentence}")
    print("torchscribe-run agrees with eager.")


if __name__ == "__main__":
    main()
