"""`nn.Buffer`, and short cuts through the methods of `nn.Module` that every layer passes."""

from __future__ import annotations

from typing import Any

import torch

from ..._customs import CALL_HOOKS
from ...prelude import primitives
from ..machine import objects
from ..machine.evaluator import Evaluator
from ..machine.origins import Origins
from ..model import types as t
from ..model.heap import ATTRIBUTES
from ..model.registry import intrinsic
from ..model.values import ABSENT, Choice, Dynamic, Value, certainly, class_of, is_tensor, leaves
from ..semantics import attributes, calls

_Module: Any = torch.nn.Module
_GLOBAL_HOOKS = [getattr(torch.nn.modules.module, f"_global{name}") for name in CALL_HOOKS]


def _is_empty(ev: Evaluator, hooks: Value) -> bool:
    hooks = ev.narrow(hooks)
    if type(hooks) in (Dynamic, Choice) or hooks is ABSENT:
        return False
    return not objects.entries(ev, hooks) if id(hooks) in ev.heap.records else not hooks


@intrinsic(_Module.__call__, takes_spreads=True)
def _call(ev: Evaluator, module: Value, /, *arguments: Value, **keywords: Value) -> Value:
    module = ev.need(module)
    if isinstance(module, torch.jit.ScriptModule):
        raise ev.error(
            "this module is TorchScript, and has no source",
            "use the module that it was made from, or `torchscribe.from_torchscript`",
        )
    if ev.state.modules and any(_GLOBAL_HOOKS):
        raise ev.error("a hook is registered for all modules, and would be baked in", "remove it while compiling")
    hooks = [objects.entry(ev, module, name, ATTRIBUTES) for name in CALL_HOOKS] + _GLOBAL_HOOKS
    is_plain = attributes.class_attribute(ev, class_of(module), "_call_impl") is _Module._call_impl
    name = "forward" if is_plain and all(_is_empty(ev, table) for table in hooks) else "_call_impl"
    return calls.call(ev, attributes.get(ev, module, name), arguments, keywords)


@intrinsic(_Module.__getattr__)
def _member(ev: Evaluator, module: Value, name: Value) -> Value:
    module, name = ev.need(module), ev.need(name)

    def search(registries: tuple[str, ...]) -> Value:
        if not registries:
            return attributes.missing(ev, module, certainly(str, name))
        table = objects.entry(ev, module, registries[0], ATTRIBUTES)
        if table is not ABSENT and not isinstance(ev.need(table), dict):
            raise ev.error("the members of this module are not known at compile time")
        found = ABSENT if table is ABSENT else objects.entry(ev, table, name)
        return ev.or_else(found, lambda: search(registries[1:]))

    return search(("_parameters", "_buffers", "_modules"))


@intrinsic(torch.nn.Buffer.__new__)
def _new_buffer(ev: Evaluator, cls: Value, data: Value = None, *, persistent: Value = True) -> Value:
    if (data := ev.need(data)) is None:
        data = calls.call(ev, torch.empty, (0,))
    tracks = attributes.get(ev, data, "requires_grad")
    fresh = ev.need(calls.call_method(ev, calls.call_method(ev, data, "detach"), "requires_grad_", tracks))
    if class_of(fresh) is not torch.Tensor:
        raise ev.error(f"compiled code cannot make an `nn.Buffer` of a `{class_of(fresh).__qualname__}`")
    is_persistent = ev.need_bool(persistent)
    buffer = certainly(Dynamic, ev.emit("ts::as_buffer", fresh, is_persistent, gives=t.TENSOR))
    ev.state.buffers.made[buffer.var] = is_persistent
    return buffer


@intrinsic(_Module.__setattr__)
def _assign(ev: Evaluator, module: Any, name: Value, value: Value) -> Value:
    """It is compiled for a plain tensor, so one from outside is checked not to be of a class that eager registers."""
    module, name = ev.need(module), ev.need(name)

    def is_from_outside(one: Value) -> bool:
        if type(one) is not Dynamic or not is_tensor(one) or one.var in ev.state.buffers.made:
            return False
        # A later turn of a loop may still copy another tensor into a variable.
        return any(Origins([ev.function]).of(one.var, through_copies=False))

    def check(one: Value) -> None:
        if is_from_outside(one):
            is_persistent = _persistence(ev, module, name)
            message = f"`{name}` is given a `Parameter` or an `nn.Buffer`, which a compiled module cannot register"
            would = ev.query("ts::would_register", one, is_persistent, gives=t.BOOL)
            ev.branch(would, lambda: ev.throw_past_handlers(message), lambda: None)

    if any(map(is_from_outside, leaves(value, ev.narrow))):
        ev.split(value, check)
    return calls.inline(ev, _Module.__setattr__, (module, name, value), {})


def _persistence(ev: Evaluator, module: Any, name: Value) -> Value:
    """None unless the name is a buffer's, in the module that is being compiled."""
    if not ev.state.holds(module) or type(name) is not str:
        return None
    is_buffer = ev.is_present(objects.entry(ev, objects.entry(ev, module, "_buffers", ATTRIBUTES), name))
    return ev.branch(is_buffer, lambda: ev.state.buffers.is_persistent(module, name), lambda: None)


@intrinsic(_Module.register_buffer)
def _register_buffer(ev: Evaluator, module: Any, name: Value, tensor: Value, persistent: Value = True) -> Value:
    module, name = ev.need(module), ev.need(name)
    is_assigned = ev.frame.code.name == "Module.__setattr__"
    is_as_before = is_assigned and not ev.need_bool(calls.call(ev, isinstance, (tensor, torch.nn.Buffer)))
    if ev.state.holds(module) and type(name) is str and not is_as_before:
        if not ev.state.buffers.keeps_persistence(module, name, ev.need_bool(persistent)):
            raise ev.error(f"this changes whether the buffer `{name}` is persistent")
    return calls.inline(ev, _Module.register_buffer, (module, name, tensor, persistent), {})


@intrinsic(primitives.new_key)
def _new_key(ev: Evaluator, hooks: Value) -> Value:
    """The key is a constant, so this line must not run again while its hook is in the table."""
    if type(ev.need(hooks)) is Dynamic:
        raise ev.error("the number of hooks here would grow at run time", "remove the hook, or register it only once")
    return -t.next_serial()
