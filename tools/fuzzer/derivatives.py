"""Writes long runs of differentiable operators, in float64, with gradients taken inside some of them."""

from __future__ import annotations

import random
import re

# The classes of programs without and with a gradient inside.
NAMES = PLAIN, ASKING = "Differentiable", "Differentiating"
_HEADER = """\
import torch
import torch.nn.functional as F
from fuzzer.awkward import operands
from harness import case
from torch import nn
"""
_WEIGHTS = {
    "square": "torch.randn(WIDTH, WIDTH) / WIDTH**0.5",
    "wide": "torch.randn(2 * WIDTH, WIDTH) / WIDTH**0.5",
    "row": "torch.randn(WIDTH)",
    "gain": "torch.rand(WIDTH) + 0.5",
    "single": "torch.tensor(0.7)",
}
# Each gives a matrix of the sizes of $, which stands for any earlier one. `at` holds a row's position for each row.
_VALUES = (
    """
$ + $; $ - $; $ * $; $ / ($.abs() + 1); -$; 2 - $; $ * scale; torch.add($, $, alpha=scale); $ * self.single
$ * self.row; $ + self.row; $ / self.gain; torch.addcmul($, $, self.row, value=0.5); torch.lerp($, $, 0.3)
$.relu(); $.tanh(); $.sigmoid(); $.sin(); $.cos(); $.abs(); $.square(); $.clamp(-1, 2).exp(); $.atan(); $.erf()
F.gelu($); F.gelu($, approximate="tanh"); F.silu($); F.mish($); F.softplus($); F.elu($); F.leaky_relu($, 0.2)
F.hardswish($); F.hardtanh($); F.relu6($); F.logsigmoid($); ($.square() + 1).sqrt(); ($.abs() + 1).log()
($.abs() + 0.5) ** self.gain; ($.square() + 1).rsqrt(); $.tanh() ** 3; torch.logaddexp($, $); torch.atan2($, self.gain)
torch.maximum($, $); torch.minimum($, self.row); torch.where($ > 0.25, $, $)
$.masked_fill($ < -0.25, 1); $.clamp(min=0); $.clone(); $.clone(memory_format=torch.contiguous_format)
$.detach() * $; $ * ($ > 0.25); torch.zeros_like($) + $; $.type_as($) * 2; $.double() + 1; ($ * 2).contiguous() - 1
($ + 1).relu_(); ($ * 2).add_($); ($ + 1).mul_($); ($ - 1).sigmoid_(); $.exp().mul_(2); F.hardswish($ + 1, inplace=True)
$ - $.mean(); $ * $.sum(0) / n; $ + $.mean(-1, keepdim=True); $ * $.sum(1)[:, None]; $ - $.amax(1, keepdim=True)
$ + $.amin(0); $.softmax(-1); $.softmax(0); $.log_softmax(1); $ - $.logsumexp(1, keepdim=True); $ * F.mse_loss($, $)
$ / ($.norm(dim=1, keepdim=True) + 1); $ + torch.linalg.norm($, dim=0); $ * $.var(1, keepdim=True, correction=0)
F.layer_norm($, (WIDTH,), self.gain, self.row, 0.1); F.layer_norm($, (WIDTH,), eps=0.1)
F.rms_norm($, (WIDTH,), self.gain, 0.1)
F.batch_norm($, self.row.detach(), self.gain.detach(), self.gain, self.row); $ + $.sum((0, 1), keepdim=True) / n
$ @ self.square; $ @ self.square.t(); F.linear($, self.square, self.row); torch.addmm(self.row, $, self.square)
$ @ ($.t() @ $) / n; $ * ($ @ self.row)[:, None]; $ + self.row @ self.square; ($[:, None] @ self.square)[:, 0] * 2
torch.einsum("ab,cb->ac", $, self.square); torch.einsum("ab,ac->bac", $, $).sum(0); torch.tensordot($, self.square, 1)
torch.bmm($[:, :, None], $[:, None]).mean(1); ($[:, :, None] * $[:, None]).sum(2); F.linear($, self.wide)[:, 1::2] + 1
torch.mul(*F.linear($, self.wide).chunk(2, dim=1)); torch.cat([$[:, 1:], $[:, :1]], 1); torch.cat([$, $])[1 : n + 1] * 2
torch.stack([$, $], -1).sum(-1); torch.sub(*torch.stack([$, $]).unbind(0)); $ * $[0]; $ + $[:, -1:]; $ * $[-1, 0]
$.t().reshape(n, WIDTH) * 2; $.flatten().view(n, -1) + 1; $.t().contiguous().t() * 2; $ + $[:1].expand_as(x)
$[at]; $[at - n] * $; $.index_select(0, at) + 1; $.index_add(0, at, $); torch.zeros_like(x).index_add_(0, at, $ * $)
F.embedding(at, $) * 2; $.gather(0, at[:, None].expand(n, WIDTH)); $.scatter_add(0, at[:, None].expand(n, WIDTH), $)
$[torch.stack([at, at])].sum(0); $ + $.sum(1).index_add(0, at, $[:, 0])[:, None] / n; $.cumsum(1) / WIDTH; $.flip(0)
($[:, None] * $[None, :9]).tanh()[..., 0].mean(1, keepdim=True) + $
""".replace("\n", "; ")
    .strip("; ")
    .split("; ")
)


def program(seed: int) -> str:
    chance = random.Random(seed)
    pick, names, lines = chance.choice, ["x", "y"], ["n = x.size(0)"]

    def recent(_: object = None) -> str:
        return pick(names[-2:] if chance.random() < 0.6 else names)

    asks = chance.random() < 0.3
    if asks:
        lines.append("x = x.detach().requires_grad_()")
    for index in range(pick((2, 3, 4, 6, 9))):
        value = re.sub(r"\$", recent, pick(_VALUES))
        if asks and index and chance.random() < 0.4:
            options = pick(("create_graph=True", "create_graph=True", "retain_graph=True", "retain_graph=False"))
            output = pick((f"({names[-1]} * x).sum(), x", f"{names[-1]}, {recent()}, {recent()}"))
            value = f"torch.autograd.grad({output}, {options})[0]"
        elif chance.random() < 0.04:
            lines.append(pick((f"{recent()}.retain_grad()", f"{recent()}.register_hook(lambda g: g * 3)")))
        lines.append(f"v{index} = {value}")
        names.append(f"v{index}")
    lines.append(f"return [{', '.join(dict.fromkeys([names[-1], *(recent() for _ in range(pick((0, 0, 1, 2))))]))}]")

    run = "\n        ".join(lines)
    weights = [f"self.{name} = nn.Parameter(({value}).double())" for name, value in _WEIGHTS.items() if name in run]
    make = "\n        ".join(["super().__init__()", *weights])
    rows, kinds = pick((1, 2, 5, 24, 24, 1100)), ("normal", "normal", "whole", "transposed")
    calls = "".join(
        f"        operands({pick(kinds)!r}, {count}, WIDTH, {pick((True, True, False))}),\n"
        for count in (rows, pick((rows, 3)), rows + 1)
    )
    return (
        f"{_HEADER}\n\ndef inputs():\n    return [\n{calls}    ]\n\n\n"
        f"@case(inputs)\nclass {ASKING if asks else PLAIN}(nn.Module):\n"
        f"    def __init__(self):\n        {make}\n\n    def forward(self, x, y, at, scale: float):\n        {run}\n"
    ).replace("WIDTH", str(pick((1, 2, 3, 4, 8, 19, 32))))
