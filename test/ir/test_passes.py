"""Each pass on IR text: what it rewrites, and what it must leave alone. The verifier runs after every pass."""

from textwrap import dedent

import pytest
import torch

from torchscribe._C import ir

CSE = "merge_common_subexpressions"


def check(name, before, after, **context):
    assert ir.transform(dedent(before), [name], **context) == dedent(after).lstrip()


def check_unchanged(name, text, **context):
    check(name, text, text, **context)


# fold_constants


def test_constants_fold_through_branches_and_joins():
    check(
        "fold_constants",
        """
        func @f(%x: Tensor) {
          %n: int = py::add(2, 3)
          %small: bool = py::lt(%n, 4)
          branch %small, ^1, ^2
        ^1:
          %zeroed: Tensor = aten::zero_(self=%x)
          jump ^3(1)
        ^2:
          jump ^3(%n)
        ^3(%k: int):
          %scale: float = py::truediv(%k, 2)
          %y: Tensor = aten::mul.Tensor(self=%x, other=%scale)
          return %y
        }
        """,
        """
        func @f(%x: Tensor) {
          jump ^1
        ^1:
          jump ^2
        ^2:
          %y: Tensor = aten::mul.Tensor(self=%x, other=2.5)
          return %y
        }
        """,
    )


def test_unpacking_a_constant_tuple_folds():
    check(
        "fold_constants",
        """
        func @f() {
          %a: int, %b: str = py::unpack((1, "two"))
          %swapped: tuple = py::make_tuple(%b, %a)
          return %swapped
        }
        """,
        """
        func @f() {
          return ("two", 1)
        }
        """,
    )


@pytest.mark.parametrize(
    "node",
    [
        "py::floordiv(1, 0)",
        "py::mul(9223372036854775807, 2)",
        "py::make_list(1, 2)",
        'py::mul("ab", 1000000000000)',
        "tensor::default_dtype()",
        "aten::zeros(size=(3,))",
        "aten::is_grad_enabled()",
    ],
)
def test_errors_new_objects_large_results_and_modes_do_not_fold(node):
    check_unchanged("fold_constants", f"func @f() {{\n  %y: Any = {node}\n  return %y\n}}\n")


def test_new_tuple_that_can_take_attributes_does_not_fold():
    check_unchanged(
        "fold_constants",
        """
        $Pair = class("m", "Pair", ["m.Pair", "builtins.tuple"], [])

        func @f() {
          %pair: tuple = py::with_class((1, 2), $Pair)
          return %pair
        }
        """,
    )


def test_loop_counter_does_not_fold():
    check_unchanged(
        "fold_constants",
        """
        func @f(%n: int) {
          jump ^1(0)
        ^1(%i: int):
          %next: int = py::add(%i, 1)
          %more: bool = py::lt(%next, %n)
          branch %more, ^1(%next), ^2
        ^2:
          return %i
        }
        """,
    )


@pytest.mark.parametrize(("a", "b"), [("1", "1.0"), ("1", "True"), ("0.0", "-0.0")])
def test_constants_that_only_compare_equal_do_not_join(a, b):
    text = f"func @f(%c: bool) {{\n  branch %c, ^1({a}), ^1({b})\n^1(%y: Any):\n  return %y\n}}\n"
    check_unchanged("fold_constants", text)
    check_unchanged("simplify_cfg", text)


def test_only_constant_slots_with_immutable_values_fold():
    check(
        "fold_constants",
        """
        func @f() {
          %fixed: int = state::get(0)
          %stored: int = state::get(1)
          %listed: list = state::get(2)
          %weight: Tensor = state::get(3)
          %all: tuple = py::make_tuple(%fixed, %stored, %listed, %weight)
          return %all
        }
        """,
        """
        func @f() {
          %stored: int = state::get(1)
          %listed: list = state::get(2)
          %weight: Tensor = state::get(3)
          %all: tuple = py::make_tuple(7, %stored, %listed, %weight)
          return %all
        }
        """,
        slots=[7, 8, [9], torch.ones(1)],
        constants=[0, 2, 3],
    )


# fold_grad_modes

NO_GRAD_BLOCK = """
    func @f(%x: Tensor) {
      %saved: bool = aten::is_grad_enabled()
      aten::set_grad_enabled(False)
      jump ^1
    ^1 unwind ^2:
      %y: Tensor = aten::sin(self=%x)
      aten::set_grad_enabled(%saved)
      return %y
    ^2:
      %error: object = py::caught()
      aten::set_grad_enabled(%saved)
      raise %error
    }
    """


