"""Compiled modules and functions inside eager models, and inside models that are compiled in turn."""

import copy
import dataclasses
import enum
import re
import typing

import doc_snippets
import pytest
import safetensors.torch
import torch
from assembly import assemble, reloaded, saved
from torch import nn
from torch.utils.checkpoint import checkpoint

import torchscribe as ts

FORMS = {
    "scripted": lambda program: program,
    "loaded": reloaded,
    "frozen": ts.freeze,
    "frozen and loaded": lambda program: reloaded(ts.freeze(program)),
}


@pytest.fixture(params=["scripted", "loaded"])
def compiled(request):
    return lambda model, **options: FORMS[request.param](ts.script(copy.deepcopy(model), **options))


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(5, 4)


class Inner(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.norm = nn.BatchNorm1d(4)
        self.gain = 1.0
        self.calls = 0
        self.sizes = []

    def forward(self, x, *, shift: float = 0.5):
        self.calls += 1
        self.sizes.append(len(x))
        if len(x) > 8:
            raise ValueError("too many rows", len(x))
        return self.norm(self.fc(x)) * self.gain + shift

    @ts.export
    def reset(self) -> int:
        calls, self.calls = self.calls, 0
        return calls


class Outer(nn.Module):
    """Its forward is the function that a test gives it."""

    def __init__(self, inner, body=lambda self, x: self.head(self.inner(x).relu())):
        super().__init__()
        torch.manual_seed(1)
        self.inner, self.head, self.body = inner, nn.Linear(4, 4), body

    def forward(self, x):
        return self.body(self, x)


def train(model, x):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(3):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()


def assert_same_calls(program, eager, *inputs):
    for x in inputs:
        torch.testing.assert_close(program(x), eager(x))
    torch.testing.assert_close(program.state_dict(), eager.state_dict())
    assert (program.inner.calls, program.inner.sizes) == (eager.inner.calls, eager.inner.sizes)


def test_eager_parent_trains_converts_and_restores_a_compiled_child(compiled, x):
    inner = Inner()
    mixed, eager = Outer(compiled(inner)), Outer(inner)
    for model in (mixed, eager):
        train(model.double(), x.double())
    assert_same_calls(mixed.eval(), eager.eval(), x.double())
    fresh = Outer(compiled(Inner())).double()
    fresh.load_state_dict(eager.state_dict())
    torch.testing.assert_close(copy.deepcopy(fresh).eval()(x.double()), eager(x.double()))


@pytest.mark.parametrize("form", FORMS)
def test_model_that_holds_a_program_saves_to_one_file(form, x):
    inner = Inner().eval()
    program, eager = ts.script(Outer(FORMS[form](ts.script(copy.deepcopy(inner)))).eval()), Outer(inner).eval()
    assert "ts::call" not in program.graph
    assert [name for name, _ in program.named_modules()] == [name for name, _ in eager.named_modules()]
    assert safetensors.torch.load(saved(program)).keys() == eager.state_dict().keys()
    for each in (reloaded(program), ts.freeze(program), program):
        assert_same_calls(each, copy.deepcopy(eager), x, x[:2])


def test_it_trains_as_eager_does_and_follows_train_and_eval(compiled, x):
    inner = Inner()
    program, eager = reloaded(ts.script(Outer(compiled(inner)))), Outer(inner)
    train(program, x), train(eager, x)
    for switch in (lambda m: m.eval(), lambda m: m.inner.norm.train()):
        switch(program), switch(eager)
        assert_same_calls(program, eager, x)


def test_tensors_are_shared_with_the_inner_program_and_other_state_starts_as_a_copy(compiled, x):
    inner = compiled(Inner())
    inner(x)
    model = Outer(inner)
    model.head.weight = inner.fc.weight
    program = ts.script(model).eval()
    program(x)
    assert program.inner.fc.weight is inner.fc.weight
    assert (program.inner.calls, program.inner.sizes) == (2, [5, 5])
    assert (inner.calls, inner.sizes, inner.training) == (1, [5], True)
    loaded = reloaded(program)
    assert loaded.head.weight is loaded.inner.fc.weight


def twice(self, x):
    return self.inner(self.inner(x, shift=2)), self.inner.calls, self.inner.sizes[-1] + 1


def in_a_loop(self, x):
    while self.inner.calls % 4 < 3:
        x = self.inner(x)
    return x, self.inner.reset()


def on_first_call_only(self, x):
    if not hasattr(self, "started"):
        self.started = True
        self.inner.reset()
    return self.inner(x)


def catching(self, x):
    try:
        with torch.no_grad():
            return self.inner(x), 0
    except ValueError as error:
        return x, self.inner.calls + error.args[1] + torch.is_grad_enabled()


def assigning(self, x):
    self.inner.calls = 10 * len(x)
    self.inner.gain = self.inner.gain * 2
    self.inner.sizes.append(-1)
    self.inner.norm.running_mean = x.mean(0)
    return self.inner(x)


def switching(self, x):
    was = self.inner.training
    y = self.inner.eval()(x)
    self.inner.train(was)
    return y + self.inner(x)


def with_its_weights(self, x):
    return self.inner(x) @ self.inner.fc.weight + sum(p.square().sum() for p in self.inner.parameters())


def checkpointed(self, x):
    y = checkpoint(self.inner, x, use_reentrant=False)
    return torch.autograd.grad(y.square().sum(), self.inner.fc.weight)[0]


@pytest.mark.parametrize(
    "body", [twice, in_a_loop, on_first_call_only, catching, assigning, switching, with_its_weights, checkpointed]
)
def test_outer_code_uses_its_methods_and_state(body, compiled, x):
    inner = Inner()
    inner.calls = 1
    program = reloaded(ts.script(Outer(compiled(inner, mutable=["gain"]), body)))
    assert_same_calls(program, Outer(inner, body), x, x.repeat(2, 1) if body is catching else x, x[:3])


def test_one_program_under_two_names_and_three_levels_deep(compiled, x):
    def both(self, x):
        return self.again[0](self.inner(x))

    def build(inner, compile_):
        middle = Outer(inner, both)
        middle.again = [inner]
        return Outer(compile_(middle), lambda self, x: (self.inner(x), self.inner.inner.sizes[0] * 2))

    inner = Inner()
    program, eager = ts.script(build(compiled(inner), compiled)), build(inner, lambda model: model)
    torch.testing.assert_close(reloaded(program)(x), eager(x))
    assert program.inner.inner.calls == 0


def test_hook_on_the_inner_program_is_compiled(compiled, x):
    inner = Inner()
    models = Outer(compiled(inner)), Outer(inner)
    for model in models:
        model.inner.register_forward_hook(lambda module, arguments, result: result * module.calls)
    assert_same_calls(reloaded(ts.script(models[0])), models[1], x, x)


def test_frozen_weights_stay_packed(x):
    unfrozen = ts.script(nn.Sequential(nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 4)))
    frozen = ts.freeze(unfrozen)
    program = ts.script(Outer(frozen))
    with torch.no_grad():
        [kernel] = re.findall(r"kernel\(.*?\) func", frozen.graph_for(x))
        assert kernel in program.graph_for(x) and kernel not in ts.script(Outer(unfrozen)).graph_for(x)
    train(program, x)
    assert program.head.weight.grad is not None and not frozen[0].weight.requires_grad


