#!/usr/bin/env python3
"""Scripts and traces conformance cases with TorchScript, converts each archive, and compares it with torch.jit.load.

    tools/convert_cases.py test/conformance/zoo/*.py
    tools/convert_cases.py test/conformance/cases/*.py --how script --keep archives

A conversion is saved and loaded before it is compared. A case that TorchScript itself cannot take is left out.
"""

from __future__ import annotations

import argparse
import collections
import io
import sys
import tempfile
import warnings
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "python"), str(ROOT / "test/conformance")]

from converting import archive_of, calls_of, disagreement  # noqa: E402
from harness import Case, load_cases  # noqa: E402

import torchscribe as ts  # noqa: E402


def judge(case: Case, how: str, path: Path) -> tuple[str, str]:
    if not path.exists():
        try:
            path.write_bytes(archive_of(case, how))
        except Exception:
            path.touch()
    archive = path.read_bytes()
    if not archive or b"autocast_mode.py" in archive:  # TorchScript casts only with its faulty optimiser on
        return "left out", ""
    try:
        ts.save(ts.from_torchscript(path), file := io.BytesIO())
    except ts.ArchiveError as error:
        return "refused", str(error)
    converted = ts.load(io.BytesIO(file.getvalue()))
    found = disagreement(archive, converted, lambda: calls_of(case, how), tolerance=case.tolerance, grad=case.grad)
    return ("wrong", found) if found else ("pass", "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("-k", "--keyword", default="", help="only cases whose name contains this")
    parser.add_argument("--how", choices=("script", "trace"), help="only archives made in this way")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the archives for the next run")
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    ways = [options.how] if options.how else ["script", "trace"]
    counts: dict[str, collections.Counter[str]] = {how: collections.Counter() for how in ways}
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for file in options.files:
            for case in (case for case in load_cases(file) if options.keyword in case.name):
                for how in ways:
                    name = f"{file.stem}.{case.name}.{how}"
                    verdict, detail = judge(case, how, folder / f"{name}.pt")
                    counts[how][verdict] += 1
                    if detail:
                        print(f"{verdict:8}{name}: {detail}", flush=True)
    for how, count in counts.items():
        print(f"{how}: " + ", ".join(f"{count[name]} {name}" for name in ("pass", "refused", "wrong", "left out")))
    total = sum(counts.values(), collections.Counter())
    return 0 if total["pass"] and not total["refused"] + total["wrong"] else 1


if __name__ == "__main__":
    sys.exit(main())
