"""From the frontend's draft to SSA, and on through the passes and the interpreter."""

import operator
import random
from textwrap import dedent

import pytest

from torchscribe import _C

HERE = 0
LOCATIONS = [("draft.py", 1, 0, 1, "f", "", -1)]


def build(parameters, types, blocks, hints=None):
    function = ("f", parameters, types, hints or [""] * len(types), blocks)
    method = ("f", "f", [(f"p{index}", "positional", False, None) for index in parameters])
    return _C.build_program([function], LOCATIONS, [], [method], [])


def copy(target, source):
    return ("copy", [source], [target], HERE)


def test_only_variables_that_change_and_are_read_become_parameters():
    n, i, unread, fixed, more = range(5)
    blocks = [
        ([copy(i, (0,)), copy(unread, (0,)), copy(fixed, (2,))], ("jump", 1), -1),
        ([("py::lt", [i, n], [more], HERE)], ("branch", more, 2, 3), -1),
        ([copy(unread, i), copy(fixed, fixed), ("py::add", [i, fixed], [i], HERE)], ("jump", 1), -1),
        ([], ("return", i), -1),
        ([], ("return", unread), -1),
    ]
    program = build([n], ["int"] * 4 + ["bool"], blocks, ["n", "i", "unread", "fixed", "more"])
    assert program.graph() == dedent("""\
        func @f(%n: int) {
          jump ^1(0)
        ^1(%i: int):
          %more: bool = py::lt(%i, %n)
          branch %more, ^2, ^3
        ^2:
          %i.1: int = py::add(%i, 2)
          jump ^1(%i.1)
        ^3:
          return %i
        }
        """)


@pytest.mark.parametrize(
    ("block", "message"),
    [
        (([], ("return", 5), -1), "no variable 5"),
        (([], ("jump", 1), -1), "no block"),
        (([], ("return", 0), 3), "no block"),
        (([("aten::sin", [None], [0], HERE)], ("return", 0), -1), "has no default"),
        (([("copy", [], [0], HERE)], ("return", 0), -1), "cannot take 0 operands"),
        (([], ("return", ([1],)), -1), "constant"),
    ],
)
def test_malformed_draft_is_rejected(block, message):
    with pytest.raises(_C.IrError, match=message):
        build([0], ["Any"], [block])


def test_long_chain_of_guarded_branches():
    steps = 12_000
    total, odd = 0, 1
    blocks = []
    for _ in range(steps):
        here = len(blocks)
        test = [("py::mod", [total, (2,)], [odd], HERE), ("py::bool", [odd], [odd], HERE)]
        test.insert(0, ("py::mod", [(1,), total], [odd], HERE))
        blocks.append((test, ("branch", odd, here + 1, here + 2), 3 * steps + 1))
        blocks.append(([("py::add", [total, (3,)], [total], HERE)], ("jump", here + 3), 3 * steps + 1))
        blocks.append(([("py::add", [total, (1,)], [total], HERE)], ("jump", here + 3), 3 * steps + 1))
    blocks += [([], ("return", total), -1), ([], ("return", total), -1)]
    f = build([total], ["int", "int|bool"], blocks).methods()["f"]
    assert f(4) == 4 + 2 * steps
    assert f(-8) == 0  # the handler gives the total that it could not divide by


# Random control flow, compared with a direct reading of the draft. Strings stand for tensors: they live on the heap,
# so one that is released or moved too early shows in the result.

INTS, STRINGS, (FUEL, FLAG, TEMPORARY, LOG, MAYBE, RESULT) = range(4), range(4, 8), range(8, 14)
TYPES = ["int"] * 4 + ["str"] * 4 + ["int", "bool", "int", "list", "str|None", "tuple"]
REFERENCE = {
    "copy": lambda value: value,
    "py::make_list": lambda: [],
    "py::make_tuple": lambda *items: items,
    "py::str": str,
    "py::len": len,
    "list::append": list.append,
    **{f"py::{name}": getattr(operator, name) for name in ("add", "sub", "mod", "floordiv", "eq", "lt", "getitem")},
}


