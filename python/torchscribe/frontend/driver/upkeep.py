"""Compiles a module's own `train`, `eval`, and code for checkpoints, so that they work after loading too.

Each becomes a method named "#<index of the module>.<name>". One that cannot be compiled raises when it is called,
unless Python can run it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from ... import _customs
from ..._compiled import CompiledModule
from ...prelude import upkeep as entries
from ..machine.evaluator import Evaluator
from ..machine.state import ModuleState
from ..model.graph import Function
from ..model.registry import intrinsic
from ..model.values import Value
from ..semantics import calls
from ..source.errors import CompileError, portable_text
from .methods import Method, compile_all
from .signatures import Signature

_PROBE = "the inherited train"


class Plan(NamedTuple):
    number: int  # of the module
    name: str
    entry: Any
    example: tuple[Any, ...] | None = None
    failure: str | None = None
    is_idle_as_it_is: bool = False  # a `train` that failed, but adds nothing while the module stays in its present mode

    def failing(self, error: Exception) -> Plan:
        reason = portable_text(error) if isinstance(error, CompileError) else str(error)
        return self._replace(failure=self.failure or f"the module's own `{self.name}` could not be compiled:\n{reason}")

    def method(self, state: ModuleState) -> Method:
        entry = self.entry
        example: Any = None if self.example is None else (self.example, {})
        if self.failure is not None:
            entry, example = entries.failing(self.failure, self.name in ("train", "set_extra_state")), None
        method = Method(f"#{self.number}.{self.name}", entry, Signature(entry, example), state)
        method.must_return = self.failure is None
        return method


def plans(modules: list[torch.nn.Module]) -> list[Plan]:
    found = []
    for index, module in enumerate(modules):
        for plan in _candidates(index, module):
            try:
                found += [] if _only_passes_on(_probe(plan, module), False) else [plan]
            except (CompileError, TypeError) as error:
                found.append(plan.failing(error)._replace(is_idle_as_it_is=_is_idle_as_it_is(plan, module)))
    return found


def note_switching(plans: list[Plan], modules: list[torch.nn.Module], customs: dict[int, dict[str, str]]) -> None:
    for plan in plans:
        if plan.failure and plan.name in ("train", "eval"):
            module = modules[plan.number]
            idle_mode = _customs.mode_name(module.training) if plan.is_idle_as_it_is else ""
            customs[id(module)] = customs[id(module)] | {f"uncompiled_{plan.name}": idle_mode}


def _probe(plan: Plan, module: torch.nn.Module) -> Function:
    state = ModuleState(module, None)  # by itself, so that a failure leaves no mark
    state.probed = module if plan.name in ("train", "eval") else None
    (function,) = compile_all([plan.method(state)])
    return function


def _is_idle_as_it_is(plan: Plan, module: torch.nn.Module) -> bool:
    if plan.name != "train":
        return False
    try:
        staying = plan._replace(entry=entries.train_as(module, module.training))
        return _only_passes_on(_probe(staying, module), module.training)
    except (CompileError, TypeError):
        return False


def _candidates(index: int, module: Any) -> Iterator[Plan]:
    def has_own(name: str) -> bool:
        return name in module._upkeep if isinstance(module, CompiledModule) else _customs.overrides(module, name)

    if has_own("train"):
        yield Plan(index, "train", entries.train(module))
    if has_own("eval"):
        yield Plan(index, "eval", entries.evaluate(module))
    if has_own("state_dict") if isinstance(module, CompiledModule) else _customs.saves_by_itself(module):
        yield Plan(index, "state_dict", entries.state_dict(module))
    if has_own("set_extra_state") and not isinstance(module, CompiledModule):
        with contextlib.suppress(Exception):  # then only the Python method can serve
            example = module.get_extra_state()
            classes = {key: _class_of(item) for key, item in example.items()} if type(example) is dict else None
            yield Plan(index, "set_extra_state", entries.set_extra_state(module, classes), (example,))


def _class_of(item: Any) -> Any:
    return torch.Tensor if isinstance(item, torch.Tensor) else (int, float) if type(item) is float else type(item)


@intrinsic(torch.nn.Module.train)
def _inherited_train(ev: Evaluator, module: Value, mode: Value = True) -> Value:
    if ev.need(module) is not ev.state.probed:
        return calls.inline(ev, torch.nn.Module.train, (module, mode), {})
    ev.query(_PROBE, mode)
    return module


def _only_passes_on(function: Function, fixed_mode: bool) -> bool:
    """Whether an override does nothing but call nn.Module's `train`, once and with its own mode."""
    work = [node for node in function.nodes() if node.op not in ("state::get", "py::expect", "copy")]
    is_straight = all(block.terminator[0] in ("jump", "return") for block in function.blocks())
    expected: list[Any] = [*function.parameters] or [fixed_mode]
    return is_straight and [(node.op, list(node.operands)) for node in work] == [(_PROBE, expected)]
