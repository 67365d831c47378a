"""Hands NumPy's functions to the prelude where they cannot run at compile time."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import torch

from ...prelude import array_functions, arrays, primitives
from ..machine import residual
from ..machine.evaluator import Evaluator
from ..model import registry
from ..model.signals import Restart
from ..model.values import Value, bind, class_of, is_tensor
from ..semantics import attributes, calls, natives
from ..source.errors import CompileError

_WRAPPING = ("cumsum", "cumprod", "clip")
_WRITERS = frozenset(f"__{name}__" for name in "setitem iadd isub imul itruediv ifloordiv imod ipow iand ior".split())


@registry.intrinsic(primitives.torch_dtype)
def _torch_dtype(ev: Evaluator, dtype: Value) -> Value:
    if class_of(dtype := ev.need(dtype)) is arrays.Dtype:
        return attributes.get(ev, dtype, "_dtype")
    name = natives.run(ev, sys.modules["numpy"].dtype, residual.concrete(ev, dtype)).name
    if name not in arrays.DTYPES:
        raise ev.error(f"a NumPy array of {name} cannot depend on the inputs")
    return getattr(torch, name)


def _call(ev: Evaluator, callee: Any, twin: Value, /, *arguments: Value, **keywords: Value) -> Value:
    if callee.__name__ in _WRITERS and not ev.state.writes_arrays:
        ev.state.writes_arrays = True
        raise Restart
    mark = ev.mark()
    try:
        made = natives.call(ev, callee, arguments, keywords)
    except CompileError:
        ev.roll_back(mark)
        # Given a tensor, NumPy's functions call its methods or wrap their result in one.
        takes_tensor = callee.__name__ not in ("array", "asarray") and any(map(is_tensor, map(ev.need, arguments)))
        is_wrapping = (
            callee.__name__ in _WRAPPING
            and type(callee) not in natives.DESCRIPTORS
            and any(map(is_tensor, arguments[:1]))
        )
        if takes_tensor and twin is not None and (type(callee) is sys.modules["numpy"].ufunc or is_wrapping):
            return calls.call(ev, array_functions.on_tensors, (twin, *arguments), keywords)
        if twin is None or takes_tensor or callee.__name__ in _WRITERS:
            raise
        return calls.call(ev, twin, arguments, keywords)
    is_new = type(made) is sys.modules["numpy"].ndarray and _owns_its_memory(made, arguments)
    # Nothing could undo a write to a real array, so a program that writes any makes its own at run time.
    return calls.call(ev, array_functions.adopt, (made,)) if is_new and ev.state.writes_arrays else made


def _owns_its_memory(array: Any, arguments: Sequence[Any]) -> bool:
    numpy = sys.modules["numpy"]
    return not any(isinstance(one, numpy.ndarray) and numpy.may_share_memory(array, one) for one in arguments)


def _model_of(ev: Evaluator, callee: Any) -> Value:
    numpy = sys.modules.get("numpy")
    if numpy is None or not (name := getattr(callee, "__name__", None) if _is_numpy(numpy, callee) else None):
        return None
    if type(callee) in natives.DESCRIPTORS:
        twin = bind(array_functions.call_method, name) if hasattr(arrays.Array, name) else None
    else:
        twin = array_functions.FUNCTIONS.get(name) if getattr(numpy, name, None) is callee else None
    return bind(bind(_CALL, callee), twin)


def _is_numpy(numpy: Any, callee: Any) -> bool:
    if type(callee) in natives.DESCRIPTORS:
        return issubclass(callee.__objclass__, (numpy.ndarray, numpy.generic))
    is_native = issubclass(type(callee), (type, numpy.ufunc, type(numpy.sum), type(numpy.array)))
    return is_native and (
        type(callee) is numpy.ufunc or natives.is_run_natively(callee) and callee.__module__ == "numpy"
    )


_CALL = registry.Intrinsic(_call)
registry.FAMILIES.insert(0, _model_of)
