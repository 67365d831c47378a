"""Functions to read back from their bytecode. Run as a script, it checks them under any Python, with no PyTorch."""

import ast
import copy
import importlib
import itertools
import sys
import types
from pathlib import Path

TOTAL = 0


def arithmetic(a, b):
    a += 2
    a **= 2
    return a - b, -a, +b, ~b, a // 3 % 5, a << 1 | b & 3 ^ 1, not a, not not b, a / 2


def conditions(a, b):
    found = a if a > b else (b or a and 7)
    if 0 < a <= b < 4 or (a is None and b is not None):
        found += 10
    elif a not in (1, 2) and b in {0, 3}:
        return "early"
    return [found, a and b, a or b, max(a, 2 if b else 3, key=lambda one: -one if a else one)]


def loops(a, b):
    seen = []
    for i in range(a + 1):
        if i == b:
            continue
        for j in range(i):
            if j + b == 3:
                break
            if i * j == 6:
                return seen, "inner"
            seen.append((i, j))
        else:
            seen.append("whole")
            continue
        if i == 3:
            break
    else:
        seen.append("end")
    while a < 5 and b:
        a += 1
        if a == 3:
            continue
        if a == b:
            break
        seen.append(a)
    while True:
        b += 1
        if b > 2:
            return seen, b


def first_only(a, b):
    for item in range(a):
        return item + b
    return None


def containers(a, b):
    items, table = [a, *range(b), 9], {"a": a, "b": b, **{"c": 3}}
    first, *middle, last = items
    items[0], items[-1] = last, first
    items[1:2] = [5, 6]
    table[a] = items[::2], items[a:]
    table["a"] += 1
    del table["b"]
    holder = types.SimpleNamespace(x=1)
    holder.x += a
    return items, middle, table, holder.x, f"{a!r:>4}|{b:.{a}f}|{a}"


def comprehensions(a, b):
    i = "outer"
    grid = [[i * j for j in range(b) if j != 1] for i in range(a)]
    return grid, i, {k: k + a for k in range(b)}, sorted({k % 2 for k in range(a)}), sum(k for k in range(b) if k)


def functions(a, b):
    count = 0

    def add(x, /, y=b, *rest, scale=2, **named):
        nonlocal count
        count += 1
        return (x + y + sum(rest)) * scale + len(named)

    global TOTAL
    TOTAL = add(a) + add(a, 1, 2, scale=3, other=1) + add(*[a, b], **{"scale": a}, last=1)
    return TOTAL, count


def generator(a, b):
    def pairs():
        for i in range(a):
            if i != b:
                yield i, b

    return list(pairs())


def errors(a, b):
    assert a != 1, "one"
    if b == 2:
        raise ValueError(a) from None
    return a


SAMPLES = (arithmetic, conditions, loops, first_only, containers, comprehensions, functions, generator, errors)
INPUTS = list(itertools.product(range(5), repeat=2))


def outcome(function, arguments):
    try:
        return function(*arguments)
    except (AssertionError, ValueError) as error:
        return type(error)


def runnable(definition):
    """Python compiles a tree only if its constants are literals."""
    namespace = dict(globals())

    class Names(ast.NodeTransformer):
        def visit_Constant(self, node):
            namespace[f"constant {id(node.value)}"] = node.value
            return ast.Name(f"constant {id(node.value)}", ast.Load())

    module = ast.fix_missing_locations(ast.Module([Names().visit(copy.copy(definition))], []))
    exec(compile(module, "<read back>", "exec"), namespace)
    return namespace[definition.name]


if __name__ == "__main__":
    package = sys.modules["source"] = types.ModuleType("source")
    package.__path__ = [str(Path(__file__).parents[1] / "python/torchscribe/frontend/source")]
    for sample in SAMPLES:
        twin = runnable(importlib.import_module("source.bytecode").definition_of(sample.__code__))
        for given in INPUTS:
            assert outcome(twin, given) == outcome(sample, given), (sample.__name__, given)
    print(f"{len(SAMPLES)} functions agree under Python {sys.version.split()[0]}")
