"""What the conformance harness cannot see of `cases/reach.py`: values at the boundary, and messages."""

import argparse
import copy
import logging
import types

import bytecode_samples
import numpy as np
import pytest
import torch
from assembly import reloaded
from torch import nn
from torch.testing import assert_close

import torchscribe as ts

X = torch.arange(6.0).view(2, 3)
every_form = pytest.mark.parametrize("form", [lambda program: program, reloaded], ids=["scripted", "loaded"])


def without_source(function):
    code = function.__code__.replace(co_filename="<nowhere>")
    return types.FunctionType(code, function.__globals__, function.__name__, function.__defaults__)


@pytest.mark.parametrize("name", ["conditions", "loops", "first_only", "comprehensions", "generator", "errors"])
def test_function_with_no_source_is_read_from_its_bytecode(name):
    function = getattr(bytecode_samples, name)
    program = ts.script(without_source(function), (1, 2))
    for arguments in bytecode_samples.INPUTS:
        assert bytecode_samples.outcome(program, arguments) == bytecode_samples.outcome(function, arguments)


@pytest.mark.parametrize("function", bytecode_samples.SAMPLES)
def test_bytecode_reads_back_as_the_same_function(function):
    twin = bytecode_samples.runnable(ts.frontend.source.bytecode.definition_of(function.__code__))
    for arguments in bytecode_samples.INPUTS:
        assert bytecode_samples.outcome(twin, arguments) == bytecode_samples.outcome(function, arguments)


def guarded(x):
    with torch.no_grad():
        return x * 2


def test_bytecode_with_a_handler_is_refused():
    with pytest.raises(ts.CompileError, match="its bytecode has a `try` or a `with`"):
        ts.script(without_source(guarded))


def on_arrays(array, scale):
    return array * scale, (array.T @ array).sum(), np.unique(array.astype(np.int64), return_index=True)[1], array


@every_form
def test_numpy_values_are_arguments_and_results(form):
    program = form(ts.script(on_arrays, (np.ones((2, 2)), np.float32(2))))
    whole = np.arange(12, dtype=np.float32).reshape(3, 4) % 5
    for array, scale in ((whole, np.float32(0.5)), (whole[::-1], np.float64(2)), (whole.astype(np.int32), np.int64(3))):
        found = program(array, scale)
        for got, wanted in zip(found, on_arrays(array, scale), strict=True):
            assert (type(got), got.dtype) == (type(wanted), wanted.dtype) and np.array_equal(got, wanted)
        assert found[-1] is array


def clear_first(array: np.ndarray):
    array[0] = 0


def test_write_reaches_the_callers_array_or_raises():
    program, array = ts.script(clear_first), np.ones(3)
    program(array)
    assert array.tolist() == [0, 1, 1]
    with pytest.raises(NotImplementedError, match="reversed or read-only"):
        program(array[::-1])
    with pytest.raises(TypeError, match="complex128"):
        program(array * 1j)
    with pytest.raises(TypeError, match="must be"):
        program(torch.ones(3))


class Schedule(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = np.zeros(1)

    def forward(self, count: int):
        before, self.steps = self.steps, np.linspace(0, 1, count)
        return float(before.sum()), torch.from_numpy(np.log(np.maximum(torch.ones(count), 2)).numpy() + self.steps)


@every_form
def test_numpy_array_in_state(form):
    program, eager = form(ts.script(Schedule())), Schedule()
    for count in (3, 5, 2):
        assert_close(program(count), eager(count))
    assert np.array_equal(program.steps, eager.steps)


def shout(data: bytes):
    return data + "é!".encode(), b"constant"


@every_form
def test_bytes_are_arguments_and_results(form):
    assert form(ts.script(shout))(b"\xff\x00") == shout(b"\xff\x00")


class Labelled(torch.Tensor):
    pass


def relabel(x):
    y = x * 2
    y.label = x.label + "!"
    x.seen = True
    return y, x


@every_form
def test_subclass_is_an_argument_and_a_result(form):
    source = X.clone().requires_grad_()
    x = source.as_subclass(Labelled)
    x.label = "in"
    y, same = form(ts.script(relabel, (x,)))(x)
    assert type(y) is Labelled and vars(y) == {"label": "in!"}
    assert same is x and vars(x) == {"label": "in", "seen": True}
    assert_close(torch.autograd.grad(y.sum(), source)[0].as_subclass(torch.Tensor), torch.full_like(X, 2))


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.generator = torch.Generator().manual_seed(1)

    def forward(self):
        return torch.rand(2, generator=self.generator)


@pytest.mark.parametrize("twin_of", [reloaded, copy.deepcopy, ts.freeze])
def test_copy_of_a_generator_goes_on_by_itself(twin_of):
    program, eager = ts.script(Noisy()), Noisy()
    assert_close(program(), eager())
    twin, second = twin_of(program), eager()
    assert_close(twin(), second)
    assert_close(program(), second)


def test_submodule_is_called_on_the_programs_state():
    def make():
        torch.manual_seed(0)
        return nn.Sequential(nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)), nn.ReLU())

    program, eager = ts.script(make()).double(), make().double()
    assert_close(program[0](X.double()), eager[0](X.double()))
    assert_close(program.eval()(X.double()), eager.eval()(X.double()))
    with pytest.raises(RuntimeError, match="exported method"):
        reloaded(program)[0](X.double())


