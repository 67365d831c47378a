"""`__torch_function__`, for subclasses of Tensor and for other classes."""

from __future__ import annotations

from typing import Any

import torch

from ..frontend.model.registry import replaces
from .primitives import overriders_among, plain_tensor, was_given, with_class
from .transforms import GATHERING

_SWITCHED_OFF: list[bool] = []  # only compiled code writes it, and puts it back
_INSIDE_MODE: list[bool] = []  # likewise
_BUILDERS = ("tensor", "as_tensor", "new")  # which read their data without asking it
# These give their very argument where they have nothing to do. Any other result is seen at compile time to be one.
_MAY_BE_IDLE = frozenset(
    "to type type_as contiguous flatten conj resolve_conj resolve_neg real positive to_dense coalesce sum_to_size cpu"
    " cuda float double half bfloat16 long int short char byte bool cfloat cdouble as_tensor atleast_1d atleast_2d"
    " atleast_3d dropout feature_dropout alpha_dropout feature_alpha_dropout pin_memory __pos__".split()
)


@replaces(torch._C.DisableTorchFunctionSubclass, torch._C.DisableTorchFunction)
class SwitchedOff:
    def __enter__(self) -> None:
        _SWITCHED_OFF.append(True)

    def __exit__(self, *error: Any) -> None:
        _SWITCHED_OFF.pop()


@replaces(torch._C._is_torch_function_enabled)
def is_enabled() -> bool:
    return not _SWITCHED_OFF


def has_override_or_mode(has_override: bool, has_no_mode: bool) -> bool:
    return (has_override or not (_INSIDE_MODE or (has_no_mode and not GATHERING))) and is_enabled()


@replaces(torch.overrides.handle_torch_function)
def hand_over(public_api: Any, relevant_args: Any, *args: Any, **kwargs: Any) -> Any:
    if overriders := overriders_among(tuple(relevant_args)):
        return dispatch(public_api, overriders, args, kwargs)
    _INSIDE_MODE.append(True)  # a mode calls the function again
    try:
        return public_api(*args, **kwargs)
    finally:
        _INSIDE_MODE.pop()


def dispatch(function: Any, overriders: Any, args: Any, kwargs: Any = None) -> Any:
    if _SWITCHED_OFF or function.__name__ in _BUILDERS:
        return _plainly(function, overriders, args, kwargs or {})
    ordered: list[Any] = []
    for one in overriders:  # one of each class, and a subclass before its base
        if type(one) not in [type(other) for other in ordered]:
            bases = [place for place, other in enumerate(ordered) if isinstance(one, type(other))]
            ordered.insert(bases[0] if bases else len(ordered), one)
    given = (function, tuple([type(one) for one in ordered]), args, *([] if kwargs is None else [kwargs]))
    for one in ordered:
        result = one.__torch_function__(*given)
        if result is not NotImplemented:
            return result
    raise TypeError(f"no `__torch_function__` implements `{function.__name__}` for these arguments")


def _plainly(function: Any, overriders: Any, args: Any, kwargs: Any) -> Any:
    result = function(*[_plain(one) for one in args], **{name: _plain(one) for name, one in kwargs.items()})
    for one in overriders:
        if result is plain_tensor(one) if function.__name__ in _MAY_BE_IDLE else was_given(result, plain_tensor(one)):
            return one
    return result


def _plain(value: Any) -> Any:
    if not overriders_among((value,)):
        return value
    if type(value) in (list, tuple):
        return type(value)([_plain(item) for item in value])
    return plain_tensor(value)


@replaces(torch._C.TensorBase.as_subclass)
def as_subclass(tensor: Any, cls: Any) -> Any:
    return with_class(torch.ops.aten.alias(_plain(tensor)), cls)


@replaces(torch.Tensor._make_subclass)
def make_subclass(cls: Any, data: Any, require_grad: bool = False) -> Any:
    plain = _plain(data).detach()
    return with_class(plain.requires_grad_() if require_grad else plain, cls)
