"""While other processes keep the cores busy, small operators move to the caller's core, and nothing else changes."""

import os

import pytest
from processes import run

pytestmark = pytest.mark.skipif(
    len(os.sched_getaffinity(0)) < 2 or not os.path.exists("/proc/thread-self/schedstat"),
    reason="needs two cores, and a system that tells how long a thread waits",
)

CROWDED = """
import contextlib, subprocess
CORES = set(sorted(os.sched_getaffinity(0))[:2])
os.sched_setaffinity(0, CORES)
torch.set_num_threads(2)
torch.set_grad_enabled(False)

def sums(x):
    for _ in range(200):
        x = x.cumsum(0) / 1000 + 1
    return x

program, x = ts.script(sums), torch.randn(100, 400)
expected = program(x)

def held():
    found = set()
    for thread in map(int, os.listdir("/proc/self/task")):
        with contextlib.suppress(ProcessLookupError):
            found |= {thread} if len(os.sched_getaffinity(thread)) == 1 else set()
    return found

def call_until_held():
    while not (threads := held()):
        assert torch.equal(program(x), expected)
    return threads

SPIN = f"import os\\nwhile os.getppid() == {os.getpid()}: pass"
for core in CORES:
    os.sched_setaffinity(subprocess.Popen([sys.executable, "-c", SPIN]).pid, {core})
"""


def test_workers_join_the_caller_and_are_let_go(tmp_path):
    code = """
for _ in range(5):
    assert threading.get_native_id() not in call_until_held()
    assert torch.equal(program(x), expected)
    while held():
        time.sleep(0.01)
"""
    run(tmp_path, CROWDED + code)


def test_a_forked_child_has_all_cores(tmp_path):
    code = """
call_until_held()
if (child := os.fork()) == 0:
    x.cumsum(0).exp()
    os._exit(bool(held()) or not torch.equal(program(x), expected))
assert os.waitpid(child, 0)[1] == 0 and not held()
"""
    run(tmp_path, CROWDED + code)


def test_cores_that_the_user_chooses_meanwhile_stand(tmp_path):
    code = """
[worker] = call_until_held()
chosen = CORES - os.sched_getaffinity(worker) or {min(CORES)}
os.sched_setaffinity(worker, chosen)
time.sleep(0.5)
for _ in range(20):
    program(x)
    assert os.sched_getaffinity(worker) == chosen
time.sleep(0.5)
assert os.sched_getaffinity(worker) == chosen
"""
    run(tmp_path, CROWDED + code)