def with_a_bar(x):
    from tqdm import tqdm

    for _ in tqdm(range(x.size(0)), desc="steps"):
        x = x * 2
    return x


def test_progress_bar_is_shown_when_it_is_full(caplog):
    with caplog.at_level(logging.WARNING, "tqdm"):
        assert_close(ts.script(with_a_bar)(X), X * 4)
    assert caplog.messages == ["steps: 2/2"]


def three_obstacles(x):
    name = input()
    doubled = x * len(name)
    if x.sum() > 0:
        open("file")
    return doubled + eval("1") + x


def each_of_them(x):
    open("file")
    name = input()
    return x * eval("1"), name


def test_every_obstacle_is_listed_but_not_what_follows_from_one():
    for function, names in ((three_obstacles, ["input", "open"]), (each_of_them, ["open", "input", "eval"])):
        with pytest.raises(ts.CompileError) as caught:
            ts.script(function)
        reasons = [line for line in str(caught.value).splitlines() if ": error: " in line]
        assert len(reasons) == len(names) and all(name in line for name, line in zip(names, reasons))


def test_refusal_inside_a_library_leads_with_the_users_line():
    def saving(x):
        torch.save(x, "file")

    with pytest.raises(ts.CompileError) as caught:
        ts.script(saving)
    first, quote, _, cause = str(caught.value).splitlines()[:4]
    assert first.startswith(__file__) and ": error: in torch: " in first and 'torch.save(x, "file")' in quote
    assert "serialization.py" in cause and "it stops here" in cause


def by_name(x, name):
    return getattr(torch, name)(x)


def test_text_that_is_fixed_to_its_example_is_announced():
    with pytest.warns(UserWarning, match="`name` of forward\\(\\) is fixed to its example") as caught:
        ts.script(by_name, (X, "sin"))
    assert caught[0].filename == __file__


def test_weight_that_a_library_took_for_a_float_must_stay_one():
    import transformers

    class Net(transformers.PreTrainedModel):
        def __init__(self):
            super().__init__(transformers.PreTrainedConfig())
            self.weight = nn.Parameter(torch.ones(3), requires_grad=False)

        def forward(self, x):
            return x.to(self.dtype)

    program = ts.script(Net())
    assert program.double()(X).dtype == torch.float64
    program.weight = nn.Parameter(torch.ones(3, dtype=torch.int64), requires_grad=False)
    with pytest.raises(TypeError, match="floating point"):
        program(X)


class Chat(nn.Module):
    def __init__(self):
        import transformers

        super().__init__()
        torch.manual_seed(0)
        sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
        self.net, self.cache = transformers.LlamaModel(transformers.LlamaConfig(vocab_size=50, **sizes)), None

    @torch.no_grad()
    def forward(self, tokens):
        output = self.net(tokens, past_key_values=self.cache, use_cache=True)
        self.cache = output.past_key_values
        return output.last_hidden_state


def test_cache_of_a_library_is_kept_from_call_to_call():
    program, eager = ts.script(Chat().eval()), Chat().eval()
    for length in (4, 1, 2):
        tokens = torch.randint(50, (1, length))
        assert_close(program(tokens), eager(tokens))
        program = reloaded(program)
    program.cache.offloading = True
    with pytest.raises(TypeError, match="attribute 'cache' must be"):
        program(tokens)


@ts.ignore
def switch_on(options):
    options.is_on = True


def switched_by_python(x):
    options = argparse.Namespace(is_on=False)
    switch_on(options)
    return x * 2 if options.is_on else x


def test_flag_that_python_switches_is_seen():
    assert_close(ts.script(switched_by_python)(X), X * 2)


TABLE = np.arange(10) * 3


def spaced(count: int):
    return torch.from_numpy(TABLE[np.floor(np.linspace(0, 9, count)).astype(np.int64)])


def test_static_array_indexed_at_run_time_is_a_copy():
    assert_close(ts.script(spaced)(4), spaced(4))


def write_through_a_row(x):
    array = x.numpy().copy()
    array[np.argmax(array[:, 0])][0] = -1
    array[np.arange(1)][0] = 9
    return array


def test_integer_gives_a_view_of_an_array_and_an_array_a_copy():
    assert ts.script(write_through_a_row)(X).tolist() == write_through_a_row(X).tolist()


def test_a_generators_run_time_loop_is_not_unrolled_for_the_lists_that_it_makes():
    def items(x):
        for turn in range(int(x.sum())):
            for place, size in enumerate([turn, 2, turn, 1]):
                if place > 2:
                    break
                yield x * size
        yield x

    def function(x):
        return sum(items(x), x)

    program = ts.script(function)
    assert str(program.graph).count("aten::add") < 30
    for x in torch.zeros(2), torch.ones(1), torch.ones(5):
        assert torch.equal(program(x), function(x))
