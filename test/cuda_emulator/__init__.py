"""A CUDA device on the host, on which torchscribe and PyTorch's own allocator, streams and engine run as on a GPU.

shim.h and machine.cpp run generated CUDA source. The other C++ files stand in for NVIDIA's libraries,
and have to be preloaded: see building.py. tensors.py gives PyTorch its operators. None of it can be undone.
"""

import os

from .building import FOLDER_VARIABLE

IS_PRELOADED = FOLDER_VARIABLE in os.environ
