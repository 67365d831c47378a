"""The runner that tools/gpu-check uses."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import torchscribe

CASES = """
import os, torch
from harness import case, model

model("crashes", lambda: os._exit(3), lambda: [(torch.ones(2),)])

@case(lambda: [(torch.ones(2),)])
def comes_after(x):
    return x + 1
"""


def test_cases_go_on_after_a_crash(tmp_path):
    (tmp_path / "cases.py").write_text(CASES)
    command = [sys.executable, Path(__file__).with_name("on_device.py"), tmp_path / "cases.py", "--device", "cpu"]
    environment = os.environ | {"PYTHONPATH": f"{Path(torchscribe.__file__).parents[1]}:{Path(__file__).parents[1]}"}
    output = subprocess.check_output(command, env=environment, text=True)
    records = [json.loads(line) for line in re.findall(r"^record: (.*)", output, re.MULTILINE)]
    assert [(record["name"], record["kind"]) for record in records] == [("crashes", "crashed"), ("comes_after", "pass")]
