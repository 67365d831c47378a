"""Ordinary uses must lose no data, and must not differ from eager in silence.

Where the promise allows a refusal, a CompileError that quotes a line passes.
"""

import copy
import functools
import io
import os
import threading
import warnings
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from processes import cpu_seconds, run, runner
from safetensors.torch import load_file, save_file
from torch import nn
from torch.testing import assert_close

import torchscribe as ts

X = torch.arange(4.0)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def compiled(target, *args, **kwargs):
    """The program, or None if it is refused with a quoted line."""
    try:
        return ts.script(target, *args, **kwargs)
    except ts.CompileError as error:
        assert "^" in str(error)
        return None


def outcome(function, *args):
    try:
        return repr(function(*copy.deepcopy(args)))
    except Exception as error:
        return type(error).__name__


def agrees(function, *args):
    if (program := compiled(function)) is not None:
        assert outcome(program, *args) == outcome(function, *args)


def test_saving_a_loaded_program_to_its_own_file_through_open(tmp_path):
    """Load, fine-tune, `with open(path, "wb") as f: ts.save(program, f)`."""
    run(
        tmp_path,
        """
        model = nn.Linear(512, 512)
        ts.save(ts.script(model), "model.scribe")
        loaded = ts.load("model.scribe")
        with open("model.scribe", "wb") as file:
            ts.save(loaded, file)
        assert torch.equal(ts.load("model.scribe").weight, model.weight)
    """,
    )


@pytest.mark.parametrize("width", [512, 16], ids=["same_size", "smaller"])
def test_cp_over_a_loaded_file(tmp_path, width):
    run(
        tmp_path,
        f"""
        old, new = nn.Linear(512, 512), nn.Linear({width}, {width})
        ts.save(ts.script(old), "model.scribe"), ts.save(ts.script(new), "new.scribe")
        loaded, x = ts.load("model.scribe"), torch.randn(2, 512)
        shutil.copyfile("new.scribe", "model.scribe")  # what `cp` does
        torch.testing.assert_close(loaded(x), old(x))
    """,
    )


def test_runner_does_not_overwrite_its_model(tmp_path):
    ts.save(ts.script(nn.Linear(4, 4)), tmp_path / "model.scribe")
    save_file({"input": X}, tmp_path / "in.safetensors")
    runner(tmp_path, "model.scribe", "--inputs", "in.safetensors", "--outputs", "model.scribe")
    ts.load(tmp_path / "model.scribe")


def test_runner_output_to_redirected_stdout(tmp_path):
    """The caller holds the file open, and would not see one that took its place."""
    ts.save(ts.script(nn.Linear(4, 4)), tmp_path / "model.scribe")
    save_file({"input": X}, tmp_path / "in.safetensors")
    with open(tmp_path / "captured", "w+b") as file:
        done = runner(tmp_path, "model.scribe", "--inputs", "in.safetensors", "--outputs", "/dev/stdout", stdout=file)
        file.seek(0)
        assert done.returncode != 0 or file.read()


def test_load_then_save_keeps_extra_files(tmp_path):
    path, files = tmp_path / "model.scribe", {}
    ts.save(ts.script(nn.Linear(4, 4)), path, extra_files={"labels.txt": "cat dog"})
    ts.save(ts.freeze(ts.load(path)), path)
    ts.load(path, extra_files=files)
    assert files == {"labels.txt": b"cat dog"}


def test_save_to_a_file_object_flushes(tmp_path):
    """torch.save flushes, so `save(m, f); load(f.name)` works with a NamedTemporaryFile."""
    with open(tmp_path / "model.scribe", "wb") as file:
        ts.save(ts.script(nn.Linear(4, 4)), file)
        ts.load(tmp_path / "model.scribe")


def test_cycles_are_freed(tmp_path):
    """Nodes that point back to their parent, as in a beam or tree search."""
    run(
        tmp_path,
        """
        def search(x, n: int):
            root = [x * 2]
            for i in range(n):
                root.append([x + i, root])
            return len(root)
        torch.set_num_threads(1)
        try:
            program, x = ts.script(search), torch.ones(250_000)
        except ts.CompileError:
            sys.exit()
        program(x, 2)
        before = rss()
        for _ in range(100):
            program(x, 2)
        gc.collect()
        assert rss() - before < 100, f"100 calls leaked {rss() - before:.0f} MB"
    """,
    )


