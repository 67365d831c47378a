"""Decoding with a library's own cache class, beyond the loops of the conformance zoo."""

import pytest
import torch
from assembly import reloaded
from torch import nn

import torchscribe as ts

transformers = pytest.importorskip("transformers")


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        tokens = {"vocab_size": 40, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
        config = transformers.GPT2Config(**tokens, n_embd=32, n_layer=2, n_head=4, initializer_range=0.3)
        self.net = transformers.GPT2LMHeadModel(config)
        self.eval()

    def forward(self, ids, cache=None):
        return self.net(input_ids=ids, past_key_values=cache, use_cache=True)


class Generating(Decoder):
    def forward(self, ids):
        return self.net.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=6, do_sample=False)


@torch.no_grad()
def test_cache_is_returned_and_passed_back_in():
    model = Decoder()
    example = torch.tensor([[5, 6, 7]])
    start = reloaded(ts.script(model, example_inputs=(example,)))
    step = reloaded(ts.script(model, example_inputs=(example[:, :1], model(example).past_key_values)))
    prompt = torch.randint(3, 40, (2, 5))
    ours, theirs = start(prompt), model(prompt)
    for _ in range(3):
        token = theirs.logits[:, -1:].argmax(-1)
        ours, theirs = step(token, ours.past_key_values), model(token, theirs.past_key_values)
        torch.testing.assert_close(ours.logits, theirs.logits, rtol=1e-4, atol=1e-4)
    assert type(ours) is type(theirs)
    assert ours.past_key_values.get_seq_length() == 8


def test_the_librarys_own_generate():
    model = Generating()
    program = reloaded(ts.script(model))
    for shape in ((2, 5), (1, 9)):
        prompt = torch.randint(3, 40, shape)
        assert torch.equal(program(prompt), model(prompt))


class Collecting:
    def __init__(self):
        self.seen = []

    @ts.ignore
    def put(self, value: torch.Tensor) -> None:
        self.seen.append(value.tolist())

    @ts.ignore
    def end(self) -> None:
        self.seen.append(None)


class Spelling:
    def decode(self, ids):
        return "".join([chr(97 + one) if one % 4 else " " for one in ids])


@pytest.mark.parametrize("is_in_python", [False, True])
def test_generate_with_a_streamer(capsys, is_in_python):
    outside = Collecting()

    class Streaming(Decoder):
        def forward(self, ids):
            streamer = outside if is_in_python else transformers.TextStreamer(Spelling())
            return self.net.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=6, streamer=streamer)

    model, ids, outputs = Streaming(), torch.tensor([[5, 6, 7]]), []
    for target in (ts.script(model), model):
        outside.seen = []
        target(ids)
        outputs.append(outside.seen if is_in_python else capsys.readouterr().out)
    assert outputs[0] == outputs[1] and len(outputs[0]) > 4
