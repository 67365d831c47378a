"""An error that eager would not raise reaches the caller, whatever the program does to catch errors."""

import contextlib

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
