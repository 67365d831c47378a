"""What an archive holds besides operators, and what can be done with its conversion."""

import enum
import io
import subprocess
import threading
from pathlib import Path
from typing import Any, Final, NamedTuple

import pytest
import torch
from archives import check, convert, files_of, scripted, zipped
from assembly import reloaded
from converting import saved
from harness import Call
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

import torchscribe as ts


def vectors():
    return [(torch.randn(4),), (torch.randn(3, 4),)]


class Colour(enum.Enum):
    RED = "r"
    GREEN = "g"


class Span(NamedTuple):
    low: Tensor
    width: float = 1.0


class Counter:
    def __init__(self, start: int):
        self.value = start

    @property
    def twice(self) -> int:
        return self.value * 2

    @staticmethod
    def step() -> int:
        return 3

    def __enter__(self) -> int:
        self.value += 1
        return self.value

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self.value += 10


class Stateful(nn.Module):
    history: list[Tensor]
    seen: dict[str, int]
    last: Tensor | None
    limit: Final[int] = 3

    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(4, 4), nn.BatchNorm1d(4)
        self.register_buffer("total", torch.zeros(4))
        self.history, self.seen, self.last = [], {}, None
        self.calls, self.scale, self.labels, self.counter = 0, 2.0, ["café", "b"], Counter(5)

    def forward(self, x: Tensor):
        self.calls += 1
        self.total += x.detach().view(-1, 4).sum(0)
        self.history.append(x.detach() + 1)
        if len(self.history) > self.limit:
            self.history.pop(0)
        label = self.labels[x.dim() - 1]
        self.seen[label] = self.seen.get(label, 0) + 1
        last, self.last = self.last, x.detach()
        with self.counter as entered:
            y = self.linear(x).tanh() * self.scale + entered
        return self.norm(y) if y.dim() > 1 else y, last, self.history, self.seen, self.counter.twice + Counter.step()

    @torch.jit.export
    def reset(self) -> int:
        calls, self.calls = self.calls, 0
        self.history.clear()
        self.counter = Counter(calls)
        return calls

    @torch.jit.unused
    def python_only(self) -> int:
        return id(self)

    @torch.jit.export
    def uses_python(self) -> int:
        return self.python_only()


def test_state_carries_from_call_to_call():
    check(scripted(Stateful()), vectors)


def test_methods_share_state_that_was_saved_midway():
    original = torch.jit.script(Stateful())
    original(torch.ones(4))
    converted, x = reloaded(convert(saved(original))), torch.randn(4)
    assert converted.calls == 1 and converted.seen == {"café": 1}
    assert converted.reset() == original.reset() == 1
    ours, theirs = converted(x), original(x)
    assert len(ours[2]) == 1 and ours[4] == theirs[4]
    with pytest.raises(RuntimeError, match="annotated to be ignored"):
        converted.uses_python()


def test_settings_can_be_assigned_and_other_data_read():
    archive = scripted(Stateful().eval())
    converted, reference = reloaded(convert(archive)), torch.jit.load(io.BytesIO(archive))
    assert (converted.scale, converted.limit, converted.labels, converted.norm.eps) == (2.0, 3, ["café", "b"], 1e-5)
    converted.scale = reference.scale = 5
    torch.testing.assert_close(converted(torch.ones(4))[0], reference(torch.ones(4))[0])
    for name in ("limit", "labels"):
        with pytest.raises(AttributeError, match="baked"):
            setattr(converted, name, None)


def test_data_that_can_only_be_read_does_not_make_calls_take_turns(monkeypatch):
    class Waits(nn.Module):
        def __init__(self):
            super().__init__()
            self.sizes = [1, 2]

        def forward(self, x: Tensor):
            print(self.sizes[0])
            return x

    converted, both = convert(scripted(Waits())), threading.Barrier(2, timeout=60)
    monkeypatch.setattr("sys.stdout", type("Meeting", (), {"write": lambda *_: both.wait(), "flush": print})())
    other = threading.Thread(target=converted, args=(torch.ones(1),))
    other.start()
    converted(torch.ones(1))
    other.join()
    assert not both.broken


