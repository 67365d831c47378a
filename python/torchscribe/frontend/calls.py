"""Calls: decides what a callee is, and evaluates a Python function's body in place."""

from __future__ import annotations

import functools
import types
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from . import (
    attributes,
    binding,
    finalising,
    generated,
    host,
    natives,
    objects,
    outlining,
    progress,
    registry,
    statements,
)
from .code import Code, code_of
from .errors import CompileError, portable_text
from .frames import Frame
from .heap import Record
from .markers import marker_of
from .source import NoSource
from .values import ABSENT, Choice, Closure, Deferred, Dynamic, Generator, Spread, Value, class_of, is_a

if TYPE_CHECKING:
    from .evaluator import Evaluator

Keywords = dict[str, Value]
DEEPEST_CALL = 400
_MOST_IDLE_CALLS = 50_000
CODE, GLOBALS, CELLS, DEFAULTS, KEYWORD_DEFAULTS = "[code]", "[globals]", "[cells]", "[defaults]", "[keyword defaults]"
RESUME = "[resume]"
"""Keys in the records of closures and generators."""


def call(ev: Evaluator, callee: Value, arguments: Sequence[Value] = (), keywords: Keywords | None = None) -> Value:
    return ev.atomic(_call, callee, arguments, keywords or {})


def call_method(ev: Evaluator, subject: Value, name: str, *arguments: Value) -> Value:
    return call(ev, attributes.get(ev, subject, name), arguments)


def _call(ev: Evaluator, callee: Value, arguments: Sequence[Value], keywords: Keywords) -> Value:
    cls = type(callee)
    while cls in (types.MethodType, Choice, Deferred):
        if cls is types.MethodType:
            instance = callee.__self__
            callee, arguments = callee.__func__, (None if type(instance) is Deferred else instance, *arguments)
        else:
            callee = callee.target if cls is Deferred else ev.need(callee)
        cls = type(callee)
    if cls is not Closure and (replacement := registry.replacement_for(callee)):
        callee, cls = replacement, type(replacement)
    if cls is registry.Intrinsic:
        return _call_intrinsic(ev, callee, arguments, keywords)
    if cls is Closure:
        return inline(ev, callee, arguments, keywords)
    if cls is types.FunctionType:
        return _call_function(ev, callee, arguments, keywords)
    if (modelled := natives.model_of(ev, callee)) is not None:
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
        return natives.call(ev, function, arguments, keywords)
    if _is_transparent_wrapper(function):
        return _call(ev, function.__wrapped__, arguments, keywords)
    marker = marker_of(function)
    if marker is None or marker == "export":
        return inline(ev, function, arguments, keywords)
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


def _is_transparent_wrapper(function: Any) -> bool:
    """Wrappers that change how a function is run but not what it gives, as those of `torch.compile` do."""
    if "__wrapped__" not in function.__dict__:
        return False
    is_for_compiler = function.__globals__.get("__name__") in ("torch._dynamo.eval_frame", "torch._compile")
    return is_for_compiler or function.__code__ in generated.RECURSION_GUARDS


def cells_of(ev: Evaluator, slots: dict[Any, Value]) -> dict[str, Value]:
    """One that a loop carries may have been made by any of several calls, each with cells of its own."""
    return {name: ev.need(cell) for name, cell in slots[CELLS]}


class Callee:
    """The parts of a real function or a closure."""

    __slots__ = ("cells", "code", "defaults", "globals", "keyword_defaults")

    def __init__(self, ev: Evaluator, function: Any, arguments: Sequence[Value] = ()) -> None:
        if type(function) is Closure:
            slots = ev.heap.record(function).slots
            self.code: Code = slots[CODE]
            self.globals = slots[GLOBALS].target
            self.cells = cells_of(ev, slots)
            self.defaults, self.keyword_defaults = slots[DEFAULTS], dict(slots[KEYWORD_DEFAULTS])
            return
        try:
            is_generated = arguments and function.__code__.co_filename == "<string>"
            self.code = code_of(function, class_of(ev.need(arguments[0])) if is_generated else None)
        except NoSource as reason:
            raise ev.error(f"cannot read the source of `{function.__qualname__}`: {reason}") from None
        self.globals = function.__globals__
        self.cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        self.defaults, self.keyword_defaults = function.__defaults__ or (), function.__kwdefaults__ or {}


