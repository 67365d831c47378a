"""Makes files that no save would write, with checksums that hold."""

import json

import xxhash

HEADER_START = b'{"__metadata__":{"torchscribe.header_checksum":"'


def with_header(text, data):
    """A file of that JSON header, with the checksum that docs/file-format.md prescribes."""
    covered = text[len(HEADER_START) + 16 :] + b" " * (-len(text) % 8)
    text = HEADER_START + xxhash.xxh64(covered).hexdigest().encode() + covered
    return len(text).to_bytes(8, "little") + text + data


def rewritten(file, edit):
    """The file after `edit(metadata, records)`."""
    end = 8 + int.from_bytes(file[:8], "little")
    header = json.loads(file[8:end])
    metadata = header["__metadata__"]
    records = json.loads(metadata["torchscribe.program"])
    edit(metadata, records)
    metadata["torchscribe.program"] = json.dumps(records)
    return with_header(json.dumps(header, separators=(",", ":")).encode(), file[end:])
