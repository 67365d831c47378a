"""What `script`, `freeze` and `load` return: Python faces of a `_C.Program`, which holds all of the state.

When compiled code uses one of these objects, the frontend compiles their methods from this source.
"""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from typing import Any, NoReturn

import torch
from torch.nn.modules import module as nn_module

from torchscribe import _C, _copying
from torchscribe._objects import symbol_name
from torchscribe._profile import Profile


class Graph(str):
    """The IR as text. It shows itself unquoted at a prompt."""

    def __repr__(self) -> str:
        return str(self)


_OF_THE_SOURCE = ("_original", "__wrapped__", "__annotations__", "__type_params__")
_KINDS = {
    "positional_only": inspect.Parameter.POSITIONAL_ONLY,
    "positional": inspect.Parameter.POSITIONAL_OR_KEYWORD,
    "keyword_only": inspect.Parameter.KEYWORD_ONLY,
}


class CompiledMethod(functools.partial[Any]):
    """One method of a program. As a `partial`, it adds no Python frame to a call."""

    __name__: str
    _program: _C.Program

    def __new__(cls, program: _C.Program, name: str) -> CompiledMethod:
        self = super().__new__(cls, program.methods()[name])
        self._program, self.__name__ = program, name
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledMethod, (self._program, self.__name__)

    def __repr__(self) -> str:
        return f"<compiled method {self.__name__}>"

    @property
    def __signature__(self) -> inspect.Signature:
        parameters = [
            inspect.Parameter(name, _KINDS[passing], default=default if has_default else inspect.Parameter.empty)
            for name, passing, has_default, default in self._program.signatures()[self.__name__][0]
        ]
        return inspect.Signature(parameters, __validate_parameters__=False)


