"""Declares conformance cases and observes what a callable does. Eager PyTorch is the oracle."""

from __future__ import annotations

import dataclasses
import enum
import importlib.util
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch


def _seed(seed: int) -> None:
    # Until CUDA starts, `torch.manual_seed` formats the stack for it, which takes longer than a small case.
    (torch if torch.cuda.is_initialized() else torch.default_generator).manual_seed(seed)


class Call:
    """One call's arguments, for cases that need keywords. A plain tuple means positional only."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs


@dataclasses.dataclass
class Case:
    name: str
    build: Callable[[], Any]
    inputs: Callable[[], list[Any]]
    example: bool = False  # pass the first call to the compiler, as a source of argument types
    grad: bool = True  # also run with autograd on, and compare gradients
    raises: bool = False  # eager is meant to raise on at least one call
    refuse: str | None = None  # compiling must fail, and the message must quote this source text
    tolerance: float = 1e-4

    def calls(self) -> list[Call]:
        _seed(1)
        return [c if isinstance(c, Call) else Call(*c) for c in self.inputs()]

    def target(self) -> Any:
        _seed(0)
        return self.build()


_declared: list[Case] = []


def case(inputs: Callable[[], list[Any]], **options: Any) -> Callable[[Any], Any]:
    """Declares a function, or an nn.Module class that takes no constructor arguments."""

    def declare(obj: Any) -> Any:
        build = obj if isinstance(obj, type) else lambda: obj
        _declared.append(Case(obj.__name__, build, inputs, **options))
        return obj

    return declare


def model(name: str, build: Callable[[], Any], inputs: Callable[[], list[Any]], **options: Any) -> None:
    """Declares a model that `build` constructs, typically from another package."""
    _declared.append(Case(name, build, inputs, **{"example": True, "grad": False, **options}))


class Apply(torch.nn.Module):
    """Holds modules, and calls `function(self, *args)`."""

    def __init__(self, function: Any, **modules: torch.nn.Module) -> None:
        super().__init__()
        self.function = function
        for name, module in modules.items():
            setattr(self, name, module)
        self.eval()

    def forward(self, *args: Any) -> Any:
        return self.function(self, *args)


def load_cases(path: Path) -> list[Case]:
    _declared.clear()
    spec = importlib.util.spec_from_file_location(f"cases_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return list(_declared)


def leaves(value: Any, path: str = "") -> list[tuple[str, Any]]:
    """Flattens a value. Mappings and dataclasses compare by key, whichever class carries them."""
    if isinstance(value, enum.Enum):
        return [(path, value.value)]
    if isinstance(value, Mapping):
        items = [(repr(k), v) for k, v in value.items() if v is not None or type(value) is dict]
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        items = [(repr(f.name), getattr(value, f.name)) for f in dataclasses.fields(value)]
        items = [(k, v) for k, v in items if v is not None]
    elif isinstance(value, (list, tuple)):
        items = [(str(i), v) for i, v in enumerate(value)]
        items.append(
            ("kind", "list" if isinstance(value, list) else " ".join(["tuple", *getattr(value, "_fields", ())]))
        )
    else:
        return [(path, value)]
    return [(f"{path}.len", len(items))] + [x for k, v in items for x in leaves(v, f"{path}[{k}]")]


def _snapshot(value: Any, path: str) -> list[tuple[str, Any]]:
    facts: list[tuple[str, Any]] = []
    for where, leaf in leaves(value, path):
        if isinstance(leaf, torch.Tensor):
            facts.append((f"{where}.requires_grad", leaf.requires_grad))
            facts.append((f"{where}.is_inference", leaf.is_inference()))
            facts.append((where, leaf.detach().clone()))
        elif isinstance(leaf, (bool, int, float, complex, str, set, type(None), torch.dtype, torch.device)):
            facts.append((where, leaf))
        else:
            facts.append((where, f"<{type(leaf).__name__}>"))
    return facts


def _gradients(module: Any, call: Call, result: Any) -> list[tuple[str, Any]]:
    outputs = [t for _, t in leaves(result) if isinstance(t, torch.Tensor) and t.requires_grad]
    sources = leaves([call.args, call.kwargs], "input")
    if module is not None:
        sources += sorted(module.named_parameters())
    sources = [(k, t) for k, t in sources if isinstance(t, torch.Tensor) and t.requires_grad]
    if not outputs or not sources:
        return []
    weights = [torch.linspace(0.5, 1.5, t.numel(), device=t.device).view(t.shape) for t in outputs]
    loss = sum((t.real.float() * weight).sum() for t, weight in zip(outputs, weights))
    grads = torch.autograd.grad(loss, [t for _, t in sources], allow_unused=True)
    return [(f"grad of {k}", torch.zeros_like(t) if g is None else g) for (k, t), g in zip(sources, grads)]


def _aliases(call: Call, result: Any) -> list[tuple[str, Any]]:
    def storages(value: Any, path: str) -> list[tuple[str, int]]:
        tensors = [(k, t) for k, t in leaves(value, path) if isinstance(t, torch.Tensor)]
        return [(k, t.untyped_storage()._cdata) for k, t in tensors if t.layout == torch.strided]

    inputs = storages([call.args, call.kwargs], "input")
    return [(f"{k} shares memory with", [n for n, s in inputs if s == own]) for k, own in storages(result, "result")]


def observe(fn: Any, call: Call, grad_mode: bool, is_module: bool, held: list[Any]) -> list[tuple[str, Any]]:
    """Everything a caller can see of one call. `held` keeps its result, to be looked at again after the next."""
    _seed(2)
    facts: list[tuple[str, Any]] = []
    with torch.set_grad_enabled(grad_mode):
        try:
            result = fn(*call.args, **call.kwargs)
        except Exception as error:
            result = None
            builtin = next(c for c in type(error).__mro__ if c.__module__ == "builtins")
            facts += [("raised", builtin.__name__), ("note", str(error).strip())]
        facts.append(("grad mode after the call", torch.is_grad_enabled()))
        facts.append(("inference mode after the call", torch.is_inference_mode_enabled()))
        facts.append(("autocast after the call", torch.is_autocast_enabled("cpu")))
    facts += _snapshot(result, "result") + _snapshot([call.args, call.kwargs], "input") + _aliases(call, result)
    facts += _snapshot(held, "earlier result") + [("next random draw", torch.randint(1 << 30, ()).item())]
    held[:] = [result]
    if is_module and grad_mode:
        facts += _snapshot(dict(sorted(fn.state_dict().items())), "state")
    try:
        with torch.enable_grad():
            facts += _gradients(fn if is_module else None, call, result)
    except RuntimeError as error:
        facts += [("backward raised", True), ("note", str(error).strip()[:300])]
    return facts


def _scale(tensor: torch.Tensor) -> float:
    """The size of a tensor's ordinary values: mask fills and infinities must not widen the tolerance."""
    sizes = (tensor.to_dense() if tensor.layout != torch.strided else tensor).abs().double()
    sizes = sizes[sizes < 1e4]
    return float(sizes.max()) if sizes.numel() else 0.0