def inline(ev: Evaluator, function: Any, arguments: Sequence[Value], keywords: Keywords) -> Value:
    callee = Callee(ev, function, arguments)
    variables = binding.bind(ev, callee, arguments, keywords)
    if callee.code.is_generator:
        cells = _make_cells(ev, callee, variables)
        slots = {CODE: callee.code, GLOBALS: shared_globals(callee.globals), CELLS: tuple(cells.items()), RESUME: None}
        return ev.heap.allocate(Generator(), variables | slots)
    return outlining.call(ev, function, callee, variables)


def _make_cells(ev: Evaluator, callee: Callee, variables: dict[str, Value]) -> dict[str, Any]:
    if not callee.code.cells:
        return callee.cells
    return callee.cells | {
        name: objects.new_cell(ev, variables.get(name, ABSENT)) for name in sorted(callee.code.cells)
    }


def run_body(ev: Evaluator, callee: Callee, variables: dict[str, Value], arguments: Any = None) -> Value:
    """Evaluates a function's body, and merges its returns. `arguments` is kept in the frame, to detect recursion."""
    record, scope = Record(None, 0), finalising.scope(ev)
    record.slots = dict(variables)
    frame = Frame(callee.code, callee.globals, record, ev.position)
    frame.cells, frame.arguments, frame.forks = _make_cells(ev, callee, variables), arguments, ev.forks
    start = len(ev.exits)
    try:
        ends = run_frame(ev, frame)
    finally:
        record.is_finished = True
    ends = ev.take_exits(start, "return") + ends

    def drop_variables(result: Value) -> Value:
        return finalising.release(ev, scope, [*record.slots.values(), *frame.cells.values()], result)

    if len(ev.suspended) > scope.suspensions:
        ends = [after for end in ends for after in ev.resume([end], drop_variables)]
    return ev.join(ends)


def run_frame(ev: Evaluator, frame: Frame) -> list[Any]:
    ev.idle_calls += 1
    if frame.depth > DEEPEST_CALL:
        raise ev.error(f"calls nest more than {DEEPEST_CALL} deep here: this recursion does not seem to end")
    if ev.idle_calls > _MOST_IDLE_CALLS:
        raise ev.past_limit(
            f"{_MOST_IDLE_CALLS} calls in a row ran at compile time: this computation does not seem to end"
        )
    caller, ev.frame = ev.frame, frame
    active = ev.active.setdefault(frame.code, [])
    active.append(frame)
    try:
        progress.tick(ev)
        return ev.run(lambda: statements.run_block(ev, frame.code.tree.body))
    except CompileError:
        raise
    except Exception as fault:
        raise ev.error(f"the compiler failed here, which is a bug in it: {fault!r}") from fault
    finally:
        active.pop()
        ev.frame = caller


class _Globals:
    """Keeps a function's globals from being taken for a dict that it holds."""

    def __init__(self, target: dict[str, Any]) -> None:
        self.target = target


_globals_by_id: dict[int, _Globals] = {}


def shared_globals(table: dict[str, Any]) -> _Globals:
    return _globals_by_id.setdefault(id(table), _Globals(table))


@registry.intrinsic(type.__call__, takes_spreads=True)
def _construct(ev: Evaluator, cls: Value, /, *arguments: Value, **keywords: Value) -> Value:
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


def describe(callee: Value) -> str:
    if type(callee) in (Dynamic, Spread):
        return "this value"
    if isinstance(callee, functools.partial):
        return describe(callee.func)
    name = getattr(callee, "__qualname__", "")
    if not name or name.startswith("pybind11_"):
        name = getattr(callee, "__name__", type(callee).__qualname__)
    module = getattr(callee, "__module__", None)
    return f"`{module}.{name}`" if module and module != "builtins" else f"`{name}`"
