"""Runs a script or the native runner in a process of its own, and measures work."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import torchscribe

PACKAGE = Path(torchscribe.__file__).parent
HEAD = """\
import gc, os, shutil, signal, sys, threading, time, torch, torchscribe as ts
from torch import nn
def rss():
    return next(int(l.split()[1]) for l in open("/proc/self/status") if l.startswith("RssAnon")) / 1024
"""


def run(tmp_path, code, timeout=180, env=None):
    """Runs `code` as a script in a process of its own. It must end with status 0. Gives what it printed."""
    script = tmp_path / "script.py"
    script.write_text(HEAD + textwrap.dedent(code))
    try:
        done = subprocess.run(
            [sys.executable, str(script)], cwd=tmp_path, capture_output=True, text=True, timeout=timeout,
            env={**os.environ, "PYTHONPATH": str(PACKAGE.parent), **(env or {})},
        )  # fmt: skip
    except subprocess.TimeoutExpired:
        pytest.fail(f"still running after {timeout} s")
    assert done.returncode == 0, f"status {done.returncode}: {done.stderr[-700:]}"
    return done.stdout


def runner(tmp_path, *words, **options):
    program = PACKAGE / "bin/torchscribe-run"
    return subprocess.run([program, *words], cwd=tmp_path, timeout=120, **(options or {"capture_output": True}))


def cpu_seconds(function, *args):
    """The best of three, on this thread's own clock, so that a busy machine does not matter."""

    def once():
        start = time.thread_time()
        function(*args)
        return time.thread_time() - start

    return min(once() for _ in range(3))
