"""Compiles unmodified PyTorch code into a program that runs without Python."""

import torch  # noqa: F401  (loads the libraries that _C links)

from torchscribe._api import freeze, kernels, load, save, script
from torchscribe._C import ArchiveError
from torchscribe.frontend import CompileError, Final, annotate, export, ignore, unused

__all__ = [
    "ArchiveError",
    "CompileError",
    "Final",
    "annotate",
    "export",
    "freeze",
    "ignore",
    "kernels",
    "load",
    "save",
    "script",
    "unused",
]
