"""Many threads call one module, and a forked child uses its parent's."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import nn

import torchscribe as ts

TOOLS = Path(__file__).parents[2] / "tools"

# The parent's calls and its load are large enough to start OpenMP's threads, which the child does not inherit.
FORKING = """
import os, signal, sys, torch, torchscribe as ts
from thread_stress import Mixed

torch.set_num_threads(2)
torch.set_grad_enabled(False)
model, x = Mixed().eval(), torch.randn(4, 3, 34, 34)
model.register_buffer("ballast", torch.zeros(20 << 20))
expected, warm, cold = model(x), ts.freeze(ts.script(model)), ts.script(model)
warm(x)
ts.save(warm, sys.argv[1])
ts.load(sys.argv[1])
if os.fork() == 0:
    signal.alarm(300)
    torch.set_num_threads(1)
    for program in (warm, cold, ts.load(sys.argv[1])):
        torch.testing.assert_close(program(x), expected, rtol=1e-4, atol=1e-5)
    print("the child agrees", flush=True)
    os._exit(0)
assert os.wait()[1] == 0
torch.testing.assert_close(warm(x), expected, rtol=1e-4, atol=1e-5)
"""


def python(*arguments):
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(ts.__file__).parents[1]), str(TOOLS)])}
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_threads_in_their_own_modes_while_kernels_are_built():
    built, wrong = re.search(
        r"(\d+) kernels built, (\d+) wrong", python(TOOLS / "thread_stress.py", "--calls=800")
    ).groups()
    assert int(built) >= 2 and int(wrong) == 0


def test_forked_child(tmp_path):
    assert "the child agrees" in python("-c", FORKING, tmp_path / "model.scribe")


class Ledger(nn.Module):
    def __init__(self):
        super().__init__()
        self.entries, self.total = [0], 0

    def forward(self, x):
        before = self.total
        self.entries.append(int((x @ x).sum()))
        self.total = before + self.entries[-1]
        return self.total


def test_calls_that_keep_a_container_take_turns():
    program = ts.script(Ledger())
    with ThreadPoolExecutor(8) as pool:
        totals = list(pool.map(program, [torch.eye(64)] * 2000))
    assert sorted(totals) == list(range(64, 64 * 2001, 64))
    assert len(program.entries) == 2001
