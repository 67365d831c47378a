"""Compiles Python source to the IR by partial evaluation. `docs/architecture.md` gives the tour."""

from typing import Final

from . import intrinsics
from .errors import CompileError
from .markers import annotate, export, ignore, unused
from .program import compile_program

__all__ = ["CompileError", "Final", "annotate", "compile_program", "export", "ignore", "intrinsics", "unused"]