def test_no_grad_block_vanishes_when_grad_is_already_off():
    check(
        "fold_grad_modes",
        NO_GRAD_BLOCK,
        """
        func @f(%x: Tensor) {
          jump ^1
        ^1 unwind ^2:
          %y: Tensor = aten::sin(self=%x)
          return %y
        ^2:
          %error: object = py::caught()
          raise %error
        }
        """,
        grad_enabled=False,
    )


def test_no_grad_block_keeps_its_switches_when_grad_is_on():
    check(
        "fold_grad_modes",
        NO_GRAD_BLOCK,
        """
        func @f(%x: Tensor) {
          aten::set_grad_enabled(False)
          jump ^1
        ^1 unwind ^2:
          %y: Tensor = aten::sin(self=%x)
          aten::set_grad_enabled(True)
          return %y
        ^2:
          %error: object = py::caught()
          aten::set_grad_enabled(True)
          raise %error
        }
        """,
        grad_enabled=True,
    )


def test_no_grad_block_stays_when_the_mode_is_unknown():
    check_unchanged("fold_grad_modes", NO_GRAD_BLOCK)


@pytest.mark.parametrize(
    "switch", ["aten::set_grad_enabled(%c)", "%0: opaque = mode::enter_inference(False)", '%0: Any = ts::call("f", %c)']
)
def test_grad_mode_is_unknown_after_anything_that_may_switch_it(switch):
    text = f"func @f(%c: bool) {{\n  {switch}\n  %on: bool = aten::is_grad_enabled()\n  return %on\n}}\n"
    check_unchanged("fold_grad_modes", text, grad_enabled=False)


def test_switch_at_the_end_of_a_loop_reaches_its_start():
    check_unchanged(
        "fold_grad_modes",
        """
        func @f() {
          jump ^1
        ^1:
          %on: bool = aten::is_grad_enabled()
          aten::set_grad_enabled(False)
          branch %on, ^1, ^2
        ^2:
          return None
        }
        """,
        grad_enabled=True,
    )


# simplify_cfg


def test_straight_runs_merge_and_idle_edges_and_parameters_go():
    check(
        "simplify_cfg",
        """
        func @f(%x: Tensor, %c: bool) unwind ^4 {
          %on: bool = aten::is_grad_enabled()
          branch %c, ^1, ^2
        ^1:
          jump ^3(%x)
        ^2:
          jump ^3(%x)
        ^3(%same: Tensor):
          %y: Tensor = aten::sin(self=%same)
          return %y
        ^4:
          return None
        }
        """,
        """
        func @f(%x: Tensor, %c: bool) {
          %on: bool = aten::is_grad_enabled()
          %y: Tensor = aten::sin(self=%x)
          return %y
        }
        """,
    )


def test_blocks_that_unwind_differently_stay_apart():
    check_unchanged(
        "simplify_cfg",
        """
        func @f(%x: Tensor) {
          %a: Tensor = aten::sin(self=%x)
          jump ^1
        ^1 unwind ^3(%a):
          %b: Tensor = aten::sin(self=%a)
          jump ^2
        ^2 unwind ^3(%b):
          %c: Tensor = aten::sin(self=%b)
          return %c
        ^3(%last: Tensor):
          return %last
        }
        """,
    )


def test_constant_tag_threads_past_its_tests():
    check(
        "simplify_cfg",
        """
        func @f(%x: Tensor, %c: bool) {
          branch %c, ^1, ^2
        ^1:
          %a: Tensor = aten::sin(self=%x)
          jump ^3(1, %a)
        ^2:
          jump ^3(2, None)
        ^3(%tag: int, %value: Tensor):
          %first: bool = py::eq(%tag, 0)
          branch %first, ^4, ^5
        ^4:
          unreachable
        ^5:
          %second: bool = py::eq(%tag, 1)
          branch %second, ^6, ^7
        ^6:
          %b: Tensor = aten::cos(self=%value)
          return %b
        ^7:
          return %tag
        }
        """,
        """
        func @f(%x: Tensor, %c: bool) {
          branch %c, ^1, ^2
        ^1:
          %a: Tensor = aten::sin(self=%x)
          %b: Tensor = aten::cos(self=%a)
          return %b
        ^2:
          return 2
        }
        """,
    )


def test_jump_is_not_threaded_past_an_effect():
    check_unchanged(
        "simplify_cfg",
        """
        func @f(%c: bool) {
          branch %c, ^1(True), ^1(False)
        ^1(%tag: bool):
          py::print("between")
          branch %tag, ^2, ^3
        ^2:
          return 1
        ^3:
          return 2
        }
        """,
    )


