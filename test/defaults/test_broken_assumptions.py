"""An error that eager would not raise reaches the caller, whatever the program does to catch errors."""

import contextlib
import math
import re

import pytest
import torch
from torch import nn

import torchscribe as ts


@ts.ignore
def mistyped(x) -> int:
    return 1 if x.sum() > 0 else "none"


def a_result(self, x):
    return mistyped(x)


def a_member(self, x):
    self.last = x


@contextlib.contextmanager
def forgiving():
    try:
        yield
    except Exception:
        pass


def by_a_handler(action, self, x):
    try:
        with torch.no_grad():
            action(self, x)
    except BaseException:
        pass


def by_a_manager(action, self, x):
    with contextlib.suppress(Exception), torch.no_grad():
        action(self, x)


def by_a_generator(action, self, x):
    with forgiving(), torch.no_grad():
        action(self, x)


def by_leaving(action, self, x):
    for _ in range(len(x)):
        try:
            with torch.no_grad():
                action(self, x)
        finally:
            continue  # noqa: B012


def by_being_dropped(action, self, x):
    def generator():
        try:
            yield x
        finally:
            action(self, x)

    next(generator())


@pytest.mark.parametrize(
    ("action", "error", "message"), [(a_result, TypeError, "must return"), (a_member, RuntimeError, "cannot register")]
)
@pytest.mark.parametrize("hide", [by_a_handler, by_a_manager, by_a_generator, by_leaving, by_being_dropped])
def test_it_cannot_be_hidden(hide, action, error, message):
    class Hiding(nn.Module):
        def forward(self, x):
            hide(action, self, x)
            return x + 1

    program = ts.script(Hiding())
    assert program(torch.ones(2)).tolist() == [2, 2]
    with pytest.raises(error, match=message):
        program(nn.Parameter(torch.zeros(2)))
    assert torch.is_grad_enabled()


def summed(a=0, b=0, c=0, d=0, e=0, f=0, g=0, h=0, i=0, j=0):
    return a + j


def overflowing_below(count):
    return overflowing_below(count - 1) if count > 1 else (count * 2**40) ** 2


def unpacking_below(count, depth):
    return unpacking_below(count, depth - 1) if depth else summed(*list(range(count)))


def overflowing_backward(count):
    leaf = torch.ones(1, requires_grad=True)
    leaf.register_hook(lambda gradient: gradient * (count**30 % 7))
    with torch.enable_grad():
        leaf.sum().backward()


LIMITS = {
    "overflow": (lambda count: count**30, OverflowError),
    "overflow in a recursive call": (overflowing_below, OverflowError),
    "surrogate": (lambda count: chr(count * 5530), NotImplementedError),
    "unpacking": (lambda count: summed(*list(range(count))), RuntimeError),
    "unpacking in a recursive call": (lambda count: unpacking_below(count, count), RuntimeError),
    "overflow in a backward pass": (overflowing_backward, OverflowError),
    "replacement": (lambda count: re.sub("a", "\\\\" * count, "a"), NotImplementedError),
}


def by_another_error(action, self, x):
    try:
        action(self, x)
    except Exception as error:
        raise KeyError from error


def by_replacing(action, self, x):
    with contextlib.suppress(KeyError):
        try:
            action(self, x)
        finally:
            raise KeyError


def by_retrying(action, self, x):
    while True:
        with contextlib.suppress(Exception), torch.no_grad():
            return action(self, x)


@pytest.mark.parametrize(("compute", "error"), LIMITS.values(), ids=LIMITS)
@pytest.mark.parametrize("hide", [by_a_handler, by_a_manager, by_leaving, by_another_error, by_replacing, by_retrying])
def test_neither_can_a_limit(hide, compute, error):
    def function(x):
        hide(lambda _, x: compute(len(x)), None, x)
        return len(x)

    program = ts.script(function)
    assert function(torch.ones(10)) == 10 and program(torch.ones(0)) == 0
    with pytest.raises(error):
        program(torch.ones(10))
    assert torch.is_grad_enabled()


def test_cleanup_runs_on_the_way_out():
    def function(log: list[int], count: int):
        try:
            return count**30
        finally:
            log.append(count)

    with pytest.raises(OverflowError):
        ts.script(function)(log := [], 10)
    assert log == [10]


def test_an_overflow_that_python_has_too_is_caught():
    def function(value: float):
        try:
            return math.exp(value)
        except OverflowError:
            return -1.0

    assert ts.script(function)(1e4) == function(1e4) == -1
