"""Lets the processes of one step compile side by side, and then measure one at a time."""

from __future__ import annotations

import fcntl
import os


class Turn:
    """Shares the machine from when it is made."""

    def __init__(self) -> None:
        self.folder = os.open(os.path.dirname(__file__), os.O_RDONLY)
        fcntl.flock(self.folder, fcntl.LOCK_SH)

    def wait(self) -> None:
        """From its return until the process ends, all the others wait."""
        fcntl.flock(self.folder, fcntl.LOCK_UN)
        fcntl.flock(self.folder, fcntl.LOCK_EX)
