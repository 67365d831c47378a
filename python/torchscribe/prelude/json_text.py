"""`json.dumps`, for data that depends on the inputs."""

from __future__ import annotations

import math
from typing import Any

from .primitives import unsupported

STANDS_IN_PARTLY_FOR = "`json.dumps`"
_ESCAPED, _ESCAPES = '"\\\b\f\n\r\t', '"\\bfnrt'


def _quoted(text: str, is_ascii: bool) -> str:
    pieces = []
    for character in text:
        code = ord(character)
        if character in _ESCAPED:
            pieces.append("\\" + _ESCAPES[_ESCAPED.find(character)])
        elif code >= 0x10000 and is_ascii:
            pieces.append(f"\\u{0xD7C0 + (code >> 10):04x}\\u{0xDC00 + (code & 0x3FF):04x}")
        else:
            pieces.append(f"\\u{code:04x}" if code < 0x20 or (is_ascii and code >= 0x7F) else character)
    return '"' + "".join(pieces) + '"'


def _word(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return "null" if value is None else "true" if value else "false"
    if not isinstance(value, (int, float)):
        raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")
    if type(value) not in (int, float):
        unsupported("`json.dumps` of this number is not supported")
    return repr(value) if math.isfinite(value) else "NaN" if math.isnan(value) else "-Infinity"[value > 0 :]


def dumps(
    obj: Any, *, ensure_ascii: bool = True, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    comma, colon = separators or (", " if indent is None else ",", ": ")
    step = "" if indent is None else indent if isinstance(indent, str) else " " * indent

    def write(value: Any, margin: str) -> str:
        if isinstance(value, str):
            return _quoted(value, ensure_ascii)
        if isinstance(value, dict):
            keys = sorted(value) if sort_keys else value
            names = [_quoted(key if isinstance(key, str) else _word(key), ensure_ascii) for key in keys]
            parts, brackets = [name + colon + write(value[key], margin + step) for name, key in zip(names, keys)], "{}"
        elif isinstance(value, (list, tuple)):
            parts, brackets = [write(item, margin + step) for item in value], "[]"
        else:
            return _word(value)
        if not parts:
            return brackets
        return brackets[0] + margin + step + (comma + margin + step).join(parts) + margin + brackets[1]

    return write(obj, "" if indent is None else "\n")
