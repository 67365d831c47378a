"""Strings, which TorchScript keeps as bytes of UTF-8, and the way it writes values."""

from __future__ import annotations

import builtins
import enum
import math
import warnings
from typing import Any, NoReturn

import torch

from ...prelude.primitives import is_known, unsupported
from ..intrinsics import deferred
from .containers import List, bounds
from .table import builtin, family

_BLANKS = " \n\t\f\v"
_ERRORS = {
    f"builtins.{name}": cls
    for name, cls in vars(builtins).items()
    if isinstance(cls, type) and issubclass(cls, Exception)
}


def _float_text(value: float) -> str:
    return f"{int(value)}." if math.isfinite(value) and abs(value) < 2.0**63 and value % 1 == 0 else f"{value:.17g}"


@builtin("str")
def text_of(value: Any) -> str:
    if isinstance(value, float):
        return _float_text(value)
    if isinstance(value, complex):
        sign = "-" if math.copysign(1, value.imag) < 0 else "+"
        return f"{_float_text(value.real)}{sign}{_float_text(abs(value.imag))}j"
    if isinstance(value, list):
        return "[" + ", ".join([text_of(item) for item in value]) + "]"
    if isinstance(value, tuple):
        return "(" + ", ".join([text_of(item) for item in value]) + (",)" if len(value) == 1 else ")")
    if isinstance(value, dict):
        return "{" + ", ".join([f"{text_of(key)}: {text_of(item)}" for key, item in value.items()]) + "}"
    if isinstance(value, enum.Enum):
        return f"Enum<{type(value).__name__}.{value.name}>"
    if value is None or isinstance(value, (int, str, torch.device, torch.Tensor)):
        return str(value)
    return f"<{type(value).__name__} object>"


@builtin("format")
def fill(template: str, *values: Any) -> str:
    """Only `{}` is a field."""
    pieces = template.split("{}")
    if len(pieces) > len(values) + 1:
        raise RuntimeError("this format string has too few arguments")
    text = pieces[0]
    for index, value in enumerate(values):
        if index + 1 < len(pieces):
            text += text_of(value) + pieces[index + 1]
    return text


@builtin("percentFormat")
def fill_percent(template: str, *values: Any) -> str:
    """A field is `%` and one letter."""
    if not is_known(template):
        unsupported("a format string must be known at compile time")
    waiting = list(values[0] if len(values) == 1 and isinstance(values[0], tuple) else values)
    texts = []
    for run in template.split("%%"):
        text, *fields = run.split("%")
        for field in fields:
            letter, value = field[:1], waiting.pop(0)
            if letter not in tuple("sdieEfFc"):
                raise RuntimeError(f"%{letter} is not a field of a format string")
            text += (text_of(value) if letter == "s" else f"%{letter}" % value) + field[1:]
        texts.append(text)
    if waiting:
        raise RuntimeError("this format string has too many arguments")
    return "%".join(texts)


@builtin("prim::Print")
def write(*values: Any) -> None:
    print(" ".join([text_of(value) for value in values]))


@builtin("warn")
def warn(message: str, stacklevel: int = 2) -> None:
    warnings.warn(message, stacklevel=1)


@builtin("prim::RaiseException")
def throw(message: str, cls: str | None = None) -> NoReturn:
    """Raises what the scripted code did, if that is a built-in class."""
    if cls is None or not is_known(cls):
        if message.startswith("AssertionError: "):
            raise AssertionError(message.removeprefix("AssertionError: "))
        raise RuntimeError(message)
    if cls in _ERRORS:
        raise _ERRORS[cls](message)
    raise RuntimeError(f"{cls}: {message}")


def _ascii(text: str) -> str:
    """For what counts positions, which TorchScript does in bytes."""
    if not text.isascii():
        raise RuntimeError("TorchScript counts the bytes of a string here, which is supported for ASCII text only")
    return text


