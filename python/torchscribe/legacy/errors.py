"""The error of a conversion."""

from __future__ import annotations

from .._C import ArchiveError
from ..frontend import CompileError


class ConversionError(ArchiveError, CompileError):
    """The archive cannot be converted. Its code is both a part of the file and the compiler's input."""


def damaged(cause: str) -> ConversionError:
    return ConversionError(f"the TorchScript archive is damaged: {cause}")


def refused(cause: str) -> ConversionError:
    return ConversionError(f"cannot convert the TorchScript archive: {cause}")
