"""When a group has to run unfused, and that it then does what eager does."""

import concurrent.futures

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode


@pytest.fixture
def affine(chain):
    return chain(lambda aten, x, y: [aten.add.Tensor(aten.mul.Scalar(x, 3), y)])


def test_autograd_decides_on_each_call(affine):
    x, y = torch.randn(9, requires_grad=True), torch.randn(9)
    for _ in range(2):
        with torch.no_grad():
            assert not affine.check(x, y)[0].requires_grad
        [gradient] = torch.autograd.grad(affine.check(x, y)[0].sum(), x)
        assert gradient.tolist() == [3] * 9
        affine.check(x.detach(), y)


def test_inference_mode_makes_inference_tensors(affine):
    with torch.inference_mode():
        [inside] = affine.check(torch.randn(9), torch.randn(9))
    assert inside.is_inference()
    assert not affine.check(inside, inside)[0].is_inference()


def test_forward_mode_tangents_are_kept(affine):
    with forward_ad.dual_level(), torch.no_grad():
        [result] = affine.run(forward_ad.make_dual(torch.randn(3), torch.ones(3)), torch.randn(3), fused=False)
        assert forward_ad.unpack_dual(result).tangent.tolist() == [3] * 3


def test_autocast_that_changes_no_member_still_fuses(affine):
    with torch.autocast("cpu"):
        affine.check(torch.randn(9), torch.randn(9).bfloat16())


def test_dispatch_mode_sees_every_operator(affine):
    seen = []

    class Log(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.append(operator.overloadpacket.__name__)
            return operator(*args, **(kwargs or {}))

    x = torch.randn(3)
    with Log():
        affine.run(x, x, fused=False)
    assert seen == ["mul", "add"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randn(3, 0, 2),
        lambda: torch.randn(4, dtype=torch.complex64),
        lambda: torch.randn(4, dtype=torch.complex64).conj().imag,
    ],
    ids=["empty", "complex", "negated"],
)
def test_tensors_that_are_not_plain(affine, make):
    x = make()
    affine.check(x, x, fused=False)


def test_sparse_and_meta_tensors(affine):
    sparse = torch.eye(3).to_sparse()
    assert affine.run(sparse, sparse, fused=False)[0].to_dense().equal(torch.eye(3) * 4)
    meta = torch.empty(3, device="meta")
    assert affine.run(meta, meta, fused=False)[0].is_meta


def test_shapes_that_do_not_broadcast_raise_eagers_error(affine):
    affine.check(torch.randn(3), torch.randn(3))
    with pytest.raises(RuntimeError, match=r"The size of tensor a \(3\) must match the size of tensor b \(4\)"):
        affine(torch.randn(3), torch.randn(4))


def test_operand_of_the_wrong_kind_raises(affine):
    with pytest.raises(TypeError):
        affine(torch.randn(3), "text")


@pytest.mark.parametrize("length", [3, 70_001])
def test_integer_division_by_zero_raises(chain, length):
    program = chain(lambda aten, a, b: [aten.neg(aten.floor_divide(a, b))])
    a, b = torch.arange(length), torch.full((length,), -2)
    program.check(a, b)
    b[-1] = 0
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        program(a, b)


def test_division_by_zero_raises_though_its_result_does_not_matter(chain):
    program = chain(lambda aten, a, b: [aten.pow.Tensor_Scalar(aten.floor_divide(a, b), 0)])
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        program(torch.arange(3), torch.arange(3))


def test_number_that_does_not_fit_is_left_to_eager(chain):
    add = chain(lambda aten, x, number: [aten.neg(aten.add.Scalar(x, number))])
    add.check(torch.arange(9, dtype=torch.uint8), 255)
    add.check(torch.arange(9, dtype=torch.uint8), 300, fused=False)
    fill = chain(lambda aten, x, number: [aten.masked_fill.Scalar(x, aten.gt.Scalar(x, 0), number)])
    fill.check(torch.randn(9).half(), torch.finfo(torch.float16).min)
    with pytest.raises(RuntimeError, match="overflow"):
        fill(torch.randn(9).half(), -1e9)


def test_nan_as_a_bound_is_left_to_eager(chain):
    program = chain(lambda aten, x, bound: [aten.neg(aten.clamp(x, bound))])
    program.check(torch.randn(9), 0.0)
    program.check(torch.randn(9), float("nan"), fused=False)


def test_one_operator_needs_no_kernel(chain):
    def cast_and_negate(aten, x):
        aten.t_(x)  # hides the dtype from specialisation, which would drop the cast before there is a group
        return [aten.neg(aten.to.dtype(x, torch.float32))]

    program = chain(cast_and_negate)
    program.check(torch.randn(9), fused=False)
    program.check(torch.randn(9).double())


def test_threads_share_a_group(affine):
    def work(size):
        for dtype in (torch.float32, torch.int32):
            affine.check(torch.ones(size, 5, dtype=dtype), torch.arange(5, dtype=dtype))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 200)))
