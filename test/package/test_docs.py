"""The guide and the worked example run and show what really happens, and every link leads somewhere."""

import re

import doc_snippets
import pytest
import torch
from safetensors.torch import load_file

import torchscribe as ts

PAGES = [*doc_snippets.DOCS.rglob("*.md"), *doc_snippets.DOCS.parent.glob("*.md")]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_guide(tmp_path, capsys):
    names = doc_snippets.run_python("guide.md", tmp_path)
    assert "return x + random.random()" in capsys.readouterr().out
    for snippet in doc_snippets.snippets("guide.md", "sh"):
        doc_snippets.run_shell(snippet, tmp_path)
    (result,) = load_file(tmp_path / "out.safetensors").values()
    torch.testing.assert_close(result, names["model"](names["x"]), rtol=1e-4, atol=1e-5)


def test_snippet_on_gradients(tmp_path):
    names = doc_snippets.run_python("internals/gradients.md", tmp_path, torch=torch, ts=ts)
    assert names["result"].shape == (9, 3)


def test_worked_example_shows_what_is_printed(tmp_path, capsys):
    page = "internals/worked-example.md"
    doc_snippets.run_python(page, tmp_path)
    printed = capsys.readouterr().out
    for shown in doc_snippets.snippets(page, "text") + doc_snippets.snippets(page, "c"):
        assert shown in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], path
