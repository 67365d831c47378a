"""`python -m cuda_emulator ARGUMENTS` runs `python ARGUMENTS` with the doubles, kept in build/cuda-emulator."""

import os
import sys

from .building import HERE, environment

os.execve(
    sys.executable, [sys.executable, *sys.argv[1:]], os.environ | environment(HERE.parents[1] / "build/cuda-emulator")
)
