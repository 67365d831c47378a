"""`bytes` and `bytearray` that depend on the inputs. Each is a string with one character for each byte."""

from __future__ import annotations

from typing import Any

from .._boxes import Box
from .primitives import is_known, natively, unsupported

STANDS_IN_PARTLY_FOR = "`bytes`"
_LIMITS = {"utf8": 0x110000, "ascii": 0x80, "latin1": 0x100, "iso88591": 0x100}


class Bytes(Box, real=("builtins.bytes",)):
    def __init__(self, text: str) -> None:
        self._text = text

    @classmethod
    def _of(cls, real: bytes) -> Bytes:
        return cls(real.decode("latin-1"))

    def _real(self) -> Any:
        return self._text.encode("latin-1")

    def _is_instance(self, cls: Any) -> bool:
        return issubclass(bytes, cls)

    def __len__(self) -> int:
        return len(self._text)

    def __iter__(self) -> Any:
        return map(ord, self._text)

    def __getitem__(self, key: Any) -> Any:
        return type(self)(self._text[key]) if isinstance(key, slice) else ord(self._text[key])

    def __contains__(self, part: Any) -> bool:
        return _part(part) in self._text

    def __add__(self, other: Any) -> Any:
        return type(self)(self._text + _text_of(other)) if _is_bytes(other) else NotImplemented

    def __mul__(self, count: int) -> Any:
        return type(self)(self._text * count)

    def __eq__(self, other: Any) -> Any:
        return self._text == _text_of(other) if _is_bytes(other) else NotImplemented

    def __lt__(self, other: Any) -> Any:
        return self._text < _text_of(other) if _is_bytes(other) else NotImplemented

    def __gt__(self, other: Any) -> Any:
        return self._text > _text_of(other) if _is_bytes(other) else NotImplemented

    def _refuse(self, *arguments: Any) -> Any:
        return unsupported("this is not supported for bytes that depend on the inputs")

    __hash__ = __repr__ = __le__ = __ge__ = __mod__ = __rmul__ = __setitem__ = __delitem__ = _refuse

    def join(self, parts: Any) -> Any:
        return type(self)(self._text.join([_text_of(part) for part in parts]))

    def split(self, sep: Any, maxsplit: int = -1) -> list[Any]:
        return [type(self)(part) for part in self._text.split(_text_of(sep), maxsplit)]

    def replace(self, old: Any, new: Any, count: int = -1) -> Any:
        return type(self)(self._text.replace(_text_of(old), _text_of(new), count))

    def find(self, part: Any, *bounds: Any) -> int:
        return self._text.find(_part(part), *bounds)

    def startswith(self, prefix: Any) -> bool:
        return self._text.startswith(_text_of(prefix))

    def endswith(self, suffix: Any) -> bool:
        return self._text.endswith(_text_of(suffix))

    def hex(self) -> str:
        return "".join([f"{byte:02x}" for byte in self])

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        limit, data = _limit(encoding, errors), self._text
        if data.isascii() or limit == 0x100:
            return data
        characters, at = [], 0
        while at < len(data):
            code, end = _read_utf8(data, at) if limit > 0x100 else (ord(data[at]), at + 1)
            if 0 <= code < limit:
                characters.append(chr(code))
            elif errors == "replace":
                characters.append("\ufffd")
            elif errors == "strict":
                raise UnicodeDecodeError(encoding, Bytes(data), at, end, "invalid bytes")  # type: ignore[arg-type]
            at = end
        return "".join(characters)


class ByteArray(Bytes):
    def _real(self) -> Any:
        return bytearray(self._text, "latin-1")

    def _is_instance(self, cls: Any) -> bool:
        return issubclass(bytearray, cls)

    def __iter__(self) -> Any:
        at = 0
        while at < len(self._text):
            yield ord(self._text[at])
            at += 1

    def append(self, byte: int) -> None:
        self._text += _character(byte)

    def extend(self, source: Any) -> None:
        self._text += make(list(source))._text

    def __iadd__(self, other: Any) -> Any:
        self._text += _text_of(other)
        return self


