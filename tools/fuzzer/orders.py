"""Differentiates runs of operators up to three times, and compares every order with eager.

A seed decides the program, how its passes follow each other, and how their gradients lie in memory: by rows, by
columns, or as one expanded value. For half the seeds, the first and the last pass get a gradient that holds an
infinity. In two seeds in three, inputs, weights and outputs are written through `.data` before one of those passes.
Then the program runs again, and a pass reaches one of its results with no gradient. A further pass must raise if, and
only if, eager's does.

Verdicts:
  raised     both sides raise the same class of error
  wrong      a value, NaN or infinity, the order in memory, a missing gradient, an error or the hooks called differ
  excused    each element that differs does so in eager too when its inputs move by a few ulps, as at a kink

The exit status is 0 if none is wrong.
"""

from __future__ import annotations

import argparse
import collections
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import torchscribe

from . import derivatives
from .judging import case_in

Results = list[Tensor | None]
Pass = Callable[[Sequence[Tensor | None]], Results]

# From a recorded pass and the program's outputs, what the last pass starts at.
WAYS: list[Callable[[Pass, Results], Results]] = [
    lambda recorded, y: recorded(y[:1]),
    lambda recorded, y: recorded(y[:1]) + y,
    lambda recorded, y: recorded(y[:1]) + recorded(y),
    lambda recorded, y: (first := recorded(y[:1])) + recorded(first),
    lambda recorded, y: recorded(recorded(y[:1])) + y,
]
LAYOUTS: list[Callable[[Tensor], Tensor]] = [
    lambda g: g,
    lambda g: g.t().contiguous().t(),
    lambda g: g.view(-1)[0].expand(g.shape),
]


class Dropping(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> None:
        return None


def raises(action: Callable[[], Any]) -> Tensor:
    try:
        action()
    except (RuntimeError, TypeError):  # a hook of the program's may not expect `None`
        return torch.ones(1)
    return torch.zeros(1)


def differentiate(module: Any, case: Any, seed: int, ulps: int = 0) -> Results:
    torch.manual_seed(seed)
    arguments = case.calls()[0].args
    for matrix in arguments[:2]:
        matrix.data.mul_(1 + ulps * 2**-52)
    outputs = list(module(*arguments))
    sources = [x for x in (*arguments[:2], *(p for _, p in sorted(module.named_parameters()))) if x.requires_grad]
    rest, layout = divmod(seed, len(LAYOUTS))
    rest, way = divmod(rest, len(WAYS))
    rest, has_infinity = divmod(rest, 2)

    def overwrite(turn: int) -> None:
        for tensor in dict.fromkeys((*arguments[:2], *sources, *outputs)) if rest % 3 == turn else ():
            tensor.data.copy_(tensor.data * (1 + torch.rand(tensor.shape)))

    def backward(roots: Sequence[Tensor | None], is_infinite: bool = False, **options: bool) -> Results:
        tracked = [root for root in roots if root is not None and root.requires_grad]
        gradients = [torch.randn(root.shape).double() for root in tracked]
        for gradient in gradients if is_infinite else ():
            gradient.view(-1)[0] = torch.inf
        gradients = [*map(LAYOUTS[layout], gradients)]
        return [*torch.autograd.grad(tracked, sources, gradients, allow_unused=True, **options)] if tracked else []

    overwrite(0)
    first = backward(outputs[:1], bool(has_infinity), retain_graph=True)
    middle = WAYS[way](lambda roots: backward(roots, create_graph=True), outputs)
    overwrite(1)
    calls: list[int] = []
    for place, source in enumerate(sources):
        source.register_hook(lambda _, place=place: calls.append(place))
    last = backward(middle, bool(has_infinity))
    hooked = torch.tensor([*map(calls.count, range(len(sources))), 0.0])
    spent = raises(lambda: backward(outputs[-1:]))

    again = list(module(*arguments))
    results = [x for x in again + WAYS[way](lambda roots: backward(roots, create_graph=True), again) if x is not None]
    dropped, later = (results[place] for place in torch.randint(len(results), (2,)))
    failed = raises(lambda: backward([Dropping.apply(dropped)]))
    further = None if failed else raises(lambda: backward([later]))  # one that fails halfway has used up more here
    return [*outputs, *first, *middle, *last, hooked, spent, failed, further]


def differences(got: Tensor | None, want: Tensor | None) -> Tensor:
    """For each element, whether it differs. All do if the tensors differ in anything else."""
    if got is None or want is None:
        return torch.tensor(got is not want)
    if got.shape != want.shape or got.squeeze().stride() != want.squeeze().stride():
        return torch.tensor(True)
    scale = 1 + float(want.detach().nan_to_num(0, 0, 0).abs().max())
    return ~torch.isclose(got, want, 1e-6, 1e-6 * scale, equal_nan=True)


def judge(seed: int) -> str:
    case = case_in(derivatives.program(seed))
    outcomes: list[Any] = []
    for module in (torchscribe.script(case.target()), case.target()):
        try:
            outcomes.append(differentiate(module, case, seed))
        except (RuntimeError, ValueError) as error:
            outcomes.append(type(error))
    got, want = outcomes
    if not isinstance(got, list) or not isinstance(want, list):
        return "raised" if got is want else "wrong"
    if len(got) != len(want):
        return "wrong"
    faults = [*map(differences, got, want)]
    if not any(fault.any() for fault in faults):
        return "pass"
    for ulps in (1, 2, 3):
        moved = map(differences, differentiate(case.target(), case, seed, ulps), want)
        faults = [fault & ~excused for fault, excused in zip(faults, moved, strict=True)]
    return "wrong" if any(fault.any() for fault in faults) else "excused"


def main() -> int:
    formatter = argparse.RawTextHelpFormatter
    parser = argparse.ArgumentParser("tools/fuzz-orders", description=__doc__, formatter_class=formatter)
    add = parser.add_argument
    add("-n", "--count", type=int, default=1000, help="how many programs (default: 1000)")
    add("--seed", type=int, default=0, help="the first seed; the others follow it (default: 0)")
    add("--no-compiler", action="store_true", help="interpret the kernels instead of building them, which is quicker")
    add("-v", "--verbose", action="store_true", help="print each program that differs")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    if options.no_compiler:
        os.environ["TORCHSCRIBE_CC"] = os.environ["TORCHSCRIBE_CACHE_DIR"] = os.devnull
    counts: collections.Counter[str] = collections.Counter()
    for seed in range(options.seed, options.seed + options.count):
        counts[verdict := judge(seed)] += 1
        if verdict not in ("pass", "raised"):
            print(f"{verdict:8}seed {seed}", derivatives.program(seed) if options.verbose else "", flush=True)
    kinds = "pass", "raised", "excused", "wrong"
    print(f"{options.count} programs: " + ", ".join(f"{counts[kind]} {kind}" for kind in kinds))
    return 1 if counts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
