"""Importing this loads PyTorch, and checks that the native parts were built for it.

PyTorch's C++ interface changes with each minor version, so under another they would fail to link, or crash.
"""

from __future__ import annotations

import importlib.metadata
import importlib.util
import json
import re
import shlex
import sys
import sysconfig
from pathlib import Path

import torch

PACKAGE = Path(__file__).parent
_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) + "/" for name in ("stdlib", "purelib", "platlib")})


def is_library_file(file: str) -> bool:
    return file.startswith(_LIBRARY_FOLDERS) or "/site-packages/" in file


def library_of(file: str) -> str:
    """The name of the package that a library's file belongs to."""
    if "/site-packages/" not in file:
        file = file.removeprefix(max(filter(file.startswith, _LIBRARY_FOLDERS), key=len))
    return file.rpartition("/site-packages/")[2].partition("/")[0].removesuffix(".py")


def _checkout() -> Path | None:
    folder = PACKAGE.parents[1]
    return folder if (folder / "tools/build").is_file() and PACKAGE.parent.name == "python" else None


def version() -> str:
    if checkout := _checkout():
        return re.findall(r'^version = "(.*)"', (checkout / "pyproject.toml").read_text(), re.MULTILINE)[0]
    return importlib.metadata.version("torchscribe")


def _minor(version: str) -> str:
    return ".".join(re.findall(r"\d+", version)[:2])


def _source() -> str:
    """What to give pip so that it builds the installed code again."""
    for record in PACKAGE.parent.glob("torchscribe-*.dist-info/direct_url.json"):
        origin = json.loads(record.read_text())
        if repository := origin.get("vcs_info"):
            return f"{repository['vcs']}+{origin['url']}@{repository['commit_id']}"
        if not origin["url"].endswith(".whl"):
            return origin["url"]
    return "path/to/torchscribe-source"


def _build_commands() -> list[str]:
    python = shlex.quote(sys.executable)
    if checkout := _checkout():
        return [f"PYTHON={python} {shlex.quote(str(checkout / 'tools/build'))}"]
    options = "--no-build-isolation --no-cache-dir --no-deps --force-reinstall"
    return [
        f"{python} -m pip install cmake ninja 'setuptools>=70.1'",
        f"{python} -m pip install {options} {shlex.quote(_source())}",
    ]


def _advice(what: str, commands: list[str]) -> str:
    return "".join([f"\n{what}:", *(f"\n    {command}" for command in commands)])


def _check() -> None:
    record = PACKAGE / "lib/torch-version.txt"
    if not record.is_file() or importlib.util.find_spec("torchscribe._C") is None:
        problem = "torchscribe has not been built for Python {}.{}.".format(*sys.version_info)
        raise ImportError(problem + _advice("To build it, run", _build_commands()), name="torchscribe")
    built_for = record.read_text().strip()
    if _minor(built_for) != _minor(torch.__version__):
        install = f"{shlex.quote(sys.executable)} -m pip install 'torch=={_minor(built_for)}.*'"
        raise ImportError(
            f"torchscribe was built for torch {built_for}, but this is torch {torch.__version__}."
            + _advice("To build it again for this one, run", _build_commands())
            + _advice("Or go back to the other", [install]),
            name="torchscribe",
        )


_check()