def test_lock_in_forward_still_excludes():
    class Meter(nn.Module):
        def __init__(self):
            super().__init__()
            self.lock, self.total = threading.Lock(), torch.zeros(64)

        def forward(self, x):
            with self.lock:
                self.total = self.total + x.sin().sign()
            return x

    if (program := compiled(Meter())) is not None:
        x = torch.ones(64)
        threads = [threading.Thread(target=lambda: [program(x) for _ in range(20_000)]) for _ in range(4)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        assert program.total[0].item() == 80_000


def test_thread_local_attribute():
    settings = threading.local()
    settings.scale = 2.0

    def f(x):
        return x * getattr(settings, "scale", 1.0)

    agrees(f, X)


class FrozenNorm(nn.Module):
    """The usual way to keep batch norm fixed while fine-tuning (mmdetection's `norm_eval`, Detectron and others)."""

    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(4)

    def train(self, mode=True):
        super().train(mode)
        self.norm.eval()
        return self

    def forward(self, x):
        return self.norm(x)


def test_overridden_train_keeps_batch_norm_fixed():
    model, x = FrozenNorm().train(), torch.arange(8.0).view(2, 4)
    if (program := compiled(copy.deepcopy(model))) is not None:
        assert_close(program.train()(x), model.train()(x))


def test_freeze_keeps_a_hook_on_the_root():
    """A frozen program behaves as a copy of `program.eval()`, and a copy keeps its hooks."""
    program = ts.script(nn.Linear(4, 4).eval())
    program.register_forward_hook(lambda module, inputs, output: output.softmax(-1))
    try:
        frozen = ts.freeze(program)
    except (RuntimeError, TypeError, ts.CompileError):
        return
    assert_close(frozen(X), program(X))


def test_runner_dict_input_is_not_silently_reordered(tmp_path):
    """safetensors sorts names when it saves, so "the file's order" is not the user's, nor the example's."""

    def features(columns):
        return torch.cat(list(columns.values()))

    columns = {"price": torch.ones(1), "age": torch.zeros(1)}
    ts.save(ts.script(features, (columns,)), tmp_path / "model.scribe")
    save_file({f"columns.{name}": value for name, value in columns.items()}, tmp_path / "in.safetensors")
    done = runner(tmp_path, "model.scribe", "--inputs", "in.safetensors", "--outputs", "out.safetensors")
    if done.returncode == 0 and not done.stderr:
        assert_close(load_file(tmp_path / "out.safetensors")["output"], features(columns))


def test_default_device_applies_to_factories():
    def f(x):
        return torch.zeros(3)

    with torch.device("meta"):
        if (program := compiled(f)) is not None:
            assert program(X).device == f(X).device


@pytest.mark.parametrize("how", ["data", "numpy", "vector_to_parameters"])
def test_write_to_a_frozen_weight_is_seen_or_refused(how):
    """Or else `state_dict()` and `save` would show weights that the program does not compute with."""
    frozen, x = ts.freeze(ts.script(nn.Linear(64, 64))), torch.randn(4, 64)
    vector = torch.randn(64 * 65)
    if how == "vector_to_parameters":  # evolution strategies
        nn.utils.vector_to_parameters(vector, frozen.parameters())
    frozen(x)
    try:
        if how == "data":  # EMA updates and LoRA merges
            frozen.weight.data.mul_(2)
        elif how == "numpy":
            frozen.weight.numpy()[:] *= 2
        else:
            nn.utils.vector_to_parameters(vector.mul_(2), frozen.parameters())
    except (RuntimeError, ValueError):
        return
    assert_close(frozen(x), F.linear(x, frozen.weight, frozen.bias), atol=1e-4, rtol=1e-4)


def test_warnings_warn():
    def f(x):
        if x.isnan().any():
            warnings.warn("NaN in the input")  # noqa: B028
        return x + 1

    if (program := compiled(f)) is not None:
        with pytest.warns(UserWarning, match="NaN in the input"):
            program(X / 0)


@pytest.mark.parametrize("cleanup", ["finally", "fork_rng"])
def test_ctrl_c_runs_cleanup(tmp_path, cleanup):
    """Also a timeout made with a signal. Without its exit, `fork_rng` would leave the generator seeded with 1."""
    run(
        tmp_path,
        f"""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.busy = False
            def forward(self, x, n: int):
                self.busy = True
                try:
                    with torch.random.fork_rng(devices=[]):
                        torch.manual_seed(1)
                        for _ in range(n):
                            x = x.sin()
                finally:
                    self.busy = False
                return x
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for model in (Net(), ts.script(Net())):
            model(torch.ones(4), 1)
            state = torch.manual_seed(5).get_state()
            signal.setitimer(signal.ITIMER_REAL, 0.5)
            try:
                model(torch.ones(4), 10**9)
            except KeyboardInterrupt:
                pass
            assert {"not model.busy" if cleanup == "finally" else "torch.equal(state, torch.get_rng_state())"}
    """,
    )


def test_extra_state_round_trips():
    class Scaled(nn.Linear):
        scale = 2.0

        def get_extra_state(self):
            return {"scale": self.scale}

        def set_extra_state(self, state):
            self.scale = state["scale"]

    model = Scaled(4, 4)
    if (program := compiled(model)) is not None:
        assert list(program.state_dict()) == list(model.state_dict())
        program.load_state_dict(model.state_dict())


def test_checkpoint_that_eager_loads():
    """BatchNorm's own loader allows a plain dict without `num_batches_tracked`, as many published ones are."""
    model = nn.Sequential(nn.BatchNorm1d(4))
    state = {name: value for name, value in model.state_dict().items() if "num_batches" not in name}
    model.load_state_dict(state)
    ts.script(model).load_state_dict(state)


def test_converting_the_original_leaves_the_program_usable():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).eval()
    program, x = ts.script(model), torch.ones(2, 4)
    model.double()
    assert "tensor" in outcome(program, x) + outcome(program, x.double()), "it takes neither float32 nor float64"


