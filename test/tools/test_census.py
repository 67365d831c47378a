"""The census tells each kind of failure from a pass, and picks its models without regard to the verdicts."""

import collections
import os
import signal
import subprocess
import sys
import types
from pathlib import Path

import pytest
import torch
from harness import Call
from model_census.judging import BACKENDS, Verdict, judge
from model_census.subjects import Family, Unfit, parameter_limit, prepare
from model_census.survey import Roll, succeeded, survey
from torch import nn

import torchscribe

CENSUS = Path(__file__).parents[2] / "tools/census"


class Net(nn.Module):
    def __init__(self, finish=torch.tanh):
        super().__init__()
        self.layer, self.finish = nn.Linear(4, 4), finish

    def forward(self, x):
        return self.finish(self.layer(x))


def inputs(batch, resized):
    return Call(torch.randn(batch, 7 if resized else 5, 4))


def verdict(backend, finish=torch.tanh):
    def build(member):
        torch.set_num_threads(1)  # the pool of earlier tests does not survive the fork
        return prepare(Net(finish), inputs)

    return judge(Family("net", lambda: "small", build), backend, timeout=60)


def fail(error):
    def function(*args):
        raise error

    return function


@pytest.mark.parametrize(
    ("backend", "kind", "detail"),
    [
        (BACKENDS["eager"], "pass", ""),
        (BACKENDS["torchscribe"], "pass", ""),
        (lambda subject, _: lambda x: subject.model(x) * 1.01, "wrong", "call 0"),
        (lambda subject, _: lambda x: subject.model(x[:, :5]), "wrong", "call 1"),
        (lambda subject, _: lambda x: subject.model(x[:2]), "wrong", "call 1"),
        (lambda *_: fail(IndexError("too far")), "raised", "IndexError: too far"),
        (fail(KeyError("frame")), "crashed", "KeyError"),
        (lambda *_: os.kill(os.getpid(), signal.SIGKILL), "crashed", "exit status -9"),
    ],
)
def test_verdicts(backend, kind, detail):
    found = verdict(backend)
    assert (found.kind, found.member) == (kind, "small") and detail in found.detail


@pytest.mark.parametrize(("factor", "kind"), [(1, "rounding"), (1.1, "wrong")])
def test_what_eager_itself_loses_is_rounding(factor, kind):
    def backend(subject, _):
        return lambda x: subject.model.layer(x) * factor

    assert verdict(backend, lambda y: y + 2e4 - 2e4).kind == kind


def test_refusal_gives_the_first_line_of_the_error():
    def reads_a_file(x):
        return x + len(open("weights.txt").read())

    found = verdict(lambda *_: torchscribe.script(reads_a_file))
    assert found.kind == "refused" and "test_census.py" in found.detail and "\n" not in found.detail


def test_hang_is_a_crash():
    def hang(*_):
        assert signal.alarm(1), "no timeout was pending"
        signal.pause()

    found = verdict(hang)
    assert (found.kind, found.detail) == ("crashed", "timed out")


def test_tensors_inside_a_plain_object_are_compared():
    def backend(subject, _):
        def program(x):
            y, cache = subject.model(x)
            cache.keys += 1
            return y, cache

        return program

    found = verdict(backend, lambda y: (y, types.SimpleNamespace(keys=y * 2)))
    assert found.kind == "wrong" and "keys" in found.detail


@pytest.mark.parametrize(
    ("finish", "reason"),
    [
        (torch.zeros_like, "constant"),
        (lambda y: y[:0], "empty"),
        (lambda y: None, "empty"),
        (lambda y: y * torch.nan, "NaN"),
        (lambda y: torch.arange(4.0) + 1e-7 * y, "hardly depends"),
        (fail(ValueError("no")), "eager raised ValueError"),
    ],
)
def test_check_that_cannot_fail_is_unfit(finish, reason):
    with pytest.raises(Unfit, match=reason):
        prepare(Net(finish), inputs)


def test_second_call_keeps_the_length_only_if_eager_insists():
    def shapes(finish):
        return [call.args[0].shape[:2] for call in prepare(Net(finish), inputs).calls]

    assert shapes(torch.tanh) == [(2, 5), (3, 7)]
    assert shapes(lambda y: y + torch.ones(5, 4)) == [(2, 5), (3, 5)]


def test_parameter_limit():
    with parameter_limit(20):
        Net()
    with pytest.raises(Unfit), parameter_limit(19):
        Net()


def picked(file, kind="pass", skip=0, count=3, keywords=()):
    def judge(family, member, due):
        return Verdict(kind if due else "fit", "small") if int(family.name) % 2 else Verdict("unfit")

    families = [Family(str(n), None, None) for n in range(10, 40)]
    found = survey(families, judge, Roll(file), skip, count, list(keywords))
    return {family.name: verdict.kind for family, verdict in found if verdict.kind != "unfit"}


def test_selection_ignores_verdicts_and_skip_continues_it(tmp_path):
    six = list(picked(tmp_path / "a", count=6))
    assert len(six) == 6 and six != sorted(six) and all(int(name) % 2 for name in six)
    assert list(picked(tmp_path / "b", "refused")) == six[:3]
    for roll in ("a", "c"):  # remembered, and afresh
        assert list(picked(tmp_path / roll, skip=3)) == six[3:]
        assert list(picked(tmp_path / roll, keywords=[six[1], six[4]])) == [six[1]]


def test_unfit_family_counts_against_a_library_that_is_taken_whole(tmp_path):
    assert collections.Counter(picked(tmp_path / "a", count=None).values()) == {"pass": 15, "crashed": 15}


def test_exit_rule():
    def passes(*libraries):
        return succeeded({str(i): collections.Counter(kinds) for i, kinds in enumerate(libraries)})

    assert passes({"pass": 19, "refused": 1})
    assert not passes({"pass": 100}, {"pass": 18, "refused": 1})
    assert not any(passes({"pass": 99, kind: 1}) for kind in ("wrong", "raised", "crashed"))
    assert not passes()


def test_command_runs_a_model_of_each_library():
    for library in ("torchvision", "timm", "transformers"):
        pytest.importorskip(library)

    def census(*options):
        env = {**os.environ, "PYTHON": sys.executable}
        result = subprocess.run([CENSUS, "-b", "eager", *options], capture_output=True, text=True, env=env)
        assert result.returncode == 0, result.stdout + result.stderr
        return [line.split()[:3] for line in result.stdout.splitlines()[1:]]

    assert census("-l", "torchvision", "-k", "squeezenet") == [["torchvision", "1", "1"]]
    assert census("-l", "timm", "-l", "transformers", "--count", "1") == [
        ["timm", "1", "1"],
        ["transformers", "1", "1"],
    ]
