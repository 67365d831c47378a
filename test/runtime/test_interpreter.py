"""The interpreter, on programs written as IR text."""

import itertools
import math
import operator
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from torchscribe import _C


def load(text, **state):
    return _C.ir.load(text, **state).methods()["f"]


def outcome(function, *arguments, **keywords):
    try:
        return repr(function(*arguments, **keywords))
    except Exception as error:
        return type(error)


def report(error):
    """What Python prints of an error: its notes, or under 3.10, which prints none, its cause."""
    return "\n".join([str(error), *(error.__notes__ if hasattr(error, "add_note") else [str(error.__cause__)])])


# Scalars

NUMBERS = [0, 1, -1, 7, -3, 2**53 + 1, 2**63 - 1, -(2**63), True, False, 0.0, -0.0, 2.5, 2.0**53, math.inf, math.nan]


@pytest.mark.parametrize("name", "add sub mul truediv floordiv mod lt le gt ge eq ne".split())
def test_inline_arithmetic_agrees_with_python(name):
    def reference(a, b):
        result = getattr(operator, name)(a, b)
        if isinstance(result, int) and not -(2**63) <= result < 2**63:
            raise OverflowError
        return result

    f = load(f"func @f(%a: Any, %b: Any) {{ %y: Any = py::{name}(%a, %b) return %y }}")
    for a, b in itertools.product(NUMBERS, repeat=2):
        assert outcome(f, a, b) == outcome(reference, a, b), (a, b)


def test_inline_indexing_agrees_with_python():
    f = load("func @f(%items: Any, %i: Any) { %y: Any = py::getitem(%items, %i) return %y }")
    for items, index in itertools.product([[1, 2], ("a",), [], "xy", {1: 5}], [0, 1, 2, -1, -3, True, 1.0]):
        assert outcome(f, items, index) == outcome(operator.getitem, items, index), (items, index)


def test_wrong_types_raise_and_do_not_crash():
    f = load("func @f(%a: int, %c: bool) { %y: int = py::add(%a, 1) branch %c, ^1(%y), ^1(0) ^1(%z: int): return %z }")
    assert outcome(f, "text", True) is TypeError
    assert outcome(f, 1, [1]) is TypeError


def test_block_arguments_are_assigned_all_at_once():
    f = load("""
        func @f(%n: int) {
          jump ^1(%n, "a", "b", "c", "d")
        ^1(%i: int, %a: str, %b: str, %c: str, %d: str):
          %next: int = py::sub(%i, 1)
          %more: bool = py::gt(%i, 0)
          branch %more, ^1(%next, %b, %c, %a, %a), ^2
        ^2:
          %all: tuple = py::make_tuple(%a, %b, %c, %d)
          return %all
        }""")
    assert ["".join(f(n)) for n in range(4)] == ["abcd", "bcaa", "cabb", "abcc"]


# Arguments


def reference_signature(a, /, b, c=3, *, d, e=5):
    return a, b, c, d, e


@pytest.mark.parametrize("keywords", ["", "d", "bd", "cde", "ad", "dz", "bcde"])
@pytest.mark.parametrize("count", range(5))
def test_arguments_bind_as_in_python(count, keywords):
    body = ([("py::make_tuple", [0, 1, 2, 3, 4], [5], -1)], ("return", 5), -1)
    parameters = [("a", "positional_only", False, None), ("b", "positional", False, None), ("c", "positional", True, 3)]
    parameters += [("d", "keyword_only", False, None), ("e", "keyword_only", True, 5)]
    function = ("f", [0, 1, 2, 3, 4], ["Any"] * 6, [""] * 6, [body])
    f = _C.build_program([function], [], [], [("reference_signature", "f", parameters)], []).methods()
    args, kwargs = range(count), {name: name for name in keywords}
    try:
        expected = reference_signature(*args, **kwargs)
    except TypeError as error:
        with pytest.raises(TypeError) as raised:
            f["reference_signature"](*args, **kwargs)
        assert count > 3 or str(raised.value) == str(error)
    else:
        assert f["reference_signature"](*args, **kwargs) == expected


# Errors

