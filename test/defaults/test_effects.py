"""Warnings, logging, locks, clean-up and the causes of errors are as in eager."""

import logging
import threading
import warnings

import pytest
import torch
from assembly import reloaded
from processes import run, runner
from safetensors.torch import save_file
from torch import nn

import torchscribe as ts

X = torch.arange(4.0)
LOGGER = logging.getLogger("defaults.effects")
every_form = pytest.mark.parametrize("form", [lambda program: program, reloaded], ids=["scripted", "loaded"])


def warning(x):
    if x.sum() > 0:
        warnings.warn(f"sum is {x.sum().item()}", RuntimeWarning, stacklevel=1)
    return x


def silenced(x):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warning(x)
    return warning(x * 2)


def from_an_operator(x):
    return x[:1].var()


def caught_as_an_error(x):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            warning(x)
        except RuntimeWarning:
            warnings.simplefilter("always")
            warnings.warn("it was raised", stacklevel=1)
    return x


def warnings_of(function, *arguments):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        function(*arguments)
    return [(one.category, str(one.message).split(" (Triggered")[0], one.lineno) for one in seen]


@every_form
@pytest.mark.parametrize("function", [warning, silenced, from_an_operator, caught_as_an_error])
def test_warnings(function, form):
    program = form(ts.script(function))
    assert warnings_of(function, X)
    for x in (X, -X, X):
        assert warnings_of(program, x) == warnings_of(function, x)


def test_filter_of_the_caller_makes_an_error():
    with warnings.catch_warnings(), pytest.raises(RuntimeWarning, match="sum is 6"):
        warnings.simplefilter("error")
        ts.script(warning)(X)


HAS_WARNED = False


def warning_once(x):
    global HAS_WARNED
    if not HAS_WARNED:
        warnings.warn("first call", stacklevel=1)
        HAS_WARNED = True
    return x


def test_warning_that_is_given_once():
    program = ts.script(warning_once)
    assert [len(warnings_of(program, X)) for _ in range(3)] == [1, 0, 0]


def logged(x):
    LOGGER.debug("size %d", x.size(0))
    if LOGGER.isEnabledFor(logging.INFO):
        LOGGER.info(f"mean {x.mean().item():.1f}")
    try:
        return x[int(x.sum())]
    except IndexError:
        LOGGER.exception("no item %s", int(x.sum()))
    return x


@every_form
@pytest.mark.parametrize("level", [logging.DEBUG, logging.INFO, logging.CRITICAL])
def test_logging(form, level, caplog):
    def records_of(function):
        caplog.clear()
        with caplog.at_level(level, LOGGER.name):
            function(X)
        return [(r.name, r.levelno, r.getMessage(), r.lineno, r.exc_info and r.exc_info[0]) for r in caplog.records]

    assert records_of(form(ts.script(logged))) == records_of(logged)


def both(x):
    return logged(warning(warning(x)))


def test_native_code_writes_messages_to_stderr(tmp_path):
    ts.save(ts.script(both), tmp_path / "model.scribe")
    save_file({"x": X}, tmp_path / "in")
    errors = runner(tmp_path, "model.scribe", "--inputs", "in", "--outputs", "out").stderr.decode()
    assert errors.count("RuntimeWarning: sum is 6.0") == 1 and "no item 6" in errors and "mean 1.5" not in errors


class Meter(nn.Module):
    def __init__(self, lock):
        super().__init__()
        self.lock, self.total = lock, torch.zeros(64)

    def forward(self, x):
        with self.lock:
            self.total = self.total + x.sin().sign().view(64)
        return x


@every_form
@pytest.mark.parametrize("kind", [threading.Lock, threading.RLock])
def test_lock_excludes_and_is_released_by_an_error(kind, form):
    program, x = form(ts.script(Meter(kind()))), torch.ones(64)
    with pytest.raises(RuntimeError):
        program(X)
    threads = [threading.Thread(target=lambda: [program(x) for _ in range(3000)]) for _ in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert program.total[0] == 12_000


def test_lock_is_the_one_that_python_holds():
    model = Meter(threading.Lock())
    program = ts.script(model)
    call = threading.Thread(target=program, args=(torch.ones(64),))
    with model.lock:
        call.start()
        call.join(0.3)
        assert call.is_alive() and program.total[0] == 0
    call.join()
    assert program.total[0] == 1


def test_waiting_for_an_event_is_refused():
    ready = threading.Event()
    with pytest.raises(ts.CompileError, match=r"ready\.is_set\(\)"):
        ts.script(lambda x: x + ready.is_set())


def chained(x, how: int):
    try:
        return x[int(x.sum())]
    except IndexError as error:
        if how == 0:
            raise ValueError("explicit") from error
        if how == 1:
            raise ValueError("hidden") from None
        if how == 2:
            return x.view(3)
        raise ValueError("implicit")  # noqa: B904


@every_form
@pytest.mark.parametrize("how", range(4))
def test_errors_keep_their_chain(form, how):
    def chain(function):
        with pytest.raises((ValueError, RuntimeError)) as caught:
            function(X, how)
        error = caught.value
        return type(error), type(error.__cause__), type(error.__context__), error.__suppress_context__

    assert chain(form(ts.script(chained))) == chain(chained)


@pytest.mark.parametrize(
    "check",
    [lambda x: x.view(3), lambda x: x[7], lambda x: x + torch.ones(3), lambda x: int(x), lambda x: x.size(2)],
)
@pytest.mark.parametrize("form", [lambda program: program, ts.freeze], ids=["scripted", "frozen"])
def test_statement_that_is_there_for_its_check_raises(check, form):
    def checked(x):
        check(x)
        return x + 1

    with pytest.raises(Exception) as expected:
        checked(X)
    with pytest.raises(expected.type):
        form(ts.script(checked))(X)


def test_handler_gets_the_first_of_two_errors():
    def two_faults(x, n: int):
        try:
            return (x * 2)[7] + 1 // n
        except IndexError:
            return x
        except ZeroDivisionError:
            return -x

    assert torch.equal(ts.script(two_faults)(X, 0), X)


@pytest.mark.parametrize("work", ["n = (n * 5 + 1) % 1009", "x = x.sin()"], ids=["machine_code", "tensors"])
def test_ctrl_c_can_be_caught(tmp_path, work):
    code = f"""
        def spin(x, n: int, log: list[str]):
            try:
                while n >= 0:
                    {work}
            except KeyboardInterrupt:
                log.append("caught")
            finally:
                log.append("finally")
            return x, n
        program, log = ts.script(spin), []
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 1)
        program(torch.ones(3), 1, log)
        print(log)
    """
    assert run(tmp_path, code) == "['caught', 'finally']\n"


def test_fork_during_a_call(tmp_path):
    code = """
        class Counting(nn.Linear):
            def forward(self, x):
                self.sizes[0] = x.size(0)
                return super().forward(x).tanh() * 2 + 1
        model = Counting(256, 256)
        model.sizes = [0]
        program, is_done = ts.freeze(ts.script(model)), False
        def serve():
            while not is_done:
                program(torch.ones(256, 256))
        thread = threading.Thread(target=serve)
        thread.start()
        statuses = []
        for _ in range(20):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                os._exit(program(torch.ones(300, 256)).shape != (300, 256))
            statuses.append(os.waitpid(child, 0)[1])
        is_done = True
        assert not any(statuses), statuses
    """
    run(tmp_path, code)
