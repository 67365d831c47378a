"""What crosses between Python and a compiled program: values, identity, mutation, errors, output and host calls."""

import collections
import dataclasses
import enum
import gc
import threading
import traceback
import types
import weakref

import numpy as np
import pytest
import torch
from assembly import assemble, holder, reloaded, saved

import torchscribe
from torchscribe import _C

Point = collections.namedtuple("Point", "x y")


class Colour(enum.Enum):
    RED = 1


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


@dataclasses.dataclass(frozen=True)
class Frozen:
    size: int
    tags: list


@dataclasses.dataclass(slots=True)
class Slotted:
    size: int


class Guarded(collections.OrderedDict):
    def __setitem__(self, key, value):
        raise AssertionError("rebuilding must not run this")


class Refusal(ValueError):
    def __init__(self, code, *, detail):
        super().__init__(code)
        self.detail = detail


def guarded():
    value = Guarded()
    collections.OrderedDict.__setitem__(value, "a", 1)
    collections.OrderedDict.__setitem__(value, "b", 2)
    value.move_to_end("a")
    return value


VALUES = [
    *(None, True, -(2**63), 5e-324, float("-inf"), 1 - 2j, "naïve\0🙂", ..., slice(1, None, -2)),
    *(torch.bfloat16, torch.device("cuda:1"), torch.sparse_coo, torch.channels_last, torch.Size([2, 3])),
    *((), [1, (2.5, "a")], {(1, 2): [None], "k": {}}, {3}, Point(1, [2]), Frozen(3, ["t"]), Slotted(4), guarded()),
    *(collections.defaultdict(list, a=[1]), types.SimpleNamespace(a=1), torch.return_types.max((1, 2))),
    *(Colour.RED, Access.READ | Access.WRITE, Point, type(None), guarded, len),
]


def calling(function):
    symbol = _C.Symbol(f"tests:{function.__name__}", function)
    return assemble(
        ["%x"],
        ("%args", "py::make_tuple", "%x"),
        ("%kwargs", "py::make_dict"),
        ("%y", "ts::host_call", symbol, "%args", "%kwargs"),
        ("return", "%y"),
    )


def logger():
    return assemble(
        ["%item"],
        ("%log", "state::get", 0),
        (None, "list::append", "%log", "%item"),
        ("return", "%log"),
        slots=[[]],
        modules=[("Logger", [], [("log", "attribute", 0)], [])],
    )


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
@pytest.mark.parametrize("through", [lambda program: program, reloaded], ids=["memory", "file"])
def test_value_comes_back_equal_and_of_its_class(value, through):
    (result,) = through(holder(value=value))()
    assert type(result) is type(value)
    assert result == value
    assert repr(result) == repr(value)


@pytest.mark.parametrize(
    "value", [torch.ones(1), torch.nn.Parameter(torch.ones(1)), [1], (1, []), {1: 2}, {1}, Slotted(1), threading.Lock()]
)
def test_result_that_is_an_argument_is_that_object(value):
    assert assemble(["%x"], ("return", "%x"))(value) is value


HANDLERS = ("__torch_function__", "__torch_dispatch__")


