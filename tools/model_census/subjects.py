"""Turns a model into something worth checking: lively weights, two calls, and eager's answers to them."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from harness import Call, difference, leaves, observe
from torch import Tensor, nn

TOLERANCE = 1e-4
GAINS = (1.0, 1.4)  # the second keeps the signal alive in a deep network that has no normalisation

Facts = list[tuple[str, Any]]
Inputs = Callable[[int, bool], Call]  # from a batch size, and whether to use the other length or resolution


class Unfit(Exception):
    """Eager gives nothing to compare with."""


@dataclasses.dataclass
class Subject:
    model: nn.Module  # never called: some models fill caches on their first call
    calls: list[Call]
    expected: list[Facts]


@dataclasses.dataclass
class Family:
    name: str
    choose: Callable[[], str]  # names the member that stands for the family
    build: Callable[[str], Subject]


def brief(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def first_fit(attempts: Sequence[Callable[[], Subject]]) -> Subject:
    """The first attempt that works. If none does, the last one says why."""
    if not attempts:
        raise Unfit("it takes none of the generic inputs")
    for attempt in attempts[:-1]:
        with contextlib.suppress(Exception):
            return attempt()
    return attempts[-1]()


@contextlib.contextmanager
def parameter_limit(limit: int) -> Iterator[None]:
    """Stops a constructor as soon as it has registered too many weights, before it fills them."""
    sizes: dict[tuple[int, str], int] = {}
    total = 0

    def count(module: nn.Module, name: str, parameter: Tensor | None) -> None:
        nonlocal total
        size = 0 if parameter is None else parameter.numel()
        total += size - sizes.get((id(module), name), 0)
        sizes[id(module), name] = size
        if total > limit:
            raise Unfit(f"more than {limit:,} parameters")

    with nn.modules.module.register_module_parameter_registration_hook(count):
        yield


def pictures(batch: int, height: int, width: int, channels: int = 3) -> Tensor:
    """Coloured blotches with grain. Pure noise would make all pictures look alike to a network."""
    blotches = nn.functional.interpolate(torch.rand(batch, channels, 3, 3), (height, width), mode="bilinear")
    return 0.8 * blotches + 0.2 * torch.rand(batch, channels, height, width)


@torch.no_grad()
def _enliven(model: nn.Module, inputs: Inputs, gain: float) -> None:
    """Redraws the weights, and gives batch norms real statistics, so that every layer shows in the result."""
    for parameter in model.parameters():
        if not parameter.is_floating_point() or not parameter.numel():
            continue
        if parameter.dim() > 1:
            parameter.normal_(std=gain * parameter[0].numel() ** -0.5)
        else:
            parameter.add_(torch.randn_like(parameter) * 0.1)

    def norms(root: nn.Module) -> list[Any]:
        return [m for m in root.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm) and m.track_running_stats]

    if not norms(model):
        return
    twin, call = copy.deepcopy(model), inputs(4, False)
    for norm in norms(twin):
        norm.momentum, norm.training = 1.0, True
    twin(*call.args, **call.kwargs)
    for norm, measured in zip(norms(model), norms(twin)):
        norm.running_mean.copy_(measured.running_mean)
        # Near-dead channels would amplify rounding.
        norm.running_var.copy_(measured.running_var + 0.1 * measured.running_var.mean())


def _inner_tensors(value: Any, path: str, depth: int = 4) -> Facts:
    """The tensors inside plain objects such as a key-value cache, of which `observe` sees only the class."""
    found: Facts = []
    for where, leaf in leaves(value, path):
        if isinstance(leaf, Tensor):
            found += [(where, leaf.detach().clone())] if depth < 4 else []
        elif depth and hasattr(leaf, "__dict__") and not callable(leaf):
            found += _inner_tensors(dict(sorted(vars(leaf).items())), where, depth - 1)
    return found


def watch(model: Any, call: Call) -> Facts:
    """All that a caller sees of one call under no_grad. The call gets its own copy of the arguments."""
    held: list[Any] = []
    return observe(model, copy.deepcopy(call), False, False, held) + _inner_tensors(held[0], "result")


def _answer(model: nn.Module, call: Call) -> Facts:
    facts = watch(model, call)
    if "raised" in (known := dict(facts)):
        raise Unfit(f"eager raised {known['raised']}: {' '.join(known['note'].split())[-200:]}")
    results = [v for k, v in facts if k.startswith("result") and isinstance(v, Tensor) and v.is_floating_point()]
    if any(result.isnan().any() for result in results):
        raise Unfit("eager's result holds NaN")
    if not any(result[result.isfinite()].unique().numel() > 1 for result in results):
        raise Unfit("eager's result is empty or constant")
    return facts


def prepare(model: nn.Module, inputs: Inputs, second_batch: int = 3) -> Subject:
    """Raises Unfit unless a compiler that ignored the inputs' values would be caught."""

    def results(facts: Facts) -> Facts:
        return [fact for fact in facts if fact[0].startswith("result")]

    first, other = inputs(2, False), inputs(2, False)  # drawn first: watching a call resets the seed
    model.eval()
    for gain in GAINS:
        _enliven(model, inputs, gain)
        for resized in (True, False):
            reference, calls = copy.deepcopy(model), [first, inputs(second_batch, resized)]
            expected = [_answer(reference, calls[0])]
            try:
                expected.append(_answer(reference, calls[1]))
                break
            except Unfit:
                if not resized:
                    raise
        if difference(results(expected[0]), results(_answer(reference, other)), 10 * TOLERANCE):
            return Subject(model, calls, expected)
    raise Unfit("eager's result hardly depends on the input")
