"""Hot loops of numbers and lists run as machine code, with Python's results and errors."""

import math
import os
import subprocess
import sys

import pytest

import torchscribe as ts

TURNS = 60_000


def mixed(count: int):
    total, real, flags, kept = 0, 0.5, 0, [0]
    for i in range(count):
        total += (i - 30_000) // 7 + (25_000 - i) % 11 + abs(-i >> 2) + min(i & 5, 3) + i % -3
        real = max(real * 0.999 + i / 3 - math.sqrt(i), -1.0) + float(i ^ 9)
        flags += 1 if real > total or not i % 5 else 0
        if i % 10_000 == 0:
            kept.append(total)
    return total, real, flags, kept


def fill(grid: list[list[int]], rounds: int):
    for turn in range(rounds):
        for i in range(1, len(grid)):
            row, above = grid[i], grid[i - 1]
            for j in range(len(row)):
                row[j] = (above[j] + row[j - 1] + turn) % 1009
    return grid[-1]


def uneven(count: int):
    """Counted loops that are left early and entered again with a nearer end, and one whose end moves."""
    total = 0
    for i in range(count):
        for j in range(7 - i % 7):
            total += j + 1
            if j == 1 and i % 2:
                break
    i, end = 0, count
    while i < end:
        i, end = i + 2, end - 1
    return total, i


def fail_late(items: list[int], count: int, divisor: int):
    total = 0
    try:
        for i in range(count):
            total += items[i // 25_000] // (divisor - i)
    except IndexError:
        return -total
    return total


def test_numbers():
    assert ts.script(mixed)(TURNS) == mixed(TURNS)


def test_counted_loops_end_where_they_should():
    assert ts.script(uneven)(TURNS) == uneven(TURNS)


def test_nested_lists_are_written_in_place():
    program = ts.script(fill)
    for _ in range(2):
        ours, theirs = ([[i * j for j in range(30)] for i in range(30)] for _ in range(2))
        assert program(ours, 50) == fill(theirs, 50)
        assert ours == theirs
    turns = sum(row.calls for row in program.profile(ours, 50).rows)
    assert turns < 50, "the interpreter ran the loop"


def test_errors_come_from_the_right_turn():
    program = ts.script(fail_late)
    assert program([10**9, 10**8], TURNS, 10**6) == fail_late([10**9, 10**8], TURNS, 10**6)
    with pytest.raises(ZeroDivisionError):
        program([1, 2], TURNS, 40_000)
    with pytest.raises(OverflowError):
        program([2**62, 2**62], TURNS, 40_000)


def test_runs_with_no_compiler(tmp_path):
    code = "import test_native_loops as t; assert t.ts.script(t.mixed)(t.TURNS) == t.mixed(t.TURNS)"
    environment = {**os.environ, "TORCHSCRIBE_CC": str(tmp_path / "absent"), "TORCHSCRIBE_CACHE_DIR": str(tmp_path)}
    environment["PYTHONPATH"] = os.pathsep.join([os.path.dirname(__file__), *sys.path])
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
