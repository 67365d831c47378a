"""The source of the committed files. `python programs.py` writes those that are missing, and never replaces one.

Beside NAME.scribe goes NAME.json: Python expressions, in which `m` is the program, with what eager gave for each.
"""

import collections
import dataclasses
import enum
import json
import logging
import math
import os
import re
import sys
import threading
import time
import warnings
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch
from steps import outcome
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

import torchscribe as ts
from torchscribe import _C
from torchscribe._compiled import wrap
from torchscribe.frontend.source.files import SourceFile

HERE = Path(__file__).resolve().parent
EXTRA_FILES = {"notes/é.txt": "text", "blob": b"\0\xff", "empty": b""}


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Side(enum.Enum):
    LEFT = "l"


class Pair(NamedTuple):
    first: Tensor
    second: int


@dataclasses.dataclass
class Box:
    width: int
    content: object = None


class Output(collections.OrderedDict):
    pass


class Refused(KeyError):
    pass


class Tensors(nn.Module):
    """Each field of a tensor's record, and each sort of entry."""

    def __init__(self):
        super().__init__()
        grid = torch.arange(12.0).view(3, 4).clone()
        waves = torch.tensor([1 + 2j, 3 - 4j])
        blocks = torch.eye(4)
        buffers = {
            "grid": grid,
            "window": grid[1:, 1::2],
            "conjugate": waves.conj(),
            "negative": waves.conj().imag,
            "expanded": torch.tensor([[1.0, 2.0]]).expand(3, 2),
            "channels_last": torch.arange(8.0).view(1, 2, 2, 2).to(memory_format=torch.channels_last),
            "punned": torch.arange(9, dtype=torch.uint8)[:8].view(torch.int32),
            "empty": torch.zeros(0, 5),
            "scalar": torch.tensor(1.5),
            "coo": blocks.to_sparse(),
            "uncoalesced": torch.sparse_coo_tensor([[1, 1]], [1.0, 2.0], (3,), check_invariants=True),
            "csr": blocks.to_sparse_csr(),
            "csc": blocks.to_sparse_csc(),
            "bsr": blocks.to_sparse_bsr(2),
            "bsc": blocks.to_sparse_bsc(2),
        }
        dtypes = "bool uint8 int8 int16 int32 int64 uint16 uint32 uint64 float8_e4m3fn float8_e5m2 float16 bfloat16"
        for name in f"{dtypes} float64 complex64 complex128".split():
            buffers[f"of_{name}"] = torch.tensor([0, 1, 3]).to(getattr(torch, name))
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)
        self.trained, self.wide, self.loose = (nn.Parameter(torch.ones(2)) for _ in range(3))
        self.fixed = nn.Parameter(torch.ones(2), requires_grad=False)
        self.wide.grad_dtype, self.loose.grad_dtype = torch.float64, None

    def forward(self, x):
        self.window.add_(x * self.fixed)
        return self.grid.sum(), self.grid._version > 0


class Values(nn.Module):
    """Each kind of value, as state and as a constant of the IR."""

    def __init__(self):
        super().__init__()
        self.shared = [1, 2]
        self.atoms = [None, True, -(2**63), 'é\n"\\\0😀', 0.1, -0.0, math.inf, -math.inf, math.nan, 1 - 2j, ...]
        self.names = [torch.bfloat16, torch.sparse_coo, torch.channels_last, torch.device("cuda:1"), slice(1, None, -1)]
        self.containers = {"tuple": (1, (2,)), (1, 2): {3}, "same": self.shared, "size": torch.Size([2, 3])}
        self.objects = [Pair(torch.zeros(1), 4), Output(logits=5), Level.HIGH, Side.LEFT, Box]

    def forward(self, x):
        self.shared.append(x.numel())
        atoms = None, False, 2**63 - 1, 'é\n"\\\0😀', 1e22, -math.inf, math.nan, 2j, ..., slice(None, -1, 2)
        names = torch.int8, torch.strided, torch.preserve_format, torch.device("cpu"), math.cos
        return atoms, names, (torch.Size([1]), (1,), (), Level.LOW, Box)

    @ts.export
    def add_object(self):
        self.objects.append(Box(3, torch.ones(1)))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor([[1.0, 2.0], [3.0, 4.0]]))
        self.register_buffer("total", torch.zeros(2))
        self.register_buffer("offset", torch.ones(2), persistent=False)
        self.width = 2

    def forward(self, x):
        if self.training:
            self.total += x.detach()
        return x @ self.weight + self.offset * self.width