@pytest.mark.parametrize(
    ("value", "error"),
    [
        (2**63, OverflowError),
        (np.complex64(1), TypeError),
        ([np.ma.ones(1)], TypeError),
        (bytearray(1), TypeError),
        ({Frozen(1, ()): 1}, TypeError),
        (
            torch.ones(1).as_subclass(type("Sub", (torch.Tensor,), dict.fromkeys(HANDLERS, classmethod(print)))),
            TypeError,
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_value_that_a_program_cannot_treat_as_python_does_is_refused(value, error):
    with pytest.raises(error, match="compiled program"):
        assemble(["%x"], ("return", "%x"))(value)


def test_endless_nesting_raises_instead_of_overflowing_the_stack():
    nested = []
    for _ in range(100_000):
        nested = [nested]
    with pytest.raises(RecursionError):
        assemble(["%x"], ("return", "%x"))(nested)


def test_caller_sees_mutation_of_arguments():
    program = assemble(
        ["%items", "%table", "%members", "%record"],
        ("%inner", "py::getitem", "%items", 0),
        (None, "list::append", "%inner", 7),
        (None, "py::setitem", "%table", "new", "%inner"),
        (None, "py::delitem", "%table", "old"),
        (None, "set::add", "%members", 7),
        (None, "py::setattr", "%record", "size", 7),
        ("return", None),
    )
    inner, table, members, record = [], {"old": 0}, {1}, Slotted(1)
    program((inner,), table, members, record=record)
    assert (inner, table, members, record) == ([7], {"new": [7]}, {1, 7}, Slotted(7))
    assert table["new"] is inner


def test_caller_sees_mutation_when_the_call_raises():
    items = []
    with pytest.raises(ZeroDivisionError):
        assemble(["%items"], (None, "list::append", "%items", 7), ("%y", "py::floordiv", 1, 0), ("return", "%y"))(items)
    assert items == [7]


def test_one_list_passed_twice_is_one_list():
    program = assemble(["%a", "%b"], (None, "list::append", "%a", 7), ("%n", "py::len", "%b"), ("return", "%n"))
    items = []
    assert program(items, items) == 1


def test_returned_state_stays_one_object_in_both_directions():
    program = logger()
    log = program(1)
    assert program(2) is log is program.log
    log.remove(1)
    program(3)
    assert log == [2, 3]


def test_edit_of_state_that_the_caller_no_longer_holds_is_kept_and_saved():
    program = logger()
    program.log.append(1)
    assert reloaded(program)(2) == [1, 2]


def test_argument_that_state_keeps_stays_the_callers_object():
    program, kept = logger(), [1]
    program(kept)
    kept.append(2)
    assert reloaded(program).log == [[1, 2]]
    assert program.log[0] is kept


def test_state_recovers_once_a_bad_edit_is_undone():
    program = logger()
    log = program(1)
    log.append([bytearray(1)])
    with pytest.raises(TypeError):
        program(2)
    log.pop()
    assert program(3) == [1, 3]


def test_call_keeps_no_argument_alive():
    program, argument = logger(), Frozen(1, [])
    reference = weakref.ref(argument)
    program(argument).clear()
    program(0)
    del argument
    gc.collect()
    assert reference() is None


def test_threads_take_turns_with_containers_in_state():
    program = logger()
    threads = [threading.Thread(target=lambda: [program(i) for i in range(200)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(program.log) == sorted([*range(200)] * 4)


def test_operator_error_has_eagers_class_and_message_and_shows_the_line():
    with pytest.raises(IndexError) as eager:
        torch.ones(2).unsqueeze(5)
    with pytest.raises(IndexError) as compiled:
        reloaded(assemble(["%x"], ("%y", "aten::unsqueeze", "%x", 5), ("return", "%y")))(torch.ones(2))
    assert str(compiled.value) == str(eager.value)
    shown = "".join(traceback.format_exception(compiled.value))
    assert 'File "net.py", line 12, in forward' in shown
    assert "y = the_line(x)" in shown


def test_users_exception_keeps_its_class_and_attributes():
    program = assemble(
        [],
        ("%error", "py::make_exception", Refusal, 3),
        (None, "py::setattr", "%error", "detail", "d"),
        ("raise", "%error"),
    )
    with pytest.raises(Refusal) as caught:
        reloaded(program)()
    assert (caught.value.args, caught.value.detail) == ((3,), "d")


def test_exception_of_a_python_kernel_keeps_its_class():
    library = torch.library.Library("boundary_test", "DEF")
    library.define("refuse(Tensor x) -> Tensor")

    def refuse(x):
        raise Refusal(1, detail="d")

    library.impl("refuse", refuse, "CPU")
    with pytest.raises(Refusal):
        assemble(["%x"], ("%y", "boundary_test::refuse", "%x"), ("return", "%y"))(torch.ones(1))


def test_operator_warning_becomes_a_python_warning():
    program = assemble(["%x"], ("%y", "aten::std", "%x", True), ("return", "%y"))
    with pytest.warns(UserWarning, match="degrees of freedom"):
        program(torch.ones(1))


def test_print_goes_to_sys_stdout(capsys):
    assemble([], (None, "py::print", "héllo\n"), ("return", None))()
    assert capsys.readouterr().out == "héllo\n"


def test_host_call_and_program_see_each_others_mutations():
    def grow(items):
        items.append(len(items))

    program = assemble(
        ["%x"],
        (None, "list::append", "%x", 7),
        ("%args", "py::make_tuple", "%x"),
        ("%kwargs", "py::make_dict"),
        ("%none", "ts::host_call", _C.Symbol("tests:grow", grow), "%args", "%kwargs"),
        ("%copy", "py::tuple", "%x"),
        ("return", "%copy"),
    )
    assert program([]) == (7, 1)


def test_arguments_of_a_host_call_are_released_when_it_returns():
    references = []

    def note(x):
        references.append(weakref.ref(x))
        return [reference() is not None for reference in references]

    def call(suffix):
        return [
            (f"%y{suffix}", "aten::rand_like", "%x", None, None, None, None, None),
            (f"%args{suffix}", "py::make_tuple", f"%y{suffix}"),
            (f"%kwargs{suffix}", "py::make_dict"),
            (f"%alive{suffix}", "ts::host_call", _C.Symbol("tests:note", note), f"%args{suffix}", f"%kwargs{suffix}"),
        ]

    assert assemble(["%x"], *call(1), *call(2), ("return", "%alive2"))(torch.ones(1)) == [False, True]


@pytest.mark.parametrize("error", [Refusal(1, detail="d"), OSError(b"bytes"), KeyboardInterrupt()], ids=repr)
def test_exception_of_a_host_call_arrives_as_the_same_object(error):
    def fail(x):
        raise error

    with pytest.raises(type(error)) as caught:
        calling(fail)(1)
    assert caught.value is error


def test_save_refuses_a_host_call_by_name():
    with pytest.raises(torchscribe.ArchiveError, match="(?s)tests:abs.*net.py:12"):
        saved(calling(abs))


def test_malformed_draft_raises():
    with pytest.raises(ValueError, match="no_such"):
        assemble([], ("%y", "aten::no_such"), ("return", "%y"))
