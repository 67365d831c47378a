"""Calls: decides what a callee is, and evaluates a Python function's body in place."""

from __future__ import annotations

import types
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ...prelude import subclasses
from ..machine import objects, overriding, walker
from ..machine.evaluator import Evaluator
from ..model import frames, registry
from ..model.frames import CELLS, CODE, GLOBALS, RESUME, Frame
from ..model.heap import Record
from ..model.values import ABSENT, Choice, Closure, Deferred, Generator, Spread, Value, class_of, is_a
from ..source import generated
from ..source.errors import CompileError, portable_text
from ..source.markers import marker_of
from . import attributes, binding, finalising, host, memos, natives, outlining

Keywords = dict[str, Value]


def call(ev: Evaluator, callee: Value, arguments: Sequence[Value] = (), keywords: Keywords | None = None) -> Value:
    return ev.atomic(_call, callee, arguments, keywords or {})


def call_method(ev: Evaluator, subject: Value, name: str, *arguments: Value) -> Value:
    return call(ev, attributes.get(ev, subject, name), arguments)


def _call(ev: Evaluator, callee: Any, arguments: Sequence[Value], keywords: Keywords) -> Value:
    cls = type(callee)
    while cls in (types.MethodType, Choice, Deferred):
        if cls is types.MethodType:
            instance = callee.__self__
            callee, arguments = callee.__func__, (None if type(instance) is Deferred else instance, *arguments)
        else:
            callee = callee.target if cls is Deferred else ev.need(callee)
        cls = type(callee)
    if overriding.is_binding(callee) and (found := overriding.overriders(ev, (*arguments, *keywords.values()))):
        given = (
            tuple(binding.without_spreads(ev, arguments)),
            objects.new_dict(ev, dict(keywords)) if keywords else None,
        )
        return call(ev, subclasses.dispatch, (overriding.as_reported(callee), tuple(found), *given))
    if cls is not Closure and (replacement := registry.replacement_for(callee)):
        is_tensor_method = cls is types.FunctionType and callee.__globals__ is vars(torch._tensor)
        if is_tensor_method and overriding.overriders(ev, arguments):  # its source hands it over
            return inline(ev, callee, arguments, keywords)
        return _call(ev, replacement, arguments, keywords)
    if cls is registry.Intrinsic:
        return _call_intrinsic(ev, callee, arguments, keywords)
    if cls is Closure:
        return inline(ev, callee, arguments, keywords)
    if cls is types.FunctionType:
        return _call_function(ev, callee, arguments, keywords)
    for model_of in registry.FAMILIES:
        if (modelled := model_of(ev, callee)) is not None:
            return _call(ev, modelled, arguments, keywords)
    method = attributes.class_attribute(ev, class_of(callee), "__call__")
    if method is ABSENT:
        ev.throw(TypeError, f"'{class_of(callee).__name__}' object is not callable")
    if type(method) is types.WrapperDescriptorType and not registry.replacement_for(method):
        return natives.call(ev, callee, arguments, keywords)
    return call(ev, attributes.bind_attribute(ev, method, callee), arguments, keywords)


def _call_intrinsic(ev: Evaluator, callee: registry.Intrinsic, arguments: Sequence[Value], keywords: Keywords) -> Value:
    is_unpacked = not callee.takes_spreads and Spread in map(type, arguments)
    if is_unpacked:
        arguments = binding.without_spreads(ev, arguments)
    try:
        return callee.handler(ev, *arguments, **keywords)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        if is_unpacked:  # one of the lengths that the inputs may give
            ev.throw(TypeError, f"this call cannot take {len(arguments)} arguments")
        raise ev.error("this call has arguments that the compiler does not support") from None


def _call_function(ev: Evaluator, function: Any, arguments: Sequence[Value], keywords: Keywords) -> Value:
    if natives.is_run_natively(function):
        return natively_or(ev, function, arguments, keywords, lambda: inline(ev, function, arguments, keywords))
    if _is_transparent_wrapper(function):
        return _call(ev, function.__wrapped__, arguments, keywords)
    marker = marker_of(function)
    if marker is None or marker == "export":
        work, written = (ev.counts.emitted, ev.counts.forks), ev.counts.outside_writes
        result = inline(ev, function, arguments, keywords)
        if ev.counts.outside_writes > written and not keywords and work == (ev.counts.emitted, ev.counts.forks):
            memos.fill(ev, function, arguments, result)
        return result
    if marker == "ignore":
        return host.call(ev, function, arguments, keywords)
    # Eager runs these bodies, and libraries put the markers on much that compiles here, so try that first.
    mark = ev.mark()
    try:
        return inline(ev, function, arguments, keywords)
    except CompileError as error:
        ev.roll_back(mark)
        if marker == "unused":
            ev.throw(
                RuntimeError,
                f"`{function.__qualname__}` is marked unused, and could not be compiled:\n{portable_text(error)}",
            )
    return host.call(ev, function, arguments, keywords)