def test_jump_is_not_threaded_into_a_loop():
    check_unchanged(
        "simplify_cfg",
        """
        func @f() {
          jump ^1(0)
        ^1(%i: int):
          %more: bool = py::lt(%i, 10)
          branch %more, ^2, ^3
        ^2:
          %next: int = py::add(%i, 1)
          jump ^1(%next)
        ^3:
          return %i
        }
        """,
    )


# remove_dead_code


def test_unused_values_go_even_around_a_loop():
    check(
        "remove_dead_code",
        """
        func @f(%x: Tensor, %c: bool) {
          %on: bool = aten::is_grad_enabled()
          jump ^1(%x)
        ^1(%unused: Any):
          %next: tuple = py::make_tuple(%unused)
          branch %c, ^1(%next), ^2
        ^2:
          return %x
        }
        """,
        """
        func @f(%x: Tensor, %c: bool) {
          jump ^1
        ^1:
          branch %c, ^1, ^2
        ^2:
          return %x
        }
        """,
    )


BATCH_NORM = (
    "%0: Tensor = aten::batch_norm(input=%x, weight=None, bias=None, running_mean=%x, running_var=%x, training={},"
    " momentum=0.1, eps=0.1, cudnn_enabled=False)"
)


@pytest.mark.parametrize(
    "node",
    [
        "aten::set_grad_enabled(False)",
        "%0: opaque = mode::enter_inference(True)",
        "%0: Tensor = aten::add_.Tensor(self=%x, other=1)",
        "%0: Tensor = aten::sin.out(self=%x, out=%x)",
        BATCH_NORM.format(True),
        "%0: Tensor = aten::randn(size=(3,))",
        "%0: Tensor = aten::dropout(input=%x, p=0.5, train=True)",
        "%0: Tensor = aten::index_select(self=%x, dim=0, index=%x)",
        "%0: Tensor = aten::remainder.Tensor(self=%x, other=%x)",
        "%0: Tensor = tensor::index(%x, %x)",
        "aten::_assert_async(self=%x)",
        "%0: int = py::floordiv(1, 0)",
        "state::set(0, %x)",
        'py::print("text")',
    ],
)
def test_unused_node_with_an_effect_stays(node):
    check_unchanged("remove_dead_code", f"func @f(%x: Tensor) {{\n  {node}\n  return None\n}}\n", slots=[None])


def test_operator_that_may_raise_is_kept_though_unused():
    check_unchanged(
        "remove_dead_code", "func @f(%x: Tensor) {\n  %0: Tensor = aten::mm(self=%x, mat2=%x)\n  return 0\n}\n"
    )


# merge_common_subexpressions


def twice(between="", *, use="%y: Tensor = aten::add.Tensor(self=%a, other=%b)", node="aten::sin(self=%x)"):
    lines = [f"%a: Tensor = {node}", *between.splitlines(), f"%b: Tensor = {node}", *use.splitlines(), "return %y"]
    return "func @f(%x: Tensor, %z: Tensor) {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def test_equal_tensors_merge_when_autograd_is_off():
    check(
        CSE,
        twice(),
        """
        func @f(%x: Tensor, %z: Tensor) {
          %a: Tensor = aten::sin(self=%x)
          %y: Tensor = aten::add.Tensor(self=%a, other=%a)
          return %y
        }
        """,
        grad_enabled=False,
    )


@pytest.mark.parametrize("grad_enabled", [True, None])
def test_tensors_that_autograd_may_record_stay_apart(grad_enabled):
    check_unchanged(CSE, twice(), grad_enabled=grad_enabled)


@pytest.mark.parametrize(
    "between",
    [
        "aten::set_grad_enabled(True)",
        "%0: opaque = mode::enter_inference(True)\naten::set_grad_enabled(False)",
        '%0: opaque = mode::enter_autocast("cpu", None, True, None)\naten::set_grad_enabled(False)',
        "%0: Tensor = aten::neg_(self=%z)",
        "tensor::set_index(%z, 0, 1)",
        BATCH_NORM.format(True),
    ],
)
def test_nothing_merges_across_a_switch_or_a_write(between):
    check_unchanged(CSE, twice(between), grad_enabled=False)


def test_batch_norm_outside_training_writes_nothing():
    assert "other=%a" in ir.transform(twice(BATCH_NORM.format(False)), [CSE], grad_enabled=False)


@pytest.mark.parametrize(
    "use",
    [
        "%y: tuple = py::make_tuple(%a, %b)",
        "%y: bool = py::is(%a, %b)",
        "%0: Tensor = aten::neg_(self=%a)\n%y: Tensor = aten::neg(self=%b)",
        "%0: Tensor = aten::t(self=%b)\n%1: Tensor = aten::neg_(self=%0)\n%y: Tensor = aten::neg(self=%a)",
        "%y: Tensor = aten::type_as(self=%a, other=%b)",
        "%0: set = py::make_set(%a, %b)\n%y: int = py::len(%0)",
        "state::set(0, %a)\n%y: Tensor = aten::neg(self=%b)",
    ],
)
def test_tensors_that_could_be_told_apart_stay_apart(use):
    check_unchanged(CSE, twice(use=use), grad_enabled=False, slots=[None])


