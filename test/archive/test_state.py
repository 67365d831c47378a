"""What a saved file keeps of tensors, containers and classes."""

import collections
import dataclasses
import enum
import io
import json
import sys

import pytest
import safetensors.torch
import torch
from assembly import assemble, holder, reloaded, saved

import torchscribe


def header_of(data):
    return json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])


def awkward_tensors():
    grid = torch.arange(24.0).view(2, 3, 4).clone()
    return {
        "odd_bytes": torch.tensor([1, 2, 3], dtype=torch.uint8),
        "window": grid[1, :, 1::2],
        "grid": grid,
        "double": torch.tensor(1.5, dtype=torch.float64),
        "half": torch.randn(3).half(),
        "flags": torch.tensor([True, False]),
        "wide": torch.randn(2, dtype=torch.complex128),
        "conjugate": torch.randn(3, dtype=torch.complex64).conj(),
        "negative": torch.randn(3, dtype=torch.complex64).conj().imag,
        "expanded": torch.randn(1, 3).expand(4, 3),
        "channels_last": torch.randn(2, 3, 2, 2).to(memory_format=torch.channels_last),
        "punned": torch.arange(9, dtype=torch.uint8)[:8].view(torch.int32),
        "empty": torch.zeros(0, 5),
    }


def test_tensors_keep_values_strides_and_bits():
    tensors = awkward_tensors()
    loaded = reloaded(holder("buffer", **tensors)).state_dict(keep_vars=True)
    assert list(loaded) == list(tensors)
    for name, tensor in tensors.items():
        torch.testing.assert_close(loaded[name], tensor, rtol=0, atol=0, check_stride=True)
        for query in ("storage_offset", "is_conj", "is_neg"):
            assert getattr(loaded[name], query)() == getattr(tensor, query)(), name


def test_safetensors_reads_the_weights_by_their_state_dict_names():
    tensors = awkward_tensors()
    entries = safetensors.torch.load(saved(holder("buffer", **tensors), extra_files={"note": "text"}))
    named = {name for name in entries if not name.startswith("__torchscribe__.")}
    assert named == {"odd_bytes", "grid", "double", "half", "flags", "empty"}
    assert all(torch.equal(entries[name], tensors[name]) for name in named)
    assert {entries[name].dtype for name in entries.keys() - named} == {torch.uint8}
    assert len(entries) == len(tensors)  # two tensors share one entry, and the note has one


def test_views_share_memory_and_a_version_counter():
    loaded = reloaded(holder("buffer", **awkward_tensors()))
    version = loaded.grid._version
    loaded.window.fill_(-1)
    assert (loaded.grid == -1).sum() == 6
    assert loaded.grid._version == version + 1


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc], ids=str)
def test_sparse_tensor(layout):
    matrix = torch.eye(3, 4).to_sparse(layout=layout)
    torch.testing.assert_close(reloaded(holder("buffer", matrix=matrix)).matrix, matrix)


@pytest.mark.parametrize("grad_dtype", [torch.float32, torch.float64, None], ids=str)
def test_parameter_keeps_requires_grad_and_grad_dtype(grad_dtype):
    trained = torch.nn.Parameter(torch.ones(2))
    trained.grad_dtype = grad_dtype
    loaded = reloaded(holder("parameter", trained=trained, fixed=torch.nn.Parameter(torch.ones(2), False)))
    assert type(loaded.trained) is torch.nn.Parameter
    assert (loaded.trained.requires_grad, loaded.fixed.requires_grad) == (True, False)
    assert loaded.trained.grad_dtype == grad_dtype


def test_writes_and_resizes_never_reach_the_file(tmp_path):
    path = tmp_path / "model.scribe"
    torchscribe.save(holder("buffer", data=torch.ones(4)), path)
    before = path.read_bytes()
    loaded = torchscribe.load(path)
    loaded.data.add_(1).resize_(5000)
    assert loaded.data[:4].tolist() == [2] * 4
    assert path.read_bytes() == before


def test_loaded_program_can_be_saved_over_its_own_file(tmp_path):
    path = tmp_path / "model.scribe"
    torchscribe.save(holder("buffer", data=torch.arange(5000)), path)
    before, loaded = path.read_bytes(), torchscribe.load(path)
    torchscribe.save(loaded, path)
    assert path.read_bytes() == before
    assert torch.equal(loaded.data, torch.arange(5000))


def test_containers_keep_their_sharing_and_cycles():
    tensor, shared = torch.ones(1), []
    shared.append((shared, tensor))
    first, second, alone = reloaded(holder(first=shared, second={"k": shared}, alone=tensor))()
    assert second["k"] is first is first[0][0]
    assert first[0][1] is alone


def test_map_location():
    program = holder("buffer", data=torch.ones(2, 3).t())
    assert reloaded(program, map_location="meta").data.is_meta
    with pytest.raises(torchscribe.ArchiveError, match="cannot be put on cuda:99"):
        reloaded(program, map_location="cuda:99")


def test_extra_files():
    data = saved(holder(), extra_files={"vocab.txt": "é", "blob": b"\0\xff", "empty": b""})
    everything, some = {}, {"blob": ""}
    torchscribe.load(io.BytesIO(data), extra_files=everything)
    torchscribe.load(io.BytesIO(data), extra_files=some)
    assert everything == {"vocab.txt": "é".encode(), "blob": b"\0\xff", "empty": b""}
    assert some == {"blob": b"\0\xff"}
    with pytest.raises(torchscribe.ArchiveError, match="no extra file 'other'"):
        torchscribe.load(io.BytesIO(data), extra_files={"other": ""})


def from_a_module_that_is_not_imported(cls):
    cls.__module__ = "this"  # importing it would print
    return cls


def test_classes_of_a_module_that_is_not_imported_get_stand_ins():
    @from_a_module_that_is_not_imported
    class Output(collections.OrderedDict):
        pass

    @from_a_module_that_is_not_imported
    @dataclasses.dataclass
    class Box:
        side: int

    Pair = from_a_module_that_is_not_imported(collections.namedtuple("Pair", "left right"))
    Mode = from_a_module_that_is_not_imported(enum.IntEnum("Mode", "FAST SLOW"))
    program = holder(output=Output(logits=1, hidden=2), box=Box(3), pair=Pair(4, 5), a=Mode.SLOW, b=Mode.SLOW)
    output, box, pair, a, b = reloaded(program)()

    assert "this" not in sys.modules
    assert [type(value).__name__ for value in (output, box, pair, a)] == ["Output", "Box", "Pair", "Mode"]
    assert (output.logits, output["hidden"], output[1], output[:1]) == (1, 2, 2, (1,))
    assert (box.side, pair.right, pair) == (3, 5, (4, 5))
    assert (a.name, a.value, a + 1) == ("SLOW", 2, 3)
    assert a is b is type(a).SLOW
    is_a_box = assemble(["%x"], ("%y", "py::isinstance", "%x", Box), ("return", "%y"))
    assert is_a_box(box)


def test_stand_in_for_an_exception_keeps_its_known_bases():
    Missing = from_a_module_that_is_not_imported(type("Missing", (KeyError,), {}))
    with pytest.raises(KeyError, match="name") as caught:
        reloaded(assemble([], ("%error", "py::make_exception", Missing, "name"), ("raise", "%error")))()
    assert type(caught.value).__name__ == "Missing"


def test_header_is_json_with_the_format_version():
    metadata = header_of(saved(holder(text='"\\\n\0')))["__metadata__"]
    assert metadata["torchscribe.version"] == "1"
    assert json.loads(metadata["torchscribe.program"])["slots"][0]["value"] == '"\\\n\0'