def natively_or(
    ev: Evaluator, callee: Any, arguments: Sequence[Value], keywords: Keywords, from_source: Callable[[], Value]
) -> Value:
    """Pure code runs at compile time if it can. With run-time values among its arguments, it is compiled."""
    mark = ev.mark()
    try:
        return natives.call(ev, callee, arguments, keywords)
    except CompileError as error:
        ev.roll_back(mark)
        try:
            return from_source()
        except CompileError:
            raise error from None


def _is_transparent_wrapper(function: Any) -> bool:
    """Wrappers that change how a function is run but not what it gives, as those of `torch.compile` do."""
    if "__wrapped__" not in function.__dict__:
        return False
    is_for_compiler = function.__globals__.get("__name__") in ("torch._dynamo.eval_frame", "torch._compile")
    return is_for_compiler or function.__code__ in generated.RECURSION_GUARDS


def inline(ev: Evaluator, function: Any, arguments: Sequence[Value], keywords: Keywords) -> Value:
    callee = binding.Callee(ev, function, arguments)
    variables = binding.bind(ev, callee, arguments, keywords)
    if callee.code.is_generator:
        cells = _make_cells(ev, callee, variables)
        slots = {
            CODE: callee.code,
            GLOBALS: frames.shared_globals(callee.globals),
            CELLS: tuple(cells.items()),
            RESUME: None,
        }
        return ev.heap.allocate(Generator(), variables | slots)
    return outlining.call(ev, function, callee, variables)


def _make_cells(ev: Evaluator, callee: binding.Callee, variables: dict[str, Value]) -> dict[str, Any]:
    if not callee.code.cells:
        return callee.cells
    return callee.cells | {
        name: objects.new_cell(ev, variables.get(name, ABSENT)) for name in sorted(callee.code.cells)
    }


def run_body(ev: Evaluator, callee: binding.Callee, variables: dict[str, Value], arguments: Any = None) -> Value:
    """Evaluates a function's body, and merges its returns. `arguments` is kept in the frame, to detect recursion."""
    record, scope = Record(None, 0), finalising.scope(ev)
    record.slots = dict(variables)
    frame = Frame(callee.code, callee.globals, record, ev.position)
    frame.cells, frame.arguments, frame.forks = _make_cells(ev, callee, variables), arguments, ev.counts.forks
    start = len(ev.exits)
    try:
        ends = walker.run_frame(ev, frame)
    finally:
        record.is_finished = True
    ends = ev.take_exits(start, "return") + ends

    def drop_variables(result: Value) -> Value:
        dropped = [*record.slots.values(), *frame.cells.values()]
        if has_recovered:
            finalising.suspect(ev, dropped)
        return finalising.release(ev, scope, dropped, result, is_frame=True)

    has_recovered = ev.exceptions.recoveries > scope.recoveries and not callee.code.is_hidden
    if has_recovered or len(ev.calls.suspended) > scope.suspensions:
        ends = [after for end in ends for after in ev.resume([end], drop_variables)]
    return walker.check_not_skipped(ev, ev.join(ends))


@registry.intrinsic(type.__call__, takes_spreads=True)
def _construct(ev: Evaluator, cls: Any, /, *arguments: Value, **keywords: Value) -> Value:
    new = attributes.class_attribute(ev, cls, "__new__")
    if type(new) is types.BuiltinFunctionType and not (objects.is_modelled(cls) or issubclass(cls, tuple)):
        return natives.call(ev, cls, arguments, keywords)

    def initialise(made: Value) -> Value:
        if is_a(made, cls):
            init = attributes.class_attribute(ev, class_of(made), "__init__")
            if init is not object.__init__:
                call(ev, attributes.bind_attribute(ev, init, made), arguments, keywords)
            elif new is object.__new__ and (arguments or keywords):
                ev.throw(TypeError, f"{cls.__name__}() takes no arguments")
        return made

    return ev.split(call(ev, getattr(new, "__func__", new), (cls, *arguments), keywords), initialise)
