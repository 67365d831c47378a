"""Python closes a generator that a cycle holds whenever its collector runs, so that cleanup must not show."""

import gc

import pytest
import torch

import torchscribe as ts


def switching(x, unread=None):
    with torch.enable_grad():
        yield x


def harmless(x, unread=None):
    try:
        yield x
    finally:
        x = None


class Holder:
    def rows(self, make, x):
        yield from make(x)


def a_recursive_closure(make, x):
    generator = make(x)

    def again(count):
        return again(count - 1) if count else generator

    return next(generator)


def a_list_that_holds_itself(make, x):
    held = [make(x)]
    held.append(held)
    return next(held[0])


def a_cycle_that_was_dropped(make, x):
    def tie(generator):
        held = Holder()
        held.generator, held.itself = generator, held

    tie(generator := make(x))
    return next(generator)


def its_own_object(make, x):
    holder = Holder()
    holder.generator = holder.rows(make, x)
    return next(holder.generator)


def its_own_argument_later(make, x):
    generator = make(x, held := [])
    first = next(generator)
    held.append(generator)
    return first


def a_traceback(make, x):
    generator = make(x)
    try:
        raise ValueError
    except ValueError as error:
        kept = error  # noqa: F841
    return next(generator)


def keeps_its_error(unread=None):
    try:
        raise ValueError
    except ValueError as error:
        kept = error  # noqa: F841


def a_traceback_that_a_callee_keeps(make, x):
    keeps_its_error()
    generator = make(x)
    return next(generator)


def an_argument_of_such_a_callee(make, x):
    def first(generator):
        keeps_its_error(generator)
        return next(generator)

    return first(make(x))


def an_error_that_was_raised_from_a_variable(make, x):
    def fail():
        error = ValueError()
        raise error

    generator = make(x)
    try:
        fail()
    except ValueError:
        pass
    return next(generator)


def another_generator_that_keeps_its_error(make, x):
    def outer():
        inner = make(x)
        try:
            raise ValueError
        except ValueError as error:
            kept = error  # noqa: F841
        yield next(inner)

    return next(outer())


def one_that_keeps_the_error_that_closes_it(make, x):
    def outer():
        inner = make(x)
        try:
            yield next(inner)
        except GeneratorExit as error:
            kept = error  # noqa: F841
            raise

    return next(outer())


CYCLES = [
    a_recursive_closure,
    a_list_that_holds_itself,
    a_cycle_that_was_dropped,
    its_own_object,
    its_own_argument_later,
    a_traceback,
    a_traceback_that_a_callee_keeps,
    an_argument_of_such_a_callee,
    an_error_that_was_raised_from_a_variable,
    another_generator_that_keeps_its_error,
    one_that_keeps_the_error_that_closes_it,
]


@pytest.mark.parametrize("cycle", CYCLES)
def test_python_leaves_it_to_the_collector(cycle):
    gc.disable()
    try:
        with torch.no_grad():
            cycle(switching, torch.ones(2))
            is_open = torch.is_grad_enabled()
            gc.collect()
            assert is_open and not torch.is_grad_enabled()
    finally:
        gc.enable()


@pytest.mark.parametrize("cycle", CYCLES)
def test_a_cleanup_that_would_show_is_refused(cycle):
    with pytest.raises(ts.CompileError, match="may be abandoned"):
        ts.script(lambda x: cycle(switching, x))


@pytest.mark.parametrize("cycle", CYCLES)
def test_one_that_would_not_compiles(cycle):
    assert ts.script(lambda x: cycle(harmless, x))(torch.ones(2)).tolist() == [1, 1]


def test_it_is_refused_too_if_only_an_error_would_leave_it_open():
    def function(x):
        held = [switching(x)]
        held.append(held)
        first = next(held[0])
        if x.sum() > 0:
            raise ValueError
        held[0].close()
        return first

    with pytest.raises(ts.CompileError, match="may be abandoned"):
        ts.script(function)


def test_a_cycle_or_an_error_beside_it_does_not_matter():
    def function(x):
        generator, held = switching(x), []
        held.append(held)
        try:
            raise ValueError
        except ValueError as error:
            held.append(len(error.args))
        return next(generator)

    with torch.no_grad():
        ts.script(function)(torch.ones(2))
        assert not torch.is_grad_enabled()


def test_nor_does_the_name_of_a_handler_that_closing_leaves():
    def outer(x):
        inner = switching(x)
        try:
            raise ValueError
        except ValueError as error:
            yield next(inner) + len(error.args)

    with torch.no_grad():
        ts.script(lambda x: next(outer(x)))(torch.ones(2))
        assert not torch.is_grad_enabled()


def test_nor_does_an_error_that_the_generator_has_handled():
    @torch.no_grad()
    def rows(x):
        yield from x

    def function(x):
        generator = rows(x)
        return next(generator, x)

    program = ts.script(function)
    assert program(torch.ones(2, 1)).shape == (1,) and program(torch.ones(0, 1)).shape == (0, 1)
