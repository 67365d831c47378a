"""What libraries do that plain models do not: classes and functions made on the spot, hooks, bytes, subclasses."""

import abc
import dataclasses
import json
import math
import re

import torch
import torch.nn.functional as F
from harness import case
from torch import nn


def rows():
    return [(torch.randn(2, 4),), (torch.randn(5, 4),)]


def texts():
    return [("héllo wörld ✓ 😀",), ("plain text",), ("",), ('a"\\\n\x7f\x01',)]


# Classes that compiled code defines


@case(rows)
def local_classes_inherit(x):
    scale = x.size(0)

    class Base(abc.ABC):
        offset = 1
        twice = offset * 2

        def __init__(self, value):
            self.__value = value

        @property
        def value(self):
            return self.__value * scale

        @abc.abstractmethod
        def apply(self): ...

        @staticmethod
        def half(value):
            return value / 2

        @classmethod
        def of(cls, value):
            return cls(value + cls.twice)

    class Derived(Base):
        offset = 5

        def __init__(self, value):
            super().__init__(value.sin())

        def apply(self):
            return self.half(self.value) + self.offset + offset

        def __add__(self, other):
            return self.apply() + other

    offset = 100  # a method sees this one, and not its class's
    made = Derived.of(x)
    return made + 1, isinstance(made, Base), type(made).__name__


@case(rows)
def local_autograd_function(x):
    count = x.size(0)

    class Scaled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, value):
            return value * count

        @staticmethod
        def backward(ctx, grad):
            return grad * 3

    return Scaled.apply(x)


@case(rows)
def local_dataclass_and_module(x):
    @dataclasses.dataclass(frozen=True)
    class Pair:
        value: torch.Tensor
        weight: int = 2

    class Gate(nn.Module):
        def forward(self, pair):
            return pair.value.sigmoid() * pair.weight

    return Gate()(Pair(x)) + Gate()(dataclasses.replace(Pair(x), weight=x.size(0)))


@case(rows, refuse="def local_instance_in_the_result")
def local_instance_in_the_result(x):
    class Holder:
        def get(self):
            return x

    return Holder()


@case(rows)
def layer_made_in_the_call(x):
    return nn.Linear(4, 3)(x) + nn.Parameter(x.detach()).sum()


# Closures


@case(rows)
def closures_in_a_list_of_run_time_length(x):
    def scaler(factor):
        return lambda value, *, bias=1: value * factor + bias

    steps = []
    for index, row in enumerate(x):
        steps.append(scaler(row) if index % 2 else lambda value, index=index: value - index)
    for step in steps:
        x = step(x)
    return x, callable(steps[0])


@case(rows, refuse="for index in range(x.size(0))")
def closures_that_share_a_changing_variable(x):
    steps = []
    for index in range(x.size(0)):
        steps.append(lambda value: value + index)  # noqa: B023
    return [step(x) for step in steps]


_made = {"torch": torch}
exec(
    """
def shrink(x, limit=1.0):
    parts = [row * 2 for row in x if row.sum() > 0]
    while x.abs().max() > limit:
        x = x / 2
    return torch.relu(x), len(parts)
""",
    _made,
)


@case(rows)
def function_that_exec_made(x):
    return _made["shrink"](x, limit=0.5)


# Hooks and generators