@builtin("len")
def length(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum([1 + (ord(c) > 0x7F) + (ord(c) > 0x7FF) + (ord(c) > 0xFFFF) for c in deferred(text)])


@builtin("add")
def concatenate(a: str, b: str) -> str:
    return a + b


@builtin("__getitem__", "prim::StringIndex")
def character(text: str, index: int) -> str:
    return _ascii(text)[index]


@builtin("slice")
def substring(text: str, start: int | None = None, stop: int | None = None, step: int = 1) -> str:
    return _ascii(text)[bounds(start, stop, step)]


@builtin("list")
def characters(text: str) -> List:
    return list(_ascii(text))


@builtin("ord")
def code_of(text: str) -> int:
    return ord(_ascii(text))


@builtin("chr")
def character_of(code: int) -> str:
    return _ascii(chr(code))


@builtin("join")
def join(separator: str, parts: List) -> str:
    return deferred(separator).join(parts)


@builtin("replace")
def replace(text: str, old: str, new: str, count: int = -1) -> str:
    return deferred(text).replace(old, new, count)


@builtin("split")
def split(text: str, separator: str | None = None, count: int = -1) -> List:
    return _ascii(text).split() if separator is None else text.split(separator, count)


@builtin("rsplit")
def split_from_end(text: str, separator: str = " ", count: int = -1) -> List:
    return text.rsplit(separator, count)


@builtin("splitlines")
def lines(text: str, keepends: bool = False) -> List:
    """CR LF is two breaks, and a break that is kept is an item of its own."""
    found: List = []
    line = ""
    for c in deferred(_ascii(text)):
        if c in "\n\r\v\f\x1c\x1d\x1e":
            found += [line, c] if keepends else [line]
            line = ""
        else:
            line += c
    return [*found, line] if line else found


@builtin("expandtabs")
def expand_tabs(text: str, size: int = 8) -> str:
    """A line break does not reset the column."""
    pieces = deferred(_ascii(text)).split("\t")
    expanded = pieces[0]
    for piece in pieces[1:]:
        expanded += (" " * (size - len(expanded) % size) if size > 0 else "") + piece
    return expanded


@builtin("zfill")
def fill_with_zeros(text: str, width: int) -> str:
    """The zeros go before a sign too."""
    return deferred(_ascii(text)).rjust(width, "0")


@builtin("isidentifier")
def is_identifier(text: str) -> bool:
    return _ascii(text).isalnum() and not text[0].isdigit()


@builtin("isspace")
def is_space(text: str) -> bool:
    return text != "" and text.strip(_BLANKS + "\r") == ""


@family("find rfind index rindex count startswith endswith")
def search(name: str, text: str, part: str, start: int = 0, end: int = -1) -> Any:
    """An end of -1 is the end of the text."""
    gives_position = name.endswith(("find", "index"))
    if gives_position or start != 0 or end != -1:
        _ascii(text)
    start = max(0, len(text) + start) if start < 0 else start
    end = max(0, len(text) + end + 1) if end < 0 else end
    if name == "count":  # a match only has to start before the end
        return text.count(part, start, end + len(part) - 1) if end > 0 else 0
    return getattr(text, name)(part, start, len(text) if end < start and not gives_position else end)


@family("isalnum isalpha isdecimal isdigit islower isnumeric isprintable istitle isupper title capitalize", of=str)
def of_ascii(method: Any, text: str) -> Any:
    return method(_ascii(text))


@family("lower upper swapcase", of=str)
def change_case(method: Any, text: str) -> str:
    return method(text) if text.isascii() else "".join([method(c) if c.isascii() else c for c in deferred(text)])


@family("strip lstrip rstrip", of=str)
def strip(method: Any, text: str, characters: str = _BLANKS) -> str:
    return method(text, _ascii(characters))


@family("partition rpartition", of=str)
def partition(method: Any, text: str, separator: str) -> Any:
    return method(text, separator)


@family("center ljust rjust", of=str)
def pad(method: Any, text: str, *width_and_filler: Any) -> str:
    return method(deferred(_ascii(text)), *width_and_filler)


@family("bin oct hex", of=builtins)
def in_base(function: Any, number: int) -> str:
    return function(number)
