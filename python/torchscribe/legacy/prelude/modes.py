"""The grad and autocast modes, and questions about how the code is being run."""

from __future__ import annotations

from typing import Any

import torch

from ..intrinsics import decode, encode
from .table import builtin, family


@family("is_grad_enabled is_autocast_enabled is_autocast_cpu_enabled", of=torch)
def is_enabled(function: Any) -> bool:
    return function()


@builtin("set_grad_enabled")
def set_grad_enabled(mode: bool) -> None:
    torch._C._set_grad_enabled(mode)


@builtin("get_autocast_dtype")
def autocast_dtype(device_type: str) -> int:
    return encode(torch.get_autocast_dtype(device_type))


@builtin("is_scripting")
def is_scripting() -> bool:
    return True


@builtin("_get_tracing_state", "has_torch_function")
def is_intercepted(*values: Any) -> bool:
    return False


@builtin("profiler::_record_function_enter", "profiler::_record_function_enter_new")
def enter_record_function(name: str, arguments: Any = None) -> Any:
    return torch.autograd.profiler.record_function(name).__enter__()


@builtin("profiler::_record_function_exit")
def exit_record_function(record: Any) -> None:
    record.__exit__(None, None, None)


def _enter_autocast(self: Any) -> Any:
    self.region = torch.autocast(self.device, decode(self.fast_dtype, "ScalarType"), self._enabled)
    self.region.__enter__()
    return self


def _exit_autocast(self: Any, *error: Any) -> None:
    self.region.__exit__(None, None, None)
    del self.region


REPLACEMENTS = {
    (f"__torch__.torch.{package}.autocast_mode.autocast", name): method
    for package in ("amp", "cpu.amp", "cuda.amp")
    for name, method in (("__enter__", _enter_autocast), ("__exit__", _exit_autocast))
}
"""The methods that an archive has for autocast do nothing: TorchScript knows these classes by name."""
