"""Code that becomes a function of its own in the IR: recursion on run-time values, and what autograd calls later."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..machine import growth, objects, residual
from ..machine.evaluator import Evaluator
from ..model import types as t
from ..model.graph import Block, Captures, Function, Var
from ..model.heap import written_slots
from ..model.signals import PathEnded
from ..model.values import Choice, Dynamic, Value, is_tensor, parts_of, same
from ..source.errors import CompileError
from . import binding, calls, finalising, unwinding

_DEEPEST_UNROLLED_RECURSION = 16
HIGHEST_DERIVATIVE = 4  # a backward pass may apply its own function, and so on without end
_MOST_WIDENINGS = 12
Variables = dict[str, Value]


def outline(ev: Evaluator, function: Function, parameters: Sequence[t.Type], body: Callable[..., Value]) -> t.Type:
    """Evaluates `body` into `function`, and gives its result type. It writes no older object."""
    mark, began = ev.mark(), t.next_serial()
    outer = ev.function, ev.exceptions.handling
    ev.function, ev.exceptions.handling = function, []
    try:
        ev.block = function.entry = Block()
        function.parameters = [ev.variable(type_) for type_ in parameters]
        values = [residual.from_runtime(parameter) for parameter in function.parameters]
        ends = ev.run(lambda: finalising.run_whole(ev, lambda: body(*values)))
        result = t.NEVER
        versions = [end.path.version for end in ends + ev.raises[mark.raises :]]
        for record, _ in written_slots(mark.version, versions):
            if record is not ev.heap.facts and record.serial < began:
                raise ev.error("this function changes a variable or an object outside itself, so it must be inlined")
        for end in ends:
            ev.enter(end.path)
            operand, result = residual.to_runtime(ev, end.value)
            ev.block.terminator = ("return", operand)
        for raised in ev.raises[mark.raises :]:
            unwinding.emit_raise(ev, raised)
        return result
    finally:
        ev.function, ev.exceptions.handling = outer
        ev.roll_back(mark)


def new_function(ev: Evaluator, name: str) -> Function:
    ev.state.functions += 1
    return Function(f"{name.rpartition('.')[2].strip('<>')}.{ev.state.functions}")


def closure(ev: Evaluator, name: str, parameters: Sequence[t.Type], body: Callable[..., Value]) -> tuple[Value, t.Type]:
    """A run-time callable for autograd, and its result type. What it reads must not change afterwards."""
    function, began = new_function(ev, name), t.next_serial()
    if ev.calls.open_closures.count("backward") == HIGHEST_DERIVATIVE and name == "backward":
        message = f"a custom function's backward pass was compiled for derivatives up to order {HIGHEST_DERIVATIVE}"
        body = lambda *_: ev.throw(RuntimeError, message)  # noqa: E731
    outer, ev.calls.reads = ev.calls.reads, set()
    ev.calls.open_closures.append(name)
    try:
        result = outline(ev, function, parameters, body)
    finally:
        ev.calls.open_closures.pop()
        read, ev.calls.reads = ev.calls.reads, outer
    for record in read:
        if 0 < record.serial < began:
            ev.calls.sealed[record] = f"`{name}` reads when gradients are computed"
    ev.append("ts::closure", [function.name, Captures(function)], [made := ev.variable(t.OPAQUE)])
    return residual.from_runtime(made), result


class _Recursion(BaseException):
    """Asks the call with these arguments to become a run-time one."""

    def __init__(self, target: _Arguments) -> None:
        self.target = target


class _Arguments:
    def __init__(self, function: Any, variables: Variables) -> None:
        self.function, self.variables = function, variables
        self.may_outline = True
        self.largest_call = growth.Subtree()  # of the same function


class _Outline:
    """A recursive function under construction."""

    def __init__(self, ev: Evaluator, callee: binding.Callee, arguments: _Arguments) -> None:
        self.source, self.fixed = arguments.function, dict(arguments.variables)
        self.function = new_function(ev, callee.code.name)
        self.parameters: dict[str, t.Type] = {}
        self.result = t.NEVER
        self.has_widened = False

    def accepts(self, ev: Evaluator, function: Any, variables: Variables) -> bool:
        return function is self.source and _agree(ev, self.fixed, variables)

    def emit_call(self, ev: Evaluator, variables: Variables) -> Var:
        operands = {}
        for name, value in variables.items():
            is_mutable = not residual.is_plain(ev, value) and residual.is_data(ev, value)
            if name in self.parameters or is_mutable or not same(value, self.fixed[name]):
                operands[name], type_ = residual.to_runtime(ev, value)
                known = self.parameters.get(name, t.NEVER)
                self.parameters[name] = t.join(known, type_)
                self.has_widened |= self.parameters[name] is not known
        ordered = [operands[name] for name in self.parameters]
        result = ev.variable(self.result)
        ev.append("ts::call", [self.function.name, *ordered, Captures(self.function)], [result], residual.ANY_ERROR)
        if not self.result:
            raise PathEnded
        return result


def _agree(ev: Evaluator, a: Variables, b: Variables) -> bool:
    """Whether two calls differ in data only."""
    return all(
        same(a[name], b[name]) or (residual.is_data(ev, a[name]) and residual.is_data(ev, b[name])) for name in a
    )


def _alike(ev: Evaluator, a: Value, b: Value) -> bool:
    """Whether the evaluator knows no more of one than of the other, so that unrolling would make no progress."""
    a, b = ev.narrow(a), ev.narrow(b)
    if all(type(value) in (Dynamic, Choice) or is_tensor(value) for value in (a, b)):
        return True
    if type(a) is type(b) and type(a) in (list, dict) and a is not b:
        a, b = objects.load(ev, a), objects.load(ev, b)
    first, second = parts_of(a), parts_of(b)
    if first and second and first[0] == second[0]:
        return all(_alike(ev, *pair) for pair in zip(first[1], second[1], strict=True))
    return same(a, b)


def call(ev: Evaluator, function: Any, callee: binding.Callee, variables: Variables) -> Value:
    """Inlines a call, unless it turns out to recur to a depth that depends on the inputs."""
    for building in ev.calls.outlines:
        if building.accepts(ev, function, variables):
            return residual.from_runtime(building.emit_call(ev, variables))
    if (active := ev.calls.active.get(callee.code)) and not callee.code.is_hidden:
        frames = [f for f in active if f.arguments and f.arguments.function is function and f.forks < ev.counts.forks]
        similar = [f.arguments for f in frames if _agree(ev, f.arguments.variables, variables)]
        if similar and all(arguments.may_outline for arguments in similar):
            is_stuck = all(_alike(ev, value, variables[name]) for name, value in similar[-1].variables.items())
            if is_stuck or len(similar) > _DEEPEST_UNROLLED_RECURSION:
                raise _Recursion(similar[0])
    arguments, mark, emitted = _Arguments(function, variables), ev.mark(), ev.counts.emitted
    try:
        result = calls.run_body(ev, callee, variables, arguments)
        if active and (caller := active[-1].arguments) and caller.function is function:
            subtree = arguments.largest_call.within(ev, ev.counts.emitted - emitted, len(active))
            caller.largest_call = max(caller.largest_call, subtree)
        return result
    except _Recursion as recursion:
        if recursion.target is not arguments:
            raise
    ev.roll_back(mark)
    try:
        return _call_recursive(ev, callee, arguments)
    except CompileError as error:
        ev.roll_back(mark)
        arguments.may_outline = False
        try:
            return calls.run_body(ev, callee, variables, arguments)
        except CompileError:
            raise error from None


def _call_recursive(ev: Evaluator, callee: binding.Callee, arguments: _Arguments) -> Value:
    building, variables = _Outline(ev, callee, arguments), arguments.variables
    for value in variables.values():
        if residual.is_data(ev, value) and not residual.is_plain(ev, value):
            residual.to_runtime(ev, value)

    def body(*values: Value) -> Value:
        return calls.run_body(ev, callee, variables | dict(zip(building.parameters, values, strict=False)))

    ev.calls.outlines.append(building)
    try:
        for _ in range(_MOST_WIDENINGS):
            mark = ev.mark()
            ev.run(lambda: building.emit_call(ev, variables))
            ev.roll_back(mark)
            stale, began, building.has_widened = len(t.Contents.stale_at), t.next_serial(), False
            result = t.join(building.result, outline(ev, building.function, [*building.parameters.values()], body))
            is_stale = any(contents.serial < began for contents in t.Contents.stale_at[stale:])
            if result is building.result and not building.has_widened and not is_stale:
                return residual.from_runtime(building.emit_call(ev, variables))
            building.result = result
    finally:
        ev.calls.outlines.pop()
    raise ev.error("the types in this recursion never settle")
