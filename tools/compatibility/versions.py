"""Builds and tests the working tree under several versions of Python and PyTorch, and exchanges files among them.

An environment is PYTHON:TORCH, such as 3.12:2.11, or the folder of one that has PyTorch, CMake, Ninja and the `test`
extra already. The first sort is created, which needs python3.12 on PATH or in pyenv; the second is never changed.
Each gets a copy of the tree under the work folder, so that later runs build only what changed.

Steps:
  tests   pytest, with the arguments after --
  files   each conformance case is saved under every environment, and under every other loaded and compared with eager
"""

from __future__ import annotations

import argparse
import dataclasses
import glob
import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from .shared import ROOT, Failed, Step, copy_tree, finish

SUPPORTED = ["3.10:2.11", "3.12:2.11", "3.13:2.13", "3.11:2.14"]
_VERSIONS = re.compile(r"(3\.\d+):(\d+\.\d+)")


def find_python(version: str) -> str:
    pyenv = os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv"
    for python in (shutil.which(f"python{version}"), *glob.glob(f"{pyenv}/versions/{version}.*/bin/python")):
        # pyenv puts a name on PATH also for a version that is not selected.
        if python and subprocess.run([python, "-c", ""], capture_output=True).returncode == 0:
            return python
    raise Failed(f"there is no Python {version} on PATH or in pyenv")


@dataclasses.dataclass
class Environment:
    given: str
    work: Path
    interpreter: Path | None = None  # that makes a new environment, if it is not on PATH

    def __post_init__(self) -> None:
        self.versions = _VERSIONS.fullmatch(self.given)
        existing = Path(self.given).absolute()
        self.name = self.given.replace(":", "-torch-") if self.versions else "-".join(existing.parts[-2:])
        self.folder = self.work / self.name
        self.tree, self.files = self.folder / "tree", self.folder / "files"
        self.python = (self.tree / ".venv" if self.versions else existing) / "bin/python"

    def step(self, name: str) -> Step:
        return Step(f"{self.name}: {name}", self.folder / f"{name.replace(' ', '-')}.log")

    def build(self) -> bool:
        with self.step("build") as step:
            copy_tree(self.tree)
            if self.versions:
                python, torch = self.versions.groups()
                # Naming the folder lets environments with the same PyTorch share ccache's results.
                options = f"-DTORCH_DIR=.venv/lib/python{python}/site-packages/torch"
                interpreter = str(self.interpreter or find_python(python))
                settings = {"PYTHON": interpreter, "TORCH": f"torch=={torch}.*", "CMAKE_ARGS": options}
                step.run("tools/setup", "test", cwd=self.tree, **settings)
            else:
                step.run("tools/build", cwd=self.tree, PYTHON=str(self.python))
            self.run(step, "-c", "import sys, torch, torchscribe; print(sys.version.split()[0], torch.__version__)")
        return step.passed

    def run(self, step: Step, *arguments: str | Path) -> None:
        path = f"{self.python.parent}{os.pathsep}{os.environ['PATH']}"
        step.run(self.python, *arguments, cwd=self.tree, PYTHONPATH=str(self.tree / "python"), PATH=path)


def exchange_files(environments: list[Environment], cases: list[str]) -> None:
    command = ["test/conformance/run.py", *cases]
    for writer in environments:
        with writer.step("save") as step:
            shutil.rmtree(writer.files, ignore_errors=True)
            writer.files.mkdir()
            writer.run(step, *command, "--save-to", writer.files)
    for reader, writer in itertools.permutations(environments, 2):
        with reader.step(f"load from {writer.name}") as step:
            reader.run(step, *command, "--load-from", writer.files)


def main() -> None:
    formatter = argparse.RawTextHelpFormatter
    parser = argparse.ArgumentParser("tools/versions", description=__doc__, formatter_class=formatter)
    add = parser.add_argument
    add("environments", nargs="*", default=SUPPORTED, help=f"default: {' '.join(SUPPORTED)}")
    add("--only", choices=("build", "tests", "files"), help="build, and run only this step")
    add("--cases", default="*/*.py", metavar="GLOB", help="of test/conformance, for `files`; default: all")
    add("--work", type=Path, default=ROOT / "build/versions", metavar="FOLDER", help="default: build/versions")
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options, for_pytest = parser.parse_args(sys.argv[1:end]), sys.argv[end + 1 :]

    environments = [Environment(given, options.work.resolve()) for given in dict.fromkeys(options.environments)]
    for environment in environments:
        if not environment.versions and not environment.python.exists():
            parser.error(f"{environment.given} is neither PYTHON:TORCH nor a folder with bin/python")
    cases = sorted(str(path.relative_to(ROOT)) for path in (ROOT / "test/conformance").glob(options.cases))
    if not cases:
        parser.error(f"no file of test/conformance matches {options.cases}")

    environments = [environment for environment in environments if environment.build()]
    if options.only in (None, "tests"):
        for environment in environments:
            with environment.step("tests") as step:
                environment.run(step, "-m", "pytest", "-q", *for_pytest)
    if options.only in (None, "files"):
        exchange_files(environments, cases)
    finish()


if __name__ == "__main__":
    main()
