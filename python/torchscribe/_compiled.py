"""What `script`, `freeze` and `load` return: Python faces of a `_C.Program`, which holds all of the state.

When compiled code uses one of these objects, the frontend compiles their methods from this source.
"""

from __future__ import annotations

import copy
import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch
from torch.nn.modules import module as nn_module

from torchscribe import _C, _copying, _customs
from torchscribe._customs import Blueprint, StandIns
from torchscribe._objects import symbol_name
from torchscribe._profile import Profile
from torchscribe._weights import Slots, follow, note_shared_slots, refuse_new_structure, sealed_again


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
        return type(self), (self._program, self.__name__)

    def __repr__(self) -> str:
        return f"<compiled method {self.__name__}>"

    @property
    def __signature__(self) -> inspect.Signature:
        parameters = [
            inspect.Parameter(name, _KINDS[passing], default=default if has_default else inspect.Parameter.empty)
            for name, passing, has_default, default in self._program.signatures()[self.__name__][0]
        ]
        return inspect.Signature(parameters, __validate_parameters__=False)


class HookedForward(CompiledMethod):
    """The `forward` of a module whose hooks or own `__call__` were compiled into it. In eager it skips them."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if sys._getframe(1).f_globals["__name__"] not in (__name__, nn_module.__name__):
            raise RuntimeError(
                "`forward` cannot skip the hooks or `__call__` compiled into it. Call the module itself."
            )
        return super().__call__(*args, **kwargs)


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

    The code of its submodules has become part of the root's, so one that is called by itself runs in Python.
    """

    _path: str
    _class_name: str
    _members: tuple[tuple[str, str, int], ...]
    _attributes: dict[str, int]
    _baked: frozenset[str]
    _customs: dict[str, str]  # see `_customs.describe`
    _blueprint: Blueprint | None
    _upkeep: dict[str, CompiledMethod]  # its own versions of nn.Module's methods, compiled

    def __init__(self, program: _C.Program, description: _C._Module, original: Any) -> None:
        class_name, _, attributes, baked, version, customs = description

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
            _customs=customs,
            _blueprint=None,
            _upkeep={},
            _parameters=Slots(program, slots("parameter")),
            _buffers=Slots(program, slots("buffer", "transient_buffer")),
            _non_persistent_buffers_set=set(slots("transient_buffer")),
        )
        if "training" in state["_attributes"]:
            del state["training"]
        if "loading" in customs:
            state["_load_state_dict_post_hooks"][-1] = _customs.after_loading
        for name in set(customs.get("unfollowed", "").split()).intersection(_customs.UNFOLLOWED):
            state[name] = functools.partial(_customs.refuse_unfollowed, name)
        for name in _customs.NEED_WHOLE_TENSORS if "wrapped" in customs else ():
            state[name] = functools.partial(_customs.refuse_wrapped, customs["wrapped"])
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
            if state["_modules"]:
                _customs.check_global_hooks()
            return super().__call__(*args, **kwargs)
        return self.forward(*args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self._path:
            return _customs.call_part(self, args, kwargs)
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
            self._parameters[name] = value
        elif name in self._buffers.slots:
            if value is not None and not isinstance(value, torch.Tensor):
                raise TypeError(f"the buffer `{name}` takes a tensor or None, not a {type(value).__name__}")
            self._buffers[name] = value
        elif name in self._modules or isinstance(value, (torch.nn.Module, torch.nn.Parameter)):
            refuse_new_structure(name)
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        if name not in vars(self):
            refuse_new_structure(name)
        object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._attributes})

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_original": None}

    def __copy__(self) -> CompiledModule:
        root = wrap(_copying.share_tensors(self._program), self if self._original is None else self._original)
        twin = root.get_submodule(self._path)
        take_over(twin, self)
        if self._original is not None and not isinstance(self._original, CompiledModule) and not self._path:
            follow(root._program, zip(root.modules(), self._original.modules(), strict=False))
        return twin

    def __getitem__(self, key: int | str) -> Any:
        """A submodule by position or by name, as in nn.Sequential and nn.ModuleDict."""
        return self._modules[key] if isinstance(key, str) else list(self._modules.values())[key]

    def add_module(self, name: str, module: Any) -> None:
        refuse_new_structure(name)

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

    def train(self, mode: bool = True) -> Any:
        if "train" not in self._upkeep or not isinstance(mode, bool) or self._stays_idle(mode):
            return super().train(mode)
        return self._switch("train", mode)

    def eval(self) -> Any:
        return self._switch("eval") if "eval" in self._upkeep else self.train(False)

    def _stays_idle(self, mode: bool) -> bool:
        return self.training == mode and self._customs.get("uncompiled_train") == _customs.mode_name(mode)

    def _switch(self, name: str, *arguments: bool) -> Any:
        if f"uncompiled_{name}" in self._customs and self._blueprint:
            with StandIns(self, "switching", True) as twin:
                getattr(twin, name)(*arguments)
        else:
            self._upkeep[name](*arguments)
        return self

    def _needs_python_for_eval(self) -> bool:
        has_own_train = "uncompiled_train" in self._customs and not self._stays_idle(False)
        return self._blueprint is not None and (has_own_train or "uncompiled_eval" in self._customs)

    def state_dict(self, *args: Any, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> Any:
        if "saving" not in self._customs:
            return super().state_dict(*args, destination=destination, prefix=prefix, keep_vars=keep_vars)
        if self._blueprint:
            with StandIns(self, "saving", True) as twin:
                return twin.state_dict(*args, destination=destination, prefix=prefix, keep_vars=keep_vars)
        own = self._upkeep["state_dict"]()
        destination = torch.nn.Module().state_dict(destination=destination, prefix=prefix)
        for name, value in own.items():
            destination[prefix + name] = value.detach() if isinstance(value, torch.Tensor) and not keep_vars else value
        if hasattr(destination, "_metadata"):
            destination._metadata.update({(prefix + name).rstrip("."): one for name, one in own._metadata.items()})
        return destination

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        twin = StandIns(self, "loading", False).root if "loading" in self._customs else None
        if twin is None or not _customs.overrides(twin, "load_state_dict"):
            return super().load_state_dict(*args, **kwargs)
        with StandIns(self, "loading", True) as twin:
            return twin.load_state_dict(*args, **kwargs)

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: Any, *args: Any, **kwargs: Any) -> None:
        is_assigned = metadata.get("assign_to_params_buffers", False)  # the caller keeps those tensors
        with sealed_again(lambda: () if is_assigned else self._weights(recurse=False)):
            if "loading" not in self._customs:
                return super()._load_from_state_dict(state, prefix, metadata, *args, **kwargs)
            with StandIns(self, "loading", False) as twin:
                twin._load_from_state_dict(state, prefix, metadata, *args, **kwargs)

    def _weights(self, recurse: bool) -> Iterator[tuple[int, Any]]:
        for module in self.modules() if recurse else [self]:
            for table in (module._parameters, module._buffers):
                yield from ((table.slots[name], tensor) for name, tensor in table.items())

    def _apply(self, fn: Callable[[Any], Any], recurse: bool = True) -> Any:
        # nn.Module converts a parameter in place, which would also convert the original module that shares it.
        shared = {slot: one for slot, one in self._weights(recurse) if self._original is not None and one is not None}
        twins = {id(one): _twin_of(one) for one in shared.values() if isinstance(one, torch.nn.Parameter)}
        self._replace_parameters(twins, recurse)
        converted: dict[int, Any] = {}  # which keeps tied buffers tied

        def convert(tensor: Any) -> Any:
            is_buffer = not isinstance(tensor, torch.nn.Parameter)
            if is_buffer and id(tensor) not in converted:
                converted[id(tensor)] = tensor, fn(tensor)
            return converted[id(tensor)][1] if is_buffer else fn(tensor)

        try:
            with sealed_again(lambda: self._weights(recurse)):
                self._convert(convert, recurse)
        finally:
            untouched = [one for one in shared.values() if id(one) in twins and _is_alias(one, twins[id(one)])]
            self._replace_parameters({id(twins[id(one)]): one for one in untouched}, recurse)
        if len(untouched) < len(twins) and not self._path:
            self._program.watch([], None)
        return self

    def _convert(self, fn: Callable[[Any], Any], recurse: bool) -> None:
        if "converting" in self._customs:
            with StandIns(self, "converting", True) as twin:
                twin._apply(fn) if recurse else twin._apply(fn, recurse=False)
            return
        for child in self.children() if recurse else ():
            child._convert(fn, True)
        super()._apply(fn, recurse=False)

    def _replace_parameters(self, replacements: dict[int, Any], recurse: bool) -> None:
        for module in self.modules() if recurse else [self]:
            for name, tensor in module._parameters.items():
                if id(tensor) in replacements:
                    module._parameters[name] = replacements[id(tensor)]


