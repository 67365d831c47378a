"""Makes the fuzzer's first inputs and its dictionary from saved files. target.cpp describes the inputs."""

import json
import re
import sys
from pathlib import Path

EDGE_NUMBERS = ["-1", "0", "2147483647", "2147483648", "4611686018427387904", "9223372036854775807"]


def parts_of(file: bytes) -> list[bytes]:
    end = 8 + int.from_bytes(file[:8], "little")
    entries = json.loads(file[8:end])
    metadata = entries.pop("__metadata__")
    rest = "".join(f",{json.dumps(name)}:{json.dumps(entry)}" for name, entry in entries.items()) + "}"
    return [metadata["torchscribe.ir"].encode(), metadata["torchscribe.program"].encode(), rest.encode(), file[end:]]


def main(files: Path, work: Path) -> None:
    corpus = work / "corpus"
    corpus.mkdir(exist_ok=True)
    words = set(EDGE_NUMBERS)
    for path in files.glob("*.scribe"):
        parts = parts_of(file := path.read_bytes())
        (corpus / path.name).write_bytes(file)
        (corpus / f"{path.stem}.parts").write_bytes(b"\0".join(parts))
        # No saved file names operators that a loaded library lacks.
        (corpus / f"{path.stem}.missing").write_bytes(b"\0".join(parts).replace(b"aten::", b"quantized::"))
        words.update(re.findall(r"[A-Za-z_][\w:.]{2,40}", b" ".join(parts[:3]).decode(), re.ASCII))
    (work / "words").write_text("".join(f'"{word}"\n' for word in sorted(words)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
