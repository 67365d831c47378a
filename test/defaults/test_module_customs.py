"""A compiled module keeps what its class and its hooks have changed about nn.Module."""

import copy
import io

import pytest
import torch
from assembly import reloaded
from torch import nn
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import torchscribe as ts

FORMS = {"scripted": lambda program: program, "loaded": reloaded, "copied": copy.deepcopy}
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
X = torch.arange(8.0).view(2, 4)


def pair(build, form, **options):
    torch.manual_seed(0)
    eager = build()
    return eager, form(ts.script(copy.deepcopy(eager), **options))


def flags(model):
    return [module.training for module in model.modules()]


class Backbone(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.norm, self.gain = nn.Linear(4, 4), nn.BatchNorm1d(4), 1.0

    def train(self, mode=True):
        super().train(mode)
        self.gain = 1.0 if mode else 0.5
        for module in self.modules():
            if isinstance(module, nn.BatchNorm1d):
                module.eval()
        for parameter in self.stem.parameters():
            parameter.requires_grad = False
        return self

    def forward(self, x):
        return self.norm(self.stem(x)) * self.gain


@every_form
@pytest.mark.parametrize("build", [Backbone, lambda: nn.Sequential(Backbone(), nn.BatchNorm1d(4))])
def test_own_train(form, build):
    eager, program = pair(build, form)
    for switch in ("train", "eval", "train"):
        assert getattr(program, switch)() is program
        getattr(eager, switch)()
        assert flags(program) == flags(eager)
        assert [p.requires_grad for p in program.parameters()] == [p.requires_grad for p in eager.parameters()]
        assert_close(program(X), eager(X))


def test_freezing_runs_own_train():
    eager, frozen = pair(Backbone, ts.freeze)
    assert_close(frozen(X), eager.eval()(X))


class AlwaysDropping(nn.Dropout):
    def eval(self):
        return self


@every_form
def test_own_eval(form):
    _, program = pair(AlwaysDropping, form)
    assert program.eval().training and not program.train(False).training


class Unfollowable(nn.Linear):
    def train(self, mode=True):
        self.weight.detach().numpy().fill(0)
        return super().train(mode)


def test_own_train_that_does_not_compile_runs_in_python_and_raises_after_loading():
    program = ts.script(Unfollowable(4, 4))
    with pytest.raises(RuntimeError, match=r"numpy\(\)\.fill"):
        reloaded(program).eval()
    assert not ts.freeze(program).weight.any() and program.weight.all()
    assert not program.eval().training and not program.weight.any()


class Reconfiguring(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(4, 4), nn.Dropout())
        self.set_up_for = True

    def train(self, mode=True):
        if mode != self.set_up_for:
            self[0].weight.detach().numpy().sort()
            self.set_up_for = mode
        return super().train(mode)


@every_form
def test_own_train_that_compiles_only_for_staying_in_its_mode(form):
    eager, program = pair(lambda: nn.Sequential(Reconfiguring()).eval(), form)
    program[0][1].train()
    assert_close(ts.freeze(program)(X), eager(X))
    assert flags(program.eval()) == flags(eager)
    if form is reloaded:
        with pytest.raises(RuntimeError, match="could not be compiled"):
            program.train()
    else:
        assert_close(ts.freeze(program.train())(X), eager.train().eval()(X))


def test_a_checkpoint_of_transformers_freezes_and_switches_modes(tmp_path):
    from transformers import AutoModel, LlamaConfig

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    AutoModel.from_config(LlamaConfig(vocab_size=9, use_cache=False, **sizes)).save_pretrained(tmp_path)
    eager, ids = AutoModel.from_pretrained(tmp_path), torch.arange(6)[None]
    program = ts.script(eager, example_inputs=(ids,))
    for frozen in ts.freeze(program), ts.freeze(reloaded(program)), ts.freeze(program.train()):
        assert_close(frozen(ids).last_hidden_state, eager(ids).last_hidden_state)
    assert all(flags(program)) and not any(flags(program.eval()))


class Scaled(nn.Linear):
    def __init__(self, scale=2.0):
        super().__init__(4, 4)
        self.scale = scale

    def get_extra_state(self):
        return {"scale": self.scale}

    def set_extra_state(self, state):
        self.scale = state["scale"]

    def forward(self, x):
        return super().forward(x) * self.scale


@every_form
def test_extra_state_changes_the_result(form):
    _, program = pair(lambda: nn.Sequential(Scaled()), form)
    other = nn.Sequential(Scaled(5.0))
    program.load_state_dict(other.state_dict())
    assert_close(program(X), other(X))
    assert_close(program.state_dict(), other.state_dict())


def add_prefix(module, state, prefix, metadata):
    state[f"{prefix}old_weight"] = state.pop(f"{prefix}weight")


def drop_prefix(module, state, prefix, *_):
    state[f"{prefix}weight"] = state.pop(f"{prefix}old_weight")


def renaming():
    model = nn.Sequential(nn.Linear(4, 4))
    model[0].register_state_dict_post_hook(add_prefix)
    model[0].register_load_state_dict_pre_hook(drop_prefix)
    return model


@every_form
def test_hooks_on_saving(form):
    eager, program = pair(renaming, form)
    assert_close(program.state_dict(), eager.state_dict())


def test_hooks_on_loading_run_or_raise():
    (_, program), other = pair(renaming, FORMS["scripted"]), renaming()
    nn.init.ones_(other[0].weight)
    with pytest.raises(RuntimeError, match="load"):
        reloaded(program).load_state_dict(other.state_dict())
    program.load_state_dict(other.state_dict())
    assert_close(program(X), other(X))


@every_form
def test_checkpoint_of_an_older_version(form):
    eager, program = pair(lambda: nn.Sequential(nn.BatchNorm1d(4)), form)
    state = {name: value + 1 for name, value in eager.state_dict().items() if "num_batches" not in name}
    eager.load_state_dict(state), program.load_state_dict(state)
    assert_close(program.state_dict(), eager.state_dict())


def tied():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    model[1].weight = model[0].weight
    return model


@pytest.mark.parametrize("form", [*FORMS.values(), ts.freeze], ids=[*FORMS, "frozen"])
def test_untying(form):
    eager, program = pair(tied, form)
    assert program.get_submodule("1").weight is program.get_submodule("0").weight
    for model in (eager, program):
        model.get_submodule("1").weight = nn.Parameter(torch.eye(4))
    assert_close(program(X), eager(X))
    assert_close(reloaded(program).state_dict(), eager.state_dict())


class AsksAboutTies(nn.Sequential):
    def forward(self, x):
        return self[1](x) * (2 if self[1].weight is self[0].weight else 3)


def test_untying_what_the_code_can_tell_apart_raises():
    eager, program = pair(lambda: AsksAboutTies(*tied()), FORMS["scripted"])
    assert_close(program(X), eager(X))
    program.get_submodule("1").weight = nn.Parameter(torch.eye(4))
    with pytest.raises(RuntimeError, match="untied"):
        program(X)


def test_saving_refuses_to_drop_a_hook_on_the_root():
    program = ts.script(nn.Linear(4, 4))
    program.register_forward_hook(lambda module, inputs, output: -output)
    with pytest.raises(ts.ArchiveError, match="hook"):
        ts.save(program, io.BytesIO())


def test_program_follows_conversions_of_its_original():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).eval()
    program = ts.script(model)
    for dtype in (torch.float64, torch.float32, torch.bfloat16):
        assert_close(model.to(dtype)(X.to(dtype)), program(X.to(dtype)))