class Tree(nn.Module):
    """Modules, roles, ties, methods, and each way to pass an argument."""

    def __init__(self):
        super().__init__()
        self.first, self.second = Block(), Block()
        self.again = self.first
        self.second.weight = self.first.weight
        self.calls, self.threshold = 0, 0.5

    def forward(self, x, /, scale: float = 2.0, *, shift: Tensor | None = None, sizes: tuple[int, int] = (1, 2)):
        self.calls += 1
        y = self.again(self.second(x)) * scale + self.threshold
        return (y if shift is None else y + shift).view(sizes)

    @ts.export
    def reset(self, to: int = 0):
        self.calls = to


class Typed(nn.Module):
    """The types that nesting reads, and the version of a `state_dict`."""

    _version = 3

    def __init__(self):
        super().__init__()
        self.block, self.sizes = Block(), [1]

    def forward(self, x, level: Level = Level.LOW):
        self.sizes.append(len(x))
        return Pair(self.block(x), level.value), {"sizes": len(self.sizes)}


def factorial(n: int):
    return 1 if n <= 1 else n * factorial(n - 1)


def control(x, n: int):
    """Each terminator, unwinding, calls, and containers and text at run time."""
    rows, counts = [], {}
    for i in range(n):
        try:
            rows.append(x[i] * 2)
        except IndexError:
            counts["missed"] = counts.get("missed", 0) + 1
    if not rows:
        raise Refused(f"{n:03d} rows")
    x[0] = factorial(n)
    return Output(rows=torch.stack(rows), pair=Pair(x, n)), Box(len(rows), counts), str(n).zfill(3).split("0")


def modes(x):
    """Each mode, and random numbers."""
    seen = []
    with torch.no_grad():
        seen.append((x * 2).requires_grad)
        with torch.enable_grad(), torch.autograd.profiler.record_function("inner"):
            seen.append((x * 2).requires_grad)
    with torch.inference_mode():
        seen.append(torch.is_inference_mode_enabled())
    with torch.autocast("cpu"):
        seen += [(x[None] @ x[:, None]).dtype, torch.is_autocast_enabled("cpu")]
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        seen.append(nn.functional.scaled_dot_product_attention(x[None], x[None], x[None]))
    torch.manual_seed(3)
    generator = torch.Generator().manual_seed(3)
    state = generator.get_state()
    first = torch.rand(2, generator=generator)
    generator.set_state(state)
    print(end="")
    return seen, torch.equal(torch.rand(2), first), torch.equal(torch.rand(2, generator=generator), first)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 4 * ctx.saved_tensors[0]  # not the true one, to show that this code runs


def gradients(x):
    """Each node of autograd that holds a function of the program."""
    y = Cube.apply(x)
    y.register_hook(lambda gradient: gradient * 10)
    (slope,) = torch.autograd.grad((x * x).sum(), x, create_graph=True)
    z = checkpoint(torch.square, y, use_reentrant=False) + checkpoint(torch.square, x, use_reentrant=True)
    (z + slope).sum().backward()
    return x.grad


def every_primitive():
    """A function that nothing calls has each primitive, with its fewest and most operands: loading checks them."""
    lines = []
    for source in sorted(HERE.parents[2].glob("csrc/values/*.cpp")):
        for name, *counts in re.findall(r'\{"(\w+::\w+)", (\d+), (\w+), (\w+),', source.read_text()):
            fewest, most, outputs = (int(count) if count.isdigit() else int(counts[0]) + 2 for count in counts)
            for count in sorted({fewest, most}):
                results = ", ".join(f"%{len(lines)}_{index}: Any" for index in range(outputs)).replace("%", "%v")
                lines.append(f"  {results}{' = ' if outputs else ''}{name}({', '.join(['%x'] * count)})\n")
    text = "func @forward(%x: Any) {\n  return %x\n}\nfunc @all(%x: Any) {\n" + "".join(lines) + "  unreachable\n}\n"
    return wrap(_C.ir.load(text))