class Side(enum.Enum):
    LOW = 0
    HIGH = 1


class Pair(typing.NamedTuple):
    values: torch.Tensor
    side: Side


@dataclasses.dataclass
class Report:
    pair: Pair
    rows: list[torch.Tensor]
    note: str | None


def report(x, into: list[int], options: dict[str, float], report: Report | None = None):
    into.append(len(x))
    side = Side.HIGH if x.sum() > 0 else Side.LOW
    note = report.note if report else None
    return {"report": Report(Pair(x * options["scale"], side), list(x), note), "into": into, "shape": x.shape}


def uses_report(function):
    def outer(x):
        sizes = []
        first = function(x, sizes, {"scale": 2.0})
        first["into"].append(7)
        second = function(-x, sizes, options={"scale": 3}, report=Report(first["report"].pair, [], "again"))["report"]
        sign = 1 if second.pair.side is Side.HIGH else -1
        return torch.stack(second.rows).relu() * sign + second.pair.values, sizes, len(second.note), first["shape"][1]

    return outer


def test_results_keep_their_classes_and_arguments_their_identity(x):
    program = reloaded(ts.script(uses_report(reloaded(ts.script(report)))))
    for each in (x, -x):
        torch.testing.assert_close(program(each), uses_report(report)(each))


def test_list_of_the_module_that_the_inner_program_changes_becomes_state(x):
    function = reloaded(ts.script(report))
    model = Outer(None, lambda self, x: function(x, self.seen, {"scale": 1.0})["shape"])
    model.seen = [0]
    program = ts.script(model)
    program(x), program(x[:2])
    assert (program.seen, model.seen) == ([0, 5, 2], [0])


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return -gradient


