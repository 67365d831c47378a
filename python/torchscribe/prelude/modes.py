"""The grad, inference and autocast modes. `with` compiles these classes like any other context manager."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from ..frontend.model import types as t
from ..frontend.model.registry import MANAGERS, register, replaces, stands_in_for
from .primitives import operator

is_grad_enabled = operator("aten::is_grad_enabled", t.BOOL)
_set_grad_enabled = operator("aten::set_grad_enabled")
_enter_inference, _exit_inference = operator("mode::enter_inference", t.OPAQUE), operator("mode::exit_inference")
_enter_autocast = operator("mode::enter_autocast", t.OPAQUE, may_raise=True)
_exit_autocast = operator("mode::exit_autocast")
_is_autocast_enabled = operator("mode::is_autocast_enabled", t.BOOL, may_raise=True)
_enter_record, _exit_record = operator("mode::enter_record_function", t.OPAQUE), operator("mode::exit_record_function")

register((torch.is_grad_enabled,), is_grad_enabled)
register((torch.is_inference_mode_enabled,), operator("mode::is_inference_enabled", t.BOOL))
register((torch.get_autocast_dtype,), operator("mode::autocast_dtype", t.DTYPE, may_raise=True))
register((torch.is_autocast_cache_enabled,), operator("mode::is_autocast_cache_enabled", t.BOOL))


def _checked(mode: Any) -> bool:
    if not isinstance(mode, bool):
        raise TypeError("the mode must be a bool")
    return mode


@replaces(torch._C._set_grad_enabled)
def set_grad_enabled(mode: bool) -> None:
    _set_grad_enabled(_checked(mode))


@stands_in_for(torch.no_grad)
class NoGrad:
    def __enter__(self) -> None:
        self.prev = is_grad_enabled()
        _set_grad_enabled(False)

    def __exit__(self, *error: Any) -> None:
        _set_grad_enabled(self.prev)


@stands_in_for(torch.enable_grad)
class EnableGrad:
    def __enter__(self) -> None:
        self.prev = is_grad_enabled()
        _set_grad_enabled(True)

    def __exit__(self, *error: Any) -> None:
        _set_grad_enabled(self.prev)


@stands_in_for(torch.set_grad_enabled)
class SetGradEnabled:
    def __init__(self, mode: bool) -> None:
        # It switches as it is made, so that it works as a plain call too.
        self.prev, self.mode = is_grad_enabled(), mode
        set_grad_enabled(mode)

    def __enter__(self) -> None:
        _set_grad_enabled(self.mode)

    def __exit__(self, *error: Any) -> None:
        _set_grad_enabled(self.prev)


@stands_in_for(torch.inference_mode)
class InferenceMode:
    mode: bool

    def __enter__(self) -> None:
        self.saved = _enter_inference(_checked(self.mode))

    def __exit__(self, *error: Any) -> None:
        _exit_inference(self.saved)


@stands_in_for(torch.autocast)
class Autocast:
    """Its attributes are those of the real class, since a decorator's instance is made before compilation."""

    def __init__(self, device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: Any = None) -> None:
        if not isinstance(device_type, str):
            raise ValueError("`device_type` must be a str")
        self.device, self._enabled = device_type, enabled
        self.fast_dtype = torch.get_autocast_dtype(device_type) if dtype is None else dtype
        self._cache_enabled = torch.is_autocast_cache_enabled() if cache_enabled is None else cache_enabled

    def __enter__(self) -> Autocast:
        self.saved = _enter_autocast(self.device, self.fast_dtype, _checked(self._enabled), self._cache_enabled)
        return self

    def __exit__(self, *error: Any) -> None:
        _exit_autocast(self.saved)


_enter_device, _exit_device = operator("mode::enter_device", t.OPAQUE), operator("mode::exit_device")
_synchronize = operator("ts::synchronize", may_raise=True)


class DefaultDevice:
    """What `with` makes of a `torch.device`."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def __enter__(self) -> torch.device:
        self.saved = _enter_device(self.device)
        return self.device

    def __exit__(self, *error: Any) -> None:
        _exit_device(self.saved)


MANAGERS[torch.device] = DefaultDevice


@replaces(torch.get_default_device)
def get_default_device() -> torch.device:
    return torch.empty(0).device


@replaces(torch.cuda.synchronize)
def synchronize(device: Any = None) -> None:
    _synchronize(torch.device("cuda" if device is None else device))


@replaces(torch.is_autocast_enabled)
def is_autocast_enabled(device_type: str = "cuda") -> Any:
    return _is_autocast_enabled(device_type)


@replaces("torch.is_autocast_cpu_enabled")
def is_autocast_cpu_enabled() -> Any:
    return _is_autocast_enabled("cpu")


@replaces("torch._C._is_any_autocast_enabled")
def is_any_autocast_enabled() -> Any:
    return _is_autocast_enabled("cpu") or _is_autocast_enabled("cuda")


@replaces("torch.get_autocast_gpu_dtype")
def get_autocast_gpu_dtype() -> torch.dtype:
    return torch.get_autocast_dtype("cuda")


@replaces(torch.amp.is_autocast_available)
def is_autocast_available(device_type: str) -> bool:
    return device_type in _AUTOCAST_DEVICES


_AUTOCAST_DEVICES = tuple(filter(torch.amp.is_autocast_available, ("cpu", "cuda", "xpu", "mps", "xla", "hpu", "mtia")))


@stands_in_for(torch.autograd.profiler.record_function)
class RecordFunction:
    def __init__(self, name: str, args: Any = None) -> None:
        self.name = name

    def __enter__(self) -> RecordFunction:
        self.saved = _enter_record(self.name)
        return self

    def __exit__(self, *error: Any) -> None:
        _exit_record(self.saved)


_swap_attention_backends = operator("mode::swap_attention_backends", t.INT)


@contextlib.contextmanager
def _attention_backends(allowed: int) -> Iterator[None]:
    before = _swap_attention_backends(allowed)
    try:
        yield
    finally:
        _swap_attention_backends(before)


@replaces("torch.nn.attention.sdpa_kernel")
def sdpa_kernel(backends: Any, set_priority: bool = False) -> Any:
    listed = backends if isinstance(backends, list) else [backends]
    return _attention_backends(sum({1 << int(backend) for backend in listed}))


@replaces("torch.backends.cuda.sdp_kernel")
def sdp_kernel(
    enable_flash: bool = True, enable_math: bool = True, enable_mem_efficient: bool = True, enable_cudnn: bool = True
) -> Any:
    return _attention_backends(enable_math + 2 * enable_flash + 4 * enable_mem_efficient + 8 * enable_cudnn)
