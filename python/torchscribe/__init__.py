"""Compiles unmodified PyTorch code into a program that runs without Python."""

import torch  # noqa: F401  (loads the libraries that _C links)
