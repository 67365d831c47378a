"""Arguments, module state, markers and training modes."""

import copy
import enum
import io
import random
import warnings

import pytest
import torch
import torch.utils.checkpoint as checkpointing
from assembly import reloaded
from torch import nn

import torchscribe as ts

X = torch.arange(4.0)


def test_graph_shows_both_operators_of_a_no_grad_block():
    def frozen(x):
        with torch.no_grad():
            return x * 2

    text = str(ts.script(frozen).graph)
    assert text.index("aten::is_grad_enabled()") < text.index("aten::set_grad_enabled(False)") < text.index("aten::mul")
    assert "aten::set_grad_enabled(%" in text[text.index("aten::mul") :]


def test_long_static_range_stays_a_loop():
    def many(x):
        for _ in range(10_000):
            x = x + 1
        return x

    program = ts.script(many)
    assert str(program.graph).count("aten::add") == 1
    assert program(X)[0] == 10_000


def test_long_range_over_layers_unrolls():
    class Deep(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(40))

        def forward(self, x):
            for index in range(len(self.layers)):
                x = self.layers[index](x)
            return x

    text = str(ts.script(Deep()).graph)
    assert text.count("aten::linear") == 40 and "branch" not in text


def test_other_types_than_those_compiled_raise():
    def scaled(x, sizes: list[int], gain: float = 1.0):
        return x * len(sizes), gain

    program = ts.script(scaled)
    assert type(program(X, [], 2)[1]) is int
    with pytest.raises(TypeError, match=r"'sizes' must be list\[int\]"):
        program(X, [1.5])
    with pytest.raises(TypeError, match="'x' must be Tensor"):
        program(3, [])


def test_examples_give_types_but_never_numbers():
    def shifted(x, amount, mask=None, times=1):
        return (x + amount) * times if mask is None else x[mask]

    program = reloaded(ts.script(shifted, example_inputs=(X, 1)))
    assert torch.equal(program(torch.zeros(2, 1), 5, times=2), torch.full((2, 1), 10.0))
    with pytest.raises(TypeError, match="'mask' must be None"):
        program(X, 1, X > 0)


def test_flag_is_assumed_only_where_the_other_side_cannot_compile():
    def noisy(x, add_noise):
        return x + random.random() if add_noise else x

    def plain(x, negate):
        return -x if negate else x

    assert ts.script(plain, example_inputs=(X, False))(X, True)[1] == -1
    program = ts.script(noisy, example_inputs=(X, False))
    assert program(X, False) is X
    with pytest.raises(TypeError, match=r"(?s)'add_noise' must be False.*random\.random\(\)"):
        program(X, True)


class NoisyInTraining(nn.Module):
    def forward(self, x):
        return x + random.random() if self.training else x + 1


def test_error_in_the_other_mode_waits_until_it_is_entered():
    program = reloaded(ts.script(nn.Sequential(NoisyInTraining()).eval()))
    assert torch.equal(program(X), X + 1)
    with pytest.raises(RuntimeError, match=r"random\.random\(\)"):
        program.train()(X)
    with pytest.raises(ts.CompileError, match=r"random\.random\(\)"):
        ts.script(NoisyInTraining())


def test_both_modes_work_after_loading():
    net = nn.Sequential(nn.BatchNorm1d(2), nn.Dropout(0.5)).eval()
    program, batch = reloaded(ts.script(net)), torch.randn(8, 2)
    for mode in (True, False):
        results = []
        for module in (net, program):
            torch.manual_seed(0)
            results.append(module.train(mode)(batch))
        torch.testing.assert_close(*results)


class Level(enum.Enum):
    LOW = 1
    HIGH = 10


class Meter(nn.Module):
    limit: ts.Final[int] = 3

    def __init__(self):
        super().__init__()
        self.total, self.gain, self.level, self.is_first = None, 1.0, Level.LOW, True

    def forward(self, x):
        if self.is_first:
            self.is_first, x = False, x + 100
        seen = ts.annotate(list[torch.Tensor], [x])
        self.total = seen[0] if self.total is None else self.total + x
        return self.total * self.gain * self.level.value

    @ts.export
    def reset(self, start: torch.Tensor | None = None):
        self.total = start

    @torch.jit.export
    def has_run(self):
        return self.total is not None and self.limit == 3


def test_exported_methods_share_state():
    original = Meter()
    program = reloaded(ts.script(original))
    assert not program.has_run()
    assert [program(X)[0] for _ in range(2)] == [100, 100]
    assert program.has_run()
    program.reset(X)
    assert torch.equal(program(X), X * 2)
    assert original.total is None and original.is_first


