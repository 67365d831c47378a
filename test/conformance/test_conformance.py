"""A test for each case, plain and frozen. run.py judges a whole file, in a process of its own, because it forks."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import load_cases

import torchscribe

HERE = Path(__file__).parent


def collect():
    for file in sorted([*HERE.glob("cases/*.py"), *HERE.glob("zoo/*.py")]):
        try:
            cases = load_cases(file)
        except ModuleNotFoundError as error:
            yield pytest.param(file, "", (), id=file.stem, marks=pytest.mark.skip(reason=f"needs {error.name}"))
        else:
            for flags in ((), ("--freeze",)):
                yield from (
                    pytest.param(file, one.name, flags, id=" ".join([f"{file.stem}.{one.name}", *flags]))
                    for one in cases
                )


CASES = list(collect())


@functools.cache
def run(file, flags):
    path = [str(Path(torchscribe.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(path)}
    return subprocess.run([sys.executable, HERE / "run.py", file, *flags], capture_output=True, text=True, env=env)


@pytest.mark.parametrize(("file", "name", "flags"), CASES)
def test_case(file, name, flags):
    result = run(file, flags)
    count = sum(case.values[::2] == (file, flags) for case in CASES)
    assert re.search(rf"^torchscribe: \d+/{count} pass", result.stdout, re.M), result.stdout + result.stderr

    # run.py prints a line for each case that does not pass.
    case = f"{file.stem}.{name}"
    line = re.search(rf"^(\w+) +{re.escape(case)}: .*", result.stdout, re.M)
    assert not line, line[0]
