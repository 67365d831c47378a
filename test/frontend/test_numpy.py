"""NumPy on values that depend on the inputs. NumPy itself is the oracle, for dtypes too."""

import math

import numpy as np
import pytest
import torch
from assembly import reloaded
from torch.testing import assert_close

import torchscribe as ts

TABLE = np.array([1.0, 2.0, 4.0], dtype=np.float32)


def spaced(x):
    n = len(x)
    steps = np.linspace(0, 999, n).round()[::-1].copy().astype(np.int64)
    trailing = np.round(np.arange(1000, 0, -1000 / n)).astype(np.int64)
    trailing -= 1
    floors = np.linspace(-5, 7, n, endpoint=False, dtype=np.int32)
    return [torch.from_numpy(one) for one in (steps, trailing, floors, np.arange(n, dtype=np.float32), np.arange(2, n))]


def dtypes(x):
    n, a = len(x), x.numpy()
    whole = np.arange(n)
    made = a * 0.1, a + whole, whole / 2, whole // 2, whole**2, whole * 1.5, a > 0, (a > 0) + 1, np.sqrt(whole)
    more = a * np.float64(2), TABLE * n, TABLE + np.sqrt(n), np.array([n, 2.5]), np.array(x.shape), -whole % 3
    more += whole[-2:].repeat(2) + np.tile(np.array([0, n // 2]), 2), np.linspace(0, a[0].item(), n)
    return [torch.as_tensor(one) for one in (*made, *more)], torch.tensor(np.log(n)), torch.tensor(a.sum())


def scalars(x):
    root, count = np.sqrt(len(x)), np.prod(x.shape)
    same = y = x.clone()
    y *= root
    kinds = isinstance(root, float), isinstance(root, np.ndarray), isinstance(np.arange(count), np.ndarray)
    return x / root, root * x, same, x.view(count), x[count - 1], x < root, math.floor(root), f"{root:.2f}", kinds


def sigmas(x):
    curve = np.array(x.abs().cumsum(0))
    found = np.interp(np.linspace(-1, len(x), 9), np.arange(0, len(curve)), curve)
    joined = np.concatenate([np.flip(found), [0.0]]).astype(np.float32)
    return torch.from_numpy(np.clip(joined, 0.1, None)), np.where(curve > 1)[0].tolist(), float(curve.mean())


def writes(x):
    made = np.zeros(4)
    view = made[1:]
    first = made[1]
    view += len(x)
    made[0] = x.numpy().max()
    shared = x.clone()
    shared.numpy()[0] = 7
    return torch.from_numpy(made), float(first), shared


@pytest.mark.parametrize("function", [spaced, dtypes, scalars, sigmas, writes])
def test_agrees_with_numpy(function):
    program = reloaded(ts.script(function))
    for x in torch.randn(3), torch.randn(7), torch.randn(48, dtype=torch.float64):
        got, want = (torch.utils._pytree.tree_leaves(one(x)) for one in (program, function))
        for ours, theirs in zip(got, want, strict=True):
            assert type(ours) is type(theirs)
            if isinstance(theirs, str):
                assert ours == theirs
            else:
                assert_close(ours, theirs, atol=1e-6, rtol=1e-6)


def written_after_reversing(x):
    a = x.numpy().copy()
    backwards = a[::-1]
    a += 1
    return torch.from_numpy(backwards.copy())


def given_tensors(x):
    return np.cumsum(x > 0, axis=0), np.clip(x, 0, 0.5), np.cumprod(x), np.maximum(x, 0.1), np.isnan(x), np.exp(x[0, 0])


def test_tensor_wraps_what_numpy_makes_of_it():
    x = torch.randn(3, 2)
    torch.testing.assert_close(ts.script(given_tensors)(x), given_tensors(x))


def written_from_outside(x):
    TABLE[0] = len(x)


@pytest.mark.parametrize(
    "function",
    [
        written_after_reversing,
        written_from_outside,
        lambda x: float(np.sum(x)),
        lambda x: float(np.sum(x.numpy(), keepdims=True)),
        lambda x: torch.from_numpy(np.argsort(x.numpy())),
    ],
)
def test_what_cannot_be_followed_is_refused(function):
    with pytest.raises(ts.CompileError) as caught:
        ts.script(function)
    assert not isinstance(caught.value, ts.InternalError) and "test_numpy.py" in str(caught.value)


def test_a_tensor_that_requires_grad_raises():
    with pytest.raises(RuntimeError, match="requires grad"):
        ts.script(writes)(torch.ones(2, requires_grad=True))
