"""What the compiler says when it refuses, and what a compiled program says when it raises."""

import random
import time

import pytest
import torch
from torch import nn

import torchscribe as ts

CALLS = []
SEEN = set()


def refusal(target, **options):
    with pytest.raises(ts.CompileError) as caught:
        ts.script(target, **options)
    return str(caught.value)


def test_error_has_a_caret_and_the_call_chain():
    def jitter(x):
        return x + random.random()

    def outer(x):
        return jitter(x) * 2

    lines = refusal(outer).splitlines()
    assert lines[0].startswith(f"{__file__}:{jitter.__code__.co_firstlineno + 1}:20: error:")
    assert lines[1].endswith("|         return x + random.random()")
    assert lines[2] == "      |                    ^^^^^^^^^^^^^^^"
    assert "note: called from" in lines[3] and lines[4].endswith("return jitter(x) * 2")


def test_users_line_gets_a_caret_when_the_fault_is_in_a_library():
    def pick(x):
        return x * random.choice([1, 2])

    assert "return x * random.choice([1, 2])\n      |                    ^^^^^^^^^^^^^^^^^^^^^" in refusal(pick)


def test_the_outside_world_is_not_baked_in():
    assert "`time.process_time`" in refusal(lambda x: x + time.process_time())


def test_typo_is_reported_at_compile_time():
    message = refusal(lambda x: x.rellu())
    assert "AttributeError" in message and "x.rellu()" in message


def test_wrong_operator_arguments_list_the_overloads():
    message = refusal(lambda x: torch.softmax(x, "last"))
    assert "takes (Tensor, str)" in message and "aten::softmax.int(self: Tensor, dim: int" in message


def test_global_counter_is_refused():
    def counts(x):
        CALLS.append(1)
        return x * len(CALLS)

    assert "CALLS.append(1)" in refusal(counts)
    assert CALLS == []


def test_global_that_makes_the_first_call_differ_is_refused():
    def first_call_differs(x):
        if "ran" not in SEEN:
            SEEN.add("ran")
            return x * 2
        return x

    assert 'SEEN.add("ran")' in refusal(first_call_differs)


def test_global_that_only_silences_a_warning_is_not():
    def warns_once(x):
        if "warned" not in SEEN:
            SEEN.add("warned")
        return x * 2

    assert ts.script(warns_once)(torch.ones(1)) == 2
    assert not SEEN


def test_order_of_a_run_time_set_is_refused():
    def listed(values: list[int]):
        return [value for value in set(values)]  # noqa: C416

    assert "sorted" in refusal(listed)


def test_generator_dropped_unseen_inside_no_grad_is_refused():
    def steps(x):
        with torch.no_grad():
            yield x

    def takes_one(x):
        source = steps(x)
        source = next(source)
        return source * 2

    assert "yield x" in refusal(takes_one)


def test_hook_must_not_see_a_later_change():
    def rescales(x):
        factor = 2
        y = x * 1
        y.register_hook(lambda grad: grad * factor)
        factor = 3
        return y

    assert "factor = 3" in refusal(rescales)


def test_closure_cannot_be_returned():
    assert "function" in refusal(lambda x: lambda: x)


def test_endless_recursion_is_refused():
    def down(x, depth):
        return down(x + 1, depth + 1)

    assert "does not seem to end" in refusal(lambda x: down(x, 0))


def test_endless_unrolling_is_refused():
    def wraps(x):
        action = torch.relu
        while True:
            action = (lambda inner: lambda t: inner(t))(action)

    assert "while True" in refusal(wraps)


def test_a_program_that_grows_without_bound_is_refused(monkeypatch):
    def tree(x, depth):
        return x + 1 if depth == 0 else tree(tree(x, depth - 1), depth - 1)

    monkeypatch.setattr("torchscribe.frontend.machine.evaluator.MOST_OPERATORS", 2000)
    assert "grows past 2,000 operators" in refusal(lambda x: tree(x, 60))


def test_exponential_static_recursion_is_refused():
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    assert "does not seem to end" in refusal(lambda x: x + fibonacci(60))


def test_run_time_error_keeps_its_class_and_shows_the_lines():
    class Net(nn.Module):
        def pick(self, x, index):
            with torch.no_grad():
                return x[index]

        def forward(self, x, index: int):
            return self.pick(x, index)

    with pytest.raises(IndexError) as caught:
        ts.script(Net())(torch.ones(2), 5)
    shown = "\n".join([str(caught.value), *getattr(caught.value, "__notes__", ())])
    assert "return self.pick(x, index)" in shown and "return x[index]" in shown
    assert torch.is_grad_enabled()


def test_progress_is_shown_on_a_terminal_only(monkeypatch, capsys):
    monkeypatch.setattr(ts.frontend.machine.progress, "QUIET_SECONDS", 0)
    ts.script(nn.Linear(2, 2))
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    ts.script(nn.Linear(2, 2))
    shown = capsys.readouterr().err
    assert "torchscribe: compiling" in shown and shown.endswith("\r\x1b[K")
