"""`check`: makes the same calls of a saved program and of its eager model, and compares all that they leave."""

from __future__ import annotations

import copy
import functools
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import torch

import torchscribe

from .._compiled import CompiledModule
from .._narrow import narrow_weights
from .comparison import Comparison
from .losses import Distance, Losses
from .sources import Call, Mistake, device_of, doing, find_call, find_model, method_of, printable


def _compare_state(comparison: Comparison, program: Any, model: Any, when: str) -> None:
    if not isinstance(program, CompiledModule):
        return
    narrow, states = narrow_weights(program), (program.state_dict(), _tensors(model))
    wide = [{name: value for name, value in state.items() if name not in narrow} for state in states]
    comparison.compare(f"{when}, state_dict()", *wide)
    for path, module in program.named_modules():
        for name in module._attributes:
            values = [getattr(one, name, None) for one in (module, model.get_submodule(path))]
            comparison.compare(f"{when}, {f'{path}.{name}'.lstrip('.')}", *values)


def _tensors(model: Any) -> dict[str, Any]:
    """The state_dict as it is before any hook has changed it, which is what a program has."""
    found = dict(model.named_parameters(remove_duplicate=False))
    for path, module in model.named_modules(remove_duplicate=False):
        listed = (item for item in module._buffers.items() if item[0] not in module._non_persistent_buffers_set)
        found |= {f"{path}.{name}".lstrip("."): buffer for name, buffer in listed if buffer is not None}
    return found


def _run(function: Callable[..., Any], call: Call) -> dict[str, Any]:
    call = copy.deepcopy(call)
    torch.manual_seed(0)
    with torch.no_grad():
        result = function(*call.arguments, **call.keywords)
    return {"the result": result, "arguments": call.arguments, "keyword arguments": call.keywords}


def _run_eager(options: Namespace, inputs: str, call: Call, model: Any) -> dict[str, Any]:
    with doing(f"for {inputs}, the eager model"):
        return _run(model if options.method == "forward" else getattr(model, options.method), call)


def run(options: Namespace) -> None:
    program = torchscribe.load(options.file, options.device, mmap=options.mmap)
    method, device = method_of(program, options.method), options.device or device_of(program)
    model = find_model(options.model, options.weights)
    if isinstance(program, CompiledModule) != isinstance(model, torch.nn.Module):
        raise Mistake(f"of {options.file} and {options.model}, one is a module and the other a function")
    if isinstance(program, CompiledModule):
        counterparts = dict(model.to(device).named_modules())
        for path, module in program.named_modules():
            if path not in counterparts:
                raise Mistake(f"the submodule {path} exists only in the file")
            counterparts[path].training = module.training
    losses = Losses(model, narrow_weights(program)) if program._program.narrow_slots() else None
    try:
        _compare_state(Comparison(options.tolerance), program, model, "before any call")
    except Mistake as difference:
        hint = "" if losses else f". To give the model the file's weights, add --weights {options.file}"
        raise Mistake(f"{difference}{hint}") from None
    for inputs in options.inputs:
        call = find_call(inputs, method, device)
        run_eager = functools.partial(_run_eager, options, inputs, call)
        expected = {} if losses else run_eager(model)
        with doing(f"for {inputs}, the saved program"):
            found = _run(method, call)
        if losses:
            losses.report(inputs, found, run_eager, options.tolerance, options.layers)
            _compare_state(Distance(), program, model, f"after {inputs}")
            continue
        comparison = Comparison(options.tolerance)
        for name in expected:
            comparison.compare(f"for {inputs}, {name}", found[name], expected[name])
        _compare_state(comparison, program, model, f"after {inputs}")
        print(printable(f"{inputs}: agrees with eager; the largest difference is {comparison.largest:.3g}"))
