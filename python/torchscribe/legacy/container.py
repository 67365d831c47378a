"""The zip file that `torch.jit.save` writes."""

from __future__ import annotations

import contextlib
import os
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

import torch

from .errors import ConversionError, damaged, refused

NEWEST_VERSION = 10
# What may be read in all, and from one pickle or file of code: so many bytes, plus a multiple of the archive's size.
# Weights hardly compress, so only a file that was made to exhaust memory gets near these.
_IN_ALL, _IN_ONE_TEXT = (128 << 20, 32), (1 << 20, 100)
_CHUNK = 4 << 20
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, OverflowError, RuntimeError)
_LISTINGS = {
    "model.json": "it was saved by PyTorch 1.2 or earlier, whose format torch.jit.load no longer reads either",
    "archive_format": "it was written by torch.export.save",
    ".data/extern_modules": "it was written by torch.package",
    "data.pkl": "it has no code. torch.save writes such files, and their model compiles with torchscribe.script",
}


def _foreign(cause: str) -> ConversionError:
    return ConversionError(f"not a TorchScript archive: {cause}")


def _not_a_zip(start: bytes, error: Exception) -> ConversionError:
    if start.startswith(b"PK"):
        return damaged(f"it is cut short, or its list of files is broken ({error})")
    if start[4:8] == b"PTMF":
        return _foreign("it is a flatbuffer for the mobile runtime")
    if start[8:9] == b"{":
        return _foreign("it is a safetensors file. If it is a .scribe file, torchscribe.load reads it")
    return _foreign("it is not a zip file" if start else "the file is empty")


class Container:
    def __init__(self, file: IO[bytes]) -> None:
        start = file.read(16)
        size = file.seek(0, os.SEEK_END)
        self._allowance, self._most_text = (free + multiple * size for free, multiple in (_IN_ALL, _IN_ONE_TEXT))
        try:
            self._zip = zipfile.ZipFile(file)
        except _ZIP_ERRORS as error:
            raise _not_a_zip(start, error) from None
        # Everything is in one folder, named after the file as it was saved.
        self._entries = {info.filename.partition("/")[2]: info for info in self._zip.infolist() if not info.is_dir()}
        if "constants.pkl" not in self and not any(name.startswith("code/") for name in self._entries):
            known = (cause for name, cause in _LISTINGS.items() if name in self)
            raise _foreign(next(known, "it is a zip file of something else"))
        if "model.json" in self:
            raise _foreign(_LISTINGS["model.json"])
        if "byteorder" in self and self.read("byteorder") != b"little":
            raise refused("its tensors are not little-endian")
        self.version = self._version()

    def _version(self) -> int:
        text = self.read(".data/version" if ".data/version" in self else "version").strip()
        if not text.isdigit() or len(text) > 9:
            raise damaged(f"its version is {text[:20]!r}")
        if int(text) > NEWEST_VERSION:
            raise refused(f"it has version {int(text)}, and the newest that is known is {NEWEST_VERSION}")
        return int(text)

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    @contextlib.contextmanager
    def _open(self, name: str, is_text: bool = False) -> Iterator[tuple[IO[bytes], int]]:
        if (info := self._entries.get(name)) is None:
            raise damaged(f"it has no file {name!r}")
        self._allowance -= info.file_size
        if self._allowance < 0 or (is_text and info.file_size > self._most_text):
            raise damaged(f"{name!r} claims {info.file_size} bytes, which is too much for this archive")
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise damaged(f"{name!r} is compressed in a way that PyTorch does not write")
        if not info.CRC:
            info.CRC = None  # type: ignore[assignment]  # PyTorch can be told to leave checksums out
        try:
            with self._zip.open(info) as stream:
                yield stream, info.file_size
        except _ZIP_ERRORS as error:
            raise damaged(f"cannot read {name!r}: {error}") from None

    def read(self, name: str, is_text: bool = True) -> bytes:
        with self._open(name, is_text) as (stream, size):
            return stream.read(size)

    def read_storage(self, name: str) -> torch.Tensor:
        """A file's bytes, in memory that PyTorch owns."""
        with self._open(name) as (stream, size):
            data = torch.empty(size, dtype=torch.uint8, device="cpu")
            for start in range(0, size, _CHUNK):
                part = data[start : start + _CHUNK]
                chunk = bytearray(stream.read(len(part)))
                if len(chunk) < len(part):
                    raise EOFError("it is cut short")
                part.copy_(torch.frombuffer(chunk, dtype=torch.uint8))
        return data

    def extra_files(self) -> dict[str, bytes]:
        names = [name for name in self._entries if name.startswith("extra/")]
        return {name.removeprefix("extra/"): self.read(name, is_text=False) for name in names}
