"""Copies of the working tree, commands that run in them, and the report."""

from __future__ import annotations

import filecmp
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
_LINES_SHOWN = 30


def copy_tree(target: Path) -> None:
    """Makes `target` hold the working tree. Unchanged files are left alone, so that a build there stays incremental."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listed = os.fsdecode(subprocess.check_output(command, cwd=ROOT)).split("\0")
    names = {name for name in listed if (ROOT / name).is_file()}
    record = target.with_name(f"{target.name}.files")
    for name in set(record.read_text().splitlines() if record.exists() else ()) - names:
        (target / name).unlink(missing_ok=True)
    for name in names:
        copy = target / name
        if not copy.exists() or not filecmp.cmp(ROOT / name, copy, shallow=False):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy)
    record.write_text("\n".join(names))


class Failed(Exception):
    """A command ended with an error, or a check did not hold."""


class Step:
    """A named part of a check, as a context. Its commands write to one log, and its failure ends only itself."""

    failures = 0

    def __init__(self, name: str, log: Path) -> None:
        self.name, self.log, self.passed = name, log, False

    def __enter__(self) -> Step:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        self.log.write_text("")
        self._began = time.monotonic()
        return self

    def run(self, *command: str | Path, cwd: Path, **variables: str) -> None:
        inherited = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHON")}
        with self.log.open("a") as log:
            print("$", shlex.join(map(str, command)), file=log, flush=True)
            done = subprocess.run(command, cwd=cwd, env=inherited | variables, stdout=log, stderr=subprocess.STDOUT)
        if done.returncode != 0:
            raise Failed(f"{Path(command[0]).name} ended with status {done.returncode}")

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        lines = self.log.read_text(errors="replace").splitlines() or [""]
        seconds = time.monotonic() - self._began
        if error is None:
            self.passed = True
            print(f"ok      {self.name} ({seconds:.0f} s): {lines[-1][:100]}", flush=True)
        elif isinstance(error, (Failed, OSError)):
            Step.failures += 1
            print(f"FAILED  {self.name} ({seconds:.0f} s): {error}; see {self.log}")
            print(*(f"    {line[:200]}" for line in lines[-_LINES_SHOWN:]), sep="\n", flush=True)
            return True
        return False


def finish() -> None:
    sys.exit(f"{Step.failures} of the steps failed" if Step.failures else 0)
