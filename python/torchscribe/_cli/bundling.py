"""`bundle`. The folder keeps the layout of site-packages, which is what the libraries' run paths expect."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

import torch

import torchscribe

from .._installation import PACKAGE
from .sources import Mistake, read_metadata

_TORCH = Path(torch.__file__).parent
_SYSTEM = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/")
_OWN = ("bin/torchscribe-run", "lib/libtorchscribe.so", "lib/cmake", "include")


def _linked_by(libraries: Iterable[Path]) -> set[Path]:
    environment = os.environ | {
        "LD_LIBRARY_PATH": f"{_TORCH / 'lib'}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")
    }
    listed = subprocess.run(["ldd", *map(str, libraries)], capture_output=True, check=True, env=environment).stdout
    return {Path(os.path.normpath(path)) for path in re.findall(r" => (/.*) \(0x", os.fsdecode(listed))}


def _cuda_libraries() -> list[Path]:
    """They open one another by name as they run, so no list of dependencies names them all."""
    own = [path for path in _TORCH.glob("lib/lib*.so") if "python" not in path.name]
    return [*own, *_TORCH.parent.glob("nvidia/*/lib/lib*.so*")]


def _contents(options: Namespace, uses_cuda: bool) -> dict[Path, Path]:
    """For each place in the folder, the file or folder to copy there."""
    custom = [Path(name).absolute() for name in options.library]
    opened = _cuda_libraries() if uses_cuda else []
    contents = {Path("torchscribe", name): PACKAGE / name for name in _OWN}
    for path in {*opened, *_linked_by([PACKAGE / "lib/libtorchscribe.so", *custom, *opened])}:
        if path.is_relative_to(_TORCH.parent):
            contents[path.relative_to(_TORCH.parent)] = path
        elif not str(path).startswith(_SYSTEM):
            contents[Path("torch/lib", path.name)] = path
    contents[Path("torch/include")] = _TORCH / "include"
    for path in (Path(options.file), *custom):
        if contents.setdefault(Path(path.name), path) != path or path.name in (
            "torchscribe-run",
            "torchscribe",
            "torch",
        ):
            raise Mistake(f"two files of the bundle would be named {path.name}")
    return contents


def _fill(folder: Path, contents: dict[Path, Path]) -> None:
    for place, source in contents.items():
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, folder / place)
        else:
            shutil.copy(source, folder / place)
    (folder / "torchscribe-run").symlink_to("torchscribe/bin/torchscribe-run")


def run(options: Namespace) -> None:
    output = Path(options.output).resolve()
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise Mistake(f"{options.output} exists, and is not an empty folder")
    if not output.parent.is_dir():
        raise Mistake(f"{output.parent} is not a folder")
    torchscribe.load(options.file, "cpu", mmap=True)  # a damaged file, or a missing operator, is found here
    _, storages = read_metadata(options.file)
    uses_cuda = options.cuda or any(storage["device"].startswith("cuda") for storage in storages)
    if uses_cuda and not torch.version.cuda:
        raise Mistake("a bundle for CUDA needs a CUDA build of PyTorch")
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=".bundle-") as scratch:
        _fill(Path(scratch, "whole"), _contents(options, uses_cuda))
        Path(scratch, "whole").rename(output)
    size = sum(path.lstat().st_size for path in output.rglob("*") if not path.is_dir())
    print(f"{size / 1e6:.0f} MB. In that folder, run: ./torchscribe-run {Path(options.file).name}")
    if torch.version.cuda and not uses_cuda:
        print("It is for the CPU. For a smaller one, make it with a torchscribe built for PyTorch's CPU-only build.")
