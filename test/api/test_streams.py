"""Methods that give generators, from Python."""

import contextlib
import gc
import inspect
import itertools
from collections.abc import Generator

import pytest
import torch
from assembly import reloaded
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

import torchscribe as ts


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.steps, self.is_open = nn.Linear(2, 2), 0, False

    def forward(self, x, count: int):
        self.is_open = True
        try:
            for _ in range(count):
                self.steps += 1
                x = self.layer(x) * self.steps
                yield x, self.training
        finally:
            self.is_open = False
        return self.steps


def drain(generator):
    items = []
    while True:
        try:
            items.append(next(generator))
        except StopIteration as stop:
            return items, stop.value


def observe(use, target):
    try:
        return use(target)
    except (ValueError, KeyError, RuntimeError, TypeError) as error:
        return type(error).__name__


def agrees(make, use):
    for prepare in (ts.script, lambda target: reloaded(ts.script(target))):
        torch.manual_seed(0)
        program = prepare(make())
        torch.manual_seed(0)
        assert repr(observe(use, program)).replace("Fused", "") == repr(observe(use, make()))


def test_an_item_is_computed_when_it_is_asked_for():
    program = ts.script(Counter())
    items = program(torch.ones(2), 5)
    assert inspect.isgenerator(items) and (program.steps, program.is_open) == (0, False)
    next(items)
    assert (program.steps, program.is_open) == (1, True)
    del items
    assert (program.steps, program.is_open) == (1, False)


def test_items_result_and_gradients():
    model, x = Counter(), torch.ones(2)
    program = ts.script(model)
    got, want = drain(program(x, 3)), drain(model(x, 3))
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(*(torch.autograd.grad(one[0][-1][0].sum(), model.layer.weight) for one in (got, want)))
    frozen = reloaded(ts.freeze(ts.script(model)))
    torch.testing.assert_close(drain(frozen(x, 3)), drain(model.eval()(x, 3)))


def test_what_the_caller_changes_between_items_is_seen():
    def use(model):
        first, second = model(torch.ones(2), 9), model(torch.zeros(2), 9)
        seen = [next(first), next(second)]
        model.steps = 100
        model.eval()
        seen.append(next(first))
        for mode in (torch.no_grad(), torch.inference_mode(), torch.autocast("cpu")):
            with mode:
                seen.append(next(second))
        with torch.no_grad():
            model.layer.weight.zero_()
            seen.append(next(first))
        return [(y.tolist(), y.dtype, y.requires_grad, y.is_inference(), training) for y, training in seen]

    model = Counter()
    program = ts.script(Counter())
    program.load_state_dict(model.state_dict())
    for (values, *facts), (wanted, *wanted_facts) in zip(use(program), use(model), strict=True):
        assert values == pytest.approx(wanted, rel=1e-5) and facts == wanted_facts


def test_replacing_a_weight_between_items_raises_and_closes():
    program = ts.script(Counter())
    next(items := program(torch.ones(2), 3))
    program.layer.weight = nn.Parameter(torch.eye(2))
    with pytest.raises(RuntimeError, match="was replaced while this generator was open"):
        next(items)
    assert not program.is_open


def leaks_its_mode(x):
    with torch.no_grad():
        yield torch.is_grad_enabled()
    yield torch.is_grad_enabled()


@torch.no_grad()
def keeps_its_mode(x):
    while True:
        yield torch.is_grad_enabled()


@pytest.mark.parametrize("function", [leaks_its_mode, keeps_its_mode])
@pytest.mark.parametrize("count", [1, 2])
def test_modes_around_a_yield(function, count):
    def use(function):
        with contextlib.closing(function(torch.ones(1))) as items:
            seen = [(inside, torch.is_grad_enabled()) for inside in itertools.islice(items, count)]
        return seen, torch.is_grad_enabled()

    agrees(lambda: function, use)


def talks(log: list[int], start: int) -> Generator[int, int | None, None]:
    while True:
        try:
            given = yield start + len(log)
            log.append(-1 if given is None else given)
        except KeyError:
            log.append(0)
        except GeneratorExit:
            log.append(99)
            if start:
                raise


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize(
    "step",
    [
        lambda items, log: items.send(7),
        lambda items, log: items.throw(KeyError()),
        lambda items, log: items.throw(ValueError()),
        lambda items, log: items.close(),
        lambda items, log: (log.append(5), next(items)),
    ],
)
@pytest.mark.parametrize("begins", [True, False])
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_send_throw_close_and_a_shared_list(start, step, begins):
    def use(function):
        items = function(log := [], start)
        return begins and next(items), observe(lambda _: step(items, log), None), list(log)

    agrees(lambda: talks, use)


def test_sending_what_the_annotation_does_not_admit_raises():
    next(items := ts.script(leaks_its_mode)(torch.ones(1)))
    with pytest.raises(TypeError, match="what is sent"):
        items.send(1)
    assert torch.is_grad_enabled()


def words(text: str, lazily: bool):
    pieces = (word.upper() for word in text.split())
    return pieces if lazily else list(pieces)


def mixed(x):
    yield "text"
    yield from [1, 2.5]
    yield {"shape": list(x.shape)}
    raise ValueError


def test_other_generators():
    agrees(lambda: words, lambda function: (list(function("a b", True)), function("c", False)))
    agrees(lambda: mixed, lambda function: list(itertools.islice(function(torch.ones(3)), 4)))
    agrees(lambda: mixed, lambda function: list(function(torch.ones(3))))


@pytest.mark.parametrize("taken", [0, 1, 2])
def test_a_dropped_generator_lets_go_of_everything(taken):
    def holds(x):
        ring = [x, x + 1]
        for _ in range(len(x)):
            ring.append(ring)
            yield len(ring)

    program, x = ts.script(holds), torch.ones(5)
    items, memory = program(x), StorageWeakRef(x.untyped_storage())
    assert list(itertools.islice(items, taken)) == [3, 4][:taken]
    gc.disable()
    try:
        del items, x
        assert memory.expired()
    finally:
        gc.enable()


def test_a_loaded_generator_cannot_be_called_from_compiled_code():
    loaded = reloaded(ts.script(mixed))
    with pytest.raises(ts.CompileError, match="gives a generator"):
        ts.script(lambda x: next(loaded(x)))