SHIFT = 1


class Customary(nn.Module):
    """It has a `train` and extra state of its own, a lock, messages, a large table, and reads of PyTorch's settings."""

    def __init__(self):
        super().__init__()
        self.norm, self.lock, self.scale = nn.BatchNorm1d(2), threading.Lock(), 2.0
        self.index = {f"w{number}": number for number in range(70)}

    def train(self, mode=True):
        super().train(mode)
        self.norm.eval()
        return self

    def get_extra_state(self):
        return {"scale": self.scale}

    def set_extra_state(self, state):
        self.scale = state["scale"]

    def forward(self, columns, word: str):
        with self.lock, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if word not in self.index:
                warnings.warn("unknown word", FutureWarning, stacklevel=1)
        if (logger := logging.getLogger("old")).isEnabledFor(logging.INFO):
            logger.info("word %s", word)
        with torch.device("meta"):
            empty = torch.zeros(2)
        total = columns["a"] * getattr(columns["b"], "gain", 1) + SHIFT
        for _ in range(self.index[word]):
            total = total * self.scale
        return total, empty.is_meta, torch.are_deterministic_algorithms_enabled()


COLUMNS = "{'b': torch.ones(2), 'a': torch.ones(2)}"


def compiled(make, **options):
    return make(), ts.script(make(), **options)


def values():
    both = compiled(Values, mutable=VALUES)
    for module in both:
        module.add_object()  # only an object that a program has made is saved with its attributes
    return both


def frozen(make):
    return make().eval().requires_grad_(False), ts.freeze(ts.script(make()))


class Narrow(torch.nn.Module):
    """Its weights are whole numbers that each precision holds exactly."""

    def __init__(self):
        super().__init__()
        for name in ("wide", "bytes", "halves"):
            weight = (torch.arange(30 * 63) * 7 % 15 - 7.0).view(30, 63)
            weight[:, ::32] = -8
            setattr(self, name, torch.nn.Parameter(weight.T.clone() if name == "halves" else weight, False))

    def forward(self, x):
        linear = torch.nn.functional.linear
        return [one.round().int() for one in (linear(x, self.wide), linear(x, self.bytes), x @ self.halves)]


def narrow():
    program = ts.freeze(ts.script(Narrow()), "int4", exclude=["wide", "bytes"])
    return Narrow(), ts.freeze(ts.freeze(program, "int8", exclude="wide"), "bfloat16")


class Contents(torch.nn.Module):
    """A quantised layer, the levels of torch.func and a clock."""

    def __init__(self):
        super().__init__()
        self.layer = torch.ao.nn.quantized.Linear(2, 2)
        self.layer.set_weight_bias(torch.quantize_per_tensor(torch.eye(2) * 3, 1.0, 0, torch.qint8), None)

    def forward(self, x):
        codes = self.layer(torch.quantize_per_tensor(x, 1.0, 0, torch.quint8)).int_repr()
        return codes, torch.func.hessian(lambda y: (y**3).sum())(x[0]), time.time() > 0


def buffer_of(x):
    return torch.nn.Buffer(x + 1, persistent=False)


class Keeper(nn.Module):
    def forward(self, x):
        self.last = x
        return self.last + 1


def squared(x):
    return x @ x


ONES, PAIR = "torch.ones(2)", "torch.tensor([1.0, 2.0], requires_grad=True)"
STATE = "dict(m.state_dict(keep_vars=True))"
VALUES = "shared atoms names containers objects".split()


# For each file: what makes the eager program and the compiled one, and the steps.
class Boxed(nn.Module):
    """A generator in the state, and the objects that stand for bytes and for NumPy's arrays."""

    def __init__(self):
        super().__init__()
        self.generator, self.log = torch.Generator().manual_seed(5), b"\xff"

    def forward(self, data: bytes, x):
        self.log += data
        return torch.randint(1000, (3,), generator=self.generator), self.log, x.numpy() * 2


def stream(x, n: int):
    for _ in range(n):
        x = x * 2
        yield x