def _is_bytes(value: Any) -> bool:
    return type(value) in (bytes, Bytes, ByteArray)


def _text_of(value: Any) -> str:
    if not _is_bytes(value):
        raise TypeError("a bytes-like object is required")
    return natively(bytes.decode, value, "latin-1") if type(value) is bytes else value._text


def _character(byte: int) -> str:
    if not 0 <= byte < 0x100:
        raise ValueError("a byte must be in range(0, 256)")
    return chr(byte)


def _part(part: Any) -> str:
    return _character(part) if isinstance(part, int) else _text_of(part)


def _limit(encoding: str, errors: str) -> int:
    """The first character that the encoding lacks."""
    name = encoding.lower().replace("-", "").replace("_", "")
    if not is_known((name, errors)) or name not in _LIMITS or errors not in ("strict", "replace", "ignore"):
        unsupported("text that depends on the inputs is encoded as UTF-8, ASCII or Latin-1, with a built-in `errors`")
    return _LIMITS[name]


def _read_utf8(data: str, at: int) -> tuple[int, int]:
    """A character, or -1, and where it ends. A broken one ends before the first byte that cannot belong to it."""
    lead = ord(data[at])
    if not 0xC2 <= lead <= 0xF4:
        return lead if lead < 0x80 else -1, at + 1
    length = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    low, high = (
        0x80 + 0x20 * (lead == 0xE0) + 0x10 * (lead == 0xF0),
        0xBF - 0x20 * (lead == 0xED) - 0x30 * (lead == 0xF4),
    )
    code = lead & (0x7F >> length)
    for place in range(at + 1, at + length):
        if place == len(data) or not low <= ord(data[place]) <= high:
            return -1, place
        code, low, high = code << 6 | ord(data[place]) & 0x3F, 0x80, 0xBF
    return code, at + length


def encode(text: str, encoding: str = "utf-8", errors: str = "strict") -> Bytes:
    limit = _limit(encoding, errors)
    if text.isascii():
        return Bytes(text)
    pieces = []
    for at, code in enumerate(map(ord, text)):
        if code >= limit:
            if errors == "strict":
                raise UnicodeEncodeError(encoding, text, at, at + 1, f"ordinal not in range({limit})")
            pieces.append("?" if errors == "replace" else "")
        elif code < 0x80 or limit == 0x100:
            pieces.append(chr(code))
        else:
            following = 1 + (code >= 0x800) + (code >= 0x10000)
            pieces.append(chr(0xFF80 >> following & 0xFF | code >> 6 * following))
            pieces += [chr(0x80 | code >> 6 * place & 0x3F) for place in range(following - 1, -1, -1)]
    return Bytes("".join(pieces))


def make(source: Any = b"", *encoding: Any, **options: Any) -> Bytes:
    if isinstance(source, str) != bool(encoding or options):
        raise TypeError("a str needs an encoding, and nothing else takes one")
    if isinstance(source, str):
        return encode(source, *encoding, **options)
    if _is_bytes(source):
        return Bytes(_text_of(source))
    if isinstance(source, int):
        if source < 0:
            raise ValueError("negative count")
        return Bytes("\0" * source)
    if hasattr(source, "__array__") or hasattr(source, "__index__"):
        unsupported("`bytes` of an array or a tensor is not supported")
    return Bytes("".join([_character(byte) for byte in source]))


def make_array(*arguments: Any, **options: Any) -> ByteArray:
    return ByteArray(make(*arguments, **options)._text)


def call_method(name: str, subject: bytes, *arguments: Any, **keywords: Any) -> Any:
    """Of static bytes, with other arguments that are not."""
    return getattr(Bytes(_text_of(subject)), name)(*arguments, **keywords)
