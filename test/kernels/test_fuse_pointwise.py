"""The pass on IR text: what it groups, and what it must not move past."""

from textwrap import dedent

import pytest

from torchscribe._C import ir


def fuse(text, grad_enabled=False):
    return ir.transform(dedent(text), ["fuse_pointwise"], grad_enabled=grad_enabled)


def check(before, after):
    assert fuse(before) == dedent(after).lstrip()


def check_unchanged(text):
    check(text, text)


def test_members_move_down_past_views_and_scalar_arithmetic():
    check(
        """
        func @f(%x: Tensor, %n: int) {
          %a: Tensor = aten::relu(self=%x)
          %row: Tensor = tensor::view_index(%x, 0)
          %m: int = py::mul(%n, 2)
          %b: Tensor = aten::add.Tensor(self=%a, other=%row, alpha=%m)
          return %b
        }
        """,
        """
        func @f(%x: Tensor, %n: int) {
          %row: Tensor = tensor::view_index(%x, 0)
          %m: int = py::mul(%n, 2)
          %b: Tensor = ts::fused(%x, %row, %m) func(%x: Tensor, %row: Tensor, %m: int) {
            %a: Tensor = aten::relu(self=%x)
            %b: Tensor = aten::add.Tensor(self=%a, other=%row, alpha=%m)
            return %b
          }
          return %b
        }
        """,
    )


def test_result_that_a_view_needs_ends_its_own_group():
    check(
        """
        func @f(%x: Tensor, %y: Tensor) {
          %early: Tensor = aten::relu(self=%x)
          %a: Tensor = aten::neg(self=%y)
          %b: Tensor = aten::exp(self=%a)
          %column: Tensor = aten::unsqueeze(self=%b, dim=1)
          %c: Tensor = aten::mul.Tensor(self=%early, other=%column)
          return %c
        }
        """,
        """
        func @f(%x: Tensor, %y: Tensor) {
          %b: Tensor = ts::fused(%y) func(%y: Tensor) {
            %a: Tensor = aten::neg(self=%y)
            %b: Tensor = aten::exp(self=%a)
            return %b
          }
          %column: Tensor = aten::unsqueeze(self=%b, dim=1)
          %c: Tensor = ts::fused(%x, %column) func(%x: Tensor, %column: Tensor) {
            %early: Tensor = aten::relu(self=%x)
            %c: Tensor = aten::mul.Tensor(self=%early, other=%column)
            return %c
          }
          return %c
        }
        """,
    )


def test_result_used_in_another_block_is_an_output():
    check(
        """
        func @f(%x: Tensor, %flag: bool) {
          %a: Tensor = aten::neg(self=%x)
          %b: Tensor = aten::exp(self=%a)
          %c: Tensor = aten::relu(self=%b)
          branch %flag, ^1, ^2
        ^1:
          return %a
        ^2:
          return %c
        }
        """,
        """
        func @f(%x: Tensor, %flag: bool) {
          %a: Tensor, %c: Tensor = ts::fused(%x) func(%x: Tensor) {
            %a: Tensor = aten::neg(self=%x)
            %b: Tensor = aten::exp(self=%a)
            %c: Tensor = aten::relu(self=%b)
            return %a, %c
          }
          branch %flag, ^1, ^2
        ^1:
          return %a
        ^2:
          return %c
        }
        """,
    )


@pytest.mark.parametrize(
    "between",
    [
        "aten::set_grad_enabled(False)",
        "%saved: opaque = mode::enter_inference(True)",
        "%written: Tensor = aten::zero_(self=%other)",
        "%drawn: Tensor = aten::rand_like(self=%other)",
        "%total: Tensor = aten::sum(self=%a)",
    ],
)
def test_nothing_moves_past_a_switch_a_write_a_draw_or_a_use(between):
    check_unchanged(f"""
        func @f(%x: Tensor, %other: Tensor) {{
          %a: Tensor = aten::relu(self=%x)
          {between}
          %b: Tensor = aten::neg(self=%a)
          return %b
        }}
        """)


def test_unrelated_operators_stay_apart():
    check_unchanged("""
        func @f(%x: Tensor, %y: Tensor, %scale: float) {
          %a: Tensor = aten::mul.Scalar(self=%x, other=%scale)
          %b: Tensor = aten::mul.Scalar(self=%y, other=%scale)
          %both: tuple = py::make_tuple(%a, %b)
          return %both
        }
        """)


def test_cast_that_always_copies_is_no_member():
    check_unchanged("""
        func @f(%x: Tensor, %dtype: dtype) {
          %a: Tensor = aten::relu(self=%x)
          %b: Tensor = aten::to.dtype(self=%a, dtype=%dtype, copy=True)
          return %b
        }
        """)


def test_running_total_does_not_keep_every_term_alive():
    lines = []
    for i in range(12):
        lines.append(f"%term{i}: Tensor = aten::mm(self=%total0, mat2=%total0)")
        lines.append(f"%total{i + 1}: Tensor = aten::add.Tensor(self=%total{i}, other=%term{i})")
    text = fuse("func @f(%total0: Tensor) {\n" + "\n".join(lines) + "\nreturn %total12\n}")
    assert [line.count("%term") for line in text.splitlines() if "ts::fused" in line] == [6] * 4


def test_long_chain_is_cut_into_groups():
    lines = [f"%v{i + 1}: Tensor = aten::sin(self=%v{i})" for i in range(960)]
    assert fuse("func @f(%v0: Tensor) {\n" + "\n".join(lines) + "\nreturn %v960\n}").count("ts::fused") == 10


@pytest.mark.parametrize("grad_enabled", [False, True, None])
def test_operators_keep_their_order_where_autograd_may_record(grad_enabled):
    text = """
        func @f(%x: Tensor) {
          %a: Tensor = aten::relu(self=%x)
          %b: Tensor = aten::mm(self=%x, mat2=%x)
          %c: Tensor = aten::mul.Tensor(self=%a, other=%b)
          return %c
        }
        """
    assert ("ts::fused" in fuse(text, grad_enabled)) == (grad_enabled is False)
