import enum
import math
import operator
from itertools import product

import pytest

COMPLEXES = [0j, 1j, -1.5 + 2j, 3 + 0j, complex(-0.0, -0.25), 1e200 + 1e200j]
OTHERS = [None, (), "text"]


class Level(enum.IntEnum):
    OFF = 0
    HIGH = 3


@pytest.mark.parametrize("name", ["add", "sub", "truediv", "floordiv", "rshift", "and", "or", "xor"])
def test_binary_operators(agrees, ints, floats, name):
    values = ints + floats + OTHERS + list(Level)
    agrees(f"py::{name}", getattr(operator, f"__{name}__"), product(values, values))


@pytest.mark.parametrize("name", ["mul", "mod"])
def test_operators_that_also_take_strings(agrees, ints, floats, name):
    values = [*ints, *floats, None]
    agrees(f"py::{name}", getattr(operator, name), product(values, values))


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "floordiv", "pow", "eq", "lt"])
def test_complex_operators(agrees, name):
    values = [*COMPLEXES, 2, -3, 0.5, 0, 101]
    agrees(f"py::{name}", getattr(operator, name), product(COMPLEXES[:-1], values[:5] + values[6:]))
    agrees(f"py::{name}", getattr(operator, name), product([2, -3, 0.5, 0], COMPLEXES[:-1]))


def test_power(agrees, ints, floats):
    agrees("py::pow", operator.pow, product(ints, [*range(-3, 5), 31, 62, 63, 64, True]))
    agrees("py::pow", operator.pow, product(floats, floats + ints))


def test_left_shift(agrees, ints):
    agrees("py::lshift", operator.lshift, product(ints, [-1, 0, 1, 31, 61, 62, 63, 64, 200, 1.0]))


def test_int_overflow_says_why(run):
    with pytest.raises(OverflowError, match="64 bits"):
        run("py::mul", 2**62, 2)


def test_large_ints_divide_with_one_rounding(agrees, rng):
    cases = [(rng.getrandbits(63), rng.getrandbits(rng.randint(2, 63)) + 1) for _ in range(2000)]
    agrees("py::truediv", operator.truediv, cases)


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge", "min", "max"])
def test_comparisons(agrees, ints, floats, name):
    values = ints + floats + OTHERS + list(Level)
    agrees(f"py::{name}", {"min": min, "max": max}.get(name) or getattr(operator, name), product(values, values))


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        *[(name, getattr(operator, f"__{name}__")) for name in ("neg", "pos", "invert", "abs", "not", "index")],
        *[(function.__name__, function) for function in (bool, int, float, complex, round)],
    ],
)
def test_unary_operators(agrees, ints, floats, name, reference):
    values = [value for value in ints if not (name == "index" and isinstance(value, bool))]
    agrees(f"py::{name}", reference, zip(values + floats + COMPLEXES + OTHERS))


def test_round_to_places(agrees, ints, floats, rng):
    ties = [0.125, 0.375, 15.0, 25.0, 250.0, 250.5, 5000.0, 995.0, 15, 25, -25, 250, 350]
    places = [*range(-4, 5), -19, -20, -308, -400, 17, 323, 400, None, 1.0]
    agrees("py::round", round, product(ints + floats + ties, places))
    agrees("py::round", round, [(rng.randint(-(10**6), 10**6) / 1000, rng.randint(-3, 3)) for _ in range(1000)])


def test_complex_from_parts(agrees):
    values = [0, -0.0, 1.5, True, 2 - 1j, None]
    agrees("py::complex", complex, product(values, values))


def literals(rng, pieces, count):
    return ["".join(rng.choices(pieces, k=rng.randint(0, 5))) for _ in range(count)]