FILES = {
    "tensors": (
        lambda: compiled(Tensors),
        [f"m.{name}" for name in Tensors().state_dict()]
        + ["[p.grad_dtype for p in m.parameters()]", "m.coo.is_coalesced(), m.uncoalesced.is_coalesced()"]
        + [f"m({ONES})", "m.grid"],
    ),
    "values": (
        values,
        [*(f"m.{name}" for name in VALUES), f"m({ONES})", "m.containers['same']"],
    ),
    "modules": (
        lambda: compiled(Tree, mutable=["threshold"]),
        [
            *(STATE, "m.first is m.again, m.first.weight is m.second.weight, m.first.offset, m.training"),
            *(f"m({ONES})", f"m({ONES}, 3, shift={ONES}, sizes=(2, 1))", f"m(x={ONES})", f"m({ONES}, 3, {ONES})"),
            *("m.calls", "m.reset(to=7), m.calls", "setattr(m, 'threshold', 1.5)", f"m.eval()({ONES})", STATE),
            f"torch.autograd.grad(m({ONES}).sum(), m.first.weight)",
        ],
    ),
    "frozen": (lambda: frozen(Tree), [f"m({ONES})", f"m({PAIR}, scale=0.5)", "m.calls, m.training", STATE]),
    "types": (lambda: compiled(Typed), [f"m({ONES})", "m.sizes", "m.state_dict()._metadata['']"]),
    "control": (lambda: compiled(lambda: control), [f"m({ONES}, 2)", f"m({ONES}, n=5)", f"m({ONES}, 0)"]),
    "modes": (lambda: compiled(lambda: modes), [f"m({PAIR})", "torch.is_grad_enabled()"]),
    "gradients": (lambda: compiled(lambda: gradients), [f"m({PAIR})"]),
    "customs": (
        lambda: compiled(Customary, example_inputs=(eval(COLUMNS), "w1")),
        [
            *(f"m({COLUMNS}, 'w2')", f"m({COLUMNS}, 'other')", "m.train().norm.training", "list(m.state_dict())"),
            *("m.load_state_dict(m.state_dict() | {'_extra_state': {'scale': 3.0}}) and None", f"m({COLUMNS}, 'w2')"),
        ],
    ),
    "frozen_function": (lambda: (squared, ts.freeze(ts.script(squared))), ["m(torch.arange(4.0).view(2, 2))"]),
    "narrow": (narrow, ["m(torch.eye(63)[[1, 2, 7, 28, 37, 62]])"]),
    "contents": (lambda: compiled(Contents), ["m(torch.tensor([[1.0, 2.0]]))"] * 2),
    "boxed": (lambda: compiled(Boxed), ["(lambda a, b, c: (a, b.hex(), c.tolist()))(*m(b'a', torch.ones(2)))"] * 2),
    "stream": (lambda: compiled(lambda: stream), [f"list(m({ONES}, 3))", f"list(m({ONES}, 0))"]),
    "buffer": (lambda: compiled(lambda: buffer_of), [f"m({ONES})", f"m({ONES}).persistent"]),
    "keeper": (lambda: compiled(Keeper), [f"m({ONES})", "m.last"]),
    "primitives": (lambda: (lambda x: x, every_primitive()), ["m(1)"]),
}


def without_this_machine(locate):
    """Locations keep only the name of their file, and only this file's lines."""

    def location(file, node, function):
        place = locate(file, node, function)
        is_ours = os.path.exists(place.file) and os.path.samefile(place.file, __file__)
        return dataclasses.replace(place, file=os.path.basename(place.file), text=place.text if is_ours else "")

    return location


def main():
    for name, (make, steps) in FILES.items():
        if not (path := HERE / f"{name}.scribe").exists():
            with mock.patch.object(SourceFile, "location", without_this_machine(SourceFile.location)):
                eager, program = make()
            expected = [{"step": step, "gives": outcome(step, eager)} for step in steps]
            ts.save(program, path, extra_files=EXTRA_FILES if name == "modules" else None)
            path.with_suffix(".json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    # The classes are saved under a module that no test imports.
    for cls in (Level, Side, Pair, Box, Output, Refused, Cube):
        cls.__module__ = "old_programs"
    sys.modules["old_programs"] = sys.modules["__main__"]
    main()