def halved(x):
    return Reversed.apply(x) if x.abs().max() < 0.5 else halved(x / 2)


def test_recursion_and_backward_passes_come_along(x):
    first, second = reloaded(ts.script(halved)), reloaded(ts.script(halved))
    program = reloaded(ts.script(lambda x: first(x) * second(x + 1)))
    x.requires_grad_()
    results = program(x), halved(x) * halved(x + 1)
    torch.testing.assert_close(*[(y, torch.autograd.grad(y.sum(), x)) for y in results])


class Refusal(Exception):
    def __init__(self, rows):
        super().__init__()
        self.rows = rows


def refuse(x):
    if len(x) > 1:
        raise Refusal(len(x))
    return x


def test_error_keeps_its_attributes_and_shows_both_programs_lines(x):
    inner = reloaded(ts.script(refuse))

    def outer(x, strict: bool):
        try:
            return len(inner(x))
        except Refusal as error:
            if strict:
                raise
            return -error.rows if error.rows > 3 else 0

    program = reloaded(ts.script(outer))
    assert program(x, False) == -5
    with pytest.raises(Refusal) as raised:
        program(x, True)
    note = raised.value.__notes__[0]
    assert note.index("len(inner(x))") < note.index("raise Refusal") and "_compiled.py" not in note


def test_function_may_call_a_program_that_has_no_state_to_change(compiled, x):
    layer = nn.Sequential(nn.Linear(4, 4), nn.Dropout()).eval()
    stateless, stateful = compiled(layer), compiled(Inner())
    torch.testing.assert_close(reloaded(ts.script(lambda x: stateless.eval()(x)))(x), layer(x))
    for function in (lambda x: stateful(x), lambda x: stateless.train()(x)):
        with pytest.raises(ts.CompileError, match="not part of the module being compiled"):
            ts.script(function)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda self, x: self.inner(x, 1, 2), "too many positional arguments"),
        (lambda self, x: x * self.inner.gain, r'mutable=\["gain"\]'),
        (lambda self, x: self.inner.fc(x), "part of its parent"),
    ],
)
def test_misuse_is_refused_at_the_users_line(body, message):
    with pytest.raises(ts.CompileError, match=message) as raised:
        ts.script(Outer(ts.script(Inner()), body))
    assert "lambda self, x" in str(raised.value).splitlines()[1]


def test_program_from_a_file_that_describes_no_types(x):
    old = assemble(["%x"], ("%y", "aten::relu", "%x"), ("%both", "py::make_tuple", "%y", 2), ("return", "%both"))
    old = reloaded(old)
    assert old._program.types() is None

    def outer(x):
        y, count = old(x)
        return y.sin() * count

    torch.testing.assert_close(ts.script(outer)(x), x.relu().sin() * 2)


def test_snippets_of_the_api_page(tmp_path, x):
    encoder = nn.Linear(4, 16)
    ts.save(ts.script(encoder), tmp_path / "encoder.scribe")
    doc_snippets.run_python("api.md", tmp_path, model=encoder, x=x, nn=nn)
    classifier = ts.load(tmp_path / "classifier.scribe")
    torch.testing.assert_close(classifier(x), nn.functional.linear(encoder(x), *classifier.head.parameters()))
