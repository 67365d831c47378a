"""From sentences to embeddings with no Python. The tokenizer is compiled with the model."""

import json
import subprocess
import tempfile
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from native import RUNNER
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer
from transformers.models.bert.tokenization_bert_legacy import BertTokenizerLegacy

import torchscribe

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["A cat sleeps.", "The kitten is taking a long nap in the café's sun.", "Interest rates rose again."]


class Embedder(nn.Module):
    """Averages the encoder's states over the real tokens, and scales the result to length 1."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(NAME)
        self.tokenizer = BertTokenizerLegacy(hf_hub_download(NAME, "vocab.txt"))  # in Python, so it has source

    def forward(self, sentences: list[str]) -> Tensor:
        batch = self.tokenizer(sentences, padding=True, truncation=True, max_length=256, return_tensors="pt")
        states = self.encoder(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"]).last_hidden_state
        weights = batch["attention_mask"].unsqueeze(-1).to(states.dtype)
        return nn.functional.normalize((states * weights).sum(1) / weights.sum(1), dim=-1)


def main() -> None:
    model = Embedder().eval()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "embedder.scribe")
        torchscribe.save(torchscribe.script(model), path)
        printed = subprocess.check_output([RUNNER, path, "--input", f"sentences={json.dumps(SENTENCES)}"])
    embeddings = torch.tensor(json.loads(printed))

    model.tokenizer = AutoTokenizer.from_pretrained(NAME)
    with torch.no_grad():
        torch.testing.assert_close(embeddings, model(SENTENCES))
    print("tokens  similarity to the first")
    for sentence, similarity in zip(SENTENCES, embeddings @ embeddings[0]):
        print(f"{len(model.tokenizer.encode(sentence)):6}  {similarity:5.2f}  {sentence}")
    print("torchscribe-run agrees with eager.")


if __name__ == "__main__":
    main()
