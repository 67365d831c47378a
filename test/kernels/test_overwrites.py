"""In-place operators fuse where nobody could tell, and nowhere else."""

import pytest
import torch
import torch.nn.functional as F
from operator_cases import EXACT, ROUNDED, apply, inputs_of

import torchscribe as ts


def in_place(case):
    """The case with the in-place form of its operator, if there is one."""
    name, _, overload = case[0].partition(".")
    name = f"__i{name[2:]}" if name.startswith("__") else f"{name}_"
    overloads = getattr(torch.ops.aten, name).overloads() if hasattr(torch.ops.aten, name) else []
    overload = {"pow_": overload.removeprefix("Tensor_"), "floor_divide_": overload or "Tensor"}.get(name, overload)
    if case[1] in ("a", "finite") and (overload or "default") in overloads:
        return (f"{name}.{overload}" if overload else name, *case[1:])
    return None


def overwriting(cases):
    def function(aten, a, b, divisor, finite, mask):
        tensors = {"a": a, "b": b, "divisor": divisor, "finite": finite, "mask": mask}
        own = [aten.where.self(mask, tensors[case[1]], tensors[case[1]]) for case in cases]
        results = [apply(aten, (case[0], target, *case[2:]), tensors) for case, target in zip(cases, own)]
        return [*results, aten.logical_and(mask, mask)]

    return function


@pytest.mark.parametrize(
    "first, second, least",
    [(torch.float32, torch.float32, 90), (torch.int32, torch.int32, 35), (torch.float16, torch.float32, 50)],
    ids=str,
)
def test_in_place_operators_agree_with_eager(chain, first, second, least):
    inputs = inputs_of(first, second)
    cases = [case for case in map(in_place, EXACT + ROUNDED) if case]
    found = 0
    for start in range(0, len(cases), 40):
        batch = [case for case in cases[start : start + 40] if chain(overwriting([case])).lowers(*inputs)]
        found += len(batch)
        program = chain(overwriting(batch))
        for case, got, want in zip(batch, program.run(*inputs), program.eager(*inputs)):
            error = 8 * torch.finfo(want.dtype).eps if want.is_floating_point() else 0
            torch.testing.assert_close(
                got, want, rtol=error, atol=error, equal_nan=True, msg=lambda text, case=case: f"{case}: {text}"
            )
    assert found >= least


def test_a_chain_is_one_kernel_with_eagers_version(agrees):
    def function(x, skip):
        out = x * 2
        out += skip
        F.relu(out, inplace=True)
        return out.pow_(2).clamp_(max=5)

    inputs = torch.randn(5, 7), torch.randn(7)
    (result,) = agrees(ts.script(function), function, *inputs, runs=(1, 0))
    assert result._version == function(*inputs)._version == 4


def test_the_result_of_an_operator_that_does_not_fuse_can_be_the_target(agrees):
    def function(x, w):
        out = x @ w
        out.add_(1).tanh_()
        return out

    (result,) = agrees(ts.script(function), function, torch.randn(4, 5), torch.randn(5, 6), runs=(1, 0))
    assert result._version == 2


def test_the_target_keeps_its_strides(agrees):
    def function(x, y):
        return x.sin().masked_fill_(y > 0, 3).add_(y)

    agrees(ts.script(function), function, torch.randn(7, 5).t(), torch.randn(5, 7), runs=(1, 0))


def earlier_reader(x):
    y = x + 1
    before = y.cumsum(0)
    return before, y.mul_(2).add_(3)


def earlier_fusible_reader(x):
    y = x + 1
    before = y * 5
    y.mul_(2).add_(3)
    return y, y.cumsum(0) + before


def reader_in_the_same_group(x):
    y = x + 1
    before = y * 5
    y.mul_(2)
    return y + before, before


def reads_itself(x):
    y = x + 1
    return y.mul_(y).add_(y)


def has_a_view(x):
    y = x + 1
    row = y[0]
    y.mul_(2).add_(3)
    return row * 1, y


def has_an_alias(x):
    y = x + 1
    same = y.float()
    y.mul_(2).add_(3)
    return same, y


def is_in_a_list(x):
    kept = [x + 1 for _ in range(x.shape[0])]
    y = x + 2
    kept.append(y)
    y.mul_(2).add_(3)
    return kept


def writes_a_view(x):
    y = x + 1
    y[0].mul_(2).add_(3)
    return y


def is_read_in_a_later_block(x):
    y = x + 1
    y.mul_(2).add_(3)
    if x.sum() > -100:
        y.sub_(1)
        return y * 2, y
    return y, y


def is_carried_round_a_loop(x):
    y, all_of_them = x + 1, []
    for _ in range(x.shape[0]):
        all_of_them.append(y)
        y.mul_(2).add_(3)
    return all_of_them


def is_read_by_a_handler(x):
    y = x + 1
    try:
        y.mul_(2).add_(3).add_(x[:2, :2])
    except RuntimeError:
        return y
    return x


def copy_of_an_equal_expression(x):
    y, z = x + 1, x + 1
    return y.mul_(2).add_(3), z * 2


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        earlier_reader,
        earlier_fusible_reader,
        reader_in_the_same_group,
        reads_itself,
        has_a_view,
        has_an_alias,
        is_in_a_list,
        writes_a_view,
        is_read_in_a_later_block,
        is_carried_round_a_loop,
        is_read_by_a_handler,
        copy_of_an_equal_expression,
    ],
)
def test_each_reader_sees_what_it_sees_in_eager(agrees, function, freeze):
    class Module(torch.nn.Module):
        def forward(self, x):
            return function(x)

    program = ts.script(Module().eval())
    agrees(ts.freeze(program) if freeze else program, function, torch.randn(3, 4), runs=None)


def test_an_input_is_written():
    def function(x):
        return x.mul_(2).add_(3)

    x = torch.ones(4)
    assert ts.script(function)(x) is x
    assert x.tolist() == [5] * 4


def test_the_address_stays():
    def function(x):
        y = x + 1
        before = y.data_ptr()
        return y.mul_(2).add_(3).data_ptr() == before

    assert ts.script(function)(torch.ones(100))


@pytest.mark.parametrize(
    "x, y, message",
    [
        (torch.ones(3), torch.ones(2, 3), "doesn't match the broadcast shape"),
        (torch.ones(3, dtype=torch.int64), torch.ones(3), "can't be cast"),
    ],
)
def test_a_target_that_cannot_hold_the_result_raises(x, y, message):
    def function(x, y):
        return (x * 2).add_(y).neg_()

    with pytest.raises(RuntimeError, match=message):
        ts.script(function)(x, y)


@pytest.mark.parametrize("shape", [(4, 5), (2, 4, 5)])
def test_autograd_sees_a_write_to_what_it_saved(shape):
    def function(x, w):
        y = x + 1
        product = y @ w
        return product, y.mul_(2).add_(3)

    product, _ = ts.script(function)(torch.randn(shape), torch.randn(5, 6, requires_grad=True))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_an_inference_tensor_cannot_be_written_outside_the_mode():
    def function(x):
        with torch.inference_mode():
            y = x + 1
        return y.mul_(2).add_(3)

    with pytest.raises(RuntimeError, match="inference tensor"):
        ts.script(function)(torch.ones(3))
