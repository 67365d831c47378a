"""A bug in the compiler is never taken for a refusal, which would make it try another way."""

import pytest
import torch
from torch import nn

import torchscribe as ts
from torchscribe.frontend.aten import dispatcher
from torchscribe.frontend.driver import settling


@pytest.fixture
def planted(monkeypatch):
    """Compiling a call of `erfinv` crashes."""
    emit = dispatcher.emit
    monkeypatch.setattr(
        dispatcher, "emit", lambda ev, schema, values: ev.missing if "erfinv" in schema.op else emit(ev, schema, values)
    )


def plainly(x):
    return x.erfinv()


def in_a_branch(x):
    return x.erfinv() if x.sum() > 0 else x


def in_a_try(x):
    try:
        return x.erfinv()
    except (AttributeError, Exception):
        return x


def for_another_device(x):
    return x.erfinv() if x.device.type == "cuda" else x


def in_a_message(x):
    assert x.dim() == 1, f"cannot take {x.erfinv()}"
    return x


def in_a_loop(x, n: int):
    while n > 0:
        x, n = x.erfinv(), n - 1
    return x


class InAnUnusedMethod(nn.Module):
    @ts.unused
    def rarely(self, x):
        return x.erfinv()

    def forward(self, x):
        return self.rarely(x) if x.sum() > 0 else x


class InTheOtherMode(nn.Module):
    def forward(self, x):
        return x if self.training else x.erfinv()


class InItsOwnTrain(nn.Identity):
    def train(self, mode=True):
        torch.ones(1).erfinv()
        return super().train(mode)


FUNCTIONS = [plainly, in_a_branch, in_a_try, for_another_device, in_a_message, in_a_loop]
TARGETS = [*FUNCTIONS, InAnUnusedMethod, InTheOtherMode, InItsOwnTrain]


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.__name__)
def test_crash_quotes_the_line_and_asks_for_a_report(target, planted):
    with pytest.raises(ts.InternalError, match=r"(?s)AttributeError.*\| .*\.erfinv\(\).*report it") as caught:
        ts.script(target() if isinstance(target, type) else target)
    assert isinstance(caught.value.__cause__, AttributeError)
    assert not isinstance(caught.value, ts.CompileError)


def test_crash_after_the_last_line_quotes_the_definition(monkeypatch):
    monkeypatch.setattr(settling, "lasting_writes", None)
    with pytest.raises(ts.InternalError, match=r"def plainly\(x\)"):
        ts.script(plainly)


def test_error_of_an_imported_module_is_the_programs_own(tmp_path, monkeypatch):
    (tmp_path / "needs_a_driver.py").write_text("raise OSError('no driver')")
    monkeypatch.syspath_prepend(tmp_path)

    def optional(x):
        try:
            import needs_a_driver
        except OSError:
            return -x
        return needs_a_driver.run(x)

    assert ts.script(optional)(torch.ones(1)) == -1
