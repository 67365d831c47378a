"""Installs the working tree as users do, each way in a new environment outside the checkout, and then uses it.

Each environment compiles and saves a model, and runs it with torchscribe-run and with a C program.

Ways:
  wheel          a wheel, built from the source distribution, into an empty environment
  git            pip install git+file://..., beside an installed PyTorch, which must stay
  git-empty      the same into an empty environment, where the build fetches PyTorch
  no-isolation   the same with --no-build-isolation
"""

from __future__ import annotations

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from .shared import ROOT, Failed, Step, copy_tree, finish

WAYS = ("wheel", "git", "git-empty", "no-isolation")
IN_THE_WHEEL = (
    r"torchscribe/_C\..*\.so",
    r"torchscribe/lib/libtorchscribe\.so",
    r"torchscribe/lib/cmake/torchscribe/torchscribeConfig\.cmake",
    r"torchscribe/include/torchscribe/module\.h",
    r"torchscribe/py\.typed",
    r"torchscribe-.*\.data/scripts/torchscribe-run",
)


class Trial:
    """One way to install, in a folder of its own."""

    def __init__(self, step: Step, folder: Path, torch: str) -> None:
        self.step, self.folder, self.torch = step, folder, torch
        self.source, self.python = folder / "source", folder / "environment/bin/python"
        self.url = f"git+{self.source.as_uri()}"
        copy_tree(self.source)
        identity = ("-c", "user.name=check", "-c", "user.email=check@example.invalid", "-c", "commit.gpgsign=false")
        for command in (("init", "-q"), ("add", "-A"), ("commit", "-qm", "The working tree")):
            step.run("git", *identity, *command, cwd=self.source)
        self.start_afresh()

    def start_afresh(self) -> None:
        self.step.run(sys.executable, "-m", "venv", "--clear", self.python.parents[1], cwd=self.folder)

    def pip(self, *arguments: str | Path, **variables: str) -> None:
        self.step.run(self.python, "-m", "pip", *arguments, cwd=self.folder, **variables)

    def install(self, *arguments: str | Path, **variables: str) -> None:
        self.pip("install", "--no-compile", *arguments, **variables)

    def install_with_its_torch(self, package: str | Path) -> None:
        (constraints := self.folder / "constraints.txt").write_text(self.torch)
        self.install(package, PIP_CONSTRAINT=str(constraints), PIP_BUILD_CONSTRAINT=str(constraints))

    def torch_release(self) -> list[Path]:
        return list(self.python.parents[1].glob("lib/*/site-packages/torch-*.dist-info"))

    def wheel(self) -> None:
        self.install(self.torch, "build")
        self.step.run(self.python, "-m", "build", "--sdist", "--outdir", ".", self.source, cwd=self.folder)
        self.pip("wheel", "--no-deps", "--no-cache-dir", *self.folder.glob("*.tar.gz"))
        [wheel] = self.folder.glob("*.whl")
        check_wheel(wheel, self.folder / "unpacked", self.torch_release()[0].name.split("-")[1])
        self.start_afresh()
        self.install_with_its_torch(wheel)

    def git(self) -> None:
        self.install(self.torch)
        before = self.torch_release()
        self.install(self.url)
        if self.torch_release() != before:
            raise Failed("installing replaced PyTorch")

    def git_empty(self) -> None:
        self.install_with_its_torch(self.url)

    def no_isolation(self) -> None:
        self.install(self.torch, "cmake", "ninja", "setuptools>=70.1")
        self.install("--no-build-isolation", self.url)

    def use(self) -> None:
        shutil.rmtree(self.source)
        self.install("numpy", "safetensors", "cmake")
        shutil.copytree(ROOT / "examples/deploy/c", self.folder / "client")
        self.step.run(self.python, shutil.copy(Path(__file__).with_name("use.py"), self.folder), cwd=self.folder)


def check_wheel(wheel: Path, folder: Path, torch_version: str) -> None:
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        archive.extractall(folder)
    if missing := [pattern for pattern in IN_THE_WHEEL if not any(re.fullmatch(pattern, name) for name in names)]:
        raise Failed(f"the wheel lacks {missing}")
    if stray := [name for name in names if not name.startswith("torchscribe") or re.search(r"\btests?[/_]", name)]:
        raise Failed(f"the wheel holds {stray}")
    required = "torch=={}.{}.*".format(*torch_version.split("."))
    if f"Requires-Dist: {required}\n" not in next(folder.glob("*.dist-info/METADATA")).read_text():
        raise Failed(f"the wheel does not require {required}")
    for name in names:
        if (folder / name).read_bytes().startswith(b"\x7fELF"):
            dynamic = subprocess.check_output(["readelf", "--dynamic", folder / name], text=True)
            if absolute := re.search(r".*[\[:]/.*", dynamic):
                raise Failed(f"{name} names a folder of this machine: {absolute[0]}")


def main() -> None:
    formatter = argparse.RawTextHelpFormatter
    parser = argparse.ArgumentParser("tools/check-packages", description=__doc__, formatter_class=formatter)
    parser.add_argument("--way", action="append", choices=WAYS, help="only this way; may be repeated")
    parser.add_argument("--torch", default="torch==2.14.1", metavar="REQUIREMENT", help="default: %(default)s")
    options = parser.parse_args()
    for way in options.way or WAYS:
        with tempfile.TemporaryDirectory() as folder, Step(way, ROOT / f"build/packages/{way}.log") as step:
            trial = Trial(step, Path(folder), options.torch)
            getattr(trial, way.replace("-", "_"))()
            trial.use()
    finish()


if __name__ == "__main__":
    main()
