"""Turns the samples of one of PyTorch's `OpInfo` entries into programs, and compares each with eager."""

from __future__ import annotations

import collections
import functools
import importlib
import itertools
import random
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from harness import Call, difference, observe

import torchscribe

from . import rounding
from .judging import TOLERANCE, Verdict, execute, failure

DTYPES = (torch.float32, torch.int64)


class Form(NamedTuple):
    """One way to write a sample's call."""

    variant: str  # the attribute of the `OpInfo` that holds the callable
    passes_numbers: bool = False  # they are arguments of the program, not constants in it
    is_fused: bool = False  # a product before the call gives it something to fuse with


class Outcome(NamedTuple):
    verdicts: list[Verdict]
    kernel_runs: int = 0


def _unseeded(function: Any, *arguments: Any, **keywords: Any) -> Any:
    return function(*arguments, **keywords)


@functools.cache
def operators() -> dict[str, Any]:
    entries = importlib.import_module("torch.testing._internal.common_methods_invocations").op_db
    # The entries of random operators save and restore the generator around their call. The harness compares the draws.
    for name, module in list(sys.modules.items()):
        if name.startswith("torch.testing.") and hasattr(module, "wrapper_set_seed"):
            vars(module)["wrapper_set_seed"] = _unseeded
    return {".".join(filter(None, (entry.name, entry.variant_test_name))): entry for entry in entries}


def _write(entry: Any, sample: Any, form: Form) -> tuple[str, dict[str, Any], list[Any]]:
    """The source of `call`, the constants that it names, and the arguments that it takes."""
    constants, arguments = {"torch": torch, "operator": getattr(entry, form.variant)}, []

    def text(value: Any) -> str:
        if type(value) in (tuple, list):
            items = "".join(f"{text(item)}, " for item in value)
            return f"({items})" if type(value) is tuple else f"[{items}]"
        if isinstance(value, torch.Tensor) or (form.passes_numbers and type(value) in (int, float)):
            arguments.append(value)
            return f"a{len(arguments) - 1}"
        constants[name := f"c{len(constants)}"] = value
        return name

    first = text(sample.input)
    if form.is_fused:
        first += " * 1"
    elif form.variant == "inplace_variant":
        first += ".clone()"  # a leaf that requires grad cannot be written
    rest = [*map(text, sample.args), *(f"{name}={text(value)}" for name, value in sample.kwargs.items())]
    result = f"operator({', '.join([first, *rest])})"
    if "empty" in entry.name.split("_"):  # its memory is left uninitialised
        result = f"torch.zeros_like({result})"
    parameters = ", ".join(f"a{index}" for index in range(len(arguments)))
    return f"def call({parameters}):\n    return {result}\n", constants, arguments


def _judge(entry: Any, ours: Any, theirs: Any, form: Form) -> Outcome:
    source, constants, arguments = _write(entry, ours, form)
    function, records = execute(source, constants)["call"], not form.is_fused
    want = observe(function, Call(*_write(entry, theirs, form)[2]), records, False, [])
    if want[0][0] == "raised":  # such as an in-place variant whose result has another shape
        return Outcome([])
    kernel_runs = 0
    try:
        program = torchscribe.script(function, example_inputs=arguments)
        watch = functools.partial(observe, program, Call(*arguments), records, False, [])
        got, kernel_runs, _ = torchscribe._C.count_fusion(watch)
        found = difference(want, got, TOLERANCE)
        verdict = Verdict("wrong", found) if found else Verdict("pass")
        again = functools.partial(observe, function, Call(*arguments), records, False, [])
        if found and rounding.explains(found, want, got, again):
            verdict = Verdict("excused", found)
    except Exception as error:
        verdict = failure(error)
    if verdict.detail:
        shown = [f"{name}={value!r:.40}" for name, value in constants.items() if name[0] == "c"]
        shown += [f"{a.dtype}{list(a.shape)}" if isinstance(a, torch.Tensor) else repr(a) for a in arguments]
        call = source.partition("return ")[2].strip().replace("operator", form.variant)
        verdict = verdict._replace(detail=f"{verdict.detail}\n        in {call} with {', '.join(shown)}")
    return Outcome([verdict], kernel_runs)


def _outline(value: Any) -> str:
    """The types in a call, which decide its overload."""
    if isinstance(value, dict):
        return str({name: _outline(item) for name, item in value.items()})
    return str([*dict.fromkeys(map(_outline, value))]) if type(value) in (tuple, list) else type(value).__name__


def _trials(entry: Any, dtype: torch.dtype, count: int, fused: int, seed: int) -> Iterator[tuple[Any, Any, Form]]:
    """Samples, each made twice, with a form for each. The forms take turns, and so do the outlines."""

    def samples() -> list[Any]:
        torch.manual_seed(seed)
        random.seed(seed)
        return list(
            entry.sample_inputs("cpu", dtype, requires_grad=entry.supports_autograd and dtype.is_floating_point)
        )

    pairs = list(zip(samples(), samples(), strict=True))
    random.Random(seed).shuffle(pairs)
    turns: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
    pairs.sort(key=lambda pair: next(turns[_outline((pair[0].input, pair[0].args, pair[0].kwargs))]))
    forms = [Form("op"), Form("op", passes_numbers=True)]
    forms += [Form(variant) for variant in ("method_variant", "inplace_variant") if getattr(entry, variant)]
    for index in range(min(count, max(len(pairs), len(forms))) if pairs else 0):
        ours, theirs = pairs[index % len(pairs)]
        form = forms[index % len(forms)]
        yield ours, theirs, form if isinstance(ours.input, torch.Tensor) or form.variant == "op" else forms[0]
    fusible = [pair for pair in pairs if isinstance(pair[0].input, torch.Tensor) and pair[0].input.numel()]
    yield from ((ours, theirs, Form("op", is_fused=True)) for ours, theirs in fusible[:fused])


def judge(name: str, count: int, fused: int, seed: int) -> Outcome:
    """Tries `count` samples of each dtype, and `fused` more behind a pointwise operator."""
    entry = operators()[name]
    dtypes = [dtype for dtype in DTYPES if dtype in entry.supported_dtypes("cpu")]
    outcomes = [_judge(entry, *trial) for dtype in dtypes for trial in _trials(entry, dtype, count, fused, seed)]
    return Outcome([v for outcome in outcomes for v in outcome.verdicts], sum(one.kernel_runs for one in outcomes))
