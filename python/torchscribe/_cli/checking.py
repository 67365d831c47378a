"""`check`: makes the same calls of a saved program and of its eager model, and compares all that they leave."""

from __future__ import annotations

import copy
import enum
from argparse import Namespace
from collections.abc import Callable, Mapping
from typing import Any

import torch

import torchscribe

from .._compiled import CompiledModule
from .._objects import read_attributes
from ..frontend.machine.objects import is_modelled
from .sources import Call, Mistake, device_of, doing, find_call, find_model, method_of, printable

# Kernels round differently from eager's, and a deep model adds that up.
_TOLERANCES = {torch.float64: 1e-9, torch.complex128: 1e-9, torch.float16: 1e-2, torch.bfloat16: 5e-2}
_USUAL_TOLERANCE = 1e-4


def _parts(value: Any) -> dict[str, Any] | None:
    """None for a value that is compared whole."""
    if isinstance(value, (list, tuple)):
        return {f"[{index}]": item for index, item in enumerate(value)}
    if isinstance(value, Mapping):
        return {f"[{key!r}]": item for key, item in value.items()}
    cls: Any = type(value)
    if isinstance(value, (set, enum.Enum)) or callable(value) or not is_modelled(cls):
        return None
    return {f".{name}": item for name, item in read_attributes(value).items()}


class _Comparison:
    """Raises Mistake at the first difference."""

    def __init__(self, tolerance: float | None) -> None:
        self.tolerance, self.largest = tolerance, 0.0
        self._seen: dict[tuple[int, int], Any] = {}

    def compare(self, path: str, saved: Any, eager: Any) -> None:
        if isinstance(saved, torch.Tensor) and isinstance(eager, torch.Tensor):
            return self._compare_tensors(path, saved.detach(), eager.detach())
        if type(saved).__qualname__ != type(eager).__qualname__:
            raise Mistake(f"{path} is a {type(saved).__name__}, and in eager a {type(eager).__name__}")
        if type(eager) in (float, complex):
            return self._compare_tensors(path, torch.tensor(saved), torch.tensor(eager))
        ours, theirs = _parts(saved), _parts(eager)
        if ours is None or theirs is None:
            if saved != eager and not callable(eager):
                raise Mistake(f"{path} is {saved!r:.80}, and in eager {eager!r:.80}")
        elif odd := sorted(ours.keys() ^ theirs.keys()):
            raise Mistake(f"{path}{odd[0]} exists only in {'the file' if odd[0] in ours else 'eager'}")
        elif (id(saved), id(eager)) not in self._seen:
            self._seen[id(saved), id(eager)] = saved, eager  # either may hold itself
            for key in theirs:
                self.compare(path + key, ours[key], theirs[key])

    def _compare_tensors(self, path: str, saved: torch.Tensor, eager: torch.Tensor) -> None:
        if (saved.dtype, saved.shape, saved.layout) != (eager.dtype, eager.shape, eager.layout):
            forms = [f"{one.dtype} {list(one.shape)} {one.layout}" for one in (saved, eager)]
            raise Mistake(f"{path} is {forms[0]}, and in eager {forms[1]}")
        saved, eager = saved.to_dense().cpu(), eager.to_dense().cpu()
        if not (eager.is_floating_point() or eager.is_complex()):
            if not torch.equal(saved, eager):
                raise Mistake(f"{path} differs from eager in {int((saved != eager).sum())} of {eager.numel()} elements")
            return
        tolerance = _TOLERANCES.get(eager.dtype, _USUAL_TOLERANCE) if self.tolerance is None else self.tolerance
        saved, eager = (one.to(torch.complex128 if one.is_complex() else torch.float64) for one in (saved, eager))
        largest = float((saved - eager).abs().nan_to_num(0, 0, 0).max()) if eager.numel() else 0.0
        self.largest = max(self.largest, largest)
        if wrong := int((~torch.isclose(saved, eager, tolerance, tolerance, equal_nan=True)).sum()):
            amount = f"by up to {largest:.3g}; the tolerance is {tolerance:g}" if largest else "which are not finite"
            raise Mistake(f"{path} differs from eager in {wrong} of {eager.numel()} elements, {amount}")


def _compare_state(comparison: _Comparison, program: Any, model: Any, when: str) -> None:
    if not isinstance(program, CompiledModule):
        return
    comparison.compare(f"{when}, state_dict()", dict(program.state_dict()), _tensors(model))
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
    try:
        _compare_state(_Comparison(options.tolerance), program, model, "before any call")
    except Mistake as difference:
        raise Mistake(f"{difference}. To give the model the file's weights, add --weights {options.file}") from None
    for inputs in options.inputs:
        call = find_call(inputs, method, device)
        with doing(f"for {inputs}, the eager model"):
            expected = _run(model if options.method == "forward" else getattr(model, options.method), call)
        with doing(f"for {inputs}, the saved program"):
            found = _run(method, call)
        comparison = _Comparison(options.tolerance)
        for name in expected:
            comparison.compare(f"for {inputs}, {name}", found[name], expected[name])
        _compare_state(comparison, program, model, f"after {inputs}")
        print(printable(f"{inputs}: agrees with eager; the largest difference is {comparison.largest:.3g}"))
