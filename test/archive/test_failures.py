"""Files that cannot be loaded, and saves that cannot finish."""

import concurrent.futures
import io
import json
import os
import resource
import signal

import pytest
import safetensors.torch
import torch
from archive.forging import rewritten
from assembly import assemble, holder, saved
from xxhash import xxh64

import torchscribe
from torchscribe import ArchiveError


def load(data, **options):
    return torchscribe.load(io.BytesIO(data), **options)


@pytest.fixture(scope="module")
def data():
    return saved(holder("buffer", weight=torch.arange(6.0), label=None))


def test_missing_file(tmp_path):
    with pytest.raises(ArchiveError, match=r"absent\.scribe: No such file"):
        torchscribe.load(tmp_path / "absent.scribe")
    with pytest.raises(ArchiveError, match="Is a directory"):
        torchscribe.load(tmp_path)


def test_foreign_files(tmp_path):
    path = tmp_path / "file"
    for write, cause in [
        (lambda: path.write_bytes(b""), "empty"),
        (lambda: path.write_text("just some text"), "not a safetensors file"),
        (lambda: torch.save({}, path), "zip archive"),
        (lambda: safetensors.torch.save_file({"x": torch.ones(1)}, path), "no torchscribe program"),
    ]:
        write()
        with pytest.raises(ArchiveError, match=cause):
            torchscribe.load(path)


def test_every_truncation_is_reported_as_one(data):
    for length in range(1, len(data)):
        with pytest.raises(ArchiveError, match="cut short"):
            load(data[:length])


def test_trailing_bytes(data):
    with pytest.raises(ArchiveError, match="after the last tensor"):
        load(data + b"\0")


def test_a_flipped_bit_in_any_byte_is_noticed(data):
    for at in range(len(data)):
        with pytest.raises(ArchiveError):
            load(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])


def test_verify_false_skips_the_weights_but_not_the_header(data):
    damaged = data[:-4] + bytes(4)
    with pytest.raises(ArchiveError, match="weights do not match"):
        load(damaged)
    assert load(damaged, verify=False).weight[-1] == 0
    with pytest.raises(ArchiveError, match="header does not match"):
        load(data.replace(b"net.py", b"NET.py"), verify=False)


def test_checksums_are_the_documented_ones():
    weight = torch.arange(2**20 + 3, dtype=torch.float32)
    raw = weight.numpy().tobytes()
    hashes = b"".join(xxh64(piece).intdigest().to_bytes(8, "little") for piece in (raw[: 4 << 20], raw[4 << 20 :]))
    data = saved(holder("buffer", weight=weight))
    assert xxh64(hashes).hexdigest().encode() in data[:200]
    assert torch.equal(load(rewritten(data, lambda metadata, records: None)).weight, weight)


def test_newer_format(data):
    with pytest.raises(ArchiveError, match="format version 2"):
        load(rewritten(data, lambda metadata, records: metadata.update({"torchscribe.version": "2"})))


@pytest.mark.parametrize(
    ("table", "fields", "cause"),
    [
        ("tensors", {"sizes": [7]}, "outside its storage"),
        ("tensors", {"offset": -1}, "outside its storage"),
        ("tensors", {"strides": [2**62]}, "outside its storage"),
        ("tensors", {"strides": []}, "outside its storage"),
        ("tensors", {"dtype": "float64"}, "outside its storage"),
        ("tensors", {"dtype": "strided"}, "no dtype named strided"),
        ("tensors", {"storage": 1}, "out of range"),
        ("tensors", {"shares_version_with": 0}, "out of range"),
        ("storages", {"entry": "other"}, "'other' is missing"),
        ("slots", {"value": {"same_as": 0}}, "out of range"),
        ("slots", {"value": {"kind": "opaque"}}, "unknown kind"),
        ("slots", {"value": json.loads("[" * 600 + "]" * 600)}, "nested too deeply"),
        ("methods", {"function": "other"}, "program is invalid"),
        ("methods", {"name": "_parameters"}, "needs for itself"),
        ("methods", {"name": 1}, "expected a string"),
        ("modules", {"children": {"child": 1}}, "out of range"),
    ],
)
def test_records_are_checked_even_when_the_checksum_holds(data, table, fields, cause):
    with pytest.raises(ArchiveError, match=cause):
        load(rewritten(data, lambda metadata, records: records[table][0].update(fields)))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ('aten::from_file(filename="weights.bin")', "reaches outside the process"),
        ("aten::_reshape_alias(self=%0, size=%0, stride=%0)", "does not check"),
        ("prims::neg(self=%0)", "internal namespaces"),
        ("not_loaded::op(self=%0)", "not_loaded::op"),
    ],
)
def test_operator_that_is_not_admitted(call, cause):
    def swap(metadata, records):
        assert "aten::relu(self=%0)" in metadata["torchscribe.ir"]
        metadata["torchscribe.ir"] = metadata["torchscribe.ir"].replace("aten::relu(self=%0)", call)

    with pytest.raises(ArchiveError, match=cause):
        load(rewritten(saved(assemble(["%x"], ("%y", "aten::relu", "%x"), ("return", "%y"))), swap))


def test_state_that_cannot_be_saved_is_named_and_leaves_the_old_file(tmp_path):
    path = tmp_path / "model.scribe"
    path.write_bytes(b"old")
    with pytest.raises(ArchiveError, match="in `source`"):
        torchscribe.save(holder(source=[torch.ones(1, device="meta")]), path)
    assert path.read_bytes() == b"old"


def test_failed_write_leaves_the_old_file_and_no_other(tmp_path):
    path = tmp_path / "model.scribe"
    path.write_bytes(b"old")
    program = holder("buffer", weight=torch.zeros(1 << 16))
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    with pytest.raises(ArchiveError, match="File too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 12, limits[1]))
        try:
            torchscribe.save(program, path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)
    assert path.read_bytes() == b"old"
    assert os.listdir(tmp_path) == [path.name]


def test_save_follows_a_link_and_keeps_the_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(mode=0o600)
    link.symlink_to(target)
    torchscribe.save(holder(value=1), link)
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert torchscribe.load(target)() == (1,)


def test_full_disk():
    with pytest.raises(ArchiveError, match="No space left"):
        torchscribe.save(holder(value=1), "/dev/full")
    with open("/dev/full", "wb", buffering=0) as file, pytest.raises(OSError, match="No space left"):
        torchscribe.save(holder(value=1), file)


def test_kill_in_the_middle_of_a_save_leaves_the_old_file_and_no_other(tmp_path):
    path = tmp_path / "model.scribe"
    torchscribe.save(holder(value=1), path)
    program = holder("buffer", weight=torch.zeros(1 << 16))
    if (child := os.fork()) == 0:
        try:  # the signal ends the process at the write that passes the limit, as SIGKILL would
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, 1 << 16))
            torch.set_num_threads(1)
            torchscribe.save(program, path)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGXFSZ
    assert torchscribe.load(path)() == (1,)
    assert os.listdir(tmp_path) == [path.name]


def test_threads_that_save_to_one_path_never_show_a_reader_half_a_file(tmp_path):
    path = tmp_path / "model.scribe"
    programs = [holder("buffer", weight=torch.full([1 << 14], float(n))) for n in range(3)]

    def save_and_load(program):
        torchscribe.save(program, path)
        return torchscribe.load(path).weight.unique().numel()

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert set(pool.map(save_and_load, programs * 10)) == {1}
    assert os.listdir(tmp_path) == [path.name]
