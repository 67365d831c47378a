"""Compiles small models with random weights, saves and loads each, and compares it with eager at two input sizes.

Which models:
  torchvision    every family (a source file), by its smallest member
  timm           60 families (source files), each by its smallest member, if under 40 million parameters
  transformers   80 model types, with sizes capped by the names of their settings, if under 10 million parameters

These are taken only if they are named, and need the environment that tools/libraries makes:
  generation     30 model types of transformers, shrunk likewise, each sampling a text with generate()
  diffusers      60 models and schedulers; a scheduler runs a whole loop, whose number of steps is an argument
  pyg            60 layers of PyTorch Geometric

Families go in the order of the SHA-256 of their names, and the first that are fit are taken. A family is fit if it
builds, runs in eager on generic inputs, and gives a result that has no NaN, is not constant and depends on the input.
The compiler has no say in that. Which are fit is kept in build/census/, for each version of the libraries.

The second call has another batch size, and another length or resolution if eager takes one.

Verdicts:
  rounding  agrees, but for results where eager itself misses the float64 ones, and by half as much or more
  refused   a CompileError
  wrong     a result differs from eager's
  raised    a call raises, where eager does not
  crashed   any other error in compiling, saving or loading; a signal; a timeout

The exit status is 0 if 95% of each library pass and the rest are refused.
"""

from __future__ import annotations

import argparse
import collections
import functools
import gc
import hashlib
import importlib
import importlib.metadata
import os
import sys
import time
import warnings
from pathlib import Path

COUNTS = {"torchvision": None, "timm": 60, "transformers": 80, "generation": 30, "diffusers": 60, "pyg": 60}
USUAL = ("torchvision", "timm", "transformers")
PACKAGES = {"generation": "transformers", "pyg": "torch-geometric"}
HERE = Path(__file__).parent


def natural(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/census", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("-l", "--library", action="append", choices=COUNTS, help="only this library; may be repeated")
    add("-k", "--keyword", action="append", default=[], help="only families with this in their name; may be repeated")
    add("--skip", type=natural, default=0, metavar="N", help="pass over the first N fit families, and torchvision")
    add("--count", type=natural, metavar="N", help="take N families of each library but torchvision")
    add("-b", "--backend", choices=("torchscribe", "eager"), default="torchscribe", help="eager checks the census")
    add("--freeze", dest="backend", action="store_const", const="frozen", help="freeze each program before saving it")
    add("--operators", type=Path, metavar="FILE", help="freeze, and count what still goes to PyTorch, noted in FILE")
    add("--timeout", type=natural, default=300, metavar="SECONDS", help="to build a model, and again to judge it")
    add("-a", "--all", action="store_true", help="also list what passes or is unfit, with the time it took")
    add("-v", "--verbose", action="store_true", help="show whole errors and the models' output")
    return parser.parse_args()


def roll_file(library: str) -> Path:
    """Its name changes with everything that decides which families are fit."""
    versions = "".join(importlib.metadata.version(name) for name in ("torch", PACKAGES.get(library, library)))
    rules = "".join((HERE / name).read_text() for name in ("subjects.py", f"{library}_families.py"))
    return (
        HERE.parents[1] / f"build/census/{library}-{hashlib.sha256((versions + rules).encode()).hexdigest()[:12]}.json"
    )


def main() -> int:
    options = parse()
    os.environ["HF_HUB_OFFLINE"] = "1"  # some default configurations would fetch a backbone's
    warnings.simplefilter("ignore")

    # Imported late, so that --help is quick.
    import torch

    from .judging import BACKENDS, Verdict, compile_and_count, judge
    from .operators import summary
    from .subjects import Family
    from .survey import Roll, succeeded, survey, table

    torch.set_num_threads(1)  # an OpenMP pool would not survive the forks

    backend = BACKENDS[options.backend]
    if options.operators:
        options.operators.write_text("")
        backend = functools.partial(compile_and_count, file=options.operators)

    def run(family: Family, member: str, due: bool) -> Verdict:
        return judge(family, backend if due else None, options.timeout, member, options.verbose)

    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for library, count in COUNTS.items():
        if library not in (options.library or USUAL) or (count is None and options.skip):
            continue
        if count is not None and options.count is not None:
            count = options.count
        families = importlib.import_module(f"{__package__}.{library}_families").families()
        gc.freeze()  # or each child copies the whole heap in its first collection
        start = time.perf_counter()
        for family, verdict in survey(families, run, Roll(roll_file(library)), options.skip, count, options.keyword):
            if verdict.kind != "unfit":
                counts[library][verdict.kind] += 1
            if options.all or verdict.kind not in ("pass", "unfit"):
                seconds = f" {time.perf_counter() - start:.1f} s" if options.all else ""
                line = f"{verdict.kind:9}{library}.{family.name} ({verdict.member}){seconds}: {verdict.detail}"
                print(line.removesuffix(": "), flush=True)
            start = time.perf_counter()
    if options.operators:
        print(summary(options.operators))
    print(table(counts) if counts else "No family was picked.")
    return 0 if succeeded(counts) else 1


if __name__ == "__main__":
    sys.exit(main())
