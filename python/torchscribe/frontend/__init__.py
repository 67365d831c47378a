"""Compiles Python source to the IR by partial evaluation. `docs/architecture.md` gives the tour."""

from typing import Final

from . import library, syntax  # noqa: F401 - importing them fills the tables that the lower layers read
from .driver.program import compile_program
from .source.errors import CompileError, InternalError
from .source.markers import annotate, export, ignore, unused

__all__ = ["CompileError", "Final", "InternalError", "annotate", "compile_program", "export", "ignore", "unused"]
