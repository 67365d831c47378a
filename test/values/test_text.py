import collections
import dataclasses
import enum
import operator
import struct
import sys
import unicodedata
from itertools import product

import pytest
import torch

Point = collections.namedtuple("Point", "x y")
ALPHABET = "aab AB_1-+\t\n\r'\"\\.ßΣσǅİéжЖ٣²\u00a0\u2028\x1c\u0301😀"


class Colour(enum.Enum):
    RED = "r"


@dataclasses.dataclass
class Box:
    width: int
    label: str


def words(rng, count, alphabet=ALPHABET, longest=7):
    return ["".join(rng.choices(alphabet, k=rng.randint(0, longest))) for _ in range(count)]


@pytest.mark.parametrize("function", [repr, str, ascii])
def test_text_of_values(agrees, ints, floats, rng, function):
    values = [None, ..., 1j, -0j, 1 - 2.5j, complex(1e16, float("nan")), slice(1, None, -2), int, Point, Colour.RED]
    values += [(), (1,), [1, "a", [2.0]], {}, {"a": (1, 2)}, set(), {1}, Point(1, "y"), Box(1, "b")]
    values += [ValueError(), ValueError("a"), ValueError("a", 1), KeyError("k"), torch.Size([2, 3]), torch.float16]
    values += [torch.sparse_coo, torch.channels_last, torch.device("cpu"), torch.device("cuda:1"), torch.ones(2).max(0)]
    agrees(f"py::{function.__name__}", function, zip(values + ints + floats + words(rng, 300)))


def test_floats_print_their_shortest_digits(agrees, rng):
    agrees("py::repr", repr, [struct.unpack("d", rng.randbytes(8)) for _ in range(3000)])


def test_a_container_that_holds_itself_prints(run):
    items = [1]
    items.append({"again": items})
    assert run("py::repr", items) == repr(items)


def test_tensors_print_readably(run):
    for tensor in [torch.tensor([1, 2]), torch.tensor([1.0, 2.0]).double(), torch.tensor(0.5), torch.zeros(0, 2)]:
        assert run("py::str", tensor) == str(tensor)
    assert run("py::str", torch.arange(2000)) == str(torch.arange(2000))
    assert run("py::format", torch.tensor(0.256), ".2f") == "0.26"


def format_spec(rng):
    parts = [
        ["", "", "", "<", ">", "^", "=", "*<", "é^", "0=", "0>"],
        ["", "", "", "+", "-", " "],
        ["", "", "", "", "z" if sys.version_info >= (3, 11) else ""],
        ["", "", "", "#"],
        ["", "", "0"],
        ["", "", "1", "8", "13"],
        ["", "", "", ",", "_"],
        ["", "", "", ".0", ".1", ".3", ".17", "."],
        ["", "", "", *"sdbxXoeEfFgGn%q"],
    ]
    return "".join(map(rng.choice, parts))


def test_format_specs(agrees, ints, floats, rng):
    values = [*ints, *floats, "", "héllo", "héllo", 1.5 - 2j, 1234.5j, None, [1], Colour.RED]
    agrees("py::format", format, [(rng.choice(values), format_spec(rng)) for _ in range(20000)])
    agrees("py::format", format, product([65, 0x1F600, -1, 0x110000], ["c", "4c", "+c", "#c", "04c"]))


def test_percent_conversions(agrees, ints, floats, rng):
    parts = [["%"], ["", "-", "+", " ", "#", "0", "+0", "-0", "#0"], ["", "3", "12"], ["", "", ".", ".2", ".9"]]
    parts.append("sradiuoxXeEfFgGq%")
    values = [*ints, *floats, "héllo", None, [1], (1,), (), (1, 2), Colour.RED]
    cases = [("".join(map(rng.choice, parts)), rng.choice(values)) for _ in range(10000)]
    agrees("py::mod", operator.mod, cases)


def test_percent_arguments(agrees):
    formats = ["", "100%%", "%", "%s %s", "%(a)s %(b(c))05.1f", "%(a", "%(z)s", "%*d", "%.*f", "%c", "%ld", "%(a)s %s"]
    arguments = [(), 1, "é", (-4, 2), ("a", 2), {"a": 1, "b(c)": 2.25}, [], 0x110000, torch.tensor(65)]
    # A list or a tensor is not a mapping either, but Python finds that out by indexing it.
    cases = [(f, a) for f, a in product(formats, arguments) if "%(" not in f or isinstance(a, (tuple, int, dict, str))]
    agrees("py::mod", operator.mod, cases)


CASE_METHODS = ["lower", "upper", "title", "capitalize", "swapcase", "casefold"]
TESTS = [name for name in dir(str) if name.startswith("is")]


@pytest.mark.parametrize("name", [*CASE_METHODS, *TESTS, "strip", "split", "rsplit", "splitlines", "expandtabs"])
def test_methods_without_arguments(agrees, rng, name):
    assigned = [chr(code) for code in range(0x20000) if unicodedata.category(chr(code)) not in ("Cs", "Cn")]
    texts = words(rng, 600) + words(rng, 300, "aAΣ.' \u0301ʰ") + rng.sample(assigned, 1000) + assigned[:1200]
    agrees(f"str::{name}", getattr(str, name), zip(texts))


@pytest.mark.parametrize("name", ["find", "rfind", "index", "rindex", "count", "startswith", "endswith"])
def test_searches(agrees, rng, name):
    bounds = [None, *range(-8, 9)]
    pairs = zip(words(rng, 1500, "aaé"), words(rng, 1500, "aaé", 2))
    agrees(f"str::{name}", getattr(str, name), [(*pair, *rng.choices(bounds, k=rng.randint(0, 2))) for pair in pairs])
    agrees(f"str::{name}", getattr(str, name), [("ab", ("x", "a", "b")), ("ab", ()), ("ab", 1), ("ab", "a", 1.0)])


@pytest.mark.parametrize(
    ("names", "choices"),
    [
        ("strip lstrip rstrip partition rpartition removeprefix removesuffix", [["", "a", "é ", "aa", None]]),
        ("split rsplit", [["", "a", "aa", "é", None], [-1, 0, 1, 2]]),
        ("replace", [["", "a", "aa"], ["", "éa"], [-1, 0, 1, 2]]),
        ("center ljust rjust", [[-1, 3, 8, 9], ["é", "", "ab"]]),
        ("zfill expandtabs", [[-1, 0, 3, 9]]),
        ("splitlines", [[True, False]]),
        ("join", [[[], ["a"], ("a", "é", ""), "xyz", {"k": 1}, [1], None]]),
        ("translate", [[{97: "xy", 32: None, 233: 65}, {97: -1}, {97: 1.0}]]),
    ],
)
def test_methods_with_arguments(agrees, rng, names, choices):
    for name in names.split():
        agrees(f"str::{name}", getattr(str, name), product(words(rng, 80, "aaaé  -\t\r\n"), *choices))


def test_code_points(agrees, run):
    agrees("py::chr", chr, zip([-1, 0, 0x7F, 0x80, 0x7FF, 0x800, 0xFFFF, 0x10000, 0x10FFFF, 0x110000, 1.0]))
    agrees("py::ord", ord, zip([*ALPHABET, "", "ab", 1]))
    with pytest.raises(NotImplementedError, match="surrogate"):
        run("py::chr", 0xD800)
