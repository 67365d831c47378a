"""Narrow weights, against the plain operators on the weights that they stand for."""

import copy
import hashlib
import math

import pytest
import torch
import torch.nn.functional as F
from assembly import reloaded
from layer_checks import Lambda, dispatched, frozen
from torch import nn, randn
from torch.testing import assert_close

import torchscribe as ts
from torchscribe._narrow import PRECISIONS, narrow_weights

every_precision = pytest.mark.parametrize("precision", PRECISIONS)
PLAIN = {"linear", "addmm", "mm", "matmul", "embedding", "permute"}  # the last is part of widening


def narrowed(module, precision, *inputs, **options):
    """The program, and an eager module with its weights."""
    program = ts.freeze(ts.script(module.eval(), example_inputs=inputs or None), precision, **options)
    twin = copy.deepcopy(module).requires_grad_(False)
    for name, weight in narrow_weights(program).items():
        twin.get_parameter(name).copy_(weight.widen())
    return program, twin


def distance(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    return float((actual - expected).detach().norm() / expected.detach().norm())


def most_error(x, weight, precision):
    """Of each result: half a step for each activation, in the coarsest step that its block of 32 may get."""
    x, weight = x.double().abs(), weight.double().abs()
    blocks = F.pad(x, (0, -x.size(-1) % 32)).unflatten(-1, (-1, 32))
    step = torch.maximum(blocks.topk(2).values.sum(-1) / 127, blocks.topk(8).values.sum(-1) / 251)
    step = {"bfloat16": 0 * step, "int8": step, "int4": blocks.amax(-1) / 127}[precision]
    step = step + step.amax(-1, keepdim=True) / 16382
    return (step.repeat_interleave(32, -1)[..., : x.size(-1)] / 2 + 1e-5 * x) @ weight.T + 1e-37


@every_precision
@pytest.mark.parametrize(("depth", "columns"), [(32, 16), (31, 47), (64, 80), (125, 111), (96, 331), (1119, 174)])
def test_every_shape_of_tile(precision, depth, columns):
    torch.manual_seed(depth)
    module = nn.Linear(depth, columns)
    module.weight.data[::5, ::7] *= 30
    program, twin = narrowed(module, precision)
    assert distance(twin.weight, module.weight) < {"bfloat16": 0.003, "int8": 0.012, "int4": 0.15}[precision]
    assert narrow_weights(program)["weight"].precision == precision
    for rows in (*range(1, 9), 13, 40, 200, 700):
        x = randn(rows, depth) * torch.logspace(-6, 6, rows)[:, None]
        x[:, 3::41] *= 1000
        error = (program(x).double() - twin.double()(x.double())).abs()
        assert (error <= most_error(x, twin.weight, precision) + 1e-6).all()
        assert not dispatched(program, x) & PLAIN


@every_precision
@pytest.mark.parametrize("rows", [1, 2, 7])
def test_extreme_magnitudes_overflow_no_sum(precision, rows):
    signs = [torch.ones(64), torch.tensor([1.0, 1, -1, -1]).repeat(16), torch.tensor([1.0, -1]).repeat(32)]
    signs += [torch.eye(64)[0], torch.eye(64)[:2].sum(0), torch.eye(64)[::4].sum(0), *randn(10, 64).sign()]
    patterns = torch.cat([torch.stack(signs), -torch.stack(signs)])
    program, twin = narrowed(Lambda(lambda m, x: F.linear(x, m.w), w=patterns.clone()), precision, patterns)
    for x in patterns.split(rows):
        assert ((program(x) - twin(x)).abs() <= most_error(x, twin.w, precision)).all()


@every_precision
@pytest.mark.parametrize("rows", [1, 5, 50])
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 3e38, 1e-42, 0.0])
def test_special_magnitudes_reach_what_they_reach_in_eager(precision, rows, value):
    program, twin = narrowed(nn.Linear(70, 47, bias=False), precision)
    for place in (slice(0, 1), slice(69, 70), slice(32, 34), slice(None) if value in (0, 1e-42) else slice(17, 18)):
        x = randn(rows, 70)
        x[-1, place] = value
        actual, expected = program(x), twin(x)
        finite = expected.isfinite()
        assert_close(actual[~finite], expected[~finite], equal_nan=True)
        assert ((actual - expected).abs() <= most_error(x, twin.weight, precision))[finite].all()
    assert not program(torch.zeros(rows, 70)).any()


@every_precision
def test_weights_of_all_magnitudes_keep_their_precision(precision):
    module = nn.Linear(64, 32)
    module.weight.data = randn(32, 64) * torch.logspace(-30, 30, 32)[:, None]
    module.weight.data[3] = 0
    _, twin = narrowed(module, precision)
    errors = (twin.weight - module.weight).abs().amax(1)
    assert (errors <= module.weight.abs().amax(1) / {"bfloat16": 250, "int8": 120, "int4": 4}[precision]).all()


