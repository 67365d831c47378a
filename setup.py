"""The build backend: setuptools', with CMake for the C++ parts. pyproject.toml describes the project."""

from __future__ import annotations

import functools
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any, NamedTuple

from setuptools import Distribution, Extension, setup
from setuptools.build_meta import *  # noqa: F403  (the backend's hooks)
from setuptools.command.build_ext import build_ext
from setuptools.command.install_scripts import install_scripts

ROOT = Path(__file__).resolve().parent
BUILD = ROOT / "build-wheel"  # as deep as tools/build's folder, so that the two can share ccache's results
OLDEST_TORCH = (2, 11)
TESTED_TORCH = "torch>=2.11,<2.15"


class Torch(NamedTuple):
    folder: Path
    minor: tuple[int, int]


def torch_seen_by(*python_options: str) -> Torch | None:
    """The PyTorch that this Python would import, if it is new enough."""
    probe = "import importlib.util as u; print(u.find_spec('torch').origin)"
    found = subprocess.run([sys.executable, *python_options, "-c", probe], capture_output=True)
    if found.returncode != 0:
        return None
    folder = Path(os.fsdecode(found.stdout.splitlines()[-1])).parent
    if not (folder / "version.py").is_file():
        return None
    major, minor = map(int, re.findall(r"\d+", runpy.run_path(str(folder / "version.py"))["__version__"])[:2])
    return Torch(folder, (major, minor)) if (major, minor) >= OLDEST_TORCH else None


def installed_torch() -> Torch | None:
    """pip isolates a build through environment variables. Without them, Python sees what the package will run with."""
    return torch_seen_by("-E")


@functools.cache
def torch_to_build_with() -> Torch | None:
    return torch_seen_by() or installed_torch()


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    """A fresh PyTorch might be another version than the user's, which installing the wheel would then replace."""
    return [] if torch_to_build_with() else [TESTED_TORCH]


get_requires_for_build_editable = get_requires_for_build_wheel


def required_torch() -> str:
    torch = None if "sdist" in sys.argv else torch_to_build_with()
    return "torch=={}.{}.*".format(*torch.minor) if torch else TESTED_TORCH


class BuildWithCMake(build_ext):
    def package_dir(self) -> Path:
        return ROOT / "python/torchscribe" if self.inplace else Path(self.build_lib, "torchscribe").resolve()

    def cmake_options(self) -> list[str]:
        torch = torch_to_build_with()
        if torch is None:
            sys.exit(f'torchscribe builds against PyTorch. Install it first: pip install "{TESTED_TORCH}"')
        options = {
            "Python_EXECUTABLE": sys.executable,
            "TORCH_DIR": torch.folder,
            "TORCHSCRIBE_PACKAGE_DIR": self.package_dir(),
            "CMAKE_BUILD_WITH_INSTALL_RPATH": "OFF" if self.inplace else "ON",
        }
        return [f"-D{name}={value}" for name, value in options.items()] + shlex.split(os.environ.get("CMAKE_ARGS", ""))

    def run(self) -> None:
        jobs = os.environ.get("MAX_JOBS") or str(len(os.sched_getaffinity(0)))
        # An environment that is not activated has its cmake and ninja beside its Python.
        path = os.pathsep.join([os.environ.get("PATH", ""), sysconfig.get_path("scripts")])
        if missing := [tool for tool in ("cmake", "ninja") if not shutil.which(tool, path=path)]:
            sys.exit(f"torchscribe builds with CMake and Ninja. Install them first: pip install {' '.join(missing)}")
        run = functools.partial(subprocess.run, check=True, env={**os.environ, "PATH": path})
        (BUILD / "CMakeCache.txt").unlink(missing_ok=True)  # it may name an earlier, isolated environment
        run(["cmake", "-S", ROOT, "-B", BUILD, "-G", "Ninja", *self.cmake_options()])
        run(["cmake", "--build", BUILD, "--parallel", jobs])


class InstallRunner(install_scripts):
    """Puts torchscribe-run beside the environment's Python, as the native program that it is."""

    def run(self) -> None:
        self.run_command("build_ext")
        runner = self.get_finalized_command("build_ext").package_dir() / "bin/launcher/torchscribe-run"
        self.mkpath(self.install_dir)
        self.outfiles = [shutil.copy(runner, self.install_dir)]


class WithRunner(Distribution):
    def has_scripts(self) -> bool:
        return True


if __name__ == "__main__":
    setup(
        install_requires=[required_torch()],
        ext_modules=[Extension("torchscribe._C", sources=[])],
        distclass=WithRunner,
        scripts=[],
        cmdclass={"build_ext": BuildWithCMake, "install_scripts": InstallRunner},
    )
