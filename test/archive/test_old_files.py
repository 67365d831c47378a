"""Files that earlier versions saved. Every later version has to load them, so they are added to and never replaced."""

import json
import re
from pathlib import Path

import pytest
import torch
from archive.old_files.steps import outcome
from safetensors import safe_open

import torchscribe

FOLDER = Path(__file__).with_name("old_files")
FILES = sorted(FOLDER.glob("*.scribe"))

# The vocabulary of docs/file-format.md and docs/internals/ir.md.
FIELDS = """methods name function parameters passing default modules class children attributes role slot baked slots
    value constant classes module qualname mro fields storages entry device tensors storage dtype sizes strides offset
    conj neg shares_version_with layout indices values coalesced compressed_indices requires_grad grad_dtype kind real
    imag start stop step index items same_as types version key_orders customs snapshot missing_attributes frozen"""
WORDS = {
    "kind": "float complex dtype layout memory_format device ellipsis slice Tensor class symbol tuple list dict set"
    " object",
    "passing": "positional_only positional keyword_only",
    "role": "parameter buffer transient_buffer attribute training",
    "layout": "sparse_coo sparse_csr sparse_csc sparse_bsr sparse_bsc",
}
IR = """jump branch return raise unreachable unwind from class( symbol( slice( complex( device( Ellipsis state::get
    state::set aten::set_grad_enabled mode::enter_inference mode::enter_autocast mode::enter_record_function
    mode::swap_attention_backends random::make_generator ts::manual_seed py::caught py::print ts::call ts::closure
    autograd::grad autograd::backward autograd::register_hook autograd::attach autograd::checkpoint ts::poll
    mode::setting mode::enter_device mode::exit_device lock::acquire lock::release warnings::warn warnings::filter
    warnings::enter_scope warnings::exit_scope logging::is_enabled logging::log tensor::widen ts::as_buffer
    ts::would_register"""


def metadata(key):
    texts = []
    for path in FILES:
        with safe_open(path, "pt") as file:
            texts.append(file.metadata()[f"torchscribe.{key}"])
    return texts


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_old_file_does_what_eager_did(path):
    program = torchscribe.load(path)
    for expected in json.loads(path.with_suffix(".json").read_text()):
        assert outcome(expected["step"], program) == expected["gives"], expected["step"]


def test_old_file_keeps_its_extra_files_baked_names_and_lines():
    extra = {}
    program = torchscribe.load(FOLDER / "modules.scribe", extra_files=extra)
    assert extra == {"notes/é.txt": b"text", "blob": b"\0\xff", "empty": b""}
    with pytest.raises(AttributeError, match="baked"):
        program.first.width = 3
    with pytest.raises(RuntimeError) as caught:
        program(program.first.weight)
    assert re.search(r"programs\.py.*self\.again.*programs\.py.*self\.total \+=", caught.value.__notes__[0], re.S)


def test_old_file_tells_its_types_to_a_program_around_it():
    class Around(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = torchscribe.load(FOLDER / "types.scribe")

        def forward(self, x):
            pair, counts = self.inner(x)
            return pair.first * pair.second + counts["sizes"]

    assert torchscribe.script(Around())(torch.ones(2)).tolist() == [8, 10]


def test_the_files_cover_the_format():
    pairs = []
    for text in metadata("program"):
        json.loads(text, object_pairs_hook=pairs.extend)
    assert set(FIELDS.split()) - {field for field, _ in pairs} == set()
    for field, words in WORDS.items():
        assert set(words.split()) - {word for name, word in pairs if name == field and isinstance(word, str)} == set()
    assert {("constant", True), ("constant", False), ("coalesced", True), ("grad_dtype", None)} <= {
        pair for pair in pairs if not isinstance(pair[1], list)
    }
    graphs = "".join(metadata("ir"))
    assert [word for word in IR.split() if word not in graphs] == []


def test_the_files_hold_no_folder_of_the_machine_that_saved_them():
    files = set(re.findall(r'^#\d+ = \("([^"]*)"', "".join(metadata("ir")), re.M))
    assert "programs.py" in files and not [name for name in files if "/" in name]