def _twin_of(parameter: torch.nn.Parameter) -> torch.nn.Parameter:
    twin = torch.nn.Parameter(parameter.detach(), parameter.requires_grad)
    twin.grad = None if parameter.grad is None else parameter.grad.detach()
    return twin


def _is_alias(first: torch.Tensor, second: torch.Tensor) -> bool:
    is_alike = (first.dtype, first.device, first.layout) == (second.dtype, second.device, second.layout)
    return is_alike and (first.layout != torch.strided or first.is_meta or first.is_set_to(second))


def _belongs_to_program(name: str, value: Any) -> bool:
    return name in ("_modules", "_original", "_upkeep") or isinstance(value, (_C.Program, Slots, CompiledMethod))


def take_over(new: CompiledModule, old: CompiledModule) -> None:
    """Gives a copy what was added to each of the modules in Python: hooks and attributes."""
    for ours, theirs in zip(new.modules(), old.modules(), strict=True):
        added = {name: value for name, value in theirs.__getstate__().items() if not _belongs_to_program(name, value)}
        vars(ours).update({name: copy.copy(value) if "hooks" in name else value for name, value in added.items()})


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
    owners = {f"#{index}": module for index, module in modules.items()}
    for name in program.methods():
        owner, _, upkeep = name.partition(".")
        if owner in owners:
            owners[owner]._upkeep[upkeep] = CompiledMethod(program, name)
        elif (name in fields and name not in _customs.UNFOLLOWED) or name == "training":
            raise _C.ArchiveError(f"the program has a method `{name}`, which is a name that a module needs for itself")
        else:
            is_hooked = name == "forward" and "hooked" in fields["_customs"]
            fields[name] = (HookedForward if is_hooked else CompiledMethod)(program, name)
    tables = [(module._path, table) for module in modules.values() for table in (module._parameters, module._buffers)]
    note_shared_slots(program, tables)

    if original is None:
        # C++ made these tensors. Changing the class keeps each one the same object wherever the state refers to it.
        for tensor in itertools.chain.from_iterable(module._parameters.values() for module in modules.values()):
            if type(tensor) is torch.Tensor:
                tensor.__class__ = torch.nn.Parameter
    return modules[0]


def keep_in_touch(root: CompiledModule, original: torch.nn.Module) -> None:
    """Lets a module that has just been compiled run its original's Python code, and follow its conversions."""
    pairs = list(zip(root.modules(), torch.nn.Module.modules(original), strict=True))
    follow(root._program, pairs)
    read: dict[str, set[str]] = {}
    for entry in root._program.snapshot():
        if entry.startswith("attribute "):
            path, _, name = entry.removeprefix("attribute ").rpartition(".")
            read.setdefault(path, set()).add(name)
    for (module, source), (path, _) in zip(pairs, root.named_modules(), strict=True):
        is_compiled = isinstance(source, CompiledModule)
        vars(module)["_blueprint"] = (
            source._blueprint if is_compiled else Blueprint.of(source, frozenset(read.get(path, ())))
        )
