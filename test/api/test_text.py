"""Names, strings and paths from users stay text: in the IR, in generated code and in the file."""

import enum
import os
from collections import OrderedDict

import pytest
import safetensors.torch
import torch
from assembly import reloaded, saved
from torch import nn

import torchscribe as ts

X = torch.arange(4.0)
TEXTS = ['a"b', "a\\", "a\nb\r", "a\0b", "*/ #error /* ??/", "%s%n {0} $x #1", "é模😀\u2028", "__metadata__"]
NOT_UTF_8 = os.fsdecode(b"caf\xe9")


def named(text):
    """A module that has `text` wherever a program keeps a name or a string."""
    Choice = enum.Enum("Choice", {f"a {text}": text})

    class Named(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer(text, X + 1)
            self.add_module(f"{text} layer", nn.Linear(4, 4))
            setattr(self, f"{text} log", text)

        def forward(self, x, label: str = text, **keywords):
            setattr(self, f"{text} log", getattr(self, f"{text} log") + label)
            with torch.autograd.profiler.record_function(text):
                y = (getattr(self, f"{text} layer")(x).relu() * getattr(self, text) + keywords[text]).tanh()
            if x.sum() < 0:
                raise KeyError(text)
            return {text: y}, getattr(self, f"{text} log"), Choice(text)

    Named.__name__ = text.replace("\0", "").encode(errors="replace").decode()
    return Named()


@pytest.mark.parametrize("text", TEXTS, ids=ascii)
def test_names_and_strings_survive_the_file(text):
    model = named(text)
    program = ts.script(model, (X,), {text: X})
    assert len(safetensors.torch.load(saved(program, extra_files={text: text}))) == 4

    loaded = reloaded(program)
    assert list(loaded.state_dict()) == list(model.state_dict())
    (tensors, log, choice), expected = loaded(X, **{text: X}), model(X, **{text: X})
    torch.testing.assert_close(tensors, expected[0])
    assert (log, choice.name, choice.value) == (text * 2, f"a {text}", text)
    with pytest.raises(KeyError) as caught:
        loaded(-X, **{text: X})
    assert caught.value.args == (text,)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_generated_code_holds_no_text_of_the_user(target):
    def sources(text):
        class Scale(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer(text, X + 1)

            def forward(self, größe):
                return (größe * getattr(self, text) + 1).tanh()  # */ größe

        Scale.__name__ = Scale.__qualname__ = text
        return ts.kernels(ts.script(Scale()), (X,), target)

    plain = sources("plain")
    assert plain and all(source.isascii() for source in plain)
    assert sources('*/ "\n#error é') == plain


@pytest.mark.parametrize("name", ["a b; $(c) 'd'\n.scribe", "-模型", NOT_UTF_8], ids=ascii)
def test_any_path_can_be_saved_to_and_is_named_in_errors(tmp_path, name):
    path = tmp_path / name
    with pytest.raises(ts.ArchiveError, match="No such file") as caught:
        ts.load(path)
    assert name.removesuffix(NOT_UTF_8[-1]) in str(caught.value)
    ts.save(ts.script(lambda x: x + 1), path)
    assert os.listdir(tmp_path) == [name]
    assert ts.load(path)(X).equal(X + 1)


def test_a_string_that_is_not_unicode_is_refused():
    with pytest.raises(ts.CompileError, match=r"lone surrogate.*\n.*lambda x: \(x, NOT_UTF_8\)"):
        ts.script(lambda x: (x, NOT_UTF_8))
    with pytest.raises(ts.CompileError, match=r"'caf\\udce9' holds a lone surrogate"):
        ts.script(nn.Sequential(OrderedDict({NOT_UTF_8: nn.Identity()})))
    assert ts.script(lambda x: x * len(NOT_UTF_8))(X).equal(X * 4)
