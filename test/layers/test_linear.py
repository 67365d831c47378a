import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from layer_checks import Lambda, check, frozen
from torch import nn, randn

PRODUCTS = {"linear", "addmm", "mm", "matmul"}


@pytest.mark.parametrize(
    ("depth", "columns"), [(1, 1), (3, 7), (33, 17), (64, 136), (19, 331), (7, 49), (5, 460), (1101, 70)]
)
def test_every_shape_of_tile(depth, columns):
    module = Lambda(lambda m, x, y: F.relu(m.a(x) + y) * y, a=nn.Linear(depth, columns))
    program = frozen(module, randn(1, depth), randn(1, columns))
    for rows in (*range(1, 9), 13, 200, 1500):
        assert not check(program, module, randn(rows, depth), randn(rows, columns)) & PRODUCTS


@pytest.mark.parametrize("rows", [1, 7])
def test_a_deep_product_is_as_exact_as_a_shallow_one(rows):
    def error(depth):
        torch.manual_seed(0)
        module, x = nn.Linear(depth, 256, bias=False), randn(rows, depth)
        exact = x.double() @ module.weight.double().T
        return (frozen(module, x)(x) - exact).norm() / exact.norm()

    assert error(4096) < 1.5 * error(128)


@pytest.mark.parametrize(
    "product",
    [
        lambda m, x: F.linear(x, m.w.t()),
        lambda m, x: x @ m.w + m.b,
        lambda m, x: x.mm(m.w[:, 1::2]),
        lambda m, x: torch.addmm(m.b, x, m.w),
        lambda m, x: x @ (m.w * torch.sigmoid(m.b) * 2),
        lambda m, x: F.linear(x, m.w.t()[4:], m.b[4:]),
    ],
)
def test_forms_of_product(product):
    module = Lambda(product, w=randn(9, 20), b=randn(20))
    assert not check(frozen(module, randn(5, 9)), module, randn(5, 9)) & {*PRODUCTS, "sigmoid", "t"}


def test_parts_of_one_weight_are_packed():
    def forward(m, x):
        first, second = m.w.chunk(2)
        return F.linear(x, first), F.linear(x, second)

    module = Lambda(forward, w=randn(10, 4))
    assert not check(frozen(module, randn(3, 4)), module, randn(3, 4)) & PRODUCTS


@pytest.mark.parametrize(
    "activation",
    [nn.ReLU(), nn.ReLU(True), nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Sigmoid(), nn.Tanh(), nn.Hardswish(True)],
    ids=repr,
)
def test_activations_over_all_magnitudes(activation):
    module = nn.Sequential(nn.Linear(1, 1, bias=False), activation)
    nn.init.ones_(module[0].weight)
    x = torch.cat([torch.linspace(-12, 12, 4001), torch.logspace(-30, 30, 200), -torch.logspace(-30, 30, 200)])
    x = torch.cat([x, torch.tensor([math.nan, -math.inf])])[:, None]
    program = frozen(module, x)
    assert not check(program, module, x) - {"empty"}
    torch.testing.assert_close(program(x), module.double()(x.double()).float(), rtol=1e-6, atol=2e-7, equal_nan=True)


def test_inputs_of_any_rank_and_layout():
    module = nn.Linear(8, 6)
    program = frozen(module, randn(8))
    for x in (randn(8), randn(2, 3, 8), randn(8, 3).t(), randn(2, 3, 8)[:, -1:], randn(2, 4, 3, 8).transpose(1, 2)):
        assert not check(program, module, x) & PRODUCTS
    assert not check(program, module, randn(8).expand(5, 8)) & PRODUCTS
    check(program, module, randn(0, 8))


@pytest.mark.parametrize("swapped", [False, True])
def test_operands_of_any_shape_and_layout(swapped):
    def forward(m, x, y):
        return y * torch.tanh(y + m.a(x)) if swapped else torch.tanh(m.a(x) + y) * y

    module = Lambda(forward, a=nn.Linear(4, 6))
    x = randn(2, 5, 4)
    program = frozen(module, x, randn(6))
    for y in (randn(6), randn(()), randn(5, 1), randn(1, 5, 6), randn(3, 1, 1, 6), randn(2, 6, 5).transpose(1, 2)):
        assert not check(program, module, x, y) & PRODUCTS
    check(program, module, x, randn(6).double())
    check(program, module, x, torch.arange(6))
    with pytest.raises(RuntimeError, match="must match"):
        program(x, randn(7))


