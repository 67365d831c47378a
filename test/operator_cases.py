"""Every fusible pointwise operator, and the ordinary and special values to try it on."""

import torch

INF, NAN = float("inf"), float("nan")
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]
DTYPES = [*FLOATS, *INTEGERS, torch.bool]

# A case is an overload and its arguments. "a" and "b" stand for the two tensors, "divisor" for b with no zero in it,
# and "mask" for a tensor of bools. A dict holds keywords.
EXACT_UNARY = (
    "neg abs sign square relu floor ceil trunc round reciprocal relu6 bitwise_not logical_not "
    "isnan isinf isfinite nan_to_num zeros_like ones_like"
).split()
ROUNDED_UNARY = (
    "sqrt rsqrt exp expm1 log log1p log2 sin cos atan tanh erf sigmoid silu selu mish hardsigmoid hardswish"
).split()
WITH_NUMBERS = (
    "add sub rsub mul multiply div true_divide eq ne lt le gt ge "
    "bitwise_and bitwise_or bitwise_xor __and__ __or__ __xor__"
).split()
BINARY = "maximum minimum max.other min.other fmax fmin logical_and logical_or logical_xor".split()

OF_TWO_TENSORS = [
    *[(f"{name}.Tensor", "a", "b") for name in WITH_NUMBERS],
    *[(name, "a", "b") for name in BINARY],
    *[(name, "a", "divisor") for name in ("floor_divide", "remainder.Tensor", "fmod.Tensor")],
    *[("div.Tensor_mode", "a", "divisor", {"rounding_mode": mode}) for mode in (None, "floor", "trunc")],
    ("where.self", "mask", "a", "b"),
    ("clamp.Tensor", "a", "b"),
    ("clamp.Tensor", "a", "divisor", "b"),
    ("clip.Tensor", "a", None, "b"),
]
EXACT = [
    *OF_TWO_TENSORS,
    *[(name, "a") for name in EXACT_UNARY],
    *[(f"{name}.Scalar", "a", number) for name in WITH_NUMBERS for number in (3, 0.1)],
    *[(name, "a", 3) for name in ("floor_divide.Scalar", "remainder.Scalar", "fmod.Scalar", "mul.Tensor")],
    ("div.Scalar_mode", "a", 7, {"rounding_mode": "trunc"}),
    ("remainder.Scalar_Tensor", 100, "divisor"),
    ("add.Scalar", "a", True),
    ("clamp", "a", 1, 5),
    ("clip", "a", None, 2.5),
    ("clamp", "a", 5, 1),
    ("clamp_min", "a", 0),
    ("clamp_max", "a", 0.1),
    ("hardtanh", "a", -0.3, 2),
    ("leaky_relu", "a", 0.1),
    ("nan_to_num", "a", 0.1, 7, -7),
    ("full_like", "a", 3),
    ("full_like", "a", 0.1, {"dtype": torch.float16}),
    ("ones_like", "a", {"dtype": torch.int32}),
    ("where.ScalarSelf", "mask", 2, "b"),
    ("where.ScalarOther", "mask", "a", 0.1),
    ("where.Scalar", "mask", 1, 0.5),
    ("masked_fill.Scalar", "a", "mask", -INF),
    ("masked_fill.Scalar", "a", "mask", 3),
    *[("pow.Tensor_Scalar", "a", exponent) for exponent in (0, 1, 2, 2.0)],
]
ROUNDED = [
    *[(name, "a") for name in ROUNDED_UNARY],
    *[("pow.Tensor_Scalar", "a", exponent) for exponent in (3, -1, -2, 0.5, -0.5, 2.5, 5)],
    *[(f"{name}.Tensor", "a", "b", {"alpha": alpha}) for name in ("add", "sub", "rsub") for alpha in (2, 0.5)],
    ("pow.Tensor_Tensor", "a", "b"),
    ("pow.Scalar", 2, "a"),
    ("addcmul", "a", "b", "divisor", {"value": 0.5}),
    ("addcdiv", "a", "b", "divisor", {"value": 0.5}),
    *[("lerp.Scalar", "a", "b", weight) for weight in (0.25, 0.75)],
    ("lerp.Tensor", "a", "b", "finite"),
    ("log_sigmoid", "a"),
    ("logaddexp", "a", "b"),
    ("atan2", "a", "b"),
    ("elu", "a", 0.5, 2, 1.5),
    ("softplus", "a", 2, 10),
    # Eager's result for an infinity depends on the library that it picks.
    *[("gelu", "finite", {"approximate": approximate}) for approximate in ("none", "tanh")],
]


def apply(aten, case, tensors):
    name, _, overload = case[0].partition(".")
    keywords = case[-1] if isinstance(case[-1], dict) else {}
    arguments = [tensors.get(a, a) if isinstance(a, str) else a for a in case[1:] if not isinstance(a, dict)]
    return getattr(getattr(aten, name), overload or "default")(*arguments, **keywords)


def function_of(cases):
    def function(aten, a, b, divisor, finite, mask):
        tensors = {"a": a, "b": b, "divisor": divisor, "finite": finite, "mask": mask}
        results = [apply(aten, case, tensors) for case in cases]
        # Ties all cases into one group, and makes a group of a single case.
        return [
            *results,
            *(aten.logical_and(mask, aten.ne.Scalar(t, 0)) for t in [*tensors.values()][:4]),
            aten.logical_and(mask, results[0]),
        ]

    return function


def values(dtype):
    if dtype.is_floating_point:
        special = [NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 0.1, 1e-6, -30.0, 200.0]
        return torch.cat([torch.tensor(special), torch.randn(9) * 3]).to(dtype)
    if dtype == torch.bool:
        return torch.tensor([False, True] * 11 + [True])
    limits = torch.iinfo(dtype)
    special = [0, 1, -1, 2, 3, -3, 7, -7, 100, limits.max, limits.min + 1]
    return torch.cat([torch.tensor(special), torch.randint(-20, 20, (12,))]).to(dtype)


def inputs_of(first, second):
    """Every pair of values of the two dtypes."""
    a, b = values(first), values(second)
    a, b = a.repeat_interleave(len(b)), b.repeat(len(a))
    return a, b, b.masked_fill(b == 0, 1), a.nan_to_num(0, 9, -9), torch.rand(len(a)) > 0.5


def fusible(chain, cases, inputs, target="cpu"):
    """The cases that have kernels for these inputs. None of them may be one that eager rejects."""
    found = [case for case in cases if chain(function_of([case])).lowers(*inputs, target=target)]
    assert found
    return found
