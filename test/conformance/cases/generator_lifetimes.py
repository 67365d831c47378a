"""A suspended generator is closed when its last reference goes, and its cleanup runs then."""

import torch
from harness import case


def calls():
    return [(torch.randn(2, 3, requires_grad=True), n) for n in (0, 1, 5)]


def quiet(x, mode=False):
    with torch.set_grad_enabled(mode):
        yield x * 2
        yield x * 3


def logged(x, log, name):
    try:
        yield x
        yield x + 1
    finally:
        log.append(name)


@torch.no_grad()
def decorated(x):
    yield x * 2
    yield x * 3


@case(calls, raises=True)
def operator_fails_while_a_variable_holds_it(x, n: int):
    steps = quiet(x)
    first = next(steps)[n]
    steps.close()
    return first, x * 2


@case(calls, raises=True)
def raise_while_a_variable_holds_it(x, n: int):
    steps = quiet(x)
    first = next(steps)
    if n > 1:
        raise ValueError("too many")
    return first, list(steps)


@case(calls, raises=True)
def error_passes_through_a_with_first(x, n: int):
    with torch.enable_grad():
        if n:
            steps = quiet(x)
            next(steps)
        return x[n] * 2


@case(calls, raises=True)
def error_frees_the_innermost_frame_first(x, n: int):
    def inner():
        steps = quiet(x)
        return next(steps)[n]

    steps = quiet(x)
    return next(steps), inner()


@case(calls)
def closed_as_its_function_returns(x, n: int):
    def first():
        steps = quiet(x)
        return next(steps)

    return first(), x * n


@case(calls)
def closed_as_the_call_that_took_it_ends(x, n: int):
    return next(quiet(x)) * x, next(decorated(x)) * x, any(t.sum() > n for t in quiet(x)), x * 2


@case(calls)
def kept_by_a_result_on_one_path(x, n: int):
    def start():
        steps = quiet(x)
        next(steps)
        return steps if n else None

    steps = start()
    return x * 2, steps is None


@case(calls)
def kept_by_an_older_list(x, n: int):
    def start():
        steps = quiet(x)
        next(steps)
        kept.append(steps)

    kept = []
    start()
    return x * n


@case(calls)
def loop_frees_its_iterators_from_the_last(x, n: int):
    log = []
    for a, b in zip(logged(x, log, "a"), logged(x, log, "b")):
        if n:
            break
    return log


@case(calls)
def loop_frees_a_generator_that_another_made(x, n: int):
    def outer():
        for step in quiet(x):
            yield step

    try:
        for step in outer():
            step[n]
            break
    except IndexError:
        return x * 3
    return x * 2


@case(calls)
def one_in_each_turn_of_a_loop(x, n: int):
    for _ in range(n):
        x = x + next(quiet(x))
    return x


@case(calls)
def error_in_its_cleanup_is_ignored(x, n: int):
    def fragile():
        try:
            yield x
        finally:
            x[n]

    return next(fragile()) * 2


@case(calls, refuse="yield x * 2")
def dropped_by_the_next_turn_of_a_loop(x, n: int):
    for _ in range(n):
        steps = quiet(x)
        x = x + next(steps)
    return x
