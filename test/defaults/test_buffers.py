"""An `nn.Buffer` that compiled code makes."""

import copy

import pytest
import torch
from assembly import reloaded
from torch import nn

import torchscribe as ts

X = torch.arange(4.0)


class Growing(nn.Module):
    def __init__(self, persistent, later=None):
        super().__init__()
        self.later = persistent if later is None else later
        self.table = nn.Buffer(torch.arange(2.0), persistent=persistent)
        self.calls = nn.Buffer(torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        if len(x) > len(self.table):
            self.table = nn.Buffer(torch.arange(len(x)) * self.calls, persistent=self.later)
        self.last = x + self.table[: len(x)]
        return self.last


@pytest.mark.parametrize("finish", [lambda program: program, ts.freeze, reloaded], ids=["plain", "frozen", "loaded"])
@pytest.mark.parametrize("persistent", [False, True])
def test_a_table_grows(persistent, finish):
    eager = Growing(persistent).eval()
    program = finish(ts.script(copy.deepcopy(eager)))
    for length in (2, 3, 1, 4):
        assert torch.equal(program(X[:length]), eager(X[:length]))
        torch.testing.assert_close(program.state_dict(), eager.state_dict())
        torch.testing.assert_close(dict(program.named_buffers()), dict(eager.named_buffers()))
    assert isinstance(program.table, nn.Buffer) and program.table.persistent is persistent


@pytest.mark.parametrize("persistent", [False, True])
def test_a_buffer_cannot_change_whether_it_is_saved(persistent):
    with pytest.raises(ts.CompileError, match=r"self\.table = nn\.Buffer"):
        ts.script(Growing(persistent, later=not persistent))


def test_a_buffer_that_starts_as_none_may_stay_unsaved():
    class Masking(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mask", None)

        def forward(self, x):
            if self.mask is None:
                self.register_buffer("mask", x > 1, persistent=False)
            return x * self.mask

    program, eager = ts.script(Masking()), Masking()
    for x in (X, X + 1):
        assert program.state_dict() == eager.state_dict() == {}
        assert torch.equal(program(x), eager(x))


def test_a_new_buffer_is_saved_on_every_path_or_on_none():
    class Wavering(nn.Module):
        def forward(self, x, persistent: bool):
            self.register_buffer("last", x + 1, persistent)

    with pytest.raises(ts.CompileError, match="whether the buffer `last` is persistent"):
        ts.script(Wavering())


@pytest.mark.parametrize("persistent", [False, True])
def test_a_buffer_is_registered_under_a_new_name(persistent):
    class Lazy(nn.Module):
        def forward(self, x):
            if not hasattr(self, "first"):
                self.first = nn.Buffer(x * 2, persistent=persistent)
            self.first = self.first + 1
            return x - self.first

    program, eager = ts.script(Lazy()), Lazy()
    for x in (X, X + 1):
        assert torch.equal(program(x), eager(x))
        torch.testing.assert_close(program.state_dict(), eager.state_dict())
        torch.testing.assert_close(dict(program.named_buffers()), dict(eager.named_buffers()))


@pytest.mark.parametrize("tracks", [False, True])
@pytest.mark.parametrize("persistent", [False, True])
def test_a_buffer_shares_its_data_and_shows_its_flags(persistent, tracks):
    def make(x):
        buffer = nn.Buffer(x, persistent=persistent)
        return buffer, (isinstance(buffer, nn.Buffer), isinstance(buffer + 1, nn.Buffer), buffer.persistent)

    x = X.clone().requires_grad_(tracks)
    buffer, answers = ts.script(make)(x)
    assert answers == (True, False, persistent)
    assert isinstance(buffer, nn.Buffer) and buffer.persistent is persistent and not isinstance(x, nn.Buffer)
    assert buffer.data_ptr() == x.data_ptr() and buffer.is_leaf and buffer.requires_grad == tracks
    assert ts.script(lambda: nn.Buffer())().shape == (0,)


def by_a_branch(self, x):
    self.kept = nn.Buffer(x) if x.sum() > 0 else x + 1


def by_a_cast(self, x):
    self.kept = nn.Buffer(x).float()


def by_a_list(self, x):
    self.kept = [nn.Buffer(row) for row in x][0]


def by_a_later_turn(self, x):
    held = x + 1
    for _ in range(len(x)):
        self.kept = held
        held = nn.Buffer(x) if self.kept.sum() > 0 else held


def by_its_flag(self, x):
    return getattr(nn.Buffer(x).flatten(), "persistent", None)


@pytest.mark.parametrize("forward", [by_a_branch, by_a_cast, by_a_list, by_a_later_turn, by_its_flag])
def test_a_buffer_that_is_lost_sight_of_is_not_taken_for_plain(forward):
    with pytest.raises(ts.CompileError, match="cannot tell whether this tensor is one"):
        ts.script(type("Losing", (nn.Module,), {"forward": forward})())


def test_whether_an_argument_is_a_buffer_is_not_guessed():
    with pytest.raises(ts.CompileError, match="is a Buffer"):
        ts.script(lambda x: isinstance(x, nn.Buffer))


class Keeping(nn.Module):
    def __init__(self):
        super().__init__()
        self.last = torch.zeros(4)
        self.saved = nn.Buffer(torch.zeros(4))
        self.other = nn.Buffer(torch.ones(4))


def as_an_attribute(self, x):
    self.last = x


def as_a_buffer(self, x):
    self.saved = x.contiguous()


def on_one_path(self, x):
    self.last = x if x.sum() > 0 else None


def on_a_later_turn(self, x):
    held = x + 1
    for _ in range(len(x)):
        self.last, held = held, x


@pytest.mark.parametrize("finish", [lambda program: program, ts.freeze, reloaded], ids=["plain", "frozen", "loaded"])
@pytest.mark.parametrize("forward", [as_an_attribute, as_a_buffer, on_one_path, on_a_later_turn])
def test_an_argument_that_eager_would_register_raises(forward, finish):
    cls = type("Keeper", (Keeping,), {"forward": forward})
    program, eager = finish(ts.script(cls().eval())), cls()
    program(X), eager(X)
    torch.testing.assert_close(program.state_dict(), eager.state_dict())
    for member in (nn.Parameter(X), nn.Buffer(X, persistent=False)):
        with pytest.raises(RuntimeError, match="cannot register"):
            program(member)


def test_buffers_of_one_persistence_may_change_places():
    class Swapping(Keeping):
        def forward(self, x):
            self.saved, self.other = self.other, self.saved
            self.other += x
            self.saved = x

    program, eager = ts.script(Swapping()), Swapping()
    for _ in range(3):
        program(nn.Buffer(X.clone())), eager(nn.Buffer(X.clone()))
        torch.testing.assert_close(program.state_dict(), eager.state_dict())


def test_a_rebound_buffer_is_not_kept_as_an_attribute():
    class Shifting(Keeping):
        def forward(self, x):
            self.earlier, self.saved = self.saved, x + 1

    with pytest.raises(RuntimeError, match="`earlier` is given"):
        ts.script(Shifting())(X)