def random_nodes(rng):
    number, other, text, more = *rng.choices(INTS, k=2), *rng.choices(STRINGS, k=2)
    nodes = rng.choice(
        [
            [("copy", [(rng.randrange(3),)], [number])],
            [("copy", [(rng.randrange(3),)], [INTS[0]])],
            [("copy", [other], [number])],
            [("copy", [more], [text])],
            [("copy", [text], [MAYBE]), ("copy", [more], [text]), ("copy", [MAYBE], [more])],
            [("py::add", [number, other], [TEMPORARY]), ("py::mod", [TEMPORARY, (3,)], [number])],
            [("py::floordiv", [(2,), other], [number])],
            [("py::str", [number], [text])],
            [("py::add", [text, more], [text]), ("py::getitem", [text, (slice(-5, None),)], [text])],
            [("py::len", [LOG], [TEMPORARY]), ("py::mod", [TEMPORARY, (3,)], [number])],
            [("list::append", [LOG, rng.choice([number, text, MAYBE])], [])],
        ]
    )
    return [(*node, HERE) for node in nodes]


def random_draft(rng):
    """Block 2k + 1 burns fuel and block 2k + 2 does the work, so a backward edge goes to an odd block."""
    count = rng.randrange(2, 9)
    last = 2 * count + 1

    def target(index):
        return (
            2 * rng.randrange(count) + 1 if rng.random() < 0.2 else min(last, 2 * rng.randint(index + 1, index + 3) + 2)
        )

    start = [("py::make_list", [], [LOG], HERE), copy(FUEL, (12,))]
    start += [copy(var, (0,)) for var in INTS[2:]] + [copy(var, (name,)) for var, name in zip(STRINGS, "abcd")]
    blocks = [(start, ("jump", 1), -1)]
    for index in range(count):
        burn = [("py::sub", [FUEL, (1,)], [FUEL], HERE), ("py::lt", [FUEL, (0,)], [FLAG], HERE)]
        blocks.append((burn, ("branch", FLAG, last, 2 * index + 2), -1))
        nodes = [node for _ in range(rng.choice([0, 0, 1, 2, 4])) for node in random_nodes(rng)]
        terminator = ("jump", target(index))
        if rng.random() < 0.6:
            nodes.append(("py::eq", [rng.choice([INTS[0], rng.choice(INTS)]), (rng.randrange(3),)], [FLAG], HERE))
            terminator = ("branch", FLAG, target(index), target(index))
        blocks.append((nodes, terminator, target(index) if rng.random() < 0.6 else -1))
    results = [LOG, *rng.sample([*INTS, *STRINGS, MAYBE], 4)]
    return [*blocks, ([("py::make_tuple", results, [RESULT], HERE)], ("return", RESULT), -1)]


def run_draft(blocks, *arguments):
    variables, index = dict(enumerate(arguments)), 0
    while True:
        nodes, (kind, *rest), unwind = blocks[index]
        on_entry = dict(variables)
        try:
            for op, operands, outputs, _ in nodes:
                value = REFERENCE[op](*(x[0] if isinstance(x, tuple) else variables.get(x) for x in operands))
                variables.update(dict.fromkeys(outputs, value))
        except ZeroDivisionError:
            if unwind < 0:
                raise
            variables, index = on_entry, unwind
            continue
        if kind == "return":
            return variables[rest[0]]
        index = rest[0] if kind == "jump" else rest[1 if variables[rest[0]] else 2]


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except ZeroDivisionError:
        return ZeroDivisionError


@pytest.mark.parametrize("seed", range(10))
def test_random_control_flow_means_what_its_draft_says(seed):
    rng = random.Random(seed)
    for _ in range(100):
        blocks = random_draft(rng)
        program = build([0, 1], TYPES, blocks)
        _C.ir.transform(program.optimized_graph())  # verifies
        for arguments in [(0, 0), (0, 1), (1, 2), (2, 0), (2, 1)]:
            assert outcome(program.methods()["f"], *arguments) == outcome(run_draft, blocks, *arguments), (
                program.graph()
            )
