import os
import subprocess
import sys
from pathlib import Path

import torchscribe


def test_demo_shows_the_grad_mode_operators_and_agrees_with_eager():
    demo = Path(__file__).parents[2] / "examples/demo.py"
    env = {**os.environ, "PYTHONPATH": str(Path(torchscribe.__file__).parents[1])}
    result = subprocess.run([sys.executable, demo], capture_output=True, text=True, env=env)
    assert result.returncode == 0, result.stderr
    for text in ("aten::is_grad_enabled", "aten::set_grad_enabled", "agrees with eager"):
        assert text in result.stdout