LOCATIONS = """
    #0 = ("model.py", 10, 4, 9, "forward", "    outer(x)")
    #1 = ("model.py", 20, 4, 9, "outer", "    inner(x)") from #0
    #2 = ("layer.py", 30, 4, 9, "inner", "    x.select(0, 9)")
    #3 = ("model.py", 40, 4, 9, "forward", "    raise again")
    """


def test_error_keeps_its_class_and_first_traceback_through_calls_and_handlers():
    text = """
        func @f(%x: Tensor) unwind ^1 {
          %y: Tensor = ts::call("inner", %x) #1
          return %y
        ^1:
          %error: object = py::caught()
          raise %error #3
        }
        func @inner(%x: Tensor) {
          %y: Tensor = aten::select.int(self=%x, dim=0, index=9) #2
          return %y
        }"""
    with pytest.raises(IndexError, match="index 9 out of range") as raised:
        load(text + LOCATIONS)(torch.ones(2))
    shown = report(raised.value)
    assert shown.index("outer(x)") < shown.index("inner(x)") < shown.index('"layer.py", line 30, in inner')
    assert "raise again" not in shown


def test_error_in_a_fusion_group_shows_the_line_of_its_operator():
    text = """
        func @f(%a: Tensor, %b: Tensor) {
          %sum: Tensor = aten::add.Tensor(self=%a, other=%b) #1
          %y: Tensor = aten::relu(self=%sum) #3
          return %y
        }"""
    with pytest.raises(RuntimeError, match="must match") as raised:
        load(text + LOCATIONS)(torch.ones(2), torch.ones(3))
    assert report(raised.value).count("inner(x)") == 1
    assert "raise again" not in report(raised.value)


def test_handler_gets_a_tensor_that_the_failing_operator_used():
    f = load("""
        func @f(%x: Tensor) {
          %y: Tensor = aten::neg(self=%x)
          jump ^1
        ^1 unwind ^2:
          %product: Tensor = aten::mm(self=%y, mat2=%y)
          return None
        ^2:
          return %y
        }""")
    assert f(torch.ones(2, 2)) is None
    assert f(torch.ones(1, 2)).tolist() == [[-1, -1]]


def test_endless_recursion_raises_and_leaves_the_thread_usable():
    f = load("""
        func @f(%n: int) {
          %done: bool = py::eq(%n, 0)
          branch %done, ^1, ^2
        ^1:
          return 0
        ^2:
          %less: int = py::sub(%n, 1)
          %rest: int = ts::call("f", %less)
          %sum: int = py::add(%rest, %n)
          return %sum
        }""")
    assert outcome(f, -1) is RecursionError
    assert f(900) == sum(range(901))


def test_print_goes_to_sys_stdout(capsys):
    load(r'func @f() { py::print("naïve\n") return None }')()
    assert capsys.readouterr().out == "naïve\n"


# Memory


@pytest.fixture
def alive():
    """Defines `probe::watch(x)`, and `probe::look()`, which notes which of the watched tensors still have memory."""
    watched, seen = [], []
    library = torch.library.Library("probe", "DEF")
    library.define("watch(Tensor x) -> ()")
    library.define("look() -> ()")
    library.impl("watch", lambda x: watched.append(StorageWeakRef(x.untyped_storage())), "CompositeExplicitAutograd")
    library.impl("look", lambda: seen.append([not ref.expired() for ref in watched]), "CompositeExplicitAutograd")
    yield seen
    library._destroy()


@pytest.mark.parametrize(("first", "expected"), [(True, [True, False]), (False, [False, True])])
def test_tensor_is_released_at_its_last_use_and_on_the_side_that_never_uses_it(alive, first, expected):
    load("""
        func @f(%first: bool) {
          %a: Tensor = aten::rand(size=(2,))
          %b: Tensor = aten::rand(size=(2,))
          probe::watch(x=%a)
          probe::watch(x=%b)
          branch %first, ^1(%a), ^1(%b)
        ^1(%kept: Tensor):
          probe::look()
          %n: int = tensor::numel(%kept)
          probe::look()
          return %n
        }""")(first)
    assert alive == [expected, [False, False]]