def test_a_vocabulary_is_not_built_on_each_call():
    class Lookup(nn.Module):
        def __init__(self):
            super().__init__()
            self.ids = {f"word{index}": index for index in range(5000)}

        def forward(self, text: str):
            return torch.tensor([self.ids[word] if word in self.ids else -1 for word in text.split(" ")])

    archive = scripted(Lookup())
    check(archive, lambda: [("word7 other word4999",)], grad=False)
    assert len(convert(archive).graph.splitlines()) < 200


def test_archive_that_only_holds_tensors():
    holder = nn.Module()
    holder.table = nn.Parameter(torch.randn(2))
    assert torch.equal(reloaded(convert(scripted(holder))).table, holder.table)


class Arguments(nn.Module):
    colour: Colour
    span: Span

    def __init__(self):
        super().__init__()
        self.colour, self.span = Colour.GREEN, Span(torch.ones(2), 0.5)

    def forward(
        self,
        span: Span,
        sizes: list[int],
        weights: dict[str, list[float]] | None = None,
        either: float | int | Tensor | str = 1,
        colour: Colour = Colour.RED,
        device: torch.device = torch.device("cpu"),  # noqa: B008
        bias: Tensor = torch.ones(2),  # noqa: B008
        floor: float = float("-inf"),
    ):
        sizes.append(1)
        kind = "float" if isinstance(either, float) else "int" if isinstance(either, int) else "other"
        low = span.low.to(device).clamp(min=floor) + bias + self.span.low
        return Span(low, span.width + self.span.width), sizes, weights, kind, colour == self.colour, colour.value

    @torch.jit.export
    def anything(self, value: Any, counter: Counter):
        if torch.jit.isinstance(value, list[int]):
            return len(value) + counter.value
        return counter.twice if isinstance(value, Tensor) else -1


def test_arguments_are_converted_and_copied():
    def calls():
        span = Span(torch.randn(2), 2)
        return [
            (span, [2]),
            ((torch.randn(2), 1.5), torch.Size([2, 3]), {"a": [1, 2.5]}, 1.0, Colour.GREEN, "cpu"),
            Call(span, (), either="text", floor=0, bias=torch.zeros(1)),
            Call(span, [], either=torch.ones(1)),
            (span, [1.5]),
            (span,),
        ]

    archive = scripted(Arguments())
    check(archive, calls)
    check(archive, lambda: [(value, Counter(2)) for value in ([1, 2], torch.ones(1), "a", [0.5])], method="anything")
    with pytest.raises(TypeError, match=r"argument 'sizes' must be List\[int\]"):
        convert(archive)(Span(torch.ones(2)), ["a"])


