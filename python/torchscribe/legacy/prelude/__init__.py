"""TorchScript's builtins in plain Python, which the frontend compiles wherever an archive calls them."""

from . import containers, modes, numbers, tensors, text, upgraders  # noqa: F401  (they fill the table)
from .table import Overload, overloads_of

__all__ = ["Overload", "overloads_of"]