def test_random_draws_stay_apart():
    check_unchanged(CSE, twice(node="aten::rand_like(self=%x)"), grad_enabled=False)


def test_grad_mode_is_read_again_after_a_switch():
    check_unchanged(
        CSE,
        """
        func @f(%c: bool) {
          %before: bool = aten::is_grad_enabled()
          aten::set_grad_enabled(%c)
          %after: bool = aten::is_grad_enabled()
          %both: tuple = py::make_tuple(%before, %after)
          return %both
        }
        """,
    )


@pytest.mark.parametrize(
    ("read", "write"),
    [
        ("tensor::dim(%x)", "%0: Tensor = aten::unsqueeze_(self=%x, dim=0)"),
        ("tensor::requires_grad(%x)", "%0: Tensor = aten::detach_(self=%x)"),
        ("tensor::requires_grad(%x)", "tensor::set_requires_grad(%x, True)"),
        ("py::len(%items)", "list::append(%items, 1)"),
        ("state::get(0)", "state::set(0, 1)"),
    ],
)
def test_reads_merge_unless_their_state_is_written(read, write):
    def program(between):
        body = f"  %a: int = {read}\n{between}  %b: int = {read}\n  %y: int = py::add(%a, %b)\n  return %y\n"
        return f"func @f(%x: Tensor, %items: list) {{\n{body}}}\n"

    assert "py::add(%a, %a)" in ir.transform(program(""), [CSE], slots=[0])
    check_unchanged(CSE, program(f"  {write}\n"), slots=[0])


def test_write_at_the_end_of_a_loop_reaches_its_start():
    check_unchanged(
        CSE,
        """
        func @f(%items: list) {
          %first: int = py::len(%items)
          jump ^1
        ^1:
          %now: int = py::len(%items)
          list::append(%items, %first)
          %more: bool = py::lt(%now, 9)
          branch %more, ^1, ^2
        ^2:
          return %now
        }
        """,
    )


def test_only_a_node_that_has_always_run_replaces_another():
    check(
        CSE,
        """
        func @f(%n: int) unwind ^2 {
          %a: int = py::floordiv(8, %n)
          jump ^1
        ^1:
          %b: int = py::floordiv(8, %n)
          return %b
        ^2:
          %c: int = py::floordiv(8, %n)
          return %c
        }
        """,
        """
        func @f(%n: int) unwind ^2 {
          %a: int = py::floordiv(8, %n)
          jump ^1
        ^1:
          return %a
        ^2:
          %c: int = py::floordiv(8, %n)
          return %c
        }
        """,
    )


# skip_idle_handlers

HANDLED = """
    func @f(%x: Tensor) {
      jump ^1
    ^1 unwind ^2:
      %y: Tensor = aten::sin(self=%x)
      return %y
    ^2:
      %error: object = py::caught()
      CLEANUP
      raise %error
    }
    """


def test_handler_that_only_raises_again_is_skipped():
    check(
        "skip_idle_handlers",
        HANDLED.replace("CLEANUP", ""),
        """
        func @f(%x: Tensor) {
          jump ^1
        ^1:
          %y: Tensor = aten::sin(self=%x)
          return %y
        }
        """,
    )


def test_handler_that_cleans_up_stays():
    check_unchanged("skip_idle_handlers", HANDLED.replace("CLEANUP", "aten::set_grad_enabled(True)"))


# choose_without_branches


def test_sides_that_differ_only_in_arguments_become_a_choice():
    text = """
        func @f(%c: bool, %a: int) {
          branch %c, ^1(%a, 1), ^1(%a, 2)
        ^1(%same: int, %other: int):
          %sum: int = py::add(%same, %other)
          return %sum
        }
        """
    after = ir.transform(dedent(text), ["choose_without_branches"])
    assert "branch" not in after and after.count("py::choose") == 1
    assert [ir.load(after).methods()["f"](flag, 10) for flag in (True, False)] == [11, 12]


def test_side_that_computes_keeps_its_branch():
    check_unchanged(
        "choose_without_branches",
        """
        func @f(%c: bool, %a: int) {
          branch %c, ^1, ^2(0)
        ^1:
          %quotient: int = py::floordiv(1, %a)
          jump ^2(%quotient)
        ^2(%result: int):
          return %result
        }
        """,
    )