@pytest.mark.parametrize("how", ["assign", "load_state_dict_assign", "functional_call"])
def test_untying_a_tied_parameter(how):
    """A new head on a model with tied embeddings must not replace the embeddings too."""

    def tied():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False))
        model[1].weight = model[0].weight
        return model

    def untie(model):
        state = {"0.weight": torch.eye(4), "1.weight": 2 * torch.eye(4)}
        if how == "functional_call":
            return torch.func.functional_call(model, state, (X,), tie_weights=False)
        if how == "assign":
            model[1].weight = nn.Parameter(torch.eye(4))
        else:
            model.load_state_dict(state, assign=True)
        return model(X)

    try:
        got = untie(ts.script(tied()))
    except (AttributeError, RuntimeError):
        return
    assert_close(got, untie(tied()))


def test_reversed_sees_writes_to_the_list():
    """A backward recurrence, as for returns in RL or a top-down feature pyramid."""

    def returns(x):
        steps, total = list(x.unbind()), x[0] * 0
        for i, step in enumerate(reversed(steps)):
            total = total + step
            if i + 2 <= len(steps):
                steps[-i - 2] = steps[-i - 2] + step
        return total

    agrees(returns, X)


def test_deterministic_flag_is_read_at_the_call(request):
    def f(x):
        return x * (3 if torch.are_deterministic_algorithms_enabled() else 2)

    program = ts.script(f)
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(True)
    assert_close(program(X), f(X))


def test_program_still_asks_whether_there_is_a_gpu():
    def f(x):
        return x * (3 if torch.cuda.is_available() else 2)

    assert "cuda" in str(ts.script(f).graph)


def test_unused_operator_still_raises():
    """`mask.expand_as(x)` as a check of shapes."""

    def f(x, mask):
        mask.expand_as(x)
        return x + 1

    agrees(f, X, torch.ones(3))


def test_lru_cache_with_a_run_time_argument():
    @functools.lru_cache
    def projection(size):
        return torch.randn(size)

    def f(x):
        return x * projection(x.size(0))

    if (program := compiled(f)) is not None:
        assert_close(program(X), program(X))


def test_attribute_of_a_tensor_argument():
    def f(x):
        return x * getattr(x, "scale", 1.0)

    x = X.clone()
    x.scale = 2.0
    if (program := compiled(f)) is not None:
        assert outcome(lambda: program(x)) in (repr(f(x)), "TypeError")


def test_raise_from_keeps_its_cause():
    def f(x):
        try:
            return x[int(x.sum())]
        except IndexError as error:
            raise ValueError("bad index") from error

    if (program := compiled(f)) is not None:
        with pytest.raises(ValueError) as caught:
            program(X)
        assert isinstance(caught.value.__cause__, IndexError)


def test_saved_file_holds_no_absolute_paths():
    file = io.BytesIO()
    ts.save(ts.script(FrozenNorm()), file)
    for folder in (Path(__file__).resolve().parent, Path(torch.__file__).parent):
        assert (os.fsencode(folder) in file.getvalue()) is False


def test_string_built_in_a_loop_is_linear():
    def text(n: int):
        s = ""
        for _ in range(n):
            s += "ab"
        return len(s)

    program = ts.script(text)
    assert cpu_seconds(program, 8000) < 30 * cpu_seconds(program, 800)


def test_vocabulary_attribute_is_not_rebuilt_on_each_call():
    class Labels(nn.Module):
        def __init__(self, size):
            super().__init__()
            self.index = {f"w{i}": i for i in range(size)}

        def forward(self, words: list[str]):
            return [self.index.get(word, 0) for word in words]

    small, large = ts.script(Labels(200)), ts.script(Labels(20_000))
    assert cpu_seconds(large, ["w1"] * 10) < 10 * cpu_seconds(small, ["w1"] * 10)