@torch.jit.interface
class Layer(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        pass


def doubled(x: Tensor) -> Tensor:
    return x * 2


def before(module, inputs: tuple[Tensor]) -> tuple[Tensor]:
    return (inputs[0] + 1,)


def after(module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output - inputs[0]


class Structure(nn.Module):
    swappable: Layer

    def __init__(self):
        super().__init__()
        self.swappable = nn.Tanh()
        self.layers = nn.ModuleList([nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4)])
        self.named = nn.ModuleDict({"lambda": nn.Sigmoid(), "a-b": self.layers[0]})
        self.layers[2].weight = self.layers[0].weight
        self.extra = nn.ParameterList([nn.Parameter(torch.randn(4))])
        self.hooked = nn.Linear(4, 4)
        for module in (self, self.hooked):
            module.register_forward_pre_hook(before)
            module.register_forward_hook(after)

    def forward(self, x: Tensor) -> Tensor:
        futures = [torch.jit.fork(doubled, x + index) for index in range(x.dim())]
        chosen: Layer = self.layers[x.dim()]
        for layer in self.named.values():
            x = layer(x)
        for future in futures:
            x = x + torch.jit.wait(future)
        with torch.no_grad():
            fixed = self.hooked(x)
        with torch.autograd.profiler.record_function("tail"):
            return self.swappable.forward(chosen.forward(x)) + fixed


def test_interfaces_hooks_forks_and_modes():
    check(scripted(Structure()), vectors)


def test_ties_views_and_kinds_of_tensor():
    class Holder(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = self.second = nn.Parameter(torch.randn(4))
            self.register_buffer("whole", torch.arange(12.0).view(3, 4))
            self.register_buffer("column", self.whole[1:, 2])
            self.conjugate, self.empty = torch.tensor([1 + 2j]).conj(), torch.empty(0, 3, dtype=torch.bfloat16)
            self.sparse, self.flags = torch.eye(4).to_sparse(), torch.tensor([True, False])

        def forward(self, x: Tensor):
            self.whole.add_(1)
            return x * self.first + self.second, self.column + 0, self.conjugate + 0, self.empty, self.sparse.to_dense()

    archive = scripted(Holder())
    check(archive, vectors)
    converted = convert(archive)
    assert converted.first is converted.second and isinstance(converted.first, nn.Parameter)


class Restores(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.sizes, self.counter = torch.randn(4), [2, 2], Counter(1)

    @torch.jit.export
    def __getstate__(self):
        return self.weight, len(self.sizes), self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[Tensor, int, bool]):
        self.weight, self.training = state[0], state[2]
        self.sizes = [size + 1 for size in range(state[1])]
        self.counter = Counter(state[1] + 5)

    def forward(self, x: Tensor):
        return x * self.weight + self.counter.twice, self.sizes


def test_setstate_that_only_unpacks():
    check(scripted(Restores()), vectors)


def test_setstate_that_computes_with_tensors_is_refused():
    class Computes(Restores):
        @torch.jit.export
        def __setstate__(self, state: tuple[Tensor, int, bool]):
            self.weight = state[0].exp()
            self.sizes, self.counter, self.training = [1], Counter(0), state[2]

    with pytest.raises(ts.ArchiveError, match=r"(?s)Computes.__setstate__.*state\[0\].exp\(\)"):
        convert(scripted(Computes()))


def test_early_exits_and_gradients():
    def search(x: Tensor, limit: int) -> tuple[Tensor, int]:
        x = x.detach().requires_grad_()
        for step in range(limit):
            if step == 1:
                continue
            (gradient,) = torch.autograd.grad([(x**2).sum()], [x])
            if step == 20:
                break
            assert gradient is not None
            if bool(gradient.abs().max() < 1):
                return gradient, step
            x = (x - 0.25 * gradient).detach().requires_grad_()
        assert limit > 0, "no steps"
        return x, -1

    check(scripted(search), lambda: [(torch.randn(3) * 4, limit) for limit in (0, 2, 30)], grad=False)


def test_returns_from_inside_nested_loops():
    def find(rows: list[Tensor], limit: float) -> tuple[list[Tensor], Counter]:
        for row in rows:
            while bool(row.sum() < limit):
                row = row.abs() * 2 + 0.1
                if bool(row.max() > 3):
                    return [row], Counter(len(rows))
        return rows, Counter(0)

    def use(rows: list[Tensor], limit: float):
        found, counter = find(rows, limit)
        return torch.cat(found) + counter.twice

    check(scripted(use), lambda: [([torch.randn(3), torch.randn(2)], limit) for limit in (-9.0, 1.0, 50.0)])


def test_autocast_region():
    def product(x: Tensor):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            low = torch.mm(x, x)
        return low, torch.mm(x, x)

    x = torch.randn(4, 4)
    torch.testing.assert_close(convert(scripted(product))(x), product(x))


def test_errors_have_the_scripted_class_and_line():
    def checked(x: Tensor):
        if x.dim() != 1:
            raise ValueError(f"wanted a vector, not {x.dim()} dimensions")
        assert len(x) > 1, "too short"
        return x

    archive = scripted(checked)
    with pytest.raises(AssertionError, match="too short"):
        convert(archive)(torch.ones(1))
    stripped = zipped({name: data for name, data in files_of(archive).items() if not name.endswith("debug_pkl")})
    for source, quoted in ((archive, 'raise ValueError(f"wanted'), (stripped, "ops.prim.RaiseException(")):
        with pytest.raises(ValueError, match="not 2 dimensions") as caught:
            reloaded(convert(source))(torch.ones(2, 2))
        assert quoted in caught.value.__notes__[0]


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.2))
        self.head = nn.Linear(8, 2)

    def forward(self, x: Tensor):
        y = self.features(x)
        return {"logits": self.head(y.view(y.size(0), y.size(1), -1).mean(2))}