def test_int_from_text(agrees, rng):
    texts = literals(rng, ["0", "0", "1", "7", "9", "f", "Z", "_", "-", "+", " ", "0x", "0B", "0o", "٣"], 1500)
    texts += [str(2**63 - 1), str(2**63), str(-(2**63)), "\t12\n", "\u2003 5", "1\x00"]
    agrees("py::int", int, zip(texts))
    agrees("py::int", int, product(texts, [0, 2, 8, 16, 36]))
    agrees("py::int", int, [("1", 1), ("1", 37), ("1", -2), (1, 10)])


@pytest.mark.parametrize("function", [float, complex])
def test_float_and_complex_from_text(agrees, floats, rng, function):
    pieces = ["0", "1", "25", ".", "e", "E-", "_", "-", "+", " ", "inf", "Infinity", "nan", "j", "(", ")", "٣"]
    texts = [*literals(rng, pieces, 6000), *map(repr, floats + COMPLEXES), "1e999", "1e-999", "( 1-j )", "0x10"]
    agrees(f"py::{function.__name__}", function, zip(texts))


def math_function(name):
    return getattr(math, name, None) or pytest.skip(f"this Python has no math.{name}")


@pytest.mark.parametrize(
    "name",
    "acos acosh asin asinh atan atanh cbrt ceil cos cosh degrees erf erfc exp exp2 expm1 fabs floor frexp isfinite "
    "isinf isnan isqrt log log10 log1p log2 modf radians sin sinh sqrt tan tanh trunc ulp".split(),
)
def test_math_of_one_number(agrees, ints, floats, name):
    agrees(f"math::{name}", math_function(name), zip(ints + floats + OTHERS))


@pytest.mark.parametrize("name", "atan2 copysign fmod gcd isclose lcm ldexp log nextafter pow remainder".split())
def test_math_of_two_numbers(agrees, ints, floats, name):
    values = ints + floats
    # Python 3.10 has its own answer for 0 to the power of -inf.
    cases = [(a, b) for a, b in product(values, values) if (name, a, b) != ("pow", 0, -math.inf)]
    agrees(f"math::{name}", math_function(name), cases)


@pytest.mark.parametrize("name", ["gamma", "lgamma"])
def test_gamma_functions_agree_up_to_rounding(run, floats, name):
    for value in [*floats, 5, 171.0, 172.0, -170.5]:
        try:
            expected = getattr(math, name)(value)
        except (ValueError, OverflowError) as error:
            with pytest.raises(type(error)):
                run(f"math::{name}", value)
        else:
            assert run(f"math::{name}", value) == pytest.approx(expected, rel=1e-12, nan_ok=True)


def test_counting_functions(agrees):
    numbers = [-1, 0, 1, 2, 5, 20, 21, 33, 66, 67, 2.0]
    agrees("math::factorial", math.factorial, zip(numbers))
    agrees("math::comb", math.comb, [*product(numbers, numbers), (2**62, 1), (2**62, 2)])
    agrees("math::perm", math.perm, product(numbers, [*numbers, None]))


def test_sums_and_products(agrees, floats, rng):
    agrees("math::fsum", math.fsum, [(rng.choices(floats, k=rng.randint(0, 6)),) for _ in range(2000)])
    agrees("math::fsum", math.fsum, [([1e16, 1.0, 1e-16],), ([0.1] * 10,)])
    agrees("math::prod", math.prod, [([],), ([2, 3],), ((2, 0.5),), ([2**40, 2**40],), ([None],)])


def test_lengths(run, rng):
    for _ in range(200):
        scale = 10.0 ** rng.randint(-200, 200)
        p, q = ([rng.gauss(0, scale) for _ in range(3)] for _ in range(2))
        assert run("math::hypot", *p) == pytest.approx(math.hypot(*p), rel=4e-16, abs=0)
        assert run("math::dist", p, q) == pytest.approx(math.dist(p, q), rel=4e-16, abs=0)
    assert run("math::hypot", math.nan, -math.inf) == math.inf


def test_fused_multiply_add_rounds_once(run):
    assert run("math::fma", 1 + 2.0**-30, 1 - 2.0**-30, -1.0) == -(2.0**-60)
