import collections
import enum
import re
from itertools import product

import pytest
import torch

Point = collections.namedtuple("Point", "x y")


class Colour(enum.Enum):
    RED = "r"
    BLUE = "b"


class Base:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __repr__(self):
        return f"{type(self).__name__}({vars(self)})"


class Derived(Base):
    pass


@pytest.mark.parametrize(
    ("values", "names"),
    [
        ([Base(a=1), Point(1, 2), ValueError("v"), None, [1]], "a x y args missing"),
        ([slice(1, 2), 1, True, 1.5, 2j], "start stop step real imag"),
        ([torch.device("cpu"), torch.device("cuda", 3)], "type index missing"),
        ([torch.bool, torch.uint8, torch.bfloat16, torch.complex64], "is_floating_point is_complex is_signed itemsize"),
        ([Colour.RED], "name value __class__"),
        ([Base], "__name__ __qualname__ __module__"),
    ],
)
def test_reading_attributes(agrees, values, names):
    agrees("py::getattr", getattr, product(values, names.split()))
    agrees("py::hasattr", hasattr, product(values, names.split()))


def test_writing_attributes(run):
    thing = Base(a=1)
    run("py::setattr", thing, "b", [2])
    run("py::delattr", thing, "a")
    assert vars(thing) == {"b": [2]}
    for args in [("py::delattr", thing, "a"), ("py::setattr", [], "a", 1), ("py::setattr", Point(1, 2), "x", 1)]:
        with pytest.raises(AttributeError):
            run(*args)


def test_isinstance(agrees):
    values = [Base(), Derived(), Point(1, 2), (), True, 1, 1.0, "", None, Colour.RED, KeyError(), torch.ones(1)]
    classes = [Base, Derived, Point, tuple, int, bool, float, str, object, enum.Enum, LookupError, torch.Tensor]
    agrees("py::isinstance", isinstance, product(values, [*classes, (str, (Base,))]))
    agrees("py::type_name", lambda value: type(value).__name__, zip([*values, ..., torch.int8, int]))


def test_making_instances(run):
    assert type(run("py::make_object", Derived)) is Derived
    assert repr(run("py::with_class", (1, 2), Point)) == "Point(x=1, y=2)"
    assert type(run("py::with_class", {"a": 1}, collections.OrderedDict)) is collections.OrderedDict
    assert run("py::with_class", (torch.tensor(2), 3), torch.Size) == torch.Size([2, 3])
    assert repr(run("py::make_exception", KeyError, "a", 1)) == "KeyError('a', 1)"


def test_identity(run):
    items, tensor = [1], torch.ones(1)
    for a, b in [(None, None), (items, items), (tensor, tensor), (Colour.RED, Colour.RED), (int, int), ((), ())]:
        assert run("py::is", a, b) is True
    for a, b in [(None, False), (1, True), (items, [1]), (tensor, tensor[:]), (Colour.RED, Colour.BLUE), (int, str)]:
        assert run("py::is", a, b) is False


@pytest.mark.parametrize(
    ("spec", "matching", "others"),
    [
        ("int", [1], [True, 1.0]),
        ("tuple", [(), Point(1, 2)], [[]]),
        (("union", "None", "Tensor"), [None, torch.ones(1)], [0]),
        (("is", 1), [1], [True, 1.0, 2]),
        (("is", Colour.RED), [Colour.RED], [Colour.BLUE, "r"]),
        (("list", "int"), [[], [1, 2]], [[1, "a"], (1,)]),
        (("set", "str"), [{"a"}], [{1}, {"a": 1}]),
        (("dict", "str", "Any"), [{}, {"a": 1}], [{1: 1}, set()]),
        (("tuple", "int", "str"), [(1, "a")], [(1,), (1, 1), (1, "a", 1)]),
        (("tuple*", "int"), [(), (1, 2)], [(1, None), [1]]),
        (("class", None, "tuple"), [(1, 2)], [Point(1, 2)]),
        (("class", Base, "object", ("a", "int")), [Base(a=1, b=2)], [Base(), Base(a=1.0), Derived(a=1)]),
    ],
)
def test_specs(run, spec, matching, others):
    for value in matching:
        assert run("py::which", value, ("opaque", spec, "Any")) == 1
        run("py::expect", value, spec, "unused")
    for value in others:
        assert run("py::which", value, (spec,)) == -1
        with pytest.raises(TypeError, match=re.escape(f"x is wrong, got {type(value).__name__}")):
            run("py::expect", value, spec, "x is wrong")


@pytest.mark.parametrize("spec", ["integer", (), ("list",), ("class", None, "int", ("a",)), 3])
def test_a_malformed_spec_raises(run, spec):
    with pytest.raises(TypeError):
        run("py::which", 1, (spec,))
