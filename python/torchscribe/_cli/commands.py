"""`compile`, `convert` and `graph`."""

from __future__ import annotations

import os
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch

import torchscribe

from .. import _C
from . import listing, picture
from .sources import Mistake, device_of, find_call, find_model, method_of


def _spare(output: str, *inputs: str | None) -> None:
    for path in inputs:
        if path and os.path.exists(path) and os.path.exists(output) and os.path.samefile(path, output):
            raise Mistake(f"the output would replace the input {path}")


def _save(program: Any, options: Namespace, extra_files: dict[str, bytes]) -> None:
    if options.exclude and not options.precision:
        raise Mistake("--exclude needs --precision")
    if options.freeze or options.precision:
        program = torchscribe.freeze(program, options.precision, options.exclude)
    torchscribe.save(program, options.output, extra_files)


def compile_model(options: Namespace) -> None:
    _spare(
        options.output, options.model.partition(".py:")[0] + ".py", options.inputs, options.weights, *options.extra_file
    )
    extra_files = {Path(path).name: Path(path).read_bytes() for path in options.extra_file}
    if len(extra_files) < len(options.extra_file):
        raise Mistake("two extra files have the same name")
    model = find_model(options.model, options.weights)
    is_module = isinstance(model, torch.nn.Module)
    if is_module and (options.eval or options.freeze or options.precision):
        model.eval()
    function = model.forward if is_module else model
    arguments, keywords = (None, None) if options.inputs is None else find_call(options.inputs, function)
    _save(torchscribe.script(model, arguments, keywords, options.mutable), options, extra_files)


def convert(options: Namespace) -> None:
    _spare(options.output, options.archive)
    extra_files: dict[str, bytes] = {}
    _save(torchscribe.from_torchscript(options.archive, options.device, extra_files), options, extra_files)


def graph(options: Namespace) -> None:
    if options.saved and (options.inputs or options.no_grad):
        raise Mistake("--saved shows the graph for any call, so it takes neither --inputs nor --no-grad")
    suffix = Path(options.output or "").suffix.lower()
    if suffix in (".png", ".jpg", ".jpeg", ".pdf", ".dot"):
        raise Mistake(f"a picture is written as .svg, not as {suffix}")
    if options.output:
        _spare(options.output, options.file, options.inputs)
    program = torchscribe.load(options.file, options.device, mmap=options.mmap)
    with torch.set_grad_enabled(not options.no_grad):
        if options.inputs:
            call = find_call(options.inputs, method_of(program, "forward"), options.device or device_of(program))
            text = program.graph_for(*call.arguments, **call.keywords)
        else:
            text = program.graph if options.saved else program._program.optimized_graph()
    if suffix == ".svg":
        entry = listing.UNKNOWN if options.saved else listing.GRAD_OFF if options.no_grad else listing.GRAD_ON
        text = picture.draw(Path(options.file).name, listing.parse(text, entry))
    if options.output is None:
        print(text, end="")
        return
    try:
        _C.replace_file(os.fsencode(options.output), text.encode())
    except torchscribe.ArchiveError as error:
        raise Mistake(f"cannot write {options.output}: {error}") from None
