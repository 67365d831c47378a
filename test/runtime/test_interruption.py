"""Ctrl-C stops a compiled loop. Each loop here would run for a minute or more."""

import contextlib
import signal
import threading

import pytest
import torch
from torch import nn

import torchscribe as ts


@contextlib.contextmanager
def after_some_work(handler):
    """The timer counts this process's own time, so a busy machine cannot make it fire before the call."""
    before = (
        signal.signal(signal.SIGVTALRM, lambda *_: handler()),
        signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before[0])
        signal.signal(signal.SIGINT, before[1])


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)


def modes():
    autocast = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu"), torch.autocast_increment_nesting()
    torch.autocast_decrement_nesting()
    attention = torch.backends.cuda.flash_sdp_enabled()
    return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), autocast, attention


def numbers(size: int):
    total = 0
    for _ in range(3):
        for turn in range(size * 30_000):
            total = (total + turn) % 1009
    return total


def collatz(size: int):
    value, turns = 27, size * 30_000
    while turns != 0:
        value, turns = value // 2 if value % 2 == 0 else 3 * value + 1, turns - 1
    return value


def stalling(size: int):
    """It tests a counter, which only some turns raise."""
    count = turn = 0
    while count < 2:
        turn += 1
        if turn % (size * 30_000) == 0:
            count += 1
    return turn


def strings(size: int):
    text = ""
    for turn in range(size * 1000):
        text = (text + str(turn))[-5:]
    return text


def tensors(size: int):
    x = torch.ones(3)
    for _ in range(size * 300):
        try:
            x = x.cos()
        except Exception:
            pass
    return x


def branches(depth: int) -> int:
    return 1 if depth == 0 else branches(depth - 1) + branches(depth - 1)


def recursion(size: int):
    return branches(min(size, 30))


def in_other_modes(loop):
    def run(size: int):
        with torch.set_grad_enabled(not torch.is_grad_enabled()), torch.autocast("cpu", torch.half):
            with torch.inference_mode(), nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
                return loop(size)

    return run


@pytest.mark.parametrize("loop", [numbers, collatz, stalling, strings, tensors, recursion])
def test_ctrl_c_stops_a_loop_and_restores_the_modes(loop):
    program = ts.script(in_other_modes(loop))
    for grad in (True, False):
        with torch.set_grad_enabled(grad):
            before = modes()
            assert str(program(2)) == str(in_other_modes(loop)(2))
            with after_some_work(press_ctrl_c), pytest.raises(KeyboardInterrupt) as caught:
                program(1_000_000)
            assert modes() == before
    traceback = str(getattr(caught.value, "__notes__", None) or caught.value.__cause__)
    assert f"in {loop.__name__}" in traceback


class Grid(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = [[0, 0]]

    def forward(self, turns: int):
        row = self.rows[0]
        for _ in range(2):
            row = self.rows[0]
            for turn in range(turns):
                row[0] = (row[0] + turn) % 1009
                if len(self.rows) > 1:
                    break
        return row

    @ts.export
    def replace(self):
        self.rows[0] = [0, 7]
        self.rows.append([0])


def test_a_handler_that_returns_lets_the_call_go_on_and_may_use_the_program():
    program = ts.script(Grid())
    program(30_000)
    with after_some_work(program.replace):
        assert program(10**10) == [0, 7]


def test_a_handler_s_own_exception_arrives():
    def time_out():
        raise TimeoutError("too slow")

    program = ts.script(strings)
    with after_some_work(time_out), pytest.raises(TimeoutError, match="too slow"):
        program(1_000_000)


class Guarded(nn.Module):
    def __init__(self):
        super().__init__()
        self.log = [0]

    def forward(self, flag):
        self.log.append(1)
        flag.add_(1)
        while flag.item() == 1:
            pass


def test_ctrl_c_stops_the_wait_for_another_thread_s_call():
    program, flag = ts.script(Guarded()), torch.zeros(())
    worker, rescue = threading.Thread(target=program, args=(flag,)), threading.Timer(60, flag.add_, (1,))
    worker.start()
    rescue.start()
    while not flag.item():
        worker.join(0.01)
    try:
        with after_some_work(press_ctrl_c), pytest.raises(KeyboardInterrupt):
            program(torch.ones(()))
        assert worker.is_alive()
    finally:
        rescue.cancel()
        flag.add_(1)
        worker.join()
