"""Cost grows as the work does. Each test compares a program with itself, at ten or more times the size."""

import collections

import pytest
import torch
from assembly import reloaded
from processes import cpu_seconds
from torch import nn

import torchscribe as ts
from torchscribe.frontend.machine.evaluator import MOST_OPERATORS, Evaluator


def characters(n: int):
    text, count = "é" * n, 0
    for index in range(n):
        count += text[index] == "é"
    return count


def queue(n: int):
    waiting, total = collections.deque(range(n)), 0
    while waiting:
        total += waiting.popleft()
    return total


def sum_of_lists(n: int):
    items: list[int] = []
    for index in range(n):
        items += [index]
    return len(items)


@pytest.mark.parametrize("function", [characters, queue, sum_of_lists])
def test_loop_is_linear(function):
    program = ts.script(function)
    assert program(100) == function(100)
    assert cpu_seconds(program, 100_000) < 1000 * cpu_seconds(program, 1000)


class Words(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.words = [f"w{index}" for index in range(size)]
        self.known = set(self.words)

    def forward(self, index: int, word: str):
        return self.words[index], word in self.known


@pytest.mark.parametrize("form", [lambda program: program, reloaded], ids=["scripted", "loaded"])
def test_large_table_is_built_once(form):
    small, large = (form(ts.script(Words(size))) for size in (200, 20_000))
    assert large(19_999, "w3") == ("w19999", True)
    assert cpu_seconds(large, 1, "w1") < 10 * cpu_seconds(small, 1, "w1")


def nested(x):
    for _ in range(30):
        for _ in range(30):
            for _ in range(30):
                for _ in range(30):
                    x = x + 1
    return x


def tree(x, depth=40):
    return x + 1 if depth < 2 else tree(x, depth - 1) + tree(x, depth - 2)


def growing(x):
    steps = [torch.sin]
    for step in steps:
        steps.append(step)
        x = step(x)
    return x


@pytest.mark.parametrize("function", [nested, lambda x: tree(x), growing])
def test_program_that_will_pass_a_limit_is_refused_long_before(function, monkeypatch):
    emitted, append = [], Evaluator.append
    monkeypatch.setattr(Evaluator, "append", lambda *arguments: (emitted.append(1), append(*arguments))[1])
    with pytest.raises(ts.CompileError, match="grows past|does not seem to end"):
        ts.script(function)
    assert len(emitted) < MOST_OPERATORS / 3


def test_program_that_grows_regularly_to_near_the_limit_compiles(monkeypatch):
    def sums(x):
        for _ in range(30):
            for _ in range(30):
                x = x + 1
        return tree(x, 13)

    monkeypatch.setattr("torchscribe.frontend.machine.evaluator.MOST_OPERATORS", 2000)
    assert ts.script(sums)(torch.ones(1)) == sums(torch.ones(1))
