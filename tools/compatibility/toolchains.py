"""Runs the kernel tests with clang and with GCC 8 building the kernels, and the whole suite under Python 3.14.

It installs them from conda-forge with micromamba, into the work folder. Run tools/setup test first.
Arguments after -- go to pytest.
"""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from .shared import ROOT, Step, finish
from .versions import Environment

# For each: its package, and its program.
COMPILERS = {"clang": ("clang", "clang"), "gcc8": ("gcc_linux-64=8", "x86_64-conda-linux-gnu-gcc")}
PYTHON, TORCH = "3.14", "2.14"
KERNEL_TESTS = ["test/kernels", "test/layers", "test/runtime/test_native_loops.py"]


def install(step: Step, prefix: Path, package: str, program: str) -> Path:
    if not (path := prefix / "bin" / program).exists():
        step.run("micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge", package, cwd=ROOT)
    return path


def test_compiler(name: str, work: Path, for_pytest: list[str]) -> None:
    with Step(f"{name}: kernel tests", work / f"{name}.log") as step, tempfile.TemporaryDirectory() as scratch:
        compiler = install(step, work / name, *COMPILERS[name])
        step.run(compiler, "--version", cwd=ROOT)
        # As `cc`, it also serves the tests that wrap the compiler in a script.
        alias = Path(scratch, "cc")
        alias.write_text(f'#!/bin/sh\nexec "{compiler}" "$@"\n')
        alias.chmod(0o755)
        settings = {"PATH": scratch + os.pathsep + os.environ["PATH"], "TORCHSCRIBE_CACHE_DIR": scratch}
        step.run(ROOT / ".venv/bin/python", "-m", "pytest", "-q", *KERNEL_TESTS, *for_pytest, cwd=ROOT, **settings)


def test_python(work: Path, for_pytest: list[str]) -> None:
    with Step(f"Python {PYTHON}: install", work / "python.log") as step:
        python = install(step, work / "python", f"python={PYTHON}", f"python{PYTHON}")
    if not step.passed:
        return
    environment = Environment(f"{PYTHON}:{TORCH}", work, python)
    if environment.build():
        with environment.step("tests") as step:
            environment.run(step, "-m", "pytest", "-q", *for_pytest)


def main() -> None:
    formatter = argparse.RawTextHelpFormatter
    parser = argparse.ArgumentParser("tools/toolchains", description=__doc__, formatter_class=formatter)
    parser.add_argument("--only", nargs="+", choices=[*COMPILERS, "python"], default=[*COMPILERS, "python"])
    parser.add_argument("--work", type=Path, default=ROOT / "build/toolchains", metavar="FOLDER")
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options, for_pytest = parser.parse_args(sys.argv[1:end]), sys.argv[end + 1 :]
    if not shutil.which("micromamba"):
        parser.error("micromamba is not on PATH")
    for name in options.only:
        if name in COMPILERS:
            test_compiler(name, options.work.resolve(), for_pytest)
        else:
            test_python(options.work.resolve(), for_pytest)
    finish()


if __name__ == "__main__":
    main()
