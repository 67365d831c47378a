"""PyTorch's own state is read at each call."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from assembly import reloaded
from processes import run
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

import torchscribe as ts

X = torch.arange(4.0)
FORMS = {"scripted": lambda program: program, "loaded": reloaded, "frozen": ts.freeze}
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


@contextlib.contextmanager
def changed(read, write, value):
    before = read()
    write(value)
    try:
        yield
    finally:
        write(before)


SETTINGS = {
    "deterministic": (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms, True),
    "default_dtype": (torch.get_default_dtype, torch.set_default_dtype, torch.float64),
    "precision": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "high"),
    "threads": (torch.get_num_threads, torch.set_num_threads, 3),
    "benchmark": (lambda: torch.backends.cudnn.benchmark, torch._C._set_cudnn_benchmark, True),
}


@every_form
@pytest.mark.parametrize("setting", SETTINGS)
def test_setting(setting, form):
    read, write, value = SETTINGS[setting]
    program = form(ts.script(lambda: read()))
    assert program() == read() != value
    with changed(read, write, value):
        assert program() == value
    assert program() == read()


def factories(x):
    made = torch.zeros(2), torch.arange(3), torch.tensor([1.0]), torch.randn(2), torch.eye(2), torch.full((1,), 2)
    return *made, torch.zeros_like(x), x.new_ones(2), torch.ones(2, device="cpu"), torch.get_default_device()


def inside_a_scope(x):
    with torch.device("meta"):
        inner = torch.zeros(2)
    return inner, torch.zeros(2)


def devices(results):
    return [getattr(result, "device", result) for result in results]


@every_form
@pytest.mark.parametrize("function", [factories, inside_a_scope])
def test_default_device(function, form):
    program = form(ts.script(function))
    for scope in (contextlib.nullcontext(), torch.device("meta"), contextlib.nullcontext()):
        with scope:
            assert devices(program(X)) == devices(function(X))


@every_form
def test_a_default_device_turns_fast_paths_off(form):
    """The encoder's fast path gives zeros where the input is padded, and its other path does not."""
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1).eval()
    x, padding = torch.randn(2, 3, 8), {"src_key_padding_mask": torch.tensor([[False] * 3, [False, False, True]])}
    program = form(ts.script(model, x, example_kwargs=padding))
    for scope, is_zero in (contextlib.nullcontext(), True), (torch.device("cpu"), False):
        with scope, torch.no_grad():
            assert_close(result := program(x, **padding), model(x, **padding))
            assert result[1, 2].eq(0).all() == is_zero


def overridable(x):
    if torch.overrides.has_torch_function_unary(x):
        return torch.overrides.handle_torch_function(overridable, (x,), x) + 1
    return x * 2


def hands_over(x):
    return overridable(x), torch.unique(x), torch.unique(x, return_counts=True), torch.unique_consecutive(x)


@every_form
def test_a_default_device_hands_calls_back(form):
    program = form(ts.script(hands_over))
    for scope in contextlib.nullcontext(), torch.device("cpu"):
        with scope:
            assert_close(program(X), hands_over(X))


def on_the_best_device(x):
    return x.to("cuda" if torch.cuda.is_available() else "cpu") * 2


def test_both_answers_about_a_gpu_are_in_the_file():
    program = reloaded(ts.script(on_the_best_device))
    assert "cuda_device_count" in program.graph and 'device="cuda"' in program.graph
    assert_close(program(X), on_the_best_device(X))


def test_fake_tensors_do_not_add_a_gpu(tmp_path):
    code = """
        with torch._subclasses.FakeTensorMode():
            pass  # which registers a CUDA device of its own
        def count():
            return torch.cuda.device_count()
        print(ts.script(count)())
    """
    assert int(run(tmp_path, code)) == torch.cuda.device_count()


def mixed(x):
    with torch.autocast("cpu"):
        return x[None] @ x[:, None]


@every_form
def test_autocast_takes_the_dtype_that_is_set(form):
    program = form(ts.script(mixed))
    for dtype in (torch.bfloat16, torch.float16):
        with torch.autocast("cpu", dtype, enabled=False):
            assert program(X).dtype == mixed(X).dtype


class Doubling(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {})) * 2


def test_torch_function_mode_raises():
    program = ts.script(lambda x: x.sin())
    with Doubling(), pytest.raises(RuntimeError, match="Doubling"):
        program(X)


class Resampling(nn.Module):
    """torch.nn.functional has other code for each of these under the deterministic flag."""

    def forward(self, x):
        padded = F.pad(x, (1, 1, 1, 1), "replicate")
        larger = F.interpolate(padded, scale_factor=2, mode="bilinear")
        volume = F.interpolate(larger[None], scale_factor=2, mode="trilinear")
        return F.max_pool3d(volume, 2, return_indices=True)


def test_functions_that_ask_for_the_deterministic_flag_can_be_saved():
    program, x = reloaded(ts.script(Resampling())), torch.randn(1, 2, 4, 4)
    with changed(*SETTINGS["deterministic"]):
        assert_close(program(x), Resampling()(x))


def test_refusal_names_its_cause_and_not_an_assumed_setting():
    def lookup(x):
        return {"a": x, "b": torch.are_deterministic_algorithms_enabled()}["c"] if x.dim() else x.view(1)[{}[0]]

    with pytest.raises(ts.CompileError, match="every call would raise KeyError"):
        ts.script(lookup)