class Compiled:
    """What compiled functions and modules have in common."""

    _program: _C.Program
    _original: Any  # what it was compiled or copied from, and shares tensors with; None if they are its own

    @property
    def graph(self) -> Graph:
        """The IR as it was compiled, and as it is saved."""
        return Graph(self._program.graph())

    def graph_for(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The optimised IR that a call with these arguments runs, in the present modes. It makes no call."""
        return Graph(self._program.graph_for(*args, **kwargs))

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Where a call spends its time, by source line and kernel. It makes two calls, and measures the second."""
        call = functools.partial(self._program.methods()["forward"], *args, **kwargs)
        call()
        return Profile(_C.profile(call))


class CompiledFunction(Compiled):
    def __init__(self, program: _C.Program, original: Any) -> None:
        self._program, self._original = program, original
        self._forward = CompiledMethod(program, "forward")
        if original is None:
            self.__wrapped__ = self._forward  # for inspect.signature
        else:
            functools.update_wrapper(self, original, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._forward(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<compiled function {getattr(self, '__qualname__', 'forward')}>"

    def __copy__(self) -> CompiledFunction:
        return self  # as for any function

    def __deepcopy__(self, memo: dict[int, Any]) -> CompiledFunction:
        return self

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self._program.calls_python() and symbol_name(self)[0] != "#":
            return vars(self)["__qualname__"]  # it cannot be saved, but it can be imported
        state = {name: value for name, value in vars(self).items() if name not in _OF_THE_SOURCE}
        return CompiledFunction, (self._program, None), state


class _Slots(MutableMapping[str, Any]):
    """A module's parameters or buffers, in the place of the dict that nn.Module keeps them in."""

    def __init__(self, program: _C.Program, slots: dict[str, int]) -> None:
        self._program, self.slots = program, slots
        self.ties: dict[str, list[tuple[_Slots, str]]] = {}  # the other names of each slot that has several
        self._left_behind: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name in self._left_behind:
            return self._left_behind[name]
        if self._program.is_absent(self.slots[name]):
            raise KeyError(name)
        return self._program.slot(self.slots[name])

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self.slots and not self._program.is_absent(self.slots[name])

    def __setitem__(self, name: str, value: Any) -> None:
        """`functional_call` swaps tied names one by one, and puts back what each held. So the others keep theirs."""
        if name not in self.slots:
            _refuse_new_structure(name)
        if name in self.ties and (old := self._program.slot(self.slots[name])) is not value:
            for table, other in self.ties[name]:
                table._left_behind.setdefault(other, old)
        self._left_behind.pop(name, None)
        self._program.set_slot(self.slots[name], value)

    def assign(self, name: str, value: Any) -> None:
        """Rebinds the name and all that are tied to it."""
        for table, each in ((self, name), *self.ties.get(name, ())):
            table._left_behind.pop(each, None)
        self._program.set_slot(self.slots[name], value)

    def __delitem__(self, name: str) -> None:
        _refuse_new_structure(name)

    def __iter__(self) -> Iterator[str]:
        return (name for name, slot in self.slots.items() if not self._program.is_absent(slot))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def copy(self) -> dict[str, Any]:
        return dict(self)


def _refuse_new_structure(name: str) -> NoReturn:
    raise AttributeError(
        f"cannot add, replace or remove `{name}`: a compiled module's submodules and the names of its state are fixed. "
        "Change the original module and compile it again."
    )


def _only_on_the_root(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def guarded(self: CompiledModule, *args: Any, **kwargs: Any) -> Any:
        if self._path:
            raise RuntimeError(
                f"a hook on `{self._path}` would never run, since its code is part of the compiled program. "
                "Register the hook on the original module before compiling it."
            )
        return method(self, *args, **kwargs)

    return guarded


class CompiledModule(Compiled, torch.nn.Module):
    """One module of a compiled tree. Its parameters, buffers, training flag and state are views of the program's slots.

    Only the root can be called: the code of its submodules has become part of its own.
    """

    _path: str
    _class_name: str
    _members: tuple[tuple[str, str, int], ...]
    _attributes: dict[str, int]
    _baked: frozenset[str]

    def __init__(self, program: _C.Program, description: _C._Module, original: Any) -> None:
        class_name, _, attributes, baked, version = description

        def slots(*roles: str) -> dict[str, int]:
            return {name: slot for name, role, slot in attributes if role in roles}

        state = vars(torch.nn.Module())
        state.update(
            _program=program,
            _original=original,
            _path="",
            _class_name=class_name,
            _version=version,
            _members=tuple(attributes),
            _attributes=slots("attribute", "training"),
            _baked=frozenset(baked),
            _parameters=_Slots(program, slots("parameter")),
            _buffers=_Slots(program, slots("buffer", "transient_buffer")),
            _non_persistent_buffers_set=set(slots("transient_buffer")),
        )
        if "training" in state["_attributes"]:
            del state["training"]
        self.__dict__.update(state)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # nn.Module's own way to forward() costs as much as a small model does.
        state = self.__dict__
        if (
            state["_forward_hooks"]
            or state["_forward_pre_hooks"]
            or state["_backward_hooks"]
            or state["_backward_pre_hooks"]
            or nn_module._global_forward_hooks
            or nn_module._global_forward_pre_hooks
            or nn_module._global_backward_hooks
            or nn_module._global_backward_pre_hooks
        ):
            return super().__call__(*args, **kwargs)
        return self.forward(*args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self._path:
            raise RuntimeError(f"`{self._path}` was compiled as part of its parent. Compile it by itself to call it.")
        raise NotImplementedError(f"{self._class_name} has no forward method")

    def __getattr__(self, name: str) -> Any:
        state = vars(self)
        slot = state.get("_attributes", {}).get(name)
        if slot is not None and not self._program.is_absent(slot):
            return self._program.slot(slot)
        if name in state.get("_baked", ()):
            raise AttributeError(self._baked_message(name, "read"))
        for table in ("_parameters", "_buffers", "_modules"):
            if name in state.get(table, ()):
                return state[table][name]
        raise AttributeError(f"'{state.get('_class_name')}' object has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._baked:
            raise AttributeError(self._baked_message(name, "assign"))
        elif name in self._attributes:
            self._program.set_slot(self._attributes[name], value)
        elif name in self._parameters.slots:
            if value is not None and not isinstance(value, torch.nn.Parameter):
                raise TypeError(f"the parameter `{name}` takes an nn.Parameter or None, not a {type(value).__name__}")
            self._parameters.assign(name, value)
        elif name in self._buffers.slots:
            if value is not None and not isinstance(value, torch.Tensor):
                raise TypeError(f"the buffer `{name}` takes a tensor or None, not a {type(value).__name__}")
            self._buffers.assign(name, value)
        elif name in self._modules or isinstance(value, (torch.nn.Module, torch.nn.Parameter)):
            _refuse_new_structure(name)
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        if name not in vars(self):
            _refuse_new_structure(name)
        object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._attributes})

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_original": None}

    def __copy__(self) -> CompiledModule:
        root = wrap(_copying.share_tensors(self._program), self if self._original is None else self._original)
        twin = root.get_submodule(self._path)
        for old, new in zip(self.modules(), twin.modules(), strict=True):
            own = {name: value for name, value in vars(new).items() if _belongs_to_program(name, value)}
            vars(new).update(old.__getstate__() | own)  # hooks, and attributes that were added in Python
        return twin

    def __getitem__(self, key: int | str) -> Any:
        """A submodule by position or by name, as in nn.Sequential and nn.ModuleDict."""
        return self._modules[key] if isinstance(key, str) else list(self._modules.values())[key]

    def add_module(self, name: str, module: Any) -> None:
        _refuse_new_structure(name)

    register_forward_hook = _only_on_the_root(torch.nn.Module.register_forward_hook)
    register_forward_pre_hook = _only_on_the_root(torch.nn.Module.register_forward_pre_hook)
    register_backward_hook = _only_on_the_root(torch.nn.Module.register_backward_hook)
    register_full_backward_hook = _only_on_the_root(torch.nn.Module.register_full_backward_hook)
    register_full_backward_pre_hook = _only_on_the_root(torch.nn.Module.register_full_backward_pre_hook)

    def _replicate_for_data_parallel(self) -> NoReturn:
        raise RuntimeError("DataParallel cannot spread a compiled module over devices. Use DistributedDataParallel.")

    def _baked_message(self, name: str, verb: str) -> str:
        path = f"{self._path}.{name}" if self._path else name
        return (
            f"cannot {verb} `{path}`: its value was baked into the compiled program. "
            f'To keep it as state, compile with script(..., mutable=["{path}"]).'
        )

    def _get_name(self) -> str:
        return self._class_name

    def _apply(self, fn: Callable[[Any], Any], recurse: bool = True) -> Any:
        # nn.Module converts a parameter in place, which would also convert the original module that shares it.
        if self._original is not None:
            modules = self.modules() if recurse else [self]
            _convert_into_new_parameters([module._parameters for module in modules], fn)
        super()._apply(fn, recurse)
        self._store_weights_again()
        return self

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._store_weights_again()

    def _store_weights_again(self) -> None:
        """Discards whatever a frozen program has computed from the old contents of weights that changed in place."""
        for tensors in (self._parameters, self._buffers):
            for name in tensors:
                tensors.assign(name, self._program.slot(tensors.slots[name]))


def _belongs_to_program(name: str, value: Any) -> bool:
    return name in ("_modules", "_original") or isinstance(value, (_C.Program, _Slots, CompiledMethod))


def _convert_into_new_parameters(tables: list[_Slots], convert: Callable[[Any], Any]) -> None:
    places = [(table, name, old) for table in tables for name, old in table.items() if old is not None]
    converted: dict[int, Any] = {}
    with torch.no_grad():
        for table, name, old in places:
            if id(old) not in converted:
                new = convert(old)
                if new is not old:
                    new = torch.nn.Parameter(new, old.requires_grad)
                    new.grad = None if old.grad is None else convert(old.grad)
                converted[id(old)] = new
            table.assign(name, converted[id(old)])


def _note_ties(tables: Iterable[_Slots]) -> None:
    names: dict[int, list[tuple[_Slots, str]]] = {}
    for table in tables:
        for name, slot in table.slots.items():
            names.setdefault(slot, []).append((table, name))
    for group in (group for group in names.values() if len(group) > 1):
        for index, (table, name) in enumerate(group):
            table.ties[name] = group[:index] + group[index + 1 :]


def wrap(program: _C.Program, original: Any = None) -> Any:
    descriptions = program.modules()
    if not descriptions:
        return CompiledFunction(program, original)

    modules = {0: CompiledModule(program, descriptions[0], original)}
    pending = [0]
    for index in pending:
        parent = modules[index]
        for name, child in descriptions[index][1]:
            if child not in modules:
                modules[child] = CompiledModule(program, descriptions[child], original)
                modules[child].__dict__["_path"] = f"{parent._path}.{name}" if parent._path else name
                pending.append(child)
            parent._modules[name] = modules[child]
    fields: dict[str, Any] = modules[0].__dict__
    for name in program.methods():
        if name in fields or name == "training":
            raise _C.ArchiveError(f"the program has a method `{name}`, which is a name that a module needs for itself")
        fields[name] = CompiledMethod(program, name)
    _note_ties(table for module in modules.values() for table in (module._parameters, module._buffers))

    if original is None:
        # C++ made these tensors. Changing the class keeps each one the same object wherever the state refers to it.
        for tensor in itertools.chain.from_iterable(module._parameters.values() for module in modules.values()):
            if type(tensor) is torch.Tensor:
                tensor.__class__ = torch.nn.Parameter
    return modules[0]
