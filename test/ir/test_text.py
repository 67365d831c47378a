"""The printer, the parser and the verifier."""

import math
import random
import struct
from textwrap import dedent

import pytest
import torch

from torchscribe._C import IrError, ir

EVERYTHING = r"""$Color = class("paint", "Color", ["paint.Color", "enum.Enum", "builtins.object"], [])
$Point = class("m", "f.<locals>.Point", ["m.f.<locals>.Point", "builtins.tuple", "builtins.object"], ["x", "y"])

func @Model.forward(%x: Tensor, %δ: int|float|None) unwind ^2(%x) {
  %0: tuple = py::make_tuple(symbol("RED", $Color, 1), $Point(1, 2.0), $Point, symbol("math:sin"), (), (1,)) #1
  %values: Tensor, %indices: Tensor = aten::max.dim(self=%x, dim=0, keepdim=True) #0
  %x.1: Tensor, %x.2: Tensor = ts::fused(%values) #0 func(%a: Tensor) {
    %b: Tensor = aten::add.Tensor(self=%a, other=1, alpha=2) #0
    %c: Tensor = aten::relu(self=%b)
    return %b, %c
  }
  %1: bool = ts::call("a helper", %δ)
  branch %1, ^1, ^2(%x.1)
^1:
  raise %0 #1
^2(%y: Any):
  return %y
}

func @"a helper"(%0: Any) {
  unreachable
}

#0 = ("model.py", 3, 4, 9, "forward", "    x = \"\\\"")
#1 = ("other.py", 10, 0, 1, "helper", "") from #0
"""


def returning(constant):
    return f"func @f() {{\n  return {constant}\n}}\n"


def test_every_construct_round_trips():
    assert ir.transform(EVERYTHING) == EVERYTHING


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("None", None),
        ("True", True),
        ("-9223372036854775808", -(2**63)),
        ("1.0", 1.0),
        ("-0.0", -0.0),
        ("1e+22", 1e22),
        ("5e-324", 5e-324),
        ("-inf", -math.inf),
        ("nan", math.nan),
        ("complex(1.5, -2.0)", 1.5 - 2j),
        (r'"naïve \"q\"\\\n\x00\x09🙂"', 'naïve "q"\\\n\0\t🙂'),
        ("Ellipsis", ...),
        ("slice(None, -1, 2)", slice(None, -1, 2)),
        ("torch.bfloat16", torch.bfloat16),
        ("torch.sparse_coo", torch.sparse_coo),
        ("torch.channels_last", torch.channels_last),
        ('device("cuda:1")', torch.device("cuda:1")),
        ('((1,), ("a", None))', ((1,), ("a", None))),
    ],
)
def test_constant_round_trips_and_means_the_python_value(text, value):
    assert ir.transform(returning(text)) == returning(text)
    assert repr(ir.load(returning(text)).methods()["f"]()) == repr(value)


def test_floats_keep_every_bit():
    rng = random.Random(0)
    numbers = tuple(x for x in struct.unpack("500d", rng.randbytes(4000)) if not math.isnan(x))
    assert ir.load(ir.transform(returning(numbers))).methods()["f"]() == numbers


def test_arguments_go_by_name_and_defaults_are_left_out():
    text = "func @f(%x: Tensor) { %y: Tensor = aten::add.Tensor(alpha=1, other=2, self=%x) return %y }"
    assert "aten::add.Tensor(self=%x, other=2)\n" in ir.transform(text)
    assert "alpha=1.0" in ir.transform(text.replace("alpha=1", "alpha=1.0"))


