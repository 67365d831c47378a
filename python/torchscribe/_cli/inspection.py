"""`inspect`."""

from __future__ import annotations

import collections
import json
import os
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

import torchscribe

from .. import _C
from .._compiled import CompiledModule
from .._copying import take_apart
from .._installation import version
from .._narrow import narrow_weights
from ..frontend.model import types as t
from ..frontend.model.interface import Interface, MethodTypes
from . import listing
from .sources import Mistake, printable, read_metadata

_ROLES = {"parameter": "parameter", "buffer": "buffer", "transient_buffer": "non-persistent buffer"}


def _signature(name: str, parameters: Sequence[_C._Parameter], types: MethodTypes) -> str:
    groups: dict[str, list[str]] = {"positional_only": [], "positional": [], "keyword_only": []}
    for (parameter, passing, has_default, default), type_ in zip(parameters, types.parameters, strict=True):
        annotation = f": {t.describe(type_)}" if type_ else ""
        groups[passing].append(parameter + annotation + (f" = {default!r}" if has_default else ""))
    first, middle, last = groups.values()
    listed = [*first, *["/"] * bool(first), *middle, *["*"] * bool(last), *last]
    return f"{name}({', '.join(listed)}) -> {t.describe(t.join(*types.results))}"


def _state(program: Any) -> Iterator[tuple[str, str, Any, bool]]:
    """The name, role and value of each piece but the training flags, and whether it is constant."""
    if not isinstance(program, CompiledModule):
        _, captured = take_apart(program._program)
        yield from ((f"#{i}", "captured", tensor, False) for i, tensor in enumerate(captured))
        return
    for path, module in program.named_modules(remove_duplicate=False):
        for name, role, slot in module._members:
            if role != "training" and not program._program.is_absent(slot):
                value, is_constant = program._program.slot(slot), program._program.is_constant(slot)
                yield f"{path}.{name}".lstrip("."), _ROLES.get(role, role), value, is_constant


def _report(path: str, mmap: bool) -> dict[str, Any]:
    if os.path.exists(path) and not os.path.isfile(path):
        raise Mistake(f"{path} is not a regular file")
    extra_files: dict[str, bytes] = {}
    program = torchscribe.load(path, "cpu", extra_files, mmap=mmap)
    metadata, storages = read_metadata(path)
    is_module, types = isinstance(program, CompiledModule), Interface(program._program).methods
    lines = (line for function in listing.parse(program.graph) for block in function for line in block.lines)

    signatures, snapshot = program._program.signatures().items(), sorted(program._program.snapshot())
    weights: list[dict[str, Any]] = []
    attributes: dict[str, str] = {}
    first_names: dict[int, str] = {}
    narrow = narrow_weights(program)
    for name, role, value, is_constant in list(_state(program)):
        if not isinstance(value, torch.Tensor):
            attributes[name] = f"{value!r:.200}"
            continue
        first = first_names.setdefault(id(value), name)
        weights.append(
            {
                "name": name,
                "role": role,
                "dtype": narrow[name].precision if name in narrow else str(value.dtype).removeprefix("torch."),
                "shape": list(narrow[name].shape if name in narrow else value.shape),
                "bytes": value.numel() * value.element_size(),
                "frozen": is_constant,
                "tied_to": None if first == name else first,
            }
        )
    return {
        "kind": f"module {program._class_name}" if is_module else "function",
        "training": program.training if is_module else None,
        "bytes": os.path.getsize(path),
        "devices": sorted({storage["device"] for storage in storages}),
        "versions": {
            "format": metadata["torchscribe.version"],
            "saved_under_torch": metadata.get("torchscribe.torch_version"),
            "torchscribe": version(),
            "torch": str(torch.__version__),
        },
        "methods": {name: _signature(name, one[0], types[name]) for name, one in signatures if name[0] != "#"},
        "weights": weights,
        "attributes": attributes,
        "snapshot": {
            title: [entry.removeprefix(f"{kind} ") for entry in snapshot if entry.startswith(f"{kind} ")]
            for title, kind in (("globals", "global"), ("environment", "environment"), ("attributes", "attribute"))
        },
        "operators": dict(sorted(collections.Counter(line.operator for line in lines if line.operator).items())),
        "extra_files": {name: len(content) for name, content in extra_files.items()},
    }


def _print_section(title: str, rows: Iterable[Sequence[object]]) -> None:
    table = [[printable(str(cell)) for cell in row] for row in rows]
    if table:
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        print(f"\n{title}")
        for row in table:
            print("  " + "  ".join(map(str.ljust, row, widths)).rstrip())


def _weight_row(weight: dict[str, Any]) -> tuple[object, ...]:
    notes = [weight["role"], weight["frozen"] and "frozen", weight["tied_to"] and f"tied to {weight['tied_to']}"]
    return weight["name"], weight["dtype"], weight["shape"], ", ".join(filter(None, notes))


def run(options: Namespace) -> None:
    report = _report(options.file, options.mmap)
    if options.json:
        print(json.dumps(report, indent=2))
        return
    mode = {True: ", in training mode", False: ", in eval mode"}.get(report["training"], "")
    print(printable(f"{options.file}: {report['kind']}{mode}, {report['bytes']:,} bytes"))
    versions, total = report["versions"], sum(one["bytes"] for one in report["weights"] if not one["tied_to"])
    rows = [
        ("file format", versions["format"]),
        ("saved under", f"torch {versions['saved_under_torch'] or '(not recorded)'}"),
        ("read by", f"torchscribe {versions['torchscribe']}, torch {versions['torch']}"),
    ]
    _print_section("Versions", rows)
    _print_section("Methods", ([signature] for signature in report["methods"].values()))
    where = printable(", ".join(report["devices"]))
    _print_section(f"Weights ({total:,} bytes, saved from {where})", map(_weight_row, report["weights"]))
    _print_section("Other state", report["attributes"].items())
    baked = ((kind, name) for kind, names in report["snapshot"].items() for name in names)
    _print_section("Read when it was compiled", baked)
    _print_section("Operators", report["operators"].items())
    _print_section("Extra files", ((name, f"{size:,} bytes") for name, size in report["extra_files"].items()))
