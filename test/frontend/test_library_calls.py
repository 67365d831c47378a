"""Calls without source that libraries make."""

import collections
import inspect
import pickle
import sys
import threading
import time
import types

import pytest
import torch
from assembly import reloaded
from torch import nn
from torch.testing import assert_close

import torchscribe as ts

X = torch.arange(6.0).reshape(3, 2) - 2


class Shift:
    def __init__(self, by):
        self.by = by

    def __call__(self, x, scale=2, **rest):
        return (x + self.by) * scale


def signatures(x):
    shift = Shift(x.sum())
    bound = inspect.signature(shift.__call__).bind(x, extra=len(x))
    bound.apply_defaults()
    return shift(*bound.args), len(inspect.signature(shift).parameters), bound.arguments["rest"]


class Negate:
    def __call__(self, x):
        return -x


def signature_of_either(x):
    step = Shift(x) if x.sum() > 0 else Negate()
    return len(inspect.signature(step.__call__).parameters)


def namespace(x):
    return vars(types.SimpleNamespace(total=x.sum(), rows=len(x)))


def old_and_private(x):
    device, dtype, _, _ = torch._C._nn._parse_to(x.double())
    return torch.autograd.Variable(x * 2, requires_grad=True).requires_grad, x.to(device, dtype)


def places(x):
    whole = x.flatten().long()
    return [torch.where(whole == i)[0] for i in whole.tolist()]


def named_result(x):
    return [len(result) for result in ([x], [x, x])]


@pytest.mark.parametrize(
    "function", [named_result, signature_of_either, signatures, namespace, old_and_private, places]
)
def test_agrees_with_eager(function):
    assert_close(reloaded(ts.script(function))(X), function(X))


def test_a_namespace_is_not_returned_beside_its_dict():
    def both(x):
        made = types.SimpleNamespace(x=x)
        return vars(made), made

    with pytest.raises(ts.CompileError, match="__dict__"):
        ts.script(both)


def test_clocks_are_read_at_the_call():
    program = reloaded(ts.script(lambda: (time.time(), time.monotonic_ns(), time.perf_counter())))
    before, during = (time.time(), time.monotonic_ns(), time.perf_counter()), program()
    after = time.time(), time.monotonic_ns(), time.perf_counter()
    assert all(a - 1e-6 <= b <= c + 1e-6 for a, b, c in zip(before, during, after))


@pytest.mark.skipif(sys.version_info < (3, 11), reason="notes came with Python 3.11")
def test_notes_reach_the_caller():
    def function(x):
        try:
            return x @ x
        except RuntimeError as error:
            error.add_note(f"with {len(x)} rows")
            raise

    with pytest.raises(RuntimeError) as caught:
        ts.script(function)(X)
    assert "with 3 rows" in caught.value.__notes__


class Recent(nn.Module):
    def __init__(self):
        super().__init__()
        self.frames = collections.deque([torch.zeros(2)], maxlen=3)

    def forward(self, x):
        self.frames.append(x.mean(0))
        return torch.stack(list(self.frames)), self.frames[0], len(self.frames), next(reversed(self.frames))


def test_a_deque_is_state():
    eager, program = Recent(), ts.script(Recent())
    for step in range(5):
        assert_close(program(X * step), eager(X * step))
        program = reloaded(program)


def scale(x, by=None):
    return x if by is None else x * by


def passes_on(features):
    features["result"] = scale(**{key: value for key, value in features.items() if key != "label"})
    del features["x"]
    return features


def test_keys_of_a_dict_argument_may_be_assumed():
    program = reloaded(ts.script(passes_on, example_inputs=({"x": X, "by": 2, "label": "a"},)))
    given = {"x": X, "by": 3, "label": "b"}
    assert program(given) is given and list(given) == ["by", "label", "result"]
    assert_close(given["result"], X * 3)
    with pytest.raises(TypeError, match="keys"):
        program({"x": X})


class Lazy(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.is_ready = nn.Tanh(), False

    def forward(self, x):
        if x.sum() < 0:
            return x
        if not self.is_ready:
            self.inner.register_forward_hook(lambda module, inputs, output: output + 1)
            self.is_ready = True
        return self.inner(x)


def test_a_hook_that_is_installed_on_first_use_on_some_paths():
    eager, program = Lazy(), ts.script(Lazy())
    for x in -X, X, X, -X:
        assert_close(program(x), eager(x))


def test_a_cache_that_a_library_fills_on_some_paths(monkeypatch):
    import einops

    monkeypatch.setattr(einops._backends, "_type2backend", {})
    monkeypatch.setattr(einops._backends, "_loaded_backends", {})

    def function(x):
        for _ in (1, 2, 3):
            x = einops.rearrange(x, "a b -> b a") if x.sum() > 0 else x + 1
        return x

    program = ts.script(function)
    assert torch.Tensor in einops._backends._type2backend
    for x in X, -X:
        assert_close(program(x), function(x))


def test_a_cached_plan_for_each_rank():
    import einops

    def function(x):
        return einops.repeat(x, "... d -> b ... d", b=len(x))

    program = reloaded(ts.script(function))
    for x in X, X[0], X[None, None]:
        assert_close(program(x), function(x))


LOCAL = threading.local()


def doubles(x):
    return x * LOCAL.__dict__.get("factor", 2), len(pickle.dumps({"a": 1}))


def test_a_function_that_was_copied_under_another_name():
    clone = types.FunctionType(doubles.__code__.replace(co_name="Other.forward"), globals())
    assert_close(ts.script(clone)(X), doubles(X))
