"""A module's own Python code for checkpoints and conversion, run on a stand-in that has the compiled module's state."""

from __future__ import annotations

import copy
import json
import sys
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch.nn.modules.module import _WrappedHook

from torchscribe._installation import is_library_file
from torchscribe._objects import imported_class

if TYPE_CHECKING:
    from torchscribe._compiled import CompiledModule

CALL_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_SAVING_HOOKS = ("_state_dict_pre_hooks", "_state_dict_hooks")
_LOADING_HOOKS = ("_load_state_dict_pre_hooks", "_load_state_dict_post_hooks")
_TABLES = ("_parameters", "_buffers", "_modules")
# A user's own version of one of these is neither compiled nor skipped. Libraries' only add checks and records.
UNFOLLOWED = ("to", "cuda", "cpu", "type", "half", "bfloat16", "float", "double", "requires_grad_", "zero_grad")
_MISSING: Any = object()


def overrides(module: Any, name: str) -> bool:
    return name in vars(module) or getattr(type(module), name) is not getattr(torch.nn.Module, name)


def mode_name(training: bool) -> str:
    return "train" if training else "eval"


def saves_by_itself(module: Any) -> bool:
    has_hooks = any(vars(module).get(name) for name in _SAVING_HOOKS)
    return has_hooks or any(
        overrides(module, name) for name in ("state_dict", "_save_to_state_dict", "get_extra_state")
    )


def _definer(module: Any, *names: str) -> type:
    return next(cls for cls in type(module).__mro__ if any(name in vars(cls) for name in names))


def _is_pytorchs(code: Any) -> bool:
    code = getattr(code, "hook", code)
    return getattr(getattr(code, "func", code), "__module__", "").startswith("torch.")


def _is_users(cls: type) -> bool:
    return not _is_pytorchs(cls) and not is_library_file(getattr(sys.modules.get(cls.__module__), "__file__", "") or "")


def refuse_unfollowed(name: str, /, *arguments: Any, **keywords: Any) -> NoReturn:
    raise RuntimeError(f"the module's own `{name}` is not compiled. Call it on the original, and compile that.")


def check_global_hooks() -> None:
    """PyTorch's own, such as those of its FLOP counter, only watch."""
    for table in CALL_HOOKS:
        if not all(map(_is_pytorchs, getattr(torch.nn.modules.module, f"_global{table}").values())):
            raise RuntimeError("a hook is registered for all modules, and cannot run on those inside a compiled one")


def describe(module: Any) -> dict[str, str]:
    """What a saved program knows of a module's own code: for which work there is some, and where to find it."""
    if (inherited := vars(module).get("_customs")) is not None:
        return inherited
    customs = {"saving": ""} if saves_by_itself(module) else {}
    loader = _definer(module, "_load_from_state_dict", "load_state_dict")
    hooks = [hook for name in _LOADING_HOOKS for hook in vars(module).get(name, {}).values()]
    if loader is not torch.nn.Module or hooks or overrides(module, "set_extra_state"):
        customs["loading"] = f"{loader.__module__}:{loader.__qualname__}"
    if loader is not torch.nn.Module:
        plain = {
            name: value for name, value in vars(module).items() if type(value) in (bool, int, float, str, type(None))
        }
        customs["attributes"] = json.dumps(plain)
    if not all(map(_is_pytorchs, hooks)):  # PyTorch's own only rename the keys of older versions
        customs["loading_hooks"] = ""
    if overrides(module, "set_extra_state"):
        customs["extra_state"] = ""
    if unfollowed := [name for name in UNFOLLOWED if _is_users(_definer(module, name))]:
        customs["unfollowed"] = " ".join(unfollowed)
    if module._forward_hooks or module._forward_pre_hooks or _is_users(_definer(module, "__call__")):
        customs["hooked"] = ""
    if not _is_pytorchs(converter := _definer(module, "_apply")):
        customs["converting"] = f"{converter.__module__}:{converter.__qualname__}"
    return customs


class Blueprint:
    """The class and the attributes of a module, without its state. It stays in the process that compiled it."""

    def __init__(self, cls: type, fields: dict[str, Any], read: frozenset[str], origin: int) -> None:
        self.cls, self.fields, self.origin = cls, fields, origin
        self.read = read  # the attributes that the program has baked in

    @staticmethod
    def of(module: torch.nn.Module, read: frozenset[str]) -> Blueprint:
        fields = {name: _shallow_copy(value) for name, value in vars(module).items() if name not in _TABLES}
        return Blueprint(type(module), fields, read, id(module))

    def __deepcopy__(self, memo: dict[int, Any]) -> Blueprint:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def _shallow_copy(value: Any) -> Any:
    return copy.copy(value) if isinstance(value, (list, dict, set)) else value


def _is_unchanged(old: Any, new: Any) -> bool:
    if isinstance(old, types.MethodType) and isinstance(new, types.MethodType):  # perhaps bound to a stand-in
        return old.__func__ is new.__func__ and type(old.__self__) is type(new.__self__)
    if type(old) is not type(new) or not isinstance(old, (list, tuple, dict, set, int, float, str)):
        return old is new
    if isinstance(old, dict):
        return _is_unchanged(list(old.items()), list(new.items()))
    if isinstance(old, (list, tuple)):
        return len(old) == len(new) and all(map(_is_unchanged, old, new))
    return old == new


class _WithExtraState(torch.nn.Module):
    _set_extra_state: Callable[[Any], None]

    def set_extra_state(self, state: Any) -> None:
        self._set_extra_state(state)


