"""Reads TorchScript archives, and compiles the code inside them. `docs/torchscript.md` says what carries over."""

from .conversion import convert

__all__ = ["convert"]
