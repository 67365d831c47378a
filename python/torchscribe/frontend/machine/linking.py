"""Code that uses a program that is compiled already, and may have no source.

A call of one of its methods is a `ts::call`, which the builder replaces with that method's IR. Its slots become slots
of the new program. They are read where they are used, never ahead, because any such call may store to them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from ... import _C
from ..._compiled import CompiledMethod
from ..._copying import whole
from ..model import types as t
from ..model.interface import Interface, held_value, lasting_contents
from ..model.signals import Restart
from ..model.values import ABSENT, Value, same
from ..source.errors import CompileError
from . import hints, residual

if TYPE_CHECKING:
    from .evaluator import Evaluator
    from .state import ModuleState


_VALUE = "[value]"


class Link:
    def __init__(self, state: ModuleState, program: _C.Program, is_opaque: Callable[[Any], bool]) -> None:
        self.program, self.prefix = whole(program), f"linked{len(state.links)}."
        self.slots: dict[int, int] = {}  # the new program's index for each of its own
        self._state, self._is_opaque = state, is_opaque
        self._interface = Interface(program)
        self._is_state = state.holds(program)
        self._used = {name: program.slots_used(name) for name in self._interface.methods}
        self._stored = {index for _, stored in self._used.values() for index in stored}
        self._is_rebound = False  # whether the new program assigns any of its tensors
        self._types: dict[int, t.Contents] = {}

    def _fixed_tensor(self, index: int) -> torch.Tensor | None:
        """A tensor that is never rebound needs no slot of its own, so it stays tied to the new module's."""
        value = None if self._is_rebound or index in self._stored else self.program.slot(index)
        return value if isinstance(value, torch.Tensor) else None

    def outer_slot(self, index: int) -> int:
        if index not in self.slots:
            tensor = self._fixed_tensor(index)
            self.slots[index] = self._state.new_slot(None) if tensor is None else self._state.tensor_slot(tensor)
        return self.slots[index]

    def _type_of_slot(self, index: int) -> t.Contents:
        if index not in self._types:
            value, described = held_value(self.program.slot(index)), self._interface.slots.get(index, t.NEVER)
            found = t.NEVER if described and self._is_opaque(value) else hints.type_of_value(value, self._is_opaque)
            unknown = t.ANY if index in self._stored and not described else t.NEVER
            self._types[index] = lasting_contents({_VALUE: t.join(described, found, unknown)})
        return self._types[index]

    def slot_types(self) -> dict[int, t.Type]:
        known = [index for index in self.slots if index in self._interface.slots or index in self._types]
        return {self.slots[index]: self._type_of_slot(index).parts[_VALUE] for index in known}

    def _outlives_the_call(self, ev: Evaluator, action: str) -> CompileError:
        reason = f"this {action} the state of a compiled module that is not part of the module being compiled"
        return ev.error(reason, "keep it in an attribute of a module, and compile that")

    def read(self, ev: Evaluator, index: int) -> Value:
        if not self._is_state or self._fixed_tensor(index) is not None:
            return held_value(self.program.slot(index))
        var = ev.variable(self._type_of_slot(index).read(_VALUE))
        ev.append("state::get", [self.outer_slot(index)], [var])
        hints.expect(ev, var, var.type, "this attribute of a compiled module must be")
        return residual.from_runtime(var)

    def may_be_absent(self, index: int) -> bool:
        if not self._is_state or self._fixed_tensor(index) is not None:
            return self.program.is_absent(index)
        return t.constant(ABSENT)[0] in self._type_of_slot(index).parts[_VALUE]

    def write(self, ev: Evaluator, index: int, value: Value) -> None:
        if not self._is_state:
            if not same(ev.narrow(value), self.program.slot(index)):
                raise self._outlives_the_call(ev, "changes")
            return
        if self._fixed_tensor(index) is not None:
            self.slots = {one: slot for one, slot in self.slots.items() if self._fixed_tensor(one) is None}
            self._is_rebound = True
            raise Restart
        operand, type_ = residual.to_runtime(ev, value)
        self._type_of_slot(index).widen(_VALUE, type_)
        ev.append("state::set", [self.outer_slot(index), operand], [])

    def call(self, ev: Evaluator, method: CompiledMethod, arguments: Any, keywords: dict[str, Value]) -> Value:
        name, types = method.__name__, self._interface.methods[method.__name__]
        if self.program.may_stream(name):
            raise ev.error(
                f"the compiled {name}() gives a generator", "call the original here, which compiles with the rest"
            )
        try:
            bound = method.__signature__.bind(*arguments, **keywords)
        except TypeError as error:
            ev.throw(TypeError, f"{name}() {error}")
        bound.apply_defaults()
        read, stored = self._used[name]
        held = _contents_in(self._interface.slots.get(index, t.NEVER) for index in read)
        if not self._is_state and (stored or any(one.is_written for one in held - {t.ANYTHING})):
            raise self._outlives_the_call(ev, "call changes")
        for index in sorted(read | stored):
            self.outer_slot(index)

        kept = _contents_in([*types.results, *self._interface.slots.values()])
        operands = []
        for value, declared in zip(bound.arguments.values(), types.parameters, strict=True):
            operand, given = _argument(ev, value)
            _share(declared, given, kept)
            operands.append(operand)
        result = ev.variable(t.join(*types.results))
        ev.append("ts::call", [self.prefix + name, *operands], [result], residual.ANY_ERROR)
        if not self._interface.is_exact:
            detail = ", since its file does not say more. Compile and save it again"
            hints.expect(ev, result, result.type, f"the compiled {name}() must return", detail)
        return residual.from_runtime(result)


def _argument(ev: Evaluator, value: Value) -> tuple[Any, t.Type]:
    """An object is passed with its attributes, as from Python, and not by name."""
    before, ev.calls.is_returning = ev.calls.is_returning, True
    try:
        return residual.to_runtime(ev, value)
    finally:
        ev.calls.is_returning = before


def _contents_in(types: Any) -> set[t.Contents]:
    return {shape.contents.root for type_ in types for shape in t.reachable_shapes(type_) if shape.contents}


def _share(declared: t.Type, given: t.Type, kept: set[t.Contents]) -> None:
    """Lets the containers in an argument learn what the method puts into them, and where else they may turn up."""
    contents = _contents_in([declared])
    if any(one.is_written or one in kept for one in contents - {t.ANYTHING}):
        t.join(declared, given)
    if t.ANYTHING in contents:  # nothing is recorded of what is done to such containers
        described = {shape.variety for shape in t.reachable_shapes(declared) if shape.contents is not t.ANYTHING}
        for shape in t.reachable_shapes(given):
            if shape.variety.kind in ("list", "dict") and not (shape in given and shape.variety in described):
                t.contents_of(shape).root.is_written = True
