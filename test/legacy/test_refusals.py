"""Archives that are foreign, damaged, hostile or unsupported. None of their code may run."""

import io
import os
import pickle
import random
import re
import struct
import tracemalloc
import zipfile

import pytest
import torch
from archives import convert, files_of, from_source, scripted, with_code, zipped
from assembly import saved as as_scribe
from converting import saved
from torch import Tensor, nn

import torchscribe as ts


def refusal(archive):
    with pytest.raises(ts.ArchiveError) as caught:
        convert(archive)
    return str(caught.value)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.sizes, self.names, self.calls = nn.Linear(4, 4), [2, 2], {"a": 1.5}, 0

    def forward(self, x: Tensor, steps: int = 2):
        self.calls += 1
        for _ in range(steps):
            with torch.no_grad():
                x = x * self.names["a"] if x.dim() == 1 else x
        return self.linear(x).view(self.sizes), f"{self.calls} calls"


@pytest.fixture(scope="module")
def archive():
    return scripted(Net())


def checkpoint():
    torch.save({"a": torch.ones(2)}, buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize(
    "make, cause",
    [
        (lambda: b"", "empty"),
        (lambda: b"plain text" * 9, "not a zip file"),
        (lambda: b"\0\0\0\0PTMF" + bytes(99), "flatbuffer"),
        (lambda: zipped({"notes.txt": "a"}), "something else"),
        (lambda: zipped({"model.json": "{}", "code/a.py": ""}), "1.2 or earlier"),
        (checkpoint, "torch.save"),
        (lambda: as_scribe(ts.script(nn.ReLU())), "torchscribe.load"),
    ],
)
def test_foreign_file(make, cause):
    assert re.search(f"not a TorchScript archive: .*{cause}", refusal(make()))


def test_missing_file_and_wrong_argument(tmp_path):
    with pytest.raises(ts.ArchiveError, match="absent.pt: No such file"):
        ts.from_torchscript(tmp_path / "absent.pt")
    with pytest.raises(TypeError, match="binary file object"):
        ts.from_torchscript(torch.jit.script(nn.ReLU()))


def test_damage_is_named(archive):
    files = files_of(archive)
    assert "cut short" in refusal(archive[:-30])
    assert "version 11" in refusal(zipped(files | {"version": "11"}))
    assert "data/0 has 8 bytes" in refusal(zipped(files | {"data/0": bytes(8)}))
    assert "no file 'data/1'" in refusal(zipped({name: data for name, data in files.items() if name != "data/1"}))
    assert "data.pkl, near byte" in refusal(zipped(files | {"data.pkl": files["data.pkl"][:-20]}))
    flipped = bytearray(archive)
    flipped[archive.index(files["data/0"])] ^= 1
    assert "CRC" in refusal(bytes(flipped))
    past_the_end = files["data.pkl"].replace(b"(K\x04K\x01t", b"(K\x09K\x01t")
    assert "out of bounds" in refusal(zipped(files | {"data.pkl": past_the_end}))


def test_archive_with_no_checksums():
    torch.serialization.set_crc32_options(False)
    try:
        archive = scripted(nn.Linear(4, 2))
    finally:
        torch.serialization.set_crc32_options(True)
    assert convert(archive)(torch.ones(4)).shape == (2,)


@pytest.mark.parametrize(
    "call, named",
    [
        ('torch.save(x, "written")', "aten::save"),
        ('torch.from_file("written", True, 4)', "aten::from_file"),
        ("ops._quantized.add(x, x, 1., 0)", "_quantized::add"),
        ("ops.prim.MKLDNNHardSwish(x)", "prim::MKLDNNHardSwish"),
        ("ops.absent.kernel(x)", "absent::kernel` is not registered"),
        ("torch.hash(x)", "aten::hash"),
        ("torch.relu(x, None)", "aten::relu` is not supported for (Tensor, NoneType)"),
    ],
)
def test_operator_is_refused_by_name(call, named):
    message = refusal(with_code(f"return {call}"))
    assert named in message and f"return {call}" in message


def test_refusal_quotes_the_scripted_line():
    def stores(x: Tensor):
        torch.save(x, "written")
        return x

    with pytest.raises(ts.CompileError, match=r'(?s)test_refusals.py:\d+.*aten::save.*torch.save\(x, "written"\)'):
        convert(scripted(stores))


class Ranked:
    def __init__(self, rank: int):
        self.rank = rank

    def __lt__(self, other: "Ranked"):
        return self.rank < other.rank


@torch.jit.interface
class Activation(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        pass


class Swaps(nn.Module):
    current: Activation

    def __init__(self):
        super().__init__()
        self.current, self.other = nn.ReLU(), nn.Tanh()

    def forward(self, x: Tensor):
        y = self.current.forward(x)
        self.current = self.other
        return y


def sorts(rank: int):
    return sorted([Ranked(rank), Ranked(2)])[0].rank


def later(x: Tensor):
    return torch.jit._awaitable_wait(torch.jit._awaitable(sorts, x.dim()))


@pytest.mark.parametrize(
    "make, named", [(lambda: sorts, "__lt__"), (lambda: later, "awaitable"), (Swaps, "self.current =")]
)
def test_construct_is_refused_by_name(make, named):
    assert named in refusal(scripted(make()))


def test_custom_operator_that_is_loaded():
    library = torch.library.Library("archived", "DEF")
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: x * 2, "CPU")
    assert convert(from_source("def f(x): return torch.ops.archived.twice(x)"))(torch.ones(1)) == 2


WRITE = 'open("written", "w")'
ESCAPES = {
    "statement at the top": {"top": f"{WRITE}\n"},
    "import": {"top": "import this\n"},
    "decorator": {"top": f"@{WRITE}\n"},
    "base class": {"top": f"class A({WRITE}):\n  pass\n"},
    "class body": {"declarations": f"  {WRITE}\n"},
    "constant": {"declarations": f"  a : Final[int] = {WRITE}\n"},
    "default": {"parameters": f"x: Tensor={WRITE}"},
    "annotation": {"parameters": f"x: {WRITE}"},
    "builtin": {"body": f"y = {WRITE}\nreturn x"},
    "import in a function": {"body": 'import os\nreturn os.mkdir("written")'},
    "__import__": {"body": 'return __import__("os").mkdir("written")'},
    "a submodule of torch": {"body": 'return torch.os.mkdir("written")'},
    "a Python function of torch": {"body": 'return torch.load("written")'},
    "the class of a module": {"body": "return self.__class__"},
    "a method of nn.Module": {"body": "return (self).float()"},
    "a field of nn.Module": {"body": 'return getattr(self, "_modules")'},
    "the class of a tensor": {"body": "return x.__class__"},
    "a method of a tensor": {"body": "return (x).numpy()"},
    "the globals of a function": {"body": "f = __torch__.g\nreturn f.__globals__", "top": "def g():\n  return 1\n"},
    "a method through a builtin": {"body": "f = ops.prim.type(self)\nreturn f(6)"},
    "a builtin through an inner name": {"body": "def f():\n  eval = 1\n  return eval\nreturn eval"},
    "a class that holds itself": {"parameters": "x: __torch__.A", "top": "class A:\n  a : __torch__.A\n"},
    "a call of a module": {"body": "return self(x)"},
    "a write to a class": {"body": "self.__class__ = x\nreturn x"},
}


@pytest.mark.parametrize("name", ESCAPES)
def test_code_reaches_nothing_of_python(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "code/__torch__.py" in refusal(with_code(**{"body": "return x", **ESCAPES[name]}))
    assert not os.listdir()


def test_fields_of_a_format_string_are_only_text():
    assert convert(with_code('return torch.format("{0.__class__} {}", 1)'))(torch.ones(1)) == "{0.__class__} 1"


@pytest.mark.parametrize("name", ["data.pkl", "constants.pkl"])
def test_pickle_calls_nothing(name, archive, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "written"),)

    assert "posix.mkdir" in refusal(zipped(files_of(archive) | {name: pickle.dumps(Payload(), protocol=2)}))
    assert not os.listdir(tmp_path)


BOMBS = {
    "memo index": {"data.pkl": b"\x80\x02Nr" + struct.pack("<I", 2**31 - 1) + b"."},
    "string length": {"data.pkl": b"\x80\x02X" + struct.pack("<I", 2**31 - 1) + b"a."},
    "deep tuple": {"data.pkl": b"\x80\x02N" + b"\x85" * 100_000 + b"."},
    "doubling tuple": {"data.pkl": b"\x80\x02N" + b"q\x00h\x00\x86" * 80 + b"."},
    "list in itself": {"data.pkl": b"\x80\x02]q\x00(h\x00e."},
    "deep code": {"code/__torch__.py": "def f():\n  return " + "(" * 5000},
    "long chain": {"code/__torch__.py": "def f():\n  return a" + ".a" * 5000},
    "inflating code": {"code/__torch__.py": bytes(80 << 20)},
}


def peak_of(action):
    tracemalloc.start()
    try:
        return action(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", BOMBS)
def test_bomb_is_refused_in_little_memory(name):
    bomb = zipped(files_of(with_code("return x")) | BOMBS[name], zipfile.ZIP_DEFLATED)
    message, peak = peak_of(lambda: refusal(bomb))
    assert "damaged" in message and peak < 40 << 20


@pytest.mark.parametrize(
    "start, step",
    [
        ("[0]", "torch.mul(y, 1000000000000)"),
        ("[0]", "torch.add(y, y)"),
        ("[0]", "torch.add_(y, y)"),
        ('"ab"', "torch.add(y, y)"),
        ('"ab"', "torch.ljust(y, 1000000000000)"),
        ("3", "torch.mul(y, y)"),
        ("3", "torch.__lshift__(y, 1000000000000)"),
    ],
)
def test_what_grows_is_left_to_run_time(start, step):
    archive = with_code(f"y = {start}\n" + f"y = {step}\n" * 45 + "return y")
    assert peak_of(lambda: convert(archive))[1] < 100 << 20


def mutated(files, chance):
    """One file changed inside a sound zip, so that no checksum stops the change."""
    name = chance.choice([name for name in files if name.endswith((".py", "pkl"))] + ["data.pkl"] * 2)
    data = files[name]
    if name.endswith(".py"):
        pieces = re.findall(rb"\w+|\W", data)
        words = [index for index, piece in enumerate(pieces) if piece.strip()]
        pieces[chance.choice(words)] = chance.choice([pieces[chance.choice(words)], b"", b"None", b"-1", b"self"])
        return files | {name: b"".join(pieces)}
    at = chance.randrange(len(data))
    return files | {name: data[:at] + chance.choice([b"", chance.randbytes(1), data[at : at + 1] * 2]) + data[at + 1 :]}


def test_mutations_convert_or_are_refused(archive):
    """TORCHSCRIBE_MUTATIONS asks for a longer run."""
    chance, files, refused = random.Random(0), files_of(archive), 0
    count = int(os.environ.get("TORCHSCRIBE_MUTATIONS", 200))
    for _ in range(count):
        try:
            as_scribe(convert(zipped(mutated(files, chance))))
        except ts.ArchiveError:
            refused += 1
    assert count / 4 < refused < count


def test_cut_or_flipped_file_is_refused_or_unchanged():
    archive, chance, x = saved(torch.jit.script(nn.Linear(4, 2))), random.Random(0), torch.ones(4)
    wanted = convert(archive)(x)
    for length in range(0, len(archive), 7):
        refusal(archive[:length])
    for _ in range(300):
        flipped = bytearray(archive)
        flipped[chance.randrange(len(archive))] ^= 1 << chance.randrange(8)
        try:
            converted = convert(bytes(flipped))
        except ts.ArchiveError:
            continue
        assert torch.equal(converted(x), wanted)
