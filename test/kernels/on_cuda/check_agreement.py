"""CUDA kernels against eager."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
from cuda_emulator import IS_PRELOADED
from operator_cases import DTYPES, EXACT, ROUNDED, function_of, fusible, inputs_of

import torchscribe as ts

# Inputs are small multiples of 1/4, so these are exact in every dtype, and what follows them may be discontinuous.
EXACT_STEPS = [
    lambda t, other: t + other,
    lambda t, other: other - t,
    lambda t, other: torch.maximum(t, other),
    lambda t, other: torch.where(t > other, t, -other),
    lambda t, other: (t * other).clamp(-3, 5),
    lambda t, other: t.abs() - other.floor(),
    lambda t, other: t.masked_fill(t < other, 2) + other.sign(),
    lambda t, other: t % 3 + other.relu(),
]
ROUNDED_STEPS = [
    lambda t, other: torch.tanh(t) * other,
    lambda t, other: torch.sigmoid(t) + other,
    lambda t, other: t / (other.abs() + 1),
    lambda t, other: F.gelu(t),
    lambda t, other: t.abs().sqrt(),
]
ENDINGS = [
    lambda t, x, ids: t * 2,
    lambda t, x, ids: (t.sum(-1), t.amax(-1, keepdim=True) - t),
    lambda t, x, ids: t.sum(0),
    lambda t, x, ids: (t - t.amin(0), t.amin(0)),
    lambda t, x, ids: t.max(-1),
    lambda t, x, ids: t.argmin(0),
    lambda t, x, ids: ((t > 4).any(-1), (t != 1).all(-1), t.sign().float().prod(-1)),
    lambda t, x, ids: t[..., :1] * t + t[0],
    lambda t, x, ids: t.transpose(0, -1).unsqueeze(1) + 1,
    lambda t, x, ids: t.reshape(-1) * 2,
    lambda t, x, ids: torch.cat([t + 1, -t], -1),
    lambda t, x, ids: x[ids] * t,
    lambda t, x, ids: t.index_select(0, ids.abs() // 2) - x,
]
FLOAT_ENDINGS = [
    lambda t, x, ids: t.to(torch.float32) + 1,
    lambda t, x, ids: t.softmax(-1),
    lambda t, x, ids: t.log_softmax(0),
    lambda t, x, ids: F.layer_norm(t, t.shape[-1:], eps=0.1),
    lambda t, x, ids: t * torch.rsqrt(t.float().square().mean(-1, keepdim=True) + 1).to(t.dtype),
    lambda t, x, ids: (t.var(-1), t.norm(dim=-1)),
]
FLOATS = [torch.float32, torch.float16, torch.float32, torch.bfloat16, torch.float64]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8]
PROGRAMS = 2 * (len(ENDINGS) + len(FLOAT_ENDINGS))
SIZES = {
    "aligned": lambda rng: (rng.choice([2, 9, 40]), 16 * rng.choice([1, 2, 5, 33])),
    "odd": lambda rng: (rng.choice([3, 7, 37]), rng.choice([9, 11, 33, 257, 601])),
    "empty": lambda rng: (rng.choice([2, 5]), 0, rng.choice([3, 16])),
    "tiny": lambda rng: (rng.randint(1, 3), rng.randint(2, 3)),
    "deep": lambda rng: (rng.choice([2, 3]), rng.choice([2, 5]), rng.choice([16, 48])),
}
LAYOUTS = {
    "dense": lambda make, shape: make(shape),
    "misaligned": lambda make, shape: make((math.prod(shape) + 1,))[1:].view(shape),
    "padded": lambda make, shape: make((*shape[:-1], shape[-1] + 16 - shape[-1] % 16))[..., : shape[-1]],
    "strided": lambda make, shape: make((*shape, 2))[..., 1],
    "transposed": lambda make, shape: make(shape[::-1]).permute(*reversed(range(len(shape)))),
    "row": lambda make, shape: make(shape[-1:]),
    "column": lambda make, shape: make((*shape[:-1], 1)),
    "expanded": lambda make, shape: make((1, *shape[1:])).expand(shape),
}
# Each program meets the first three kinds of input, and one of the others. Sizes of one kind mostly share kernels.
KINDS = [("aligned", "dense"), ("odd", "misaligned"), ("empty", "dense")]
OTHER_KINDS = [("aligned", "misaligned"), ("odd", "padded"), ("aligned", "strided"), ("aligned", "transposed")]
OTHER_KINDS += [("odd", "transposed"), ("tiny", "dense"), ("deep", "padded")]
DRAWS = {"empty": 2}
COMBINATIONS = PROGRAMS * (3 * 4 + 2)


def random_function(number, rng):
    ending = (ENDINGS + FLOAT_ENDINGS)[number // 2]
    first, second = rng.choice(EXACT_STEPS), rng.choice(ROUNDED_STEPS if ending in FLOAT_ENDINGS else EXACT_STEPS)

    def function(x, y, ids):
        return ending(second(first(x, y), x), x, ids)

    return function, rng.choice(FLOATS if ending in FLOAT_ENDINGS or number % 2 else INTEGERS)


def test_there_are_500_combinations():
    assert COMBINATIONS >= 500


@pytest.mark.parametrize("number", range(PROGRAMS))
def test_seeded_combinations(cuda, number):
    rng = random.Random(number)
    function, dtype = random_function(number, rng)
    program, second_layout = ts.script(function), rng.choice(["dense", "row", "column", "expanded"])

    def make(shape):
        return (torch.randint(-12, 13, shape) / 4).to(dtype)

    cases = []
    for sizes, layout in [*KINDS, OTHER_KINDS[number % len(OTHER_KINDS)]]:
        for _ in range(DRAWS.get(sizes, 4)):
            shape = SIZES[sizes](rng)
            ids = torch.randint(-shape[0], shape[0], shape[:1])
            inputs = LAYOUTS[layout](make, shape), LAYOUTS[second_layout](make, shape), ids
            cases.append((sizes, cuda.put(inputs)))
    assert len(cases) * PROGRAMS == COMBINATIONS
    cuda.device.prepare([source for _, inputs in cases for source in ts.kernels(program, inputs, target="cuda")])
    for sizes, inputs in cases:
        results = cuda.run(program, *inputs, runs=None if sizes == "empty" else "all fused")
        cuda.compare(results, function(*inputs))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_operator_on_special_values(cuda, chain, dtype):
    on_host = inputs_of(dtype, dtype)
    cases = fusible(chain, EXACT + ROUNDED, on_host, "cuda")
    if dtype == torch.float16 and IS_PRELOADED:
        # The emulator's eager is the CPU's, which does not take these for square roots.
        cases = [case for case in cases if case[0] != "pow.Tensor_Scalar" or abs(case[2]) != 0.5]
    program = chain(function_of(cases))
    # With a broadcast along an odd size, a thread has one lane. That keeps the code short, and so quick to build.
    inputs = cuda.put([tensor.repeat(2, 1) for tensor in on_host[:-1]] + [on_host[-1]])
    cuda.device.prepare(program.sources(*inputs, target="cuda"))
    failures = []
    for case, got, want in zip(cases, cuda.run(program, *inputs), program.eager(*inputs)):
        assert (got.dtype, got.stride()) == (want.dtype, want.stride()), case
        got, want, tolerances = got.cpu(), want.cpu(), {"rtol": 0, "atol": 0}
        # Eager treats numbers differently on the CPU, which is what the emulator has.
        if want.is_floating_point() and (case in ROUNDED or ".Scalar" in case[0]):
            tolerances = dict.fromkeys(tolerances, torch.finfo(want.dtype).eps * (2 if want.itemsize == 2 else 8))
        if (wrong := ~got.isclose(want, equal_nan=True, **tolerances)).any():
            a, b = (tensor.expand_as(wrong)[wrong][0] for tensor in on_host[:2])
            failures.append(f"{case} with {a}, {b}: {got[wrong][0]}, not {want[wrong][0]}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("name", ["bias_gelu", "pairwise_iou", "rms_norm", "masked_softmax"])
def test_workloads(cuda, workloads, name):
    model = workloads[name].build()
    program = ts.freeze(ts.script(model))
    for size in (37, 64):
        assert len(cuda.check(model, *cuda.put(workloads[name].inputs(size)), program=program)) == 1


def softmax_of_rows(x):
    return x.softmax(-1)


def softmax_of_columns(x):
    return x.softmax(0)


def test_rows_of_every_length(cuda):
    program = ts.script(softmax_of_rows)
    for shape in [(1, 1), (300, 4), (70, 64), (3, 132), (3, 8192), (2, 8196), (1, 20_003), (2, 4099)]:
        x = torch.randn(shape) * 4
        x[1:2, -1], x[2:3, 0] = math.nan, -math.inf
        cuda.check(softmax_of_rows, cuda.put(x), program=program)


def test_columns_of_every_length(cuda):
    program = ts.script(softmax_of_columns)
    for shape in [(2, 1100), (9, 8), (256, 36), (260, 12), (700, 9), (100, 33)]:
        cuda.check(softmax_of_columns, cuda.put(torch.randn(shape) * 4), program=program)


def several_passes(x, dim: int):
    y = x * 2
    return y, y.softmax(dim), y.var(dim), y.argmax(dim), y.amin(dim), (y > 0).sum(dim), (y > 9).any(dim)


@pytest.mark.parametrize(
    ("shape", "dim", "dtype"),
    [
        ((140_004,), 0, torch.float32),
        ((2, 70_001), 1, torch.float32),
        ((5000, 40), 0, torch.bfloat16),
        ((4500, 9), 0, torch.float64),
    ],
    ids=str,
)
def test_a_few_long_reductions_are_shared_among_blocks(cuda, shape, dim, dtype):
    def function(x):
        return several_passes(x, dim)

    x = torch.randn(shape).to(dtype)
    x.view(-1)[-1] = 5  # in the last part, which is not whole
    assert any("arguments.phase ==" in source for source in cuda.check(function, cuda.put(x)))
    x.view(-1)[x.numel() // 2] = math.nan
    cuda.check(function, cuda.put(x))


def test_large_tensors_give_each_thread_several_steps(cuda):
    def function(x, y):
        return x + y.abs()

    def row_sums(x):
        return (x + 1).sum(1)

    program = ts.script(function)
    for first, second in [((2_100_003,), (2_100_003,)), ((1031, 1024), (1024,))]:
        cuda.check(function, *cuda.put((torch.randn(first), torch.randn(second))), program=program)
    cuda.check(function, *cuda.put((torch.randn(1203, 1), torch.randn(2048, 2)[:, 0])), program=program)
    cuda.check(row_sums, cuda.put(torch.randint(9, (4100, 260), dtype=torch.int32)))


def test_offsets_beyond_32_bits(cuda):
    def function(x, ids):
        return (x + 1).sum(1), x[ids] * 2

    memory = torch.empty(2**32 + 64, dtype=torch.uint8, device="cuda")  # hardly any of it is touched
    x = memory.as_strided((3, 32), (2**31 + 16, 1)).copy_(torch.randint(100, (3, 32)))
    program, ids = ts.script(function), cuda.put(torch.tensor([2, 0, -2]))
    small = cuda.put(torch.empty(3, 48, dtype=torch.uint8)[:, :32])  # listing the kernels copies its inputs
    sources = ts.kernels(program, (small, ids), target="cuda")
    cuda.device.prepare([*sources, *(source.replace("u32 index_t", "u64 index_t") for source in sources)])
    cuda.compare(cuda.run(program, x, ids), function(x, ids))


def test_fields_of_records(cuda):
    def function(pairs, boxes):
        return pairs[..., 0] * pairs[..., 1] + (boxes[:, 3] - boxes[:, 0] * boxes[:, 1] + boxes[:, 2])

    program = ts.script(function)
    for start in (0, 1):
        inputs = torch.randn(5 * 12 * 2 + start)[start:].view(5, 12, 2), torch.randn(12, 4 + start)[:, start:]
        [source] = cuda.check(function, *cuda.put(inputs), program=program)
        assert ("Pack<float, 2>" in source, "Pack<float, 4>" in source) == (not start, not start)


def test_views_of_computed_values(cuda):
    def gates(a, b, c):
        i, f, g, o = (a + b).chunk(4, dim=1)
        return torch.sigmoid(o) * torch.tanh(torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g))

    def differences(x):
        y = x * 2 + 1
        return y[:, None] - y[None, :][..., 1:][:, :1], y[1:].reshape(2, -1) + 1, y.exp()[:, None] * y

    assert len(cuda.check(gates, *cuda.put((torch.randn(3, 64), torch.randn(64), torch.randn(3, 16))))) == 1
    cuda.check(differences, cuda.put(torch.randn(9)))


def test_norms_of_channels(cuda):
    def function(x, mean, weight):
        batch = F.batch_norm(x + 1, mean, weight.abs() + 1, weight, mean)
        return batch, F.group_norm(x, 2, weight), x.logsumexp(1), F.rms_norm(x, x.shape[-1:])

    cuda.check(function, *cuda.put((torch.randn(2, 6, 3, 8), torch.randn(6), torch.randn(6))))


def test_gathers(cuda):
    def function(table, ids):
        return F.embedding(ids, table) + 1, table.gather(1, ids[:, :1].expand(-1, 8) % 8) * 2, table[:, ids % 5] - 1

    program = ts.script(function)
    for width in (8, 11):
        cuda.check(function, *cuda.put((torch.randn(20, width), torch.randint(20, (3, 6)))), program=program)


def test_scalars_on_the_cpu_are_passed_as_numbers(cuda):
    def function(x, scale, row):
        return (x[row] * scale > scale) + x / scale

    program, x = ts.script(function), cuda.put(torch.randn(5, 8))
    for scale, row in [(2.0, 1), (0.5, -5), (4, 2)]:
        cuda.check(function, x, torch.tensor(scale), torch.tensor(row), program=program)
    with pytest.raises(IndexError):
        program(x, torch.tensor(2.0), torch.tensor(5))
    # Eager fetches an index from the device, and raises if it is out of range.
    cuda.check(function, x, *cuda.put((torch.tensor(2.0), torch.tensor(1))), program=program, runs=(1, 1))


def test_results_that_belong_on_the_cpu_stay_there(cuda):
    def function(x, scale):
        return scale * 2, x * scale + 1, (x + 1).type_as(scale)

    cuda.check(function, cuda.put(torch.randn(8)), torch.tensor(3.0), runs=None)
    with pytest.raises(RuntimeError, match="same device"):
        ts.script(function)(cuda.put(torch.randn(8)), torch.randn(8))
