"""Builds the C++ parts with CMake. pyproject.toml describes the project."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Distribution, Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.install_scripts import install_scripts

ROOT = Path(__file__).resolve().parent


class BuildWithCMake(build_ext):
    def package_dir(self) -> Path:
        return ROOT / "python/torchscribe" if self.inplace else Path(self.build_lib, "torchscribe").resolve()

    def run(self) -> None:
        options = [f"-DPython_EXECUTABLE={sys.executable}", f"-DTORCHSCRIBE_PACKAGE_DIR={self.package_dir()}"]
        jobs = os.environ.get("MAX_JOBS") or str(len(os.sched_getaffinity(0)))
        # An environment that is not activated has its cmake and ninja beside its Python.
        env = {**os.environ, "PATH": os.pathsep.join([os.environ.get("PATH", ""), os.path.dirname(sys.executable)])}
        Path(self.build_temp, "CMakeCache.txt").unlink(missing_ok=True)  # it may name an earlier, isolated environment
        subprocess.run(["cmake", "-S", ROOT, "-B", self.build_temp, "-G", "Ninja", *options], check=True, env=env)
        subprocess.run(["cmake", "--build", self.build_temp, "--parallel", jobs], check=True, env=env)


class InstallRunner(install_scripts):
    """Puts torchscribe-run beside the environment's Python, as the native program that it is."""

    def run(self) -> None:
        self.run_command("build_ext")
        runner = self.get_finalized_command("build_ext").package_dir() / "bin/torchscribe-run"
        self.mkpath(self.install_dir)
        self.outfiles = [shutil.copy(runner, self.install_dir)]


class WithRunner(Distribution):
    def has_scripts(self) -> bool:
        return True


setup(
    ext_modules=[Extension("torchscribe._C", sources=[])],
    distclass=WithRunner,
    scripts=[],
    cmdclass={"build_ext": BuildWithCMake, "install_scripts": InstallRunner},
)
