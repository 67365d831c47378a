"""A kernel cache or a compiler that is broken costs speed, never a result. And a warmed cache needs no compiler.

Each process builds a kernel once, so these tests start processes: the native runner, which starts quickly.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import safetensors.torch
import torch
from processes import run

import torchscribe as ts

PACKAGE = Path(ts.__file__).parent
INTERPRETED = "interprets its kernels"


def work(x, turns: int):
    total = 0
    for i in range(turns):
        total += i * i % 7
    y = (x * 2 + total % 5).tanh()
    y[0].add_(1)  # a write to a view ends a group, so there are two
    return (y - x).abs() * y


class Bench:
    """A saved program with two kernels and a hot loop, and a folder to run it in."""

    def __init__(self, folder):
        self.folder, self.cache, self.x = folder, folder / "cache", torch.linspace(-2, 2, 999)
        ts.save(ts.script(work), folder / "work.scribe")
        for name, turns in (("hot", 50_000), ("cold", 0)):
            safetensors.torch.save_file({"x": self.x, "turns": torch.tensor(turns)}, folder / f"{name}.safetensors")

    def compiler(self, body):
        """One that also counts its calls."""
        path = self.folder / "cc"
        path.write_text(f'#!/bin/sh\necho >> "$0.calls"\n{body}\n')
        path.chmod(0o755)
        Path(f"{path}.calls").write_text("")
        return path

    def calls(self):
        return len((self.folder / "cc.calls").read_text())

    def entries(self):
        return sorted((self.cache / "kernels").iterdir())

    def environment(self, **variables):
        variables = {"TORCHSCRIBE_CACHE_DIR": self.cache, "PYTHONPATH": PACKAGE.parent} | variables
        return os.environ | {name: str(value) for name, value in variables.items()}

    def start(self, output="out", **variables):
        command = [PACKAGE / "bin/torchscribe-run", "work.scribe", "--inputs", "hot.safetensors", "--outputs", output]
        return subprocess.Popen(
            command, cwd=self.folder, env=self.environment(**variables), stderr=subprocess.PIPE, text=True
        )

    def finish(self, process, output="out"):
        """Checks the result, and gives the warnings."""
        errors = process.communicate(timeout=300)[1]
        assert process.returncode == 0, errors
        torch.testing.assert_close(safetensors.torch.load_file(self.folder / output)["output"], work(self.x, 50_000))
        (self.folder / output).unlink()
        return errors

    def run(self, **variables):
        return self.finish(self.start(**variables))

    def warm(self, **variables):
        command = [
            sys.executable,
            "-m",
            "torchscribe",
            "warm",
            "work.scribe",
            "--inputs",
            "cold.safetensors",
            "--cache",
            "warm",
        ]
        return subprocess.run(
            command, cwd=self.folder, env=self.environment(**variables), capture_output=True, text=True
        )


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def test_warmed_cache_serves_a_machine_with_no_compiler(bench):
    done = bench.warm()
    assert done.returncode == 0 and "this CPU" in done.stdout, done.stderr
    shutil.copytree(bench.folder / "warm", bench.cache)
    assert all(path.stat().st_mode & 0o004 for path in bench.entries())
    before = bench.entries()

    # The loop never turned while the cache was warmed.
    assert bench.run(TORCHSCRIBE_CC=bench.compiler("exit 1")) == "" and bench.calls() == 0
    nothing = {"TORCHSCRIBE_CC": "absent"}
    assert bench.run(**nothing) == ""
    # To the cache, other flags look like another model of CPU.
    assert bench.run(**nothing, TORCHSCRIBE_CFLAGS="-DANOTHER_CPU") == ""
    assert bench.entries() == before
    assert INTERPRETED in bench.run(**nothing, TORCHSCRIBE_CACHE_DIR=bench.folder / "unwarmed")


def test_warming_without_a_compiler_is_an_error(bench):
    done = bench.warm(TORCHSCRIBE_CC="no-such-compiler")
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "no C compiler 'no-such-compiler'" in done.stderr


OUTPUT = 'while [ "$1" != -o ]; do shift; done; '


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("kill -SEGV $$", "failed"),
        ("exit 0", "built no library"),
        (OUTPUT + 'echo text > "$2"', "built no library"),
        (f'cc "$@"; {OUTPUT} truncate -s 5000 "$2"', "built no library"),
        (OUTPUT + 'cc -shared -x c /dev/null -o "$2"', "cannot load a kernel"),
    ],
    ids=["crashes", "writes nothing", "writes text", "writes half", "writes another library"],
)
def test_compiler_that_misbehaves(bench, body, cause):
    errors = bench.run(TORCHSCRIBE_CC=bench.compiler(body))
    assert errors.count(INTERPRETED) == 1 and cause in errors
    assert bench.entries() == []


def test_compiler_that_hangs_is_ended_with_its_children_and_not_started_again(bench):
    compiler = bench.compiler('sleep 600 & echo $! > "$0.child"; wait')
    errors = bench.run(TORCHSCRIBE_CC=compiler, TORCHSCRIBE_CC_TIMEOUT=2)
    assert "did not finish in 2 seconds" in errors and bench.calls() == 1 and bench.entries() == []
    status, deadline = Path(f"/proc/{int(Path(f'{compiler}.child').read_text())}/cmdline"), time.monotonic() + 60
    while status.exists() and status.read_bytes():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_entries_that_are_not_what_they_should_be(bench):
    bench.run()
    first, second, third = bench.entries()
    first.write_bytes(second.read_bytes())  # whole, but another kernel
    second.unlink(), os.mkfifo(second)
    third.unlink(), third.mkdir()
    assert bench.run(TORCHSCRIBE_CC=bench.compiler('exec cc "$@"')) == "" and bench.calls() == 3
    assert first.read_bytes() != second.read_bytes() and len(bench.entries()) == 3


def test_cache_that_cannot_be_made(bench):
    bench.cache.write_text("a file")
    assert bench.run(TMPDIR=bench.folder) == ""
    assert not list(bench.folder.glob("torchscribe-*"))
    assert bench.run(TMPDIR=bench.cache) == ""


def test_processes_that_fill_one_cache_at_once(bench):
    running = {name: bench.start(name) for name in "abcd"}
    assert [bench.finish(process, name) for name, process in running.items()] == [""] * 4
    assert [path.suffix for path in bench.entries()] == [".so"] * 3
    assert bench.run(TORCHSCRIBE_CC=bench.compiler("exit 1")) == "" and bench.calls() == 0


IN_PYTHON = """
import os, pathlib, sys, warnings, torch, torchscribe
warnings.simplefilter("error")
x, program = torch.linspace(-2, 2, 999), torchscribe.load("work.scribe")
entries = list(pathlib.Path("cache/kernels").iterdir())
if sys.argv[1] == "read-only" and os.geteuid() == 0:
    os.setuid(65534)  # root may write anywhere