def test_gated_block_is_one_node():
    def forward(m, x):
        return x + m.down(F.silu(m.gate(x)) * m.up(x))

    module = Lambda(forward, gate=nn.Linear(70, 300), up=nn.Linear(70, 300), down=nn.Linear(300, 70))
    program = frozen(module, randn(1, 70))
    assert str(program.graph_for(randn(1, 70))).count("packed_linear") == 1
    for rows in (1, 40, 700):
        assert not check(program, module, randn(rows, 70)) & {*PRODUCTS, "silu", "mul", "add"}


def test_results_that_are_used_again_are_kept():
    def forward(m, x):
        y = m.a(x)
        z = m.b(y)
        y.relu_()
        w = m.a(z)
        return y, z, torch.tanh(z), w + w, m.b(m.a(m.b(m.a(m.b(w)))))

    module = Lambda(forward, a=nn.Linear(5, 5), b=nn.Linear(5, 5))
    check(frozen(module, randn(3, 5)), module, randn(3, 5))


def test_product_does_not_pass_a_write():
    def forward(m, x):
        x = x.clone()
        first = m.a(x)
        x.mul_(2)
        return first + x, m.b(x)

    module = Lambda(forward, a=nn.Linear(5, 5), b=nn.Linear(5, 5))
    check(frozen(module, randn(3, 5)), module, randn(3, 5))


def test_written_and_returned_weights_are_not_constants():
    def forward(m, x):
        m.w.data.add_(1)
        return x @ m.w, m.v * 2

    program = frozen(Lambda(forward, w=torch.zeros(2, 2), v=torch.ones(2)), randn(2))
    for calls in (1, 2):
        product, doubled = program(torch.ones(2))
        assert product.tolist() == [2 * calls] * 2
        assert doubled.tolist() == [2, 2]
        doubled.zero_()


def test_new_weights_are_packed_again():
    program, other = frozen(nn.Linear(4, 3), randn(4)), nn.Linear(4, 3)
    program(randn(4))
    program.load_state_dict(other.state_dict())
    check(program, other, randn(4))


def test_gradients_autocast_and_errors_are_eagers():
    module = nn.Sequential(nn.Linear(4, 3), nn.GELU())
    x = randn(2, 4, requires_grad=True)
    program = frozen(module, x)
    torch.testing.assert_close(*(torch.autograd.grad(run(x).sum(), x) for run in (program, module)))
    with torch.autocast("cpu"):
        assert program(x.detach()).dtype == torch.bfloat16
    with torch.inference_mode():
        assert program(x).is_inference()
    for wrong in (randn(2, 5), randn(()), randn(2, 4).double()):
        with pytest.raises(RuntimeError):
            program(wrong)
    with pytest.raises(RuntimeError, match="matrix"):
        frozen(Lambda(lambda m, x: x.mm(m.w), w=randn(4, 3)), x)(randn(2, 2, 4))


def test_threads_share_a_program():
    module = nn.Sequential(nn.Linear(300, 300), nn.Tanh(), nn.Linear(300, 9)).requires_grad_(False)
    program, inputs = frozen(module, randn(1, 300)), [randn(rows, 300) for rows in range(1, 17)]
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(program, inputs)), [module(x) for x in inputs])


@pytest.mark.parametrize("capability", ["default", "avx2"])
def test_narrower_instruction_sets(capability):
    wider = {"default": ("AVX2", "AVX512"), "avx2": ("AVX512",)}[capability]
    if torch.backends.cpu.get_cpu_capability() not in wider:
        pytest.skip("the other tests run on the narrowest already")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        str(Path(__file__).parent),
        "-k",
        "every_shape or magnitudes or every_cpu",
    ]
    subprocess.run(command, env={**os.environ, "ATEN_CPU_CAPABILITY": capability}, check=True)


@pytest.mark.parametrize("merge", [lambda m: m.up @ m.down, lambda m: torch.tensordot(m.up, m.down, ([1], [0]))])
def test_a_small_product_of_weights_is_computed_once_unless_autocast_would_change_it(merge):
    weights = {"up": nn.Parameter(randn(9, 2)), "down": nn.Parameter(randn(2, 7))}
    module, x = Lambda(lambda m, x: merge(m).sin() + x, **weights), randn(9, 7)
    program = frozen(module, x)
    check(program, module, x)
    assert "sin" not in str(program.graph_for(x))
    with torch.autocast("cpu"), torch.no_grad():
        assert torch.equal(program(x), module(x))
