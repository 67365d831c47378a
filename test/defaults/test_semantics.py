"""Python's own semantics: lazy iterators, caches, values of one thread, and cycles."""

import collections
import contextvars
import functools
import itertools
import threading
import weakref

import pytest
import torch
from assembly import reloaded
from torch import nn

import torchscribe as ts

X = torch.arange(4.0)


def reversed_while_written(items: list[int]):
    seen = []
    for item in reversed(items):
        seen.append(item)
        items[0] += item
    return seen


def reversed_while_popped(items: list[int]):
    return [(item, items.pop(0)) for item in reversed(items)]


def enumerated_while_growing(items: list[int]):
    for index, item in enumerate(items):
        if index < 3:
            items.append(item * 2)
    return items


def zipped_while_written(items: list[int]):
    seen = []
    for first, second in zip(items, itertools.islice(items, 1, None)):
        items[-1] += first
        seen.append(second)
    return seen


def mapped_later(items: list[int]):
    sizes, odd = map(abs, items), filter(lambda item: item % 2, items)
    items[0] = 7
    return list(sizes), list(odd)


def cycled_and_chained(items: list[int]):
    endless, both = itertools.cycle(items), itertools.chain(items, items)
    items[1] = 9
    return list(itertools.islice(endless, 9)), list(both)


def grouped(items: list[int]):
    runs = itertools.groupby(items, lambda item: item // 2)
    items.append(items[-1])
    return [(key, list(group)) for key, group in runs]


def view_of_a_dict(items: list[int]):
    table = dict.fromkeys(items, 0)
    keys, values = table.keys(), table.values()
    table[99] = 1
    return list(keys), sum(values)


def dict_that_grows(items: list[int]):
    table = dict.fromkeys(items, 0)
    for key in table:
        table[key + 100] = 1
    return table


def window(items: list[int]):
    recent, sums = collections.deque(maxlen=3), []
    for item in items * 3:
        recent.append(item) if item % 3 else recent.appendleft(item)
        sums.append((recent[0], recent[-1], sum(recent)))
    return sums, recent.popleft(), list(recent)


def text_with_an_alias(items: list[int]):
    text, kept = "", []
    for item in items:
        text += str(item) + "é"
        kept.append(text)
        text += "!"
    return text, kept, text[3], len(text)


def text_of_a_set(items: list[int]):
    return f"{ ({10 - item for item in items}) }"


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:
        return type(error)


@pytest.mark.parametrize(
    "function",
    [
        *(reversed_while_written, reversed_while_popped, enumerated_while_growing, zipped_while_written),
        *(mapped_later, cycled_and_chained, grouped, view_of_a_dict, dict_that_grows, window, text_with_an_alias),
        text_of_a_set,
    ],
)
def test_as_in_python(function):
    assert outcome(reloaded(ts.script(function)), [1, 2, 3, 4]) == outcome(function, [1, 2, 3, 4])


def test_cache_with_run_time_arguments_remembers():
    @functools.lru_cache
    def noise(size):
        return torch.randn(size)

    @functools.lru_cache
    def steps(size):
        return size * (size + 1) // 2

    assert ts.script(lambda x: steps(x.size(0)))(X) == 10
    program = reloaded(ts.script(lambda x: noise(x.size(0))))
    first, other = program(X), program(X[:2])
    assert torch.equal(program(X), first) and torch.equal(program(X[:2]), other)


def in_a_new_thread(action):
    results = []
    thread = threading.Thread(target=lambda: results.append(outcome(action)))
    thread.start(), thread.join()
    return results[0]


def test_thread_local_is_that_of_the_calling_thread():
    local = threading.local()
    local.scale = 2.0
    program = ts.script(lambda n: n * getattr(local, "scale", 1.0), (1.0,))
    local.scale = 3.0
    assert program(1.0) == 3.0
    assert in_a_new_thread(lambda: program(1.0)) in (1.0, RuntimeError)


def test_context_variable_is_read_at_the_call():
    variable = contextvars.ContextVar("scale", default=1.0)
    variable.set(2.0)
    program = ts.script(lambda n: n * variable.get(), (1.0,))
    variable.set(3.0)
    assert program(1.0) == 3.0


def test_tensor_with_an_attribute_that_the_code_asks_for_raises():
    program, x = ts.script(lambda x: x * getattr(x, "scale", 1.0)), X.clone()
    x.label = "unread"
    assert torch.equal(program(x), X)
    x.scale = 2.0
    with pytest.raises(TypeError, match="scale"):
        program(x)


def test_class_of_a_tensor_that_may_be_a_parameter_is_not_guessed():
    weight = nn.Parameter(X)
    assert not ts.script(lambda x: isinstance(x + 1 if x.sum() > 0 else weight * 2, nn.Parameter))(X)
    with pytest.raises(ts.CompileError, match="is a Parameter"):
        ts.script(lambda x: isinstance(x + 1 if x.sum() > 0 else weight, nn.Parameter))


class Node:
    def __init__(self, value, parent):
        self.value, self.parent, self.children = value, parent, []


def tree(x, n: int):
    node = Node(x, None)
    for _ in range(n):
        node.children.append(Node(x, node))
        node = node.children[-1]
    return node.value.sum()


def table_of_itself(x, n: int):
    table = {"x": x}
    for index in range(n):
        table[str(index)] = (table, index)
    return len(table)


@pytest.mark.parametrize("function", [tree, table_of_itself])
def test_cycle_lets_its_tensors_go(function):
    x = X.clone()
    watched = weakref.ref(x.untyped_storage())
    assert ts.script(function)(x, 5) == function(X, 5)
    del x
    assert watched() is None


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.ring = []

    def forward(self, n: int):
        self.ring.append([n, self.ring])
        return len(self.ring[0][1])


def test_cycle_in_the_state_is_kept():
    program = ts.script(Remembering())
    assert [program(n) for n in range(3)] == [1, 2, 3]