with torch.no_grad():
    first = program(x, 50_000)
    for entry in entries if sys.argv[1] == "overwritten" else ():
        entry.write_bytes(b"")
    assert torch.equal(program(x, 50_000), first)
sys.stdout.write(repr(first.sum().item()))
"""


def run_in_python(bench, scenario, **variables):
    environment = bench.environment(TORCHSCRIBE_CC="no-such-compiler", **variables)
    done = subprocess.run(
        [sys.executable, "-c", IN_PYTHON, scenario], cwd=bench.folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) == pytest.approx(work(bench.x, 50_000).sum().item(), rel=1e-5)


def test_entry_that_is_overwritten_while_its_kernel_is_in_use(bench):
    bench.run()
    run_in_python(bench, "overwritten")


def test_read_only_cache_serves_with_nowhere_to_write():
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users
        bench = Bench(Path(name))
        bench.run()
        for folder in (bench.cache / "kernels", bench.cache, bench.folder):
            folder.chmod(0o555)
        run_in_python(bench, "read-only", TMPDIR=bench.folder)


def test_cache_is_trimmed_to_the_entries_used_last(bench):
    assert bench.run() == ""
    used, stranger = bench.entries(), bench.cache / "kernels/notes.txt"
    stranger.write_bytes(bytes(2_000_000))
    for index in range(20):
        (old := bench.cache / f"kernels/{index:016x}.so").write_bytes(bytes(100_000))
        os.utime(old, (index, index))
    used[0].unlink()
    assert bench.run(TORCHSCRIBE_CACHE_MB=1) == ""
    kept = set(bench.entries()) - {stranger}
    assert stranger.exists() and {*used, old} <= kept and sum(path.stat().st_size for path in kept) <= 1_000_000


def test_nothing_is_run_from_the_cache_or_a_temporary_folder(tmp_path):
    """Either may be on a `noexec` mount."""
    code = """
        program = ts.script(lambda x: (x * 2 + 1).tanh())
        program(torch.ones(999))
        print(*(line for line in open("/proc/self/maps") if line.split()[1][2] == "x"))
    """
    for _ in ("built", "found"):
        running = run(tmp_path, code, env={"TORCHSCRIBE_CACHE_DIR": str(tmp_path), "TMPDIR": str(tmp_path)})
        assert "memfd:" in running and str(tmp_path) not in running and any((tmp_path / "kernels").iterdir())
