"""Turns an archive into a program: its root module's methods are compiled, and its attributes become state."""

from __future__ import annotations

import enum
from typing import IO, Any

import torch

from .. import _C
from ..frontend import CompileError
from ..frontend.driver import methods, program
from ..frontend.machine import hints
from ..frontend.machine.evaluator import Evaluator
from ..frontend.machine.state import WHOLE, ModuleState, Place
from ..frontend.model import types as t
from ..frontend.model.heap import ATTRIBUTES, CONTENTS
from ..frontend.model.registry import Intrinsic
from ..frontend.model.values import ATOMS, Value
from ..frontend.semantics import calls
from . import data, intrinsics
from .boundary import Entry
from .container import Container
from .definitions import Class, Library, Type
from .errors import ConversionError, damaged, refused
from .instances import Instances, place_of
from .prelude import boundary

_MOST_BAKED_ITEMS = 64
_HOOK_LISTS = ("__forward_pre_hooks__", "__forward_hooks__")


def convert(file: IO[bytes], device: torch.device | None) -> tuple[_C.Program, dict[str, bytes]]:
    """The program and the extra files."""
    container = Container(file)
    try:
        with methods.deep_stack():
            return _compile(Instances(Library(container)), device), container.extra_files()
    except ConversionError:
        raise
    except (CompileError, _C.IrError) as error:
        raise refused(f"\n{error}") from None


def _compile(instances: Instances, device: torch.device | None) -> _C.Program:
    library = instances.library
    library.constants = data.read(library.container, "constants", instances, device)
    if type(library.constants) is not tuple:
        raise damaged("constants.pkl does not hold a tuple")
    root = data.read(library.container, "data", instances, device)
    if not isinstance(root, torch.nn.Module):
        raise damaged("data.pkl does not hold a module")
    state = ModuleState(root, library.constants)
    for module in state.modules:
        _expose(state, library.classes[type(module)], module)
    cls = library.classes[type(root)]
    hooks = {name for kind in _HOOK_LISTS for name in cls.lists[kind]}
    if hooks:
        state.customs[id(root)] = {"hooked": ""}
    names = [name for name in cls.methods if name not in hooks and not (name.startswith("__") and name.endswith("__"))]
    if taken := vars(torch.nn.Module()).keys() & names:
        raise refused(f"it has a method `{taken.pop()}`, and every nn.Module needs that name for itself")
    names.sort(key=lambda name: name != "forward")
    return program.build(state, [_method(instances, cls, root, name, state) for name in names])


def _method(instances: Instances, cls: Class, root: Any, name: str, state: ModuleState) -> methods.Method:
    entry = Entry(instances.library, cls.methods[name])
    before, after = (tuple(cls.lists[kind] if name == "forward" else ()) for kind in _HOOK_LISTS)

    def call(ev: Evaluator) -> Value:
        values = (instances.call, root, name, tuple(entry.arguments(ev)), before, after, entry.result)
        return calls.call(ev, boundary.call_method, values)

    method = methods.Method(name, Intrinsic(call), entry, state)
    method.must_return = False  # TorchScript turns what it cannot script into a `raise`
    return method


def _expose(state: ModuleState, cls: Class, module: Any) -> None:
    """A module's settings can be read and assigned, as on one that TorchScript loads. Other data can be read."""
    for name, value in cls.constants.items():
        if _is_plain(value):
            state.show(module, name, value)
    for name, type_ in cls.attributes.items():
        holder, _, stored = place_of(cls, module, name)
        if holder is module and stored == name != "training" and _is_plain(value := vars(module)[name]):
            if setting := hints.REAL if type_.name == "float" else _setting_type(type_):
                state.add(Place(t.Identity(module), ATTRIBUTES, name), setting)
            elif _is_large_table(value):
                state.add(Place(t.Identity(value), CONTENTS, WHOLE))
            else:
                state.show(module, name, value)


def _is_large_table(value: Any) -> bool:
    """Such as a vocabulary. Baked in, it would be built again for each look-up with a run-time key."""
    if not isinstance(value, (list, dict)) or len(value) <= _MOST_BAKED_ITEMS:
        return False
    return isinstance(value, dict) or any(isinstance(item, (list, dict)) for item in value)


def _setting_type(type_: Type) -> t.Type | None:
    if type_.name == "Union" or type_.name == "Tuple":
        parts = [setting for part in type_.parts if (setting := _setting_type(part))]
        if len(parts) == len(type_.parts):
            return t.join(*parts) if type_.name == "Union" else t.fixed_tuple(parts)
    return intrinsics.SIMPLE_TYPES.get(type_.name)


def _is_plain(value: Any) -> bool:
    """Whether it is data with no tensor in it."""
    if isinstance(value, (list, tuple, dict)):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return type(value) in ATOMS or isinstance(value, enum.Enum)