def test_unwinding_releases_what_the_handler_does_not_need(alive):
    load("""
        func @f() {
          %kept: Tensor = aten::rand(size=(2,))
          probe::watch(x=%kept)
          jump ^1
        ^1 unwind ^2:
          %lost: Tensor = aten::rand(size=(2,))
          probe::watch(x=%lost)
          %never: int = py::floordiv(1, 0)
          return %lost
        ^2:
          probe::look()
          return %kept
        }""")()
    assert alive == [[True, False]]


# Modes

NO_GRAD = """
    func @f(%x: Tensor) {
      %before: Tensor = aten::mm(self=%x, mat2=%x)
      %saved: bool = aten::is_grad_enabled()
      aten::set_grad_enabled(False)
      %inside: Tensor = aten::mm(self=%x, mat2=%x)
      %off: bool = aten::is_grad_enabled()
      aten::set_grad_enabled(%saved)
      %after: Tensor = aten::mm(self=%x, mat2=%x)
      %a: bool = tensor::requires_grad(%before)
      %b: bool = tensor::requires_grad(%inside)
      %c: bool = tensor::requires_grad(%after)
      %all: tuple = py::make_tuple(%a, %b, %c, %saved, %off)
      return %all
    }"""


def test_threads_share_a_program_each_in_its_own_grad_mode():
    f, x, start = load(NO_GRAD), torch.ones(2, 2, requires_grad=True), threading.Barrier(6)

    def work(enabled):
        start.wait()
        with torch.set_grad_enabled(enabled):
            return {(*f(x), torch.is_grad_enabled()) for _ in range(300)}

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(work, [True, False] * 3))
    assert results == [{(True, False, True, True, False, True)}, {(False,) * 6}] * 3


def test_bare_switch_outlives_the_call():
    with torch.enable_grad():
        load("func @f() { aten::set_grad_enabled(False) return None }")()
        assert not torch.is_grad_enabled()


def test_first_call_under_inference_mode_leaves_no_inference_constants():
    f = load("""
        func @f(%x: Tensor) {
          %scope: opaque = mode::enter_inference(False)
          %y: Tensor = aten::mul.Tensor(self=%x, other=3)
          mode::exit_inference(%scope)
          return %y
        }""")
    x = torch.ones((), requires_grad=True)
    with torch.inference_mode():
        y = f(x)
        assert torch.is_inference_mode_enabled()
    assert torch.autograd.grad(y, x) == (3,)


@pytest.mark.filterwarnings("ignore:autocast stays off")
@pytest.mark.parametrize(
    ("device", "dtype", "expected"),
    [("cpu", None, torch.bfloat16), ("cpu", torch.half, torch.half), ("cpu", torch.double, torch.float)],
)
def test_autocast_is_entered_and_left(device, dtype, expected):
    f = load("""
        func @f(%x: Tensor, %device: str, %dtype: dtype|None) {
          %scope: opaque = mode::enter_autocast(%device, %dtype, True, False)
          %y: Tensor = aten::mm(self=%x, mat2=%x)
          mode::exit_autocast(%scope)
          return %y
        }""")
    assert f(torch.ones(2, 2), device, dtype).dtype == expected
    assert not torch.is_autocast_enabled("cpu")
    assert torch.is_autocast_cache_enabled() and torch.get_autocast_dtype("cpu") == torch.bfloat16
    assert outcome(f, torch.ones(2, 2), "meta", dtype) is RuntimeError


def test_record_function_encloses_its_operators_in_the_profiler():
    f = load("""
        func @f(%x: Tensor) {
          %scope: opaque = mode::enter_record_function("region")
          %y: Tensor = aten::cumsum(self=%x, dim=0)
          mode::exit_record_function(%scope)
          %z: Tensor = aten::flip(self=%y, dims=(0,))
          return %z
        }""")
    x = torch.ones(2)
    with torch.autograd.profiler.profile() as profile:
        f(x)
    (region,) = [event for event in profile.function_events if event.name == "region"]
    assert [child.name for child in region.cpu_children] == ["aten::cumsum"]


def test_manual_seed_gives_eagers_draws():
    drawn = load("func @f() { ts::manual_seed(-5) %y: Tensor = aten::rand(size=(3,)) return %y }")()
    torch.manual_seed(-5)
    assert torch.equal(drawn, torch.rand(3))