def _hooked(register, hook):
    class Hooked(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.layer = nn.Linear(4, 4), nn.Bilinear(4, 4, 3)
            getattr(self.layer, register)(hook)

        def forward(self, x):
            return self.layer(self.first(x), x.detach()).sum(1)

    Hooked.__name__ = register
    case(rows)(Hooked)


_hooked("register_full_backward_hook", lambda _, inputs, outputs: (inputs[0] * outputs[0].sum(), inputs[1]))
_hooked("register_full_backward_pre_hook", lambda _, outputs: (outputs[0].clamp(-0.1, 0.1),))


@case(rows)
class OwnGenerator(nn.Module):
    def __init__(self):
        super().__init__()
        self.generator = torch.Generator().manual_seed(3)

    def forward(self, x):
        return x + torch.randn(x.shape, generator=self.generator) + torch.rand(())


@case(rows)
def batched_gradients(x):
    return torch.autograd.functional.jacobian(lambda one: one.sin().sum(1), x.detach(), vectorize=True)


@case(rows)
def control_flow_operators(x):
    return torch.cond(x.sum() > 0, lambda one: one.sin(), lambda one: one.cos(), (x.detach(),))


class _Memory:
    def __init__(self):
        self.rows = []

    def add(self, x):
        self.rows.append(x.detach().sum(0))
        return torch.stack(self.rows).mean(0)


@case(rows)
class CacheMadeOnFirstUse(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory = None

    def forward(self, x):
        memory = self.memory
        if memory is None:
            memory = _Memory()
        self.memory = memory
        return x + memory.add(x)


# Bytes and text


@case(texts, example=True)
def text_as_bytes(text):
    data = text.encode()
    return torch.tensor(list(data)), len(data), data[1:4].hex(), b"l" in data, (b"<" + data).decode()


@case(texts, example=True, raises=True)
def narrow_encodings(text):
    return list(text.encode("ascii", errors="replace")), list(text.encode("latin-1"))


def byte_lists():
    broken = ([0xE2, 0x9C, 65], [0xF0, 0x9F, 0x98], [0xED, 0xA0, 0x80], [0xC0, 0x80], [0xF4, 0x90, 0x80, 0x80], [0x80])
    return [(list("é✓😀".encode()),), *((one,) for one in broken), ([256],)]


@case(byte_lists, example=True, raises=True)
def broken_utf8(codes):
    data = bytearray(codes)
    data.append(33)
    try:
        whole = data.decode("utf-8")
    except UnicodeDecodeError:
        whole = None
    return whole, b"|".join([bytes(data), b"x"]).decode(errors="replace"), data.decode(errors="ignore")


@case(texts, example=True)
def json_of_run_time_values(text):
    record = {"text": text, "size": [len(text), len(text) / 3, math.inf, None, not text], 3: {}, "none": []}
    return json.dumps(record), json.dumps(record, indent=2, ensure_ascii=False), json.loads('{"a": [1.5]}')["a"]


_NAME = re.compile(r"layer_(\d+)")


@case(rows)
def compiled_pattern_and_exact_sum(x):
    return int(_NAME.match("layer_12")[1]) * math.fsum(value for value in x.flatten().tolist()), x.nbytes


# __torch_function__


class Tagged(torch.Tensor):
    pass


class Doubling(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs)
        if func not in (F.linear, F.relu, torch.Tensor.add, torch.cat):
            return result
        with torch._C.DisableTorchFunctionSubclass():
            return (result * 2).as_subclass(cls)


@case(rows)
def subclass_spreads_through_operators(x):
    y = x.as_subclass(Tagged)
    y.note = 3
    results = [y * 2, 1 - y, x + y, y**2, y.T, y[0], y.max(1).values, F.gelu(y), torch.stack([x, y]), y > 0]
    kinds = [type(one).__name__ for one in results]
    return kinds, [one.as_subclass(torch.Tensor) for one in results], len(y), y.shape, y.contiguous().note


@case(rows)
def subclass_sees_each_function(x):
    y = x.as_subclass(Doubling)
    plain = x * 1
    plain += y
    return [one.as_subclass(torch.Tensor) for one in (y + 1, 1 + y, y - 1, F.relu(y), torch.cat([x, y]), plain)]


@case(rows)
def subclass_in_a_loop(x):
    y = x.as_subclass(Doubling)
    for _ in range(x.size(0)):
        y = y + 1 if y.sum() > 0 else y * -1
    return y.as_subclass(torch.Tensor), float(y.detach().sum())


@case(rows)
class WeightOfASubclass(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.randn(3, 4).as_subclass(Doubling)

    def forward(self, x):
        return F.linear(x, self.weight).as_subclass(torch.Tensor) * float(self.weight[0, 0])


class Lazy:
    def __init__(self, value, scale):
        self.value, self.scale = value, scale

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return func(*[one.value * one.scale if isinstance(one, Lazy) else one for one in args], **(kwargs or {}))


@case(rows)
def object_that_acts_as_a_tensor(x):
    return torch.add(Lazy(x, 2), x) + F.relu(Lazy(x, 3)) + x * Lazy(x, 4)


@case(rows)
def generator_over_a_known_or_an_unknown_tuple(x):
    parts = torch.where(x > 0) if x.size(0) > 2 else (x[0], x[1], x[0])
    return all(len(part) == len(parts[0]) for part in parts), [part.sum() for part in parts]


@case(lambda: [("abc deadbeef",), ("cafe face abc",)], example=True)
class BytePairTokenizer(nn.Module):
    """Its tables are too large to be code."""

    def __init__(self):
        super().__init__()
        words, self.ranks, self.seen = list("abcdef"), {}, {}
        for first in words:
            if len(words) < 20_000:
                self.ranks |= {(first, last): len(self.ranks) + index for index, last in enumerate("abcdef")}
                words += [first + last for last in "abcdef"]
        self.numbers = {word: number for number, word in enumerate(words)}
        self.spellings = [word.encode() for word in words]

    def pieces(self, word):
        if word not in self.seen:
            parts = list(word)
            while len(parts) > 1:
                pairs = list(zip(parts, parts[1:]))
                best = min(set(pairs), key=lambda pair: self.ranks.get(pair, math.inf))
                if best not in self.ranks:
                    break
                parts[pairs.index(best) : pairs.index(best) + 2] = ["".join(best)]
            self.seen[word] = parts
        return self.seen[word]

    def forward(self, text):
        numbers = [self.numbers[piece] for word in text.split() for piece in self.pieces(word)]
        return torch.tensor(numbers), b"|".join([self.spellings[number] for number in numbers]).decode()


@case(texts, refuse='seen[b"key"] = 1')
def bytes_as_run_time_keys(text: str):
    seen = {text: 0}
    seen[b"key"] = 1
    return len(seen)
