import math
import operator
from itertools import product

import pytest
import torch

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.uint64, torch.float16, torch.bfloat16]
DTYPES += [torch.float32, torch.float64, torch.complex64]
VIEW_PARTS = [0, 1, -1, 3, None, slice(None), slice(1, None), slice(-9, 2), slice(None, None, 2), slice(2, 1)]
OTHER_PARTS = [True, False, [0, 1], [], (1,), [[0], [1]], [True, False, True], [1.0], 1.0]
OTHER_PARTS += [torch.tensor(value) for value in (1, True, False, [2, 0], [[0], [1]], [True, False, True], 1.0)]
OTHER_PARTS += [torch.eye(3, dtype=torch.bool), slice(torch.tensor(1), None), slice(-(2**63), 2**63 - 1)]


def cube(rank):
    return torch.arange(3.0**rank).reshape([3] * rank)


def indices(rng, parts, count):
    result = [*parts, ..., *zip(parts)]
    for _ in range(count):
        index = rng.choices(parts, k=rng.randint(0, 4))
        if rng.random() < 0.3:
            index.insert(rng.randint(0, len(index)), ...)
        result.append(tuple(index))
    return result


@pytest.mark.parametrize("rank", [0, 1, 3])
def test_indexing(agrees, rng, rank):
    agrees("tensor::view_index", operator.getitem, product([cube(rank)], indices(rng, VIEW_PARTS, 300)))
    agrees("tensor::index", operator.getitem, product([cube(rank)], indices(rng, VIEW_PARTS + OTHER_PARTS, 1500)))


def test_a_short_list_of_more_than_numbers_stands_for_a_tuple(agrees):
    lists = [[None, 0], [slice(1), 0], [..., 1], [torch.tensor(0), 1], [torch.tensor(0)] * 32]
    agrees("tensor::index", operator.getitem, product([cube(2)], lists))


def test_invalid_indices(agrees):
    parts = [slice(None, None, -1), slice(None, None, 0), slice(1.0), [None, 0], [[0], [0, 1]], "a", {}, -(2**63)]
    agrees("tensor::index", operator.getitem, product([cube(2)], zip(parts)))


def test_indexing_aliases_and_records_as_eager_does(run, rng):
    base = cube(4).requires_grad_()
    for index in indices(rng, [0, None, slice(None), slice(1, 3), True, [0, 1], torch.tensor(1)], 200):
        actual, expected = run("tensor::index", base, index), base[index]
        assert actual is not base
        assert (actual._base is base, actual.grad_fn.name()) == (expected._base is base, expected.grad_fn.name()), index


def test_a_view_index_refuses_what_is_not_a_view(run):
    for index in [torch.tensor(0), (0, [1]), True, slice(torch.tensor(1))]:
        with pytest.raises(TypeError, match="compiled for ints"):
            run("tensor::view_index", cube(2), index)


def test_a_second_ellipsis_cannot_lead_past_the_last_dimension(run):
    with pytest.raises(IndexError, match="single ellipsis"):
        run("tensor::index", cube(3), (..., ..., 0))


def outcome_of_assignment(assign, target, index, value):
    try:
        assign(target, index, value)
    except Exception as error:
        return type(error)
    return repr(target.tolist()), target._version, target.requires_grad


def assert_assigns_alike(run, target, index, value):
    actual = outcome_of_assignment(lambda *args: run("tensor::set_index", *args), target.clone(), index, value)
    assert actual == outcome_of_assignment(operator.setitem, target.clone(), index, value), (index, value)


@pytest.mark.parametrize("rank", [0, 1, 3])
def test_index_assignment(run, rng, rank):
    values = [-1, 0.5, torch.tensor(7), -cube(1), -cube(1)[None, None], torch.ones(1, requires_grad=True), None]
    for index in indices(rng, VIEW_PARTS + OTHER_PARTS, 600):
        for value in rng.sample(values, 3):
            assert_assigns_alike(run, cube(rank), index, value)


def test_an_assigned_number_takes_the_dtype_of_the_tensor(run):
    for dtype, value, index in product(DTYPES, [True, -1, 300, 2.7, 1e300, 1j], [0, [0]]):
        assert_assigns_alike(run, torch.zeros(2, dtype=dtype), index, value)


DATA = [True, 1, -1, 300, 2**40, 1.5, -1.5, 1e300, math.nan, 2j, None, "a", [], [[], []], (1, 2.0), [True, 2]]
DATA += [[[1, 2], (3, 4)], [[1], [2, 3]], [1, [2]], [[1], 2], [1, 1j], torch.Size([2]), [2**53 + 1], [0.1]]
DATA += [[torch.tensor(1), 2], [torch.ones(1).double(), 2], [torch.ones(2)], [[1, 2], torch.tensor([3, 4])]]


@pytest.mark.parametrize("dtype", [None, *DTYPES, float])
def test_tensors_from_python_data(agrees, dtype):
    def reference(data, dtype, device, _):
        return torch.tensor(data, dtype=dtype, device=device)

    agrees("tensor::from_data", reference, product(DATA, [dtype], [None, "cpu"], [True]))


def test_floats_take_the_default_dtype(run):
    torch.set_default_dtype(torch.float64)
    try:
        assert run("tensor::default_dtype") is torch.float64
        assert run("tensor::from_data", [0.1], None, None, True).tolist() == [0.1]
        assert run("tensor::from_data", 1j, None, None, True).dtype is torch.complex128
    finally:
        torch.set_default_dtype(torch.float32)


