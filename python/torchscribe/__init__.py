"""Compiles unmodified PyTorch code into a program that runs without Python."""

from torchscribe import _installation  # noqa: F401  (first: it loads and checks the PyTorch that _C links)
from torchscribe._api import freeze, from_torchscript, kernels, load, save, script
from torchscribe._C import ArchiveError
from torchscribe.frontend import CompileError, Final, InternalError, annotate, export, ignore, unused

__all__ = [
    "ArchiveError",
    "CompileError",
    "Final",
    "InternalError",
    "annotate",
    "export",
    "freeze",
    "from_torchscript",
    "ignore",
    "kernels",
    "load",
    "save",
    "script",
    "unused",
]
