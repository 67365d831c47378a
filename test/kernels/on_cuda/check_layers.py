"""Frozen layers on CUDA, and concatenations in kernels."""

import copy
import math

import pytest
import torch
from layer_checks import dispatched
from torch import nn
from torch.testing import assert_close

import torchscribe as ts
from torchscribe._narrow import narrow_weights

PRODUCTS = {"linear", "addmm", "mm", "matmul", "embedding"}
TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def on_cuda(module, precision=None):
    """The program, and an eager module with its weights."""
    program, twin = ts.freeze(ts.script(module.eval()), precision), copy.deepcopy(module).requires_grad_(False)
    for name, weight in narrow_weights(program).items():
        twin.get_parameter(name).copy_(weight.widen())
    return program.to("cuda"), twin.cuda()


def check(cuda, program, twin, x):
    """Gives the operators that it left to PyTorch."""
    tolerance = TOLERANCES[next(twin.parameters()).dtype]
    assert_close(program(x), twin(x), rtol=tolerance, atol=tolerance, equal_nan=True, check_stride=True)
    cuda.device.synchronize()
    return dispatched(program, x)


class Siblings(nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.q, self.k, self.v = nn.Linear(depth, 47), nn.Linear(depth, 16, bias=False), nn.Linear(depth, 32)

    def forward(self, x):
        return self.q(x), self.k(x), self.v(x)


@pytest.mark.parametrize("precision", [None, "bfloat16", "int8", "int4"])
@pytest.mark.parametrize(
    ("dtype", "depth"), [(torch.float32, 1064), (torch.float16, 72), (torch.bfloat16, 40)], ids=str
)
def test_products_of_few_rows_read_the_weights_in_place(cuda, precision, dtype, depth):
    program, twin = on_cuda(Siblings(depth).to(dtype), precision)
    for shape in [(depth,), (1, 1, depth), (3, depth), (2, 2, depth)]:
        assert not check(cuda, program, twin, torch.randn(shape).to("cuda", dtype)) & PRODUCTS
    for x in torch.randn(5, depth), torch.randn(depth, 2).t():
        assert check(cuda, program, twin, x.to("cuda", dtype)) & PRODUCTS
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        program(torch.randn(1, depth + 8).to("cuda", dtype))


@pytest.mark.parametrize("precision", [None, "int8", "int4"])
def test_odd_depths_and_special_values(cuda, precision):
    program, twin = on_cuda(Siblings(70), precision)
    for value in (1.0, math.nan, math.inf, 3e38):
        x = torch.randn(3, 70)
        x[1, 69] = value
        assert bool(check(cuda, program, twin, x.cuda()) & PRODUCTS) == (precision is None)
    check(cuda, program, twin, cuda.put(torch.randn(71)[1:]))


@pytest.mark.parametrize("precision", ["bfloat16", "int8", "int4"])
def test_a_narrow_table_is_not_widened(cuda, precision):
    program, twin = on_cuda(nn.Embedding(50, 300), precision)
    for ids in torch.tensor([[0, 49], [17, 17]]).t(), torch.tensor(33, dtype=torch.int32):
        assert not check(cuda, program, twin, ids.cuda()) & {*PRODUCTS, "permute"}


def test_a_position_beyond_a_narrow_table_is_a_device_side_assert(cuda, emulator):
    on_cuda(nn.Embedding(50, 300), "int4")[0](torch.tensor([50]).cuda())
    with pytest.raises(RuntimeError, match="device-side assert"):
        emulator.synchronize()


@pytest.mark.parametrize(
    ("activation", "dtype"), [(nn.ReLU(inplace=True), torch.float32), (nn.GELU("tanh"), torch.float16)]
)
@pytest.mark.parametrize("rows", [1, 300])
def test_an_activation_is_the_products_epilogue(cuda, activation, dtype, rows):
    program, twin = on_cuda(nn.Sequential(nn.Linear(64, 96), activation).to(dtype))
    x = torch.randn(2, rows, 64)
    x[0, 0, 0] = math.nan
    assert "_addmm_activation" in check(cuda, program, twin, x.to("cuda", dtype))


def test_an_epilogue_that_drops_nan_is_not_used(cuda, emulator, monkeypatch):
    operators = "cuda_emulator.tensors.FOR_CUDA"
    monkeypatch.setattr(
        operators, {"aten::_addmm_activation": lambda *args, **_: torch.addmm(*args).relu().nan_to_num()}
    )
    program, twin = on_cuda(nn.Sequential(nn.Linear(8, 8), nn.ReLU()))
    assert "_addmm_activation" not in check(cuda, program, twin, torch.full((2, 8), math.nan).cuda())


def test_a_convolutions_bias_norm_and_activation_are_one_kernel(cuda, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    block = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.SiLU())
    block(torch.randn(4, 3, 9, 9))
    program, twin = on_cuda(block)
    for layout in torch.contiguous_format, torch.channels_last:
        check(cuda, program, twin, x := torch.randn(2, 3, 9, 9).to("cuda", memory_format=layout))
    graph = str(program.graph_for(x))
    assert graph.count("ts::fused") == 1 and "bias=" not in graph.partition("ts::fused")[0]


@pytest.mark.parametrize(
    ("dtype", "of_norm"), [(torch.float32,) * 2, (torch.bfloat16,) * 2, (torch.float16, torch.float32)], ids=str
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("sizes", [(2, 24, 5, 7), (3, 24, 1, 1), (1, 24, 40, 16)], ids=str)
def test_a_batch_norm_and_its_activation_are_one_kernel(cuda, dtype, of_norm, layout, sizes):
    def function(x, mean, variance, weight, bias):
        return nn.functional.batch_norm(x, mean, variance, weight, bias).relu_()

    x = torch.randn(sizes).to(dtype, memory_format=layout, copy=True)
    inputs = cuda.put((x, *(torch.rand(24, dtype=of_norm) + 0.1 for _ in range(4))))
    if layout == torch.channels_last and x.is_contiguous():  # eager's kernels differ on which layout that is
        cuda.compare(cuda.run(ts.script(function), *inputs, runs=None), function(*inputs))
    else:
        assert len(cuda.check(function, *inputs)) == 1


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.wide, self.point = (
            nn.Conv2d(8, 8, 3, padding=1),
            nn.Conv2d(8, 8, 3, padding=1),
            nn.Conv2d(16, 8, 1),
        )
        self.norm, self.gain = nn.BatchNorm2d(8), nn.Parameter(torch.randn(8, 1, 1))

    def forward(self, x):
        early = self.norm(self.first(x)).relu_()
        late = self.wide(early)
        late += self.gain * early
        joined = self.point(torch.cat([late, early], 1))
        pooled = nn.functional.adaptive_avg_pool2d(nn.functional.max_pool2d(joined, 2), 1)
        flat = late.flatten(2)
        late.mul_(2)  # which the view has to see
        mixed = x + self.wide(late)
        if x.sum() > 0:
            early = early * 2
        return early, flat, late, pooled, mixed, joined.transpose(2, 3) + joined


def test_channels_stay_last_between_convolutions_and_results_have_eagers_layout(cuda):
    program, twin = on_cuda(Branching().bfloat16())
    x = torch.randn(2, 8, 6, 6).to("cuda", torch.bfloat16)
    turned = x.contiguous(memory_format=torch.channels_last)
    for given in x, -x, turned, x.transpose(2, 3), turned[:, :, 1:, 1:], x[0:1, :, :2, :2]:
        check(cuda, program, twin, given)
    graph = str(program.graph_for(x))
    assert graph.partition("adaptive_avg_pool2d")[0].count("to.dtype_layout") == 1


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.matrix = nn.Conv2d(8, 8, 3), nn.Parameter(torch.randn(8, 8).t())

    def forward(self, x):
        return self.convolution(x).relu().flatten(1) @ self.matrix


@pytest.mark.parametrize("name", ["convolution.weight", "convolution.bias", "matrix"])
@pytest.mark.parametrize("is_rebound", [False, True])
def test_a_write_to_a_frozen_weight_is_seen(cuda, name, is_rebound):
    program, twin = on_cuda(Mixed().bfloat16())
    for _ in range(3):
        check(cuda, program, twin, torch.randn(1, 8, 3, 3).to("cuda", torch.bfloat16))
        for weight in program.get_parameter(name), twin.get_parameter(name):
            if is_rebound:
                weight.data = 1 - weight.data
            else:
                weight.data.neg_().add_(1)


def test_a_rotary_embedding_is_one_kernel(cuda):
    def rotate(x, cos, sin):
        first, second = x.chunk(2, -1)
        return x * cos + torch.cat((-second, first), -1) * sin

    inputs = cuda.put((torch.randn(2, 7, 4, 64).transpose(1, 2), torch.randn(7, 64), torch.randn(7, 64)))
    assert len(cuda.check(rotate, *inputs)) == 1