def test_only_a_copy_leaves_the_autograd_graph(run):
    source = torch.ones(2, requires_grad=True)
    assert run("tensor::from_data", source, None, None, False) is source
    assert run("tensor::from_data", source, torch.float64, None, False).grad_fn is not None
    copied = run("tensor::from_data", source, None, None, True)
    assert not copied.requires_grad and copied.data_ptr() != source.data_ptr()


def test_a_new_tensor_is_an_inference_tensor_in_inference_mode(run):
    with torch.inference_mode():
        assert run("tensor::from_data", [1], None, None, True).is_inference()
    assert not run("tensor::from_data", [1], None, None, True).is_inference()


@pytest.mark.parametrize(
    ("op", "reference"),
    [
        ("tensor::item", torch.Tensor.item),
        ("tensor::tolist", torch.Tensor.tolist),
        ("py::index", operator.index),
        ("math::sqrt", math.sqrt),
        ("math::floor", math.floor),
        *[(f"py::{function.__name__}", function) for function in (bool, int, float, complex, len)],
    ],
)
def test_python_data_from_tensors(agrees, op, reference):
    sources = [torch.tensor(2.5), torch.zeros(1, 1), cube(2).T, torch.zeros(2, 0)]
    tensors = [source.to(dtype) for source, dtype in product(sources, DTYPES)]
    agrees(op, reference, zip([*tensors, torch.tensor([1j]).conj(), torch.tensor(math.nan), torch.tensor(2**53 + 1)]))


METHODS = "dim numel storage_offset element_size is_inference is_conj is_neg data_ptr".split()
ATTRIBUTES = "shape dtype device layout requires_grad is_leaf is_nested is_quantized grad data".split()


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        *[(name, operator.methodcaller(name)) for name in METHODS],
        *[(name, operator.attrgetter(name)) for name in ATTRIBUTES],
        ("strides", torch.Tensor.stride),
        ("version", operator.attrgetter("_version")),
        ("has_grad_fn", lambda tensor: tensor.grad_fn is not None),
    ],
)
def test_properties(agrees, name, reference):
    leaf = cube(2).requires_grad_()
    leaf.sum().backward()
    with torch.inference_mode():
        inference = torch.ones(2)
    tensors = [cube(0), cube(3)[1:].mT, leaf, leaf * 2, inference, torch.tensor([1j]).conj(), cube(1).long().add_(1)]
    agrees(f"tensor::{name}", reference, zip(tensors))


def test_properties_with_an_argument(agrees):
    tensors = [cube(0), cube(4), cube(4).to(memory_format=torch.channels_last)]
    agrees("tensor::size", torch.Tensor.size, product(tensors, range(-5, 5)))
    agrees("tensor::stride", torch.Tensor.stride, product(tensors, range(-5, 5)))
    formats = [torch.contiguous_format, torch.channels_last]
    agrees("tensor::is_contiguous", lambda t, f: t.is_contiguous(memory_format=f), product(tensors, formats))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("requires_grad", [True, False, 1]),
        ("grad", [None, torch.ones(2), torch.ones(3), torch.ones(2).double(), 1]),
        ("data", [torch.zeros(3).double(), torch.zeros(2).long(), 1]),
        ("grad_dtype", [torch.float64, None, 1]),
    ],
)
def test_setters(run, name, values):
    if not hasattr(torch.Tensor, name):
        pytest.skip(f"this PyTorch has no Tensor.{name}")

    def outcome(assign, tensor, value):
        try:
            assign(tensor, value)
        except Exception as error:
            return type(error)
        return repr(getattr(tensor, name))

    makers = [lambda: torch.ones(2, requires_grad=True), lambda: makers[0]() * 2, lambda: torch.ones(2).long()]
    for make, value in product(makers, values):
        actual = outcome(lambda *args: run(f"tensor::set_{name}", *args), make(), value)
        assert actual == outcome(lambda tensor, value: setattr(tensor, name, value), make(), value), (make(), value)


@pytest.mark.skipif(not hasattr(torch.Tensor, "grad_dtype"), reason="this PyTorch has no grad_dtype")
def test_grad_dtype_reaches_a_graph_that_is_already_recorded(run):
    leaf = torch.ones(2, requires_grad=True)
    loss = leaf.sum()
    run("tensor::set_grad_dtype", leaf, torch.float64)
    loss.backward()
    assert leaf.grad.dtype is run("tensor::grad_dtype", leaf) is torch.float64


def test_setting_the_version_reaches_views(run):
    tensor = cube(1)
    view = tensor[1:]
    run("tensor::set_version", tensor, 5)
    assert view._version == 5


def test_devices(agrees):
    cases = [("cpu",), ("cuda:1",), ("gpu",), (torch.device("meta"),), (-1,), (None,), ("cuda", 2), ("cuda:0", 1)]
    agrees("tensor::make_device", torch.device, [*cases, ("cuda", -1)])


def test_dtype_limits(agrees):
    dtypes = [*DTYPES, torch.int16, torch.uint32, torch.float8_e4m3fn, torch.float8_e5m2]
    fields = ["bits", "min", "max", "dtype", "eps", "tiny", "smallest_normal", "resolution", "missing"]
    agrees("tensor::finfo", lambda dtype, field: getattr(torch.finfo(dtype), field), product(dtypes, fields))
    agrees("tensor::iinfo", lambda dtype, field: getattr(torch.iinfo(dtype), field), product(dtypes, fields))
