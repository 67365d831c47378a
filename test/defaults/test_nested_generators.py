"""A generator that another one holds is closed at the same point of that one's cleanup as in Python."""

import contextlib

import pytest
import torch

import torchscribe as ts


def inner(log):
    try:
        yield 1
    finally:
        log.append("inner")


def looping(log):
    for item in inner(log):  # noqa: UP028
        yield item


def keeping(log):
    kept = inner(log)
    yield next(kept)


def closing(held, log):
    try:
        yield next(held)
    finally:
        held.close()
        log.append("closed")


def delegating(held, log):
    try:
        yield from held
    finally:
        log.append("delegated")


def twice(held, log):
    return closing(delegating(held, log), log)


@pytest.mark.parametrize("outer", [closing, delegating, twice])
@pytest.mark.parametrize("middle", [looping, keeping])
def test_the_order_of_cleanups(middle, outer):
    def abandon(log):
        generator = outer(middle(log), log)
        next(generator)

    def function():
        abandon(log := [])
        return log

    assert ts.script(function)() == function() and function()[0] == "inner"


def test_one_that_the_caller_holds_too_stays_open():
    def sharing(shared):
        yield next(shared)

    def abandon(shared, log):
        generator = closing(sharing(shared), log)
        next(generator)

    def run(log):
        abandon(shared := inner(log), log)
        log.append("abandoned")
        return shared is not None

    def function():
        run(log := [])
        return log

    assert ts.script(function)() == function() == ["closed", "abandoned", "inner"]


@pytest.mark.parametrize("by_keyword", [False, True])
def test_an_argument_that_is_never_read_again_still_holds_one(by_keyword):
    def passing(source):
        yield next(source)

    def wrapping(log, *arguments, **keywords):
        yield from closing(passing(*arguments, **keywords), log)

    def abandon(log):
        generator = wrapping(log, source=inner(log)) if by_keyword else wrapping(log, inner(log))
        next(generator)

    def function():
        abandon(log := [])
        return log

    assert ts.script(function)() == function() == ["closed", "inner"]


def test_the_grad_mode_is_restored():
    def switching(x):
        with torch.enable_grad():
            yield x

    @torch.no_grad()
    def decorated(x):
        for y in switching(x):
            yield y + 1

    def function(x):
        generator = decorated(x)
        return next(generator)

    with torch.enable_grad():
        ts.script(function)(torch.ones(2))
        assert torch.is_grad_enabled()


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_one_that_ignores_its_closing_is_closed_once(fails):
    def inner(log):
        try:
            yield
        finally:
            log.append(2)

    def stubborn(log):
        next(held := inner(log))  # noqa: F841
        while True:
            try:
                yield
            except GeneratorExit:
                log.append(1)

    def function(log: list[int], fails: bool):
        next(stubborn(log))
        log.append(3)
        if fails:
            raise ValueError

    logs = []
    for target in (function, ts.script(function)):
        logs.append([])
        with pytest.raises(ValueError) if fails else contextlib.nullcontext():
            target(logs[-1], fails)
    assert logs == [[1, 2, 3]] * 2
