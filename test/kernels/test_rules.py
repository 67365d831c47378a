"""Every fusible operator against eager, over the dtypes, on ordinary and special values."""

import platform
import re

import pytest
import torch
from operator_cases import DTYPES, EXACT, INTEGERS, OF_TWO_TENSORS, ROUNDED, function_of, fusible, inputs_of, values


def compare(chain, cases, inputs):
    failures = []
    for start in range(0, len(cases), 70):
        batch = cases[start : start + 70]
        program = chain(function_of(batch))
        for case, got, want in zip(batch, program.run(*inputs), program.eager(*inputs)):
            tolerances = {"rtol": 0, "atol": 0}
            if case == ("erf", "a") and want.dtype == torch.float32 and platform.machine() == "aarch64":
                want = inputs[0].double().erf().float()  # eager's own is 5% off near zero there
            if case in ROUNDED and want.is_floating_point():
                epsilon = torch.finfo(want.dtype).eps
                cancels = case[0] in ("gelu", "addcmul", "logaddexp")
                tolerances = {"rtol": 8 * epsilon, "atol": 8 * epsilon if cancels else torch.finfo(want.dtype).tiny}
            if (got.dtype, got.shape, got.stride()) != (want.dtype, want.shape, want.stride()):
                failures.append(f"{case}: {got.dtype} {got.stride()}, not {want.dtype} {want.stride()}")
            elif (wrong := ~got.isclose(want, equal_nan=True, **tolerances)).any():
                a, b = (t.expand_as(wrong)[wrong][0] for t in inputs[:2])
                failures.append(f"{case} with {a}, {b}: {got[wrong][0]}, not {want[wrong][0]}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_operators_agree_with_eager(chain, dtype):
    inputs = inputs_of(dtype, dtype)
    compare(chain, fusible(chain, EXACT + ROUNDED, inputs), inputs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_every_operator_on_floats_has_a_kernel(chain, dtype):
    cases = [case for case in EXACT + ROUNDED if "bitwise" not in case[0] and "__" not in case[0]]
    assert fusible(chain, EXACT + ROUNDED, inputs_of(dtype, dtype)) == cases
    for case in cases:
        assert "\n    %" in (graph := chain(function_of([case])).program.optimized_graph())
        assert not re.search(r"^  %.* = aten::", graph, re.MULTILINE), f"{case} stays outside the group"


@pytest.mark.parametrize(
    "first, second",
    [
        (torch.int64, torch.float32),
        (torch.float16, torch.bfloat16),
        (torch.uint8, torch.int8),
        (torch.bool, torch.int32),
        (torch.float32, torch.float64),
        (torch.int16, torch.float16),
    ],
    ids=str,
)
def test_mixed_dtypes_promote(chain, first, second):
    inputs = inputs_of(first, second)
    compare(chain, fusible(chain, OF_TWO_TENSORS, inputs), inputs)


@pytest.mark.parametrize(
    "first, second", [(torch.float16, torch.float64), (torch.int32, torch.float64), (torch.int8, torch.int64)], ids=str
)
def test_tensor_without_dimensions_promotes_only_to_a_higher_category(chain, first, second):
    a, _, _, finite, mask = inputs_of(first, first)
    b = torch.tensor(300.1).to(second)
    inputs = a, b, b, finite, mask
    compare(chain, fusible(chain, OF_TWO_TENSORS, inputs), inputs)


def test_each_operator_gives_eagers_strides(chain):
    def permuted(t):
        return t[:24].view(2, 3, 1, 4).permute(3, 2, 0, 1)

    a, b, divisor, finite, mask = inputs_of(torch.float32, torch.float32)
    a = a.flip(0)[:48].view(2, 3, 1, 8)[..., ::2].permute(3, 2, 0, 1)
    inputs = a, permuted(b), permuted(divisor), permuted(finite), mask[:6].view(2, 3)
    compare(chain, fusible(chain, EXACT + ROUNDED, inputs), inputs)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts(chain, source):
    x = values(source)
    if source.is_floating_point:  # to an integer dtype, a cast of a value out of range is undefined
        small = torch.tensor([0.0, -0.0, 0.9, -0.9, 1.5, 100.7, 127.0, 3.0] * 2 + [2.0] * 7).to(source)
    else:
        small = x

    def casts(aten, x, small):
        results = [aten.to.dtype(small if dtype in INTEGERS else x, dtype) for dtype in DTYPES]
        return [*results, aten.type_as(aten.ne.Tensor(x, small), x)]

    chain(casts).check(x, small)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("widest", [torch.float32, torch.float64], ids=str)
def test_every_16_bit_float_and_every_tie_converts(chain, dtype, widest):
    every = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
    ties = (every.double() + every.roll(-1).double()) / 2
    chain(lambda aten, x, y: [aten.to.dtype(x, widest), aten.type_as(y, x), aten.lt.Tensor(x, y)]).check(
        every, ties.to(widest)
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_zeros_keep_their_sign(chain, dtype):
    names = "neg abs relu floor ceil trunc round sqrt expm1 log1p sin tanh erf".split()
    program = chain(lambda aten, x: [aten.reciprocal(getattr(aten, name)(x)) for name in names])
    program.check(torch.tensor([0.0, -0.0] * 16, dtype=dtype))


def test_default_dtype_is_read_on_each_call(chain):
    program = chain(lambda aten, x: [aten.div.Scalar(aten.add.Scalar(x, 1), 3)])
    assert program.check(torch.arange(9))[0].dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert program.check(torch.arange(9))[0].dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
