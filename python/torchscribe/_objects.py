"""Takes Python objects apart for a compiled program and puts them together again. `_C` calls these functions.

Nothing here imports a module or runs a class's own `__init__`, `__setattr__` or `__setitem__`.
"""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import inspect
import sys
import types
from typing import Any

import torch

from torchscribe._boxes import PLAIN, box_for, hidden_attributes, is_subclassed, overrides_torch
from torchscribe._boxes import unboxed as unboxed

MODULE_FIELDS = frozenset(vars(torch.nn.Module()))
_CONTAINERS = {"tuple": tuple, "list": list, "dict": dict, "set": set}
_EXCEPTION_FIELDS = ("args", "__cause__", "__context__", "__suppress_context__")
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
# Classes that say they are in `builtins`, but cannot be found there.
_UNLISTED_BUILTINS = {cls.__name__: cls for cls in vars(types).values() if isinstance(cls, type)}

ClassDescription = tuple[str, str, tuple[str, ...], tuple[str, ...]]


def _is_written_in_python(cls: type) -> bool:
    new = vars(cls).get("__new__")
    allocates = isinstance(new, types.BuiltinFunctionType) and new.__self__ is cls
    return cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE and not allocates


@functools.lru_cache(maxsize=4096)
def native_base(cls: type) -> Any:
    """The first class in the MRO that is written in C. It allocates the instances of `cls`."""
    return next(base for base in cls.__mro__ if not _is_written_in_python(base))


@functools.lru_cache(maxsize=4096)
def slots_of(cls: type) -> dict[str, Any]:
    """The descriptors of the attributes that an instance keeps outside its `__dict__`."""
    owners = [base for base in reversed(cls.__mro__) if "__slots__" in vars(base) or base is collections.defaultdict]
    members = (item for owner in owners for item in vars(owner).items())
    return {name: member for name, member in members if isinstance(member, types.MemberDescriptorType)}


@functools.lru_cache(maxsize=1024)
def form_of(cls: type) -> str:
    """How an instance of `cls` enters a program. Raises TypeError if the program could not treat it as Python does."""
    name = f"{cls.__module__}.{cls.__qualname__}"
    if box_for(cls) or is_subclassed(cls):
        return "object"
    if issubclass(cls, torch.Tensor):
        if not overrides_torch(cls):
            return "tensor"
        raise TypeError(f"a compiled program cannot run {name}.__torch_dispatch__")
    if issubclass(cls, torch.Generator) and torch.Generator in cls.__mro__:
        return "generator"
    if cls in (torch.layout, torch.memory_format):
        return "torch constant"
    if issubclass(cls, enum.Enum):
        return "enum"
    for form, container in _CONTAINERS.items():
        if issubclass(cls, container):
            return form
    plain = all(_is_written_in_python(base) or base in (object, types.SimpleNamespace) for base in cls.__mro__)
    if plain or issubclass(cls, BaseException):
        return "object"
    # What is left keeps its state in C. A program can only pass it along, and compare it by identity.
    if cls.__eq__ is object.__eq__ or any("__call__" in vars(base) for base in cls.__mro__):
        return "symbol"
    raise TypeError(f"a compiled program cannot hold a {name}; use a tensor, a Python number, a str or a container")


def _module_of(cls: type) -> str:
    # A spawned worker runs the main script under another name.
    return "__main__" if cls.__module__ == "__mp_main__" else str(cls.__module__)


def describe_class(cls: type) -> ClassDescription:
    if (description := vars(cls).get("_stands_in_for_")) is not None:
        return description
    cls = box_for(cls) or cls
    fields: tuple[str, ...] = ()
    if issubclass(cls, tuple):
        fields = getattr(cls, "_fields", ()) or getattr(cls, "__match_args__", ())
    mro = tuple(f"{_module_of(base)}.{base.__qualname__}" for base in cls.__mro__)
    return _module_of(cls), cls.__qualname__, mro, tuple(fields)


def _look_up(module: str, qualname: str) -> Any:
    """The named object if its module is already imported. Static look-up keeps lazy modules from importing."""
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        if found is None:
            return None
        found = inspect.getattr_static(found, part, None)
    return found.__func__ if isinstance(found, staticmethod) else found


def imported_class(module: str, qualname: str) -> type | None:
    found = _look_up(module, qualname)
    if found is None and module == "builtins":
        found = _UNLISTED_BUILTINS.get(qualname)
    return found if isinstance(found, type) else None


def find_class(module: str, qualname: str, mro: list[str], fields: list[str]) -> type:
    """The class that a saved program names, or else a stand-in."""
    found = imported_class(module, qualname)
    if found is not None and (not fields or describe_class(found)[3] == tuple(fields)):
        return found
    return _stand_in((module, qualname, tuple(mro), tuple(fields)))


class _Record(collections.OrderedDict):
    """Base of stand-ins for dict subclasses, whose items are commonly read by name and by position too."""

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, (int, slice)) and all(isinstance(name, str) for name in self):
            return tuple(self.values())[key]
        return super().__getitem__(key)


def _exception_bases(mro: tuple[str, ...]) -> tuple[type, ...]:
    known = (imported_class(*name.rpartition(".")[::2]) for name in mro[1:])
    return tuple(base for base in known if base is not None and issubclass(base, BaseException))