def _from_file(module: CompiledModule, work: str | None) -> Blueprint:
    """For a program that was loaded. A class serves only if its module has been imported: a file imports nothing."""
    customs, name = module._customs, f"`{module._path or module._class_name}`"
    where, _, qualname = customs.get(work or "", "torch.nn:Module").partition(":")
    cls = imported_class(where, qualname)
    if cls is None or not issubclass(cls, torch.nn.Module):
        raise RuntimeError(f"{name} has code of its own for {work}, in the class `{qualname}`. Import `{where}` first.")
    fields = vars(torch.nn.Module()) | json.loads(customs.get("attributes", "{}")) | {"_version": module._version}
    if work == "loading" and "loading_hooks" in customs:
        raise RuntimeError(
            f"{name} had a hook for loading, which is not saved. Load the original, and compile it again."
        )
    if work == "loading" and "extra_state" in customs:
        if "set_extra_state" not in module._upkeep:
            raise RuntimeError(
                f"the `set_extra_state` of {name} is not saved. Load the original, and compile it again."
            )
        cls = type(cls.__name__, (_WithExtraState, cls), {})
        fields["_set_extra_state"] = module._upkeep["set_extra_state"]
    return Blueprint(cls, fields, module._baked, 0)


class StandIns:
    """A tree of the original classes. As a context, it hands what was done to it back to the compiled modules."""

    def __init__(self, root: CompiledModule, work: str, is_whole: bool) -> None:
        self._made: dict[int, tuple[CompiledModule, Blueprint, Any, dict[str, Any]]] = {}
        self.root = self._build(root, work, is_whole)
        by_origin = {blueprint.origin: twin for _, blueprint, twin, _ in self._made.values()}
        for module, _, twin, _ in self._made.values():
            for name in (*_SAVING_HOOKS, *_LOADING_HOOKS):
                later = {key: hook for key, hook in vars(module)[name].items() if hook is not after_loading}
                hooks = {key: _rebound(hook, twin, by_origin) for key, hook in vars(twin)[name].items()}
                vars(twin)[name] = hooks | later

    def _build(self, module: CompiledModule, work: str | None, is_whole: bool) -> Any:
        if id(module) not in self._made:
            blueprint = module._blueprint or _from_file(module, work)
            twin: Any = object.__new__(blueprint.cls)
            state = {name: getattr(module, name) for name in module._attributes if hasattr(module, name)}
            self._made[id(module)] = module, blueprint, twin, state
            children = {
                name: self._build(one, work if is_whole else None, is_whole) for name, one in module._modules.items()
            }
            vars(twin).update({name: _shallow_copy(value) for name, value in blueprint.fields.items()}, **state)
            vars(twin).update(_parameters=module._parameters.copy(), _buffers=module._buffers.copy(), _modules=children)
            twin._non_persistent_buffers_set = set(module._non_persistent_buffers_set)
        return self._made[id(module)][2]

    def __enter__(self) -> Any:
        return self.root

    def __exit__(self, *error: Any) -> None:
        for module, blueprint, twin, state in self._made.values():
            fields = dict(vars(twin))
            for table in ("_parameters", "_buffers"):
                for name, tensor in fields.pop(table).items():
                    if tensor is not vars(module)[table].get(name):
                        vars(module)[table][name] = tensor
            changed = {}
            for name, value in fields.items():
                if name in module._attributes:
                    if value is not state.get(name, _MISSING):
                        setattr(module, name, value)
                elif name not in (*_TABLES, *_SAVING_HOOKS, *_LOADING_HOOKS, "_non_persistent_buffers_set"):
                    if not _is_unchanged(blueprint.fields.get(name, _MISSING), value):
                        changed[name] = value
            for name in changed.keys() & blueprint.read:
                raise AttributeError(module._baked_message(name, "assign"))
            if changed and module._blueprint:
                module._blueprint = Blueprint(
                    blueprint.cls, blueprint.fields | changed, blueprint.read, blueprint.origin
                )


def call_part(module: CompiledModule, args: Any, kwargs: Any) -> Any:
    """Runs a submodule's Python code on the program's state."""
    if module._blueprint is None or "hidden_state" in module._customs or module._program.narrow_slots():
        refuse_part(module)
    with StandIns(module, "calling", True) as twin:
        return twin(*args, **kwargs)


def refuse_part(module: CompiledModule, *arguments: Any) -> NoReturn:
    raise RuntimeError(
        f"`{module._path}` was compiled as part of its parent. Compile it by itself to call it, "
        "or give the root an exported method that does."
    )


def _rebound(hook: Any, twin: Any, by_origin: dict[int, Any]) -> Any:
    """A hook that knows the original module, for its stand-in."""
    if isinstance(hook, _WrappedHook):
        return _WrappedHook(_rebound(hook.hook, twin, by_origin), twin if hook.with_module else None)
    if isinstance(hook, types.MethodType) and id(hook.__self__) in by_origin:
        return types.MethodType(hook.__func__, by_origin[id(hook.__self__)])
    return hook


def after_loading(module: CompiledModule, incompatible_keys: Any) -> None:
    """The one hook by which a compiled module runs those of its original. Pickles name this function."""
    if module._blueprint:
        with StandIns(module, "loading", False) as twin:
            for key, hook in twin._load_state_dict_post_hooks.items():
                if key not in module._load_state_dict_post_hooks:
                    hook(twin, incompatible_keys)


NEED_WHOLE_TENSORS = ("state_dict", "_load_from_state_dict", "_convert")


def refuse_wrapped(name: str, *args: Any, **kwargs: Any) -> None:
    raise RuntimeError(
        f"`{name}` is a tensor that wraps others, and the program holds only those. "
        "Convert the original module, or load its weights, before compiling it."
    )