def pictures():
    return [(torch.randn(2, 3, 8, 8),), (torch.randn(3, 3, 6, 9),)]


MAKERS = {
    "scripted": torch.jit.script,
    "traced": lambda model: torch.jit.trace(model, pictures()[0], strict=False),
    "frozen": lambda model: torch.jit.freeze(torch.jit.script(model)),
}


def run_natively(folder, inputs):
    save_file(inputs, folder / "in")
    runner = Path(ts.__file__).parent / "bin/torchscribe-run"
    subprocess.run([runner, "model.scribe", "--inputs", "in", "--outputs", "out"], cwd=folder, check=True)
    return load_file(folder / "out")


@pytest.mark.parametrize("how", MAKERS)
def test_conversion_freezes_and_runs_natively(how, tmp_path):
    model, (x,) = Small().eval(), pictures()[1]
    archive = saved(MAKERS[how](model))
    check(archive, pictures)
    frozen = ts.freeze(convert(archive))
    with torch.no_grad():
        graph = frozen.graph_for(x)
    assert "ts::fused" in graph and "py::list" not in graph and "scalar_tensor" not in graph
    ts.save(frozen, tmp_path / "model.scribe")
    torch.testing.assert_close(run_natively(tmp_path, {"x": x})["output.logits"], model(x)["logits"])


def test_containers_and_numbers_reach_a_conversion_natively(tmp_path):
    class Mix(nn.Module):
        def forward(
            self,
            parts: list[Tensor],
            pair: tuple[Tensor, float],
            table: dict[str, Tensor],
            count: int,
            mask: Tensor | None = None,
        ):
            return torch.cat(parts) * pair[0] + pair[1] + table["a"] * count, mask is None

    ts.save(convert(scripted(Mix())), tmp_path / "model.scribe")
    inputs = {"parts.0": [1.0], "parts.1": [2.0], "pair.0": [3.0], "pair.1": 0.5, "table.a": [10.0], "count": 2}
    outputs = run_natively(tmp_path, {name: torch.tensor(value) for name, value in inputs.items()})
    assert outputs["output.0"].tolist() == [23.5, 26.5] and outputs["output.1"]


def test_training_gives_the_same_weights():
    archive = scripted(Small().eval())
    modules = convert(archive), torch.jit.load(io.BytesIO(archive))
    for module in modules:
        torch.manual_seed(0)
        optimizer = torch.optim.SGD(module.train().parameters(), lr=0.1)
        for (x,) in pictures():
            optimizer.zero_grad()
            module(x)["logits"].square().sum().backward()
            optimizer.step()
    torch.testing.assert_close(*(dict(module.state_dict()) for module in modules))


def test_extra_files_and_paths(tmp_path):
    path = tmp_path / "old.pt"
    torch.jit.save(torch.jit.script(doubled), str(path), _extra_files={"a.json": "{}", "b/c": b"\xff"})
    one, every, again = {"a.json": ""}, {}, {}
    ts.from_torchscript(str(path), extra_files=one)
    converted = ts.from_torchscript(path, "cpu", every)
    ts.save(ts.freeze(converted), tmp_path / "new.scribe")
    ts.load(tmp_path / "new.scribe", extra_files=again)
    assert one == {"a.json": b"{}"} and every == again == {"a.json": b"{}", "b/c": b"\xff"}
    with pytest.raises(ts.ArchiveError, match="no extra file 'absent'"):
        ts.from_torchscript(path, extra_files={"absent": ""})


def test_map_location():
    files = files_of(scripted(nn.Linear(4, 2)))
    on_gpu = zipped(files | {"data.pkl": files["data.pkl"].replace(b"\x03\0\0\0cpu", b"\x07\0\0\0cuda:99")})
    with pytest.raises(ts.ArchiveError, match="cuda:99.*map_location"):
        convert(on_gpu)
    assert convert(on_gpu, map_location="cpu")(torch.ones(4)).shape == (2,)


def test_the_modes_of_the_caller_leave_no_mark():
    archive = scripted(nn.Linear(4, 2))
    with torch.inference_mode():
        converted = convert(archive)
    assert converted(torch.ones(4)).requires_grad and not converted.weight.is_inference()