def _object_repr(self: object) -> str:
    return f"{type(self).__qualname__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


@functools.cache
def _stand_in(description: ClassDescription) -> type:
    module, qualname, mro, fields = description
    name = qualname.rpartition(".")[2]
    namespace: dict[str, Any] = {"__module__": module, "__qualname__": qualname}
    bases: tuple[type, ...] = tuple(cls for form, cls in _CONTAINERS.items() if f"builtins.{form}" in mro)[:1]
    if "enum.Enum" in mro:
        bases = (*(cls for cls in (int, float, str) if f"builtins.{cls.__name__}" in mro), enum.Enum)
    elif "builtins.BaseException" in mro:
        bases = _exception_bases(mro)
    elif bases == (dict,):
        bases = (_Record,)
    elif bases == (tuple,) and fields:
        bases = (collections.namedtuple("Fields", fields, rename=True),)
    elif not bases:
        namespace["__repr__"] = _object_repr
    cls = types.new_class(name, bases, exec_body=lambda body: body.update(namespace))
    cls._stands_in_for_ = description  # type: ignore[attr-defined]
    return cls


def member_name(member: enum.Enum) -> str:
    return member._name_ or repr(member._value_)  # a combination of flags may have no name


def find_member(cls: Any, name: str, value: Any) -> Any:
    if not issubclass(cls, enum.Enum):
        raise TypeError(f"the program was saved when {cls.__module__}.{cls.__qualname__} was an enum")
    if name in cls.__members__:
        return cls.__members__[name]
    if "_stands_in_for_" not in vars(cls):
        return cls(value)
    # A file holds only the members that the program uses, so a stand-in learns them one by one.
    member = object.__new__(cls) if cls._member_type_ is object else cls._member_type_.__new__(cls, value)
    member._name_, member._value_ = name, value
    setattr(cls, name, member)
    cls._member_map_[name] = member
    cls._member_names_.append(name)
    with contextlib.suppress(TypeError):
        cls._value2member_map_[value] = member
    return member


def symbol_name(obj: object) -> str:
    """A name that no other live object has. It stays meaningful in a saved file only if it is `module:qualname`."""
    module, qualname = getattr(obj, "__module__", None), getattr(obj, "__qualname__", None)
    if not isinstance(qualname, str):
        return f"#{id(obj)} {type(obj).__name__}"
    for name in (qualname, qualname.rpartition(".")[2]):
        if isinstance(module, str) and _look_up(module, name) is obj:
            return f"{module}:{name}"
    return f"#{id(obj)} {qualname}"


def find_symbol(name: str) -> Any:
    module, _, qualname = name.partition(":")
    return _look_up(module, qualname)


def new_instance(cls: type, form: str, items: Any) -> Any:
    """An instance with no attributes, and no items unless it is a tuple."""
    if form_of(cls) != form:
        raise TypeError(f"the program holds a {cls.__module__}.{cls.__qualname__} as a {form}, which it is not")
    if is_subclassed(cls):
        made = torch.empty(0).as_subclass(cls)
        vars(made)[PLAIN] = None  # which tells `unboxed` that a program made it
        return made
    return native_base(cls).__new__(cls, items) if form == "tuple" else native_base(cls).__new__(cls)


def instance_dict(obj: object) -> dict[str, Any]:
    try:
        return object.__getattribute__(obj, "__dict__")
    except AttributeError:
        return {}


def read_attributes(obj: object) -> dict[str, Any]:
    attributes: dict[str, Any] = {"args": obj.args} if isinstance(obj, BaseException) else {}
    for name, slot in slots_of(type(obj)).items():  # type: ignore[arg-type]
        with contextlib.suppress(AttributeError):
            attributes[name] = slot.__get__(obj)
    return attributes | hidden_attributes(obj) | instance_dict(obj)


def write_attributes(obj: object, attributes: dict[str, Any]) -> None:
    cls: type = type(obj)
    if isinstance(obj, BaseException):
        # The built-in initialiser fills in fields such as StopIteration.value.
        with contextlib.suppress(TypeError):
            native_base(cls).__init__(obj, *attributes.get("args", ()))
        for name in _EXCEPTION_FIELDS:
            if name in attributes:
                vars(BaseException)[name].__set__(obj, attributes.pop(name))
    if PLAIN not in instance_dict(obj):
        attributes.pop(PLAIN, None)
    for name, slot in slots_of(cls).items():
        if name in attributes:
            slot.__set__(obj, attributes.pop(name))
        else:
            with contextlib.suppress(AttributeError):
                slot.__delete__(obj)
    instance_dict(obj).clear()
    instance_dict(obj).update(attributes)


class CompiledTraceback(Exception):
    """Shows where a compiled program raised, on Python 3.10, which does not print an exception's notes."""


def add_traceback(error: BaseException, traceback: str) -> None:
    note = f"\nRaised in a compiled program. {traceback.rstrip()}"
    notes = vars(error).setdefault("__notes__", [])
    if note not in notes:
        notes.append(note)
    if not hasattr(error, "add_note") and error.__cause__ is None:
        error.__cause__ = CompiledTraceback(note)