def test_graph_leaves_out_the_locations():
    assert "#" not in ir.load(EVERYTHING).graph()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%y: Tensor = aten::no_such(self=%x) return %y", "line 2: unknown operator aten::no_such"),
        ("%y: Tensor = aten::sin(input=%x) return %y", "has no argument 'input'"),
        ("%y: Tensor = aten::sin() return %y", "needs its argument 'self'"),
        ("%y: Tensor = aten::sin(self=%x, self=%x) return %y", "given twice"),
        ("%y: Matrix = aten::sin(self=%x) return %y", "unknown type 'Matrix'"),
        ("return 9223372036854775808", "valid constant"),
        ("return $Missing", "not declared"),
        ('return device("nowhere")', "line 2"),
        ('return "\\xff"', "unknown escape"),
        ('return "open', "does not end"),
        pytest.param("return " + "(" * 100_000, "nested too deeply", id="nesting"),
        ("jump ^2 ^2: return None", "numbered in order"),
        ("jump ^1", "leads to no block"),
        ("jump ^0(%x)", "leads to the entry"),
        ("jump ^1(1) ^1: return None", "wrong number of arguments"),
        ("return None ^1: return None", "unreachable"),
        ("return 1, 2", "wrong number of operands"),
        ("branch True, ^1 ^1: return None", "wrong number of operands"),
        ("return %y", "%y is never defined"),
        ("%x: int = py::neg(1) return %x", "%x is defined twice"),
        ("%y: int = py::neg(%y) return %y", "may not have run"),
        ("branch True, ^1, ^2 ^1: %y: int = py::neg(1) jump ^2 ^2: return %y", "may not have run"),
        ("jump ^1 ^1 unwind ^2: %y: int = py::neg(1) return %y ^2: return %y", "may not have run"),
        ("jump ^1 ^1 unwind ^2(%y): %y: int = py::neg(1) return %y ^2(%z: int): return %z", "may not have run"),
        ("%y: int = py::neg(1, 2) return %y", "cannot take 2 operands"),
        ("py::neg(1) return None", "has 1 results, not 0"),
        ("%y: Any = state::get(1) return %y", "constant index of a slot"),
        ("%y: Any = state::get(%x) return %y", "constant index of a slot"),
        ("state::set(0, 1) return None", "constant slot"),
        ('%y: Any = ts::call("g") return %y', "constant name of a function"),
        ('%y: Any = ts::call("f") return %y', "takes 1 arguments, not 0"),
        ('%y: Any = ts::closure("f", 1, 2) return %y', "takes 1 arguments, not 2"),
        ("%y: Any = ts::fused(%x) return %y", "needs a body"),
        ("%y: Any = ts::fused(%x) func() { return 1 } return %y", "must be one block"),
        ("%y: Any = ts::fused() func() { %e: Any = py::caught() return %e } return %y", "cannot hold py::caught"),
        ("%y: int = py::neg(1) #0 return %y", "no location #0"),
    ],
)
def test_malformed_function_is_rejected(body, message):
    with pytest.raises(IrError, match=message):
        ir.transform(f"func @f(%x: Tensor) {{\n{body} }}", slots=[0], constants=[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (returning(1) + returning(2), "another function has this name"),
        ('#0 = ("a", 1, 1, 1, "f", "") from #1  #1 = ("a", 1, 1, 1, "f", "") from #0', "its own caller"),
        ('#0 = ("a", 1, 1, 1, "f", "") from #7', "no location #7"),
        (b"func @\xff() { return 1 }", "line 1"),
    ],
)
def test_malformed_program_is_rejected(text, message):
    with pytest.raises(IrError, match=message):
        ir.transform(text)


def test_handler_sees_the_parameters_of_the_block_that_unwinds():
    text = """\
        func @f() {
          jump ^1(1)
        ^1(%n: int) unwind ^2:
          raise None
        ^2:
          return %n
        }
        """
    assert ir.load(dedent(text)).methods()["f"]() == 1


def test_damaged_text_is_rejected_or_survives_every_pass():
    rng = random.Random(0)
    passes = ["fold_constants", "fold_grad_modes", "simplify_cfg", "merge_common_subexpressions", "remove_dead_code"]
    damaged = [EVERYTHING[:cut] for cut in range(len(EVERYTHING))]
    for _ in range(3000):
        at = rng.randrange(len(EVERYTHING))
        damaged.append(EVERYTHING[:at] + rng.choice(EVERYTHING) + EVERYTHING[at + rng.randrange(3) :])
    accepted = 0
    for text in damaged:
        try:
            printed = ir.transform(text)
        except IrError:
            continue
        accepted += 1
        assert ir.transform(printed) == printed
        ir.transform(text, passes)
    assert 0 < accepted < len(damaged)