def _are_equal(a: torch.Tensor, b: torch.Tensor) -> bool:
    """A short cut for the usual case: `assert_close` takes a hundred times as long."""
    is_dense = all(t.layout == torch.strided and not t.is_nested for t in (a, b))
    is_alike = (a.dtype, a.device) == (b.dtype, b.device)
    return is_dense and is_alike and a.dtype != torch.complex32 and torch.equal(a, b)  # which lacks that dtype


def difference(want: list[tuple[str, Any]], got: list[tuple[str, Any]], tolerance: float) -> str | None:
    """The first way in which two observations differ, or None."""
    note = " ".join(str(v)[-300:] for k, v in got if k == "note").replace("\n", " ")
    want, got = ([f for f in facts if f[0] != "note"] for facts in (want, got))
    for (key, a), (got_key, b) in zip(want, got):
        if key != got_key:
            return f"expected {key}, saw {got_key} = {b!r:.60} {note}"
        if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
            if _are_equal(a, b):
                continue
            low = a.dtype in (torch.float16, torch.bfloat16)
            rtol = max(tolerance, 2e-2) if low else tolerance
            exact = not (a.is_floating_point() or a.is_complex())
            scale = 0.0 if exact else _scale(a)
            try:
                torch.testing.assert_close(b, a, rtol=0 if exact else rtol, atol=rtol * scale, equal_nan=True)
            except AssertionError as error:
                return f"{key}: {' '.join(str(error).split())[:160]}"
        elif type(a) is not type(b):
            return f"{key}: expected {type(a).__name__} {a!r:.50}, saw {type(b).__name__} {b!r:.50}"
        elif isinstance(a, float):
            if not (a == b or (a != a and b != b) or abs(a - b) <= tolerance * abs(a)):
                return f"{key}: expected {a!r}, saw {b!r}"
        elif a != b:
            return f"{key}: expected {a!r:.60}, saw {b!r:.60} {note}"
    return None if len(want) == len(got) else f"expected {len(want)} facts, saw {len(got)} {note}"