@every_precision
def test_bytes_are_the_same_on_every_cpu(precision):
    weight = (torch.arange(48 * 70) ** 2 % 1009 - 500).view(48, 70) / 512
    program, _ = narrowed(Lambda(lambda m, x: F.linear(x, m.w), w=weight), precision, randn(1, 70))
    digest = hashlib.sha256(program.w.numpy().tobytes()).hexdigest()[:12]
    assert digest == {"bfloat16": "766be5eeaf13", "int8": "f37e10389624", "int4": "582d503277c8"}[precision]


@every_precision
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_weight_that_is_not_finite_stays_as_it_is(precision, value):
    module = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64))
    module[1].weight.data[63, 63] = value
    assert list(narrow_weights(narrowed(module, precision)[0])) == ["0.weight"]


@every_precision
@pytest.mark.parametrize(
    "product",
    [
        lambda m, x: x @ m.w + m.b,
        lambda m, x: torch.addmm(m.b, x, m.w).relu(),
        lambda m, x: F.linear(x, m.w.t(), m.b),
        lambda m, x: F.linear(x.to(m.w.dtype), m.w.transpose(-1, -2))[:, : m.w.size(1)],
        lambda m, x: F.gelu(x @ m.w) * (x @ m.v.T) @ m.v + x,
        lambda m, x: (x @ m.w) + x[:, :48] @ m.w[:48],
    ],
)
def test_forms_of_product(precision, product):
    x = randn(37, 64)
    program, twin = narrowed(Lambda(product, w=randn(64, 48), v=randn(48, 64), b=randn(48)), precision, x)
    assert "w" in narrow_weights(program)
    assert distance(program(x), twin(x)) < 0.03
    assert not dispatched(program, x) & PLAIN


@pytest.mark.parametrize("spared", ["gate", "up"])
@pytest.mark.parametrize("rows", [1, 30, 300])
def test_products_of_two_precisions_meet_in_an_epilogue(spared, rows):
    module = Lambda(lambda m, x: F.silu(m.gate(x)) * m.up(x), gate=nn.Linear(512, 208), up=nn.Linear(512, 208))
    x = randn(rows, 512)
    program, twin = narrowed(module, "int8", x, exclude=spared)
    assert all(distance(program(x), twin(x)) < 0.02 for _ in range(20))


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(333, 96), nn.Linear(96, 333, bias=False)
        self.blocks = nn.Sequential(nn.Linear(96, 256), nn.GELU(), nn.Linear(256, 96))
        self.head.weight = self.table.weight

    def forward(self, ids):
        rows = self.table(ids)
        return rows, self.head(self.blocks(rows))


IDS = torch.tensor([[0, 332, 17], [16, 15, 0]])


@every_precision
def test_a_tied_table_is_held_once(precision, tmp_path):
    module = Tied()
    program, twin = narrowed(module, precision, IDS)
    ts.save(program, tmp_path / "narrow.scribe")
    ts.save(frozen(module, IDS), tmp_path / "wide.scribe")
    saved = (tmp_path / "wide.scribe").stat().st_size - (tmp_path / "narrow.scribe").stat().st_size
    assert saved / sum(p.nbytes for p in module.parameters()) > {"bfloat16": 0.49, "int8": 0.72, "int4": 0.8}[precision]
    for form in program, ts.load(tmp_path / "narrow.scribe", mmap=True), copy.deepcopy(program), ts.freeze(program):
        assert form.head.weight is form.table.weight
        for ids in IDS, IDS.int().T, IDS[0, 0], IDS[:0]:
            assert torch.equal(form(ids)[0], twin(ids)[0]) and torch.equal(form(ids)[1], program(ids)[1])
        assert distance(form(IDS)[1], twin(IDS)[1]) < 0.02
        assert not dispatched(form, IDS) & PLAIN
    for index in -1, 333:
        with pytest.raises(IndexError):
            program(torch.tensor([index]))


def test_the_original_is_left_alone():
    module = Tied().eval()
    before, scripted = copy.deepcopy(module.state_dict()), ts.script(module, example_inputs=(IDS,))
    program = ts.freeze(scripted, precision="int4")
    assert_close(scripted.state_dict(), before, rtol=0, atol=0)
    result = program(IDS)
    for parameter in module.parameters():
        parameter.data.zero_()
    assert_close(program(IDS), result, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("exclude", "left"),
    [
        ("head", ["blocks.0.weight", "blocks.2.weight"]),
        (["blocks"], ["table.weight", "head.weight"]),
        (["*.2", "table.weight"], ["blocks.0.weight"]),
    ],
)
def test_layers_are_left_out_by_name(exclude, left):
    program, _ = narrowed(Tied(), "int4", IDS, exclude=exclude)
    assert list(narrow_weights(program)) == left
    precisions = {name: one.precision for name, one in narrow_weights(ts.freeze(program, "bfloat16")).items()}
    assert {name for name, precision in precisions.items() if precision != "bfloat16"} == set(left)
    assert len(precisions) == 4