@every_form
def test_forward_does_not_pretend_to_skip_compiled_hooks(form):
    def negated():
        (model := nn.Linear(4, 4)).register_forward_hook(lambda module, inputs, output: -output)
        return model

    eager, program = pair(negated, form)
    assert_close(ts.script(nn.Sequential(program))(X), eager(X))
    for model in (eager, program):
        model.register_forward_hook(lambda module, inputs, output: output + 1)
    assert_close(program(X), eager(X))
    with pytest.raises(RuntimeError, match="Call the module itself"):
        program.forward(X)


def test_hook_for_all_modules_runs_or_raises():
    (leaf, program), tree = pair(lambda: nn.Linear(4, 4), reloaded), ts.script(tied())
    with nn.modules.module.register_module_forward_hook(lambda module, inputs, output: output + 1):
        assert_close(program(X), leaf(X))
        with pytest.raises(RuntimeError, match="all modules"):
            tree(X)
        with pytest.raises(ts.CompileError, match="all modules"):
            ts.script(leaf)
    with FlopCounterMode(display=False) as counter:
        tree(X)
    assert counter.get_total_flops() == 2 * 2 * 2 * 4 * 4


class PartlyHalved(nn.Sequential):
    def half(self):
        self[0].half()
        return self


@every_form
def test_own_conversion_is_not_skipped(form):
    _, program = pair(lambda: PartlyHalved(nn.Linear(4, 4), nn.LayerNorm(4)), form)
    with pytest.raises(RuntimeError, match="own `half`"):
        program.half()
    assert program.double()(X.double()).dtype == torch.float64


class ExportsAConversion(nn.Linear):
    @ts.export
    def double(self, x):
        return 2 * self(x)


@every_form
def test_exported_method_may_bear_a_conversions_name(form):
    model, program = pair(lambda: ExportsAConversion(4, 4), form)
    torch.testing.assert_close(program.double(X), model.double(X))
