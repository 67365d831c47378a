"""PyTorch's own settings, which a program reads when it is called."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import torch
import torch.utils._device

# The runtime reads these itself, with or without Python: see csrc/runtime/settings.cpp.
NATIVE: dict[str, Callable[[], Any]] = {
    "cudnn_enabled": torch._C._get_cudnn_enabled,
    "deterministic_algorithms": torch._C._get_deterministic_algorithms,
    "deterministic_algorithms_warn_only": torch._C._get_deterministic_algorithms_warn_only,
    "cudnn_benchmark": torch._C._get_cudnn_benchmark,
    "cudnn_deterministic": torch._C._get_cudnn_deterministic,
    "mkldnn_enabled": torch._C._get_mkldnn_enabled,
    "math_sdp_enabled": torch._C._get_math_sdp_enabled,
    "flash_sdp_enabled": torch._C._get_flash_sdp_enabled,
    "mem_efficient_sdp_enabled": torch._C._get_mem_efficient_sdp_enabled,
    "cudnn_sdp_enabled": torch._C._get_cudnn_sdp_enabled,
    "num_threads": torch.get_num_threads,
    "cuda_device_count": torch.cuda.device_count,
}
OF_PYTHON: dict[str, Callable[[], Any]] = {
    "mha_fastpath_enabled": torch.backends.mha.get_fastpath_enabled,
    "mps_available": torch.backends.mps.is_available,
    "xpu_available": torch.xpu.is_available,
    **({"distributed_initialized": torch.distributed.is_initialized} if torch.distributed.is_available() else {}),
}
# The other getters of `torch._C`. Such a setting is named by its getter and that one's arguments, with spaces between.
BACKEND_FLAG = re.compile(r"_get_(cudnn|mkldnn|cublas|deterministic|\w+_enabled|fp32|float32)\w*")


def read(name: str) -> Any:
    """None if this PyTorch has no such setting. The name may come from a file."""
    getter, *arguments = name.split(" ")
    if name in NATIVE or name in OF_PYTHON:
        return (NATIVE | OF_PYTHON)[name]()
    if not BACKEND_FLAG.fullmatch(getter) or not hasattr(torch._C, getter):
        return None
    value = getattr(torch._C, getter)(*arguments)
    return value if type(value) in (bool, int, str) else None


def default_device() -> torch.device | None:
    """That of the innermost `with torch.device(...)`, or else of `torch.set_default_device`."""
    device = None
    for mode in torch.overrides._get_current_function_mode_stack():
        if type(mode) is not torch.utils._device.DeviceContext:
            raise RuntimeError(
                f"the TorchFunctionMode `{type(mode).__qualname__}` is active, and would not see what a compiled "
                "program calls. Call the eager model under it, or make it a TorchDispatchMode, which sees operators."
            )
        device = mode.device
    return device