def test_mistakes_are_named():
    scripted = ts.script(nn.Linear(64, 64))
    with pytest.raises(ValueError, match="'int8', 'int4', not 'int2'"):
        ts.freeze(scripted, precision="int2")
    with pytest.raises(ValueError, match="`head` names no submodule"):
        ts.freeze(scripted, precision="int8", exclude=["head"])
    program = ts.freeze(scripted, precision="int8")
    with pytest.raises(RuntimeError, match="size mismatch"):
        program.load_state_dict(scripted.state_dict())
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        program(randn(2, 63))
    program.weight = nn.Parameter(randn(64, 64))
    with pytest.raises(RuntimeError, match="narrow weight has been replaced"):
        program(randn(2, 64))


def test_new_narrow_weights_are_seen():
    (program, _), (other, _), x = narrowed(nn.Linear(64, 64), "int4"), narrowed(nn.Linear(64, 64), "int4"), randn(3, 64)
    program(x)
    program.load_state_dict(other.state_dict())
    assert torch.equal(program(x), other(x))


def test_weights_that_are_written_returned_or_small_stay_as_they_are():
    def forward(m, x):
        m.written.mul_(0.5)
        return x @ m.written, x @ m.returned, m.returned, x @ m.small

    module = Lambda(forward, written=randn(64, 64), returned=randn(64, 64), small=randn(64, 1)).requires_grad_(False)
    assert not narrow_weights(narrowed(module, "int8", randn(1, 64))[0])


@every_precision
def test_gradients_and_other_devices_take_the_plain_path(precision):
    program, twin = narrowed(nn.Sequential(nn.Linear(70, 48), nn.Tanh(), nn.Linear(48, 32)), precision)
    x = randn(3, 70, requires_grad=True)
    assert_close(*(torch.autograd.grad(one(x).square().sum(), x) for one in (program, twin)))
    assert reloaded(program).to("meta")(x.to("meta")).shape == (3, 32)


def test_a_narrow_program_nests():
    inner, twin = narrowed(nn.Linear(64, 64), "int4")
    x = randn(2, 64)
    outer = frozen(nn.Sequential(inner, nn.ReLU()), x)
    assert distance(reloaded(outer)(x), twin(x).relu()) < 0.02
    assert not dispatched(outer, x) & PLAIN


@every_precision
def test_encoder_layer(precision):
    x = randn(2, 9, 64)
    program, twin = narrowed(nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), precision, x)
    with torch.no_grad():
        assert distance(program(x), twin(x)) < 0.02 and len(narrow_weights(program)) == 4
        assert f"kernel(packed_encoder_layer) weights({precision}" in program.graph_for(x)


def test_bfloat16_covers_convolutions():
    module, x = nn.Sequential(nn.Conv2d(8, 32, 3), nn.BatchNorm2d(32), nn.ReLU()), randn(1, 8, 9, 9)
    program, twin = narrowed(module, "bfloat16", x)
    assert torch.equal(twin[0].weight, module[0].weight.bfloat16().float()) and program[0].weight.dtype == torch.uint8
    assert_close(program(x), twin(x))
    assert not dispatched(program, x) & {"conv2d", *PLAIN}
    assert not narrow_weights(narrowed(module, "int8", x)[0])


def gated(m, x):
    return m.down(F.silu(m.gate(x)) * m.up(x)) + x


def gated_block():
    return Lambda(gated, gate=nn.Linear(70, 111), up=nn.Linear(70, 111), down=nn.Linear(111, 70)).requires_grad_(False)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("rows", [1, 5, 90])
def test_a_model_that_comes_narrow_is_packed_and_rounds_as_eager_does(dtype, rows):
    module, x = gated_block().to(dtype), randn(rows, 70, dtype=dtype)
    program = frozen(module, x)
    assert distance(program(x), module(x)) < torch.finfo(dtype).eps / 4
    assert not dispatched(program, x[:6]) & PLAIN  # more rows go to PyTorch on a CPU that multiplies bfloat16
    with pytest.raises(RuntimeError, match="dtype"):
        program(x.float())
    program, twin = narrowed(module, "int8", x)
    assert distance(program(x), twin(x)) < 0.02 and not dispatched(program, x) & PLAIN


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_is_packed_and_rounds_as_eager_does(dtype):
    module, x = gated_block(), randn(40, 70)
    program, (narrow, twin) = frozen(module, x), narrowed(module, "int8", x)
    with torch.autocast("cpu", dtype):
        assert distance(program(x), module(x)) < torch.finfo(dtype).eps / 16
        assert distance(narrow(x), twin(x)) < 0.02
        assert not (dispatched(program, x[:6]) | dispatched(narrow, x)) & PLAIN
    assert_close(program(x), module(x))