def test_mutable_attributes_can_be_set():
    program = reloaded(ts.script(nn.Sequential(Meter()), mutable=["0.gain", "0.level"]))
    meter = getattr(program, "0")
    meter.gain, meter.level = 2, Level.HIGH
    assert program(X)[0] == 2000
    meter.gain = "loud"
    with pytest.raises(TypeError, match="'gain' must be float"):
        program(X)
    with pytest.raises(ValueError, match="0.missing"):
        ts.script(nn.Sequential(Meter()), mutable=["0.missing"])


def test_write_before_an_error_lasts():
    class Checked(nn.Module):
        def __init__(self):
            super().__init__()
            self.rejected, self.is_busy = 0, False

        def forward(self, x):
            if x.min() < 0:
                self.rejected += 1
                raise ValueError("negative")
            was_busy, self.is_busy = self.is_busy, True
            x = x[3]
            self.is_busy = False
            return self.rejected, was_busy

    program = ts.script(Checked())
    for bad, error in ((-X, ValueError), (X[:2], IndexError)):
        with pytest.raises(error):
            program(bad)
    assert program(X) == (1, True)


def test_hook_installed_on_first_use_stays_in_the_overlay():
    class Lazy(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.is_hooked = nn.Identity(), False

        def forward(self, x):
            if not self.is_hooked:
                self.inner.register_forward_hook(lambda module, inputs, output: output * 2)
                self.is_hooked = True
            return self.inner(x)

    net = Lazy()
    program = ts.script(net)
    assert [program(X)[1] for _ in range(2)] == [2, 2]
    assert not net.is_hooked and not net.inner._forward_hooks


class Hooking(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Identity()

    def hook(self):
        return self.inner.register_forward_hook(lambda module, inputs, output: output * 2)


class HooksEachCall(Hooking):
    def forward(self, x):
        self.hook()
        return self.inner(x)


class HooksEachTurn(Hooking):
    def forward(self, x):
        for _ in range(x.size(0)):
            self.hook()
        x = self.inner(x)
        self.inner._forward_hooks.clear()
        return x


@pytest.mark.parametrize("module", [HooksEachCall, HooksEachTurn])
def test_hooks_that_pile_up_are_refused_and_not_ignored(module):
    with pytest.raises(ts.CompileError, match=r"(?s)self\.hook\(\)"):
        ts.script(module())


def test_a_hook_that_is_removed_in_each_turn():
    class Tidy(Hooking):
        def forward(self, x):
            for _ in range(x.size(0)):
                handle = self.hook()
                x = self.inner(x)
                handle.remove()
            return self.inner(x)

    assert torch.equal(ts.script(Tidy())(X), Tidy()(X))


def test_a_table_of_hooks_that_is_state_is_not_taken_for_empty():
    def doubled(module, inputs, output):
        return output * 2

    class Switched(Hooking):
        def forward(self, x):
            result = self.inner(x)
            self.inner._forward_hooks[0] = doubled
            return result

    program, eager = ts.script(Switched()), Switched()
    for _ in range(3):
        assert torch.equal(program(X), eager(X))


def test_compiling_leaves_the_module_and_the_generator_as_they_were():
    net = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(), nn.RReLU())
    before, generator = copy.deepcopy(net.state_dict()), torch.get_rng_state()
    ts.script(net)
    assert torch.equal(generator, torch.get_rng_state())
    torch.testing.assert_close(net.state_dict(), before)


def test_ignored_function_runs_in_python_and_is_checked():
    results = iter([2, 3, "four"])

    @ts.ignore
    def draw(x) -> int:
        return next(results)

    program = ts.script(lambda x: x * draw(x))
    assert [program(X)[1], program(X)[1]] == [2, 3]
    with pytest.raises(TypeError, match="must return int"):
        program(X)
    with pytest.raises(Exception, match="draw"):
        ts.save(program, io.BytesIO())


def test_unused_function_raises_only_if_it_is_reached():
    @ts.unused
    def debug(x):
        return x + random.random()

    def run(x, is_debugging: bool):
        return debug(x) if is_debugging else x

    program = reloaded(ts.script(run))
    assert program(X, False) is X
    with pytest.raises(RuntimeError, match="debug"):
        program(X, True)


def gated(x):
    return x * x.sigmoid()


def test_functions_that_are_already_compiled_compile_from_their_source():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theirs = torch.jit.script(gated)
    ours = ts.script(gated)
    torch.testing.assert_close(reloaded(ts.script(lambda x: theirs(x) + ours(x)))(X), gated(X) * 2)


def test_nested_checkpoints_with_early_stop_switched_off():
    def nested(x):
        def outer(y):
            return checkpointing.checkpoint(gated, y.exp(), use_reentrant=False).sin()

        with checkpointing.set_checkpoint_early_stop(False):
            return checkpointing.checkpoint(outer, x, use_reentrant=False)

    x = X.clone().requires_grad_()
    torch.testing.assert_close(*(torch.autograd.grad(f(x).sum(), x) for f in (reloaded(ts.script(nested)), nested)))


def test_print(capsys):
    def report(x, name: str):
        print(name, x.shape, len(x) / 8, sep=": ", end="!\n")

    program = ts.script(report)
    assert capsys.readouterr().out == ""
    program(X, "size")
    assert capsys.readouterr().out == "size: torch.Size([4]): 0.5!\n"


def test_code_for_another_device_fails_only_when_it_is_reached():
    def tuned(x):
        try:
            if x.device.type != "cpu" and random.random() < 2:
                return x * 2
        except RuntimeError:
            return None
        return x + 1 if x.device.type in ("cpu", "mps") else x * random.random()

    program = reloaded(ts.script(tuned))
    assert torch.equal(program(X), X + 1)
    with pytest.raises(RuntimeError, match=r"(?s)for this device.*random\.random\(\)"):
        program(X.to("meta"))
    with pytest.raises(ts.CompileError):
        ts.script(lambda x: x if x.is_cuda else x * random.random())


def test_wrappers_for_another_compiler_are_seen_through():
    compiled, disabled = torch.compile(gated), torch.compiler.disable(gated)
    torch.testing.assert_close(ts.script(lambda x: compiled(x) + disabled(x))(X), gated(X) * 2)


def test_static_write_is_seen_by_another_method():
    class Switch(nn.Module):
        def __init__(self):
            super().__init__()
            self.is_ready = False

        def forward(self, x):
            if not self.is_ready:
                raise RuntimeError("call prepare() first")
            return x + 1

        @ts.export
        def prepare(self):
            self.is_ready = True

    program = reloaded(ts.script(Switch()))
    with pytest.raises(RuntimeError, match="prepare"):
        program(X)
    program.prepare()
    assert torch.equal(program(X), X + 1)


def test_first_call_that_only_repeats_more_or_reads_another_weight():
    class WarmsUp(nn.Module):
        def __init__(self):
            super().__init__()
            self.rounds, self.cold, self.warm = 3, torch.tensor(2.0), torch.tensor(5.0)
            self.is_warm = False

        def forward(self, x):
            for _ in range(self.rounds):
                x = x + 1
            self.rounds = 1
            return x

    class Swaps(WarmsUp):
        def forward(self, x):
            gain, self.is_warm = self.warm if self.is_warm else self.cold, True
            return x * gain

    for cls, expected in ((WarmsUp, [4, 2, 2]), (Swaps, [2, 5, 5])):
        program = ts.script(cls())
        assert [program(X)[1] for _ in range(3)] == expected


def test_rebound_list_that_is_only_appended_to():
    class Logs(nn.Module):
        def __init__(self):
            super().__init__()
            self.log = []

        def forward(self, x):
            if x.sum() < 0:
                self.log = []
            self.log.append(x)
            return len(self.log)

    program = ts.script(Logs())
    assert [program(x) for x in (X, X, -X, X)] == [1, 2, 1, 2]


def test_modules_are_made_after_another_compiler_has_run():
    torch.compile(gated, backend="eager")(X)
    torch.testing.assert_close(ts.script(lambda x: nn.Sequential(nn.Tanh())(x))(X), X.tanh())


def test_a_slice_is_data_in_state():
    class Window(nn.Module):
        def __init__(self):
            super().__init__()
            self.part, self.earlier = slice(0, 1), [slice(0, 2)]

        def forward(self, x):
            self.earlier.append(self.part)
            return x[self.part], x[self.earlier[0]]

    program = reloaded(ts.script(Window(), mutable=["part"]))
    program.part = slice(1, 3)
    assert [part.tolist() for part in program(torch.arange(4))] == [[1, 2], [0, 1]]
    assert program.earlier == [slice(0, 2), slice(1, 3)]


def test_an_error_inside_a_graph_module_keeps_its_class():
    program = ts.script(torch.fx.symbolic_trace(nn.Sequential(nn.Linear(2, 2))))
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        program(torch.ones(1, 3))


def test_reading_a_traceback_raises():
    def line_of_failure(x):
        try:
            return x.view(7).numel()
        except RuntimeError as error:
            return error.__traceback__.tb_lineno

    program = ts.script(line_of_failure)
    assert program(torch.ones(7)) == 7
    with pytest.raises(RuntimeError, match="cannot read `tb_lineno`"):
        program(torch.ones(2))


def test_an_error_inside_a_chat_template_keeps_its_class():
    template = pytest.importorskip("transformers.utils.chat_template_utils").render_jinja_template

    def render(count: int):
        return template([[{"count": count}]], chat_template="{{ 6 // messages[0]['count'] }}")[0]

    program = ts.script(render)
    assert program(2) == render(2) == ["3"]
    with pytest.raises(ZeroDivisionError):
        program(0)
