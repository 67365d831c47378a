"""Compiles a function or a module: evaluates each method until nothing more is learnt, and builds the program."""

from __future__ import annotations

import contextlib
import enum
import inspect
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .. import _C
from .._objects import symbol_name
from . import behaviour, calls, finalising, interface, objects, operators, progress, residual, settling, unwinding
from . import types as t
from .code import code_of
from .errors import CompileError, compile_error
from .evaluator import Evaluator
from .frames import Frame, call_chain
from .graph import Function, Lowering, with_callees
from .heap import ATTRIBUTES, Heap, Record
from .markers import marker_of
from .signals import Exit, Restart
from .signatures import Signature
from .source import NoSource
from .state import ModuleState
from .values import Dynamic, Value

_MOST_RESTARTS = 60
_ONE_AT_A_TIME = threading.RLock()  # the recursion limit and `Contents.stale_at` belong to the process
_STACK_FOR_ONE_CALL = 40  # the evaluator's own frames


class _Assumptions(NamedTuple):
    """For each thing that is assumed and checked, the error that made it necessary."""

    arguments: str | None = None
    training: str | None = None


class Method:
    def __init__(self, name: str, callee: Any, signature: Signature, state: ModuleState) -> None:
        self.name, self.callee, self.signature, self.state = name, callee, signature, state
        self.careful_guards: set[Any] = set()
        self.assumptions = _Assumptions()
        self.is_alone = True
        self.must_return = True  # else it may raise on every path

    def compile(self) -> Function:
        """Assumes as little as it can: nothing, then the training flags, then flag-like arguments, then both."""
        while True:
            try:
                return self._settle()
            except CompileError as error:
                arguments, training = self.assumptions
                if self.state.modules and training is None:
                    self.assumptions = _Assumptions(arguments, str(error))
                elif self.signature.has_assumptions and arguments is None:
                    self.assumptions = _Assumptions(str(error), None)
                else:
                    self.assumptions = _Assumptions()
                    raise

    def types(self, function: Function) -> interface.MethodTypes:
        pairs = zip(self.signature.parameters, function.parameters, strict=True)
        return interface.MethodTypes([var.type if one.type else t.NEVER for one, var in pairs], function.results)

    def _settle(self) -> Function:
        ev = self._evaluate(Heap())
        lasting = settling.lasting_writes(ev, {}, self.is_alone)
        if not lasting:
            return ev.method
        settling.carry_over(ev, lasting)
        again = self._evaluate(ev.heap, ev.changed_class_attributes)
        unsettled = settling.lasting_writes(again, lasting, self.is_alone)
        is_certain = all(write.is_certain for write in lasting.values())
        if unsettled or not behaviour.are_alike(ev.method, again.method, first_may_repeat=not is_certain):
            settling.promote(again, unsettled or lasting)
        return again.method

    def _evaluate(self, heap: Heap, changed_class_attributes: set[str] | None = None) -> Evaluator:
        """Leaves the evaluator on the path on which the method returns."""
        ev = Evaluator(self.state, self.careful_guards, heap, Function(self.name))
        ev.changed_class_attributes = changed_class_attributes or set()
        arguments, keywords = self.signature.receive(ev, self.assumptions.arguments)
        self.state.seed(ev)

        def call() -> None:
            ev.leave("return", finalising.run_whole(ev, lambda: calls.call(ev, self.callee, arguments, keywords)))

        ev.run(call if self.assumptions.training is None else lambda: self._for_each_mode(ev, call))
        returns = ev.take_exits(0, "return")
        for raised in ev.raises:
            unwinding.emit_raise(ev, raised)
        results = [self._return(ev, end) for end in returns]
        if not returns and (self.must_return or not ev.raises):
            raise self._never_returns(ev)
        ev.enter((results or ev.raises)[0].path)
        return ev

    def _for_each_mode(self, ev: Evaluator, call: Any) -> None:
        """Compiles for the training flags as they are, all off and all on. Only the first has to succeed."""
        flags = self.state.flags
        now = tuple(objects.entry(ev, flag.holder.target, flag.name, flag.key) for flag in flags)
        problem = self.assumptions.training
        current = tuple(bool(flag.original()) for flag in flags)

        def attempt(mode: tuple[bool, ...]) -> None:
            for flag, value in zip(flags, mode, strict=True):
                self.state.overlay(ev, flag, value)
            mark = ev.mark()
            try:
                call()
            except CompileError as error:
                if mode == current:
                    raise
                ev.roll_back(mark)
                ev.throw(RuntimeError, f"the module could not be compiled for this training mode:\n{error}")

        for mode in dict.fromkeys([current, (False,) * len(flags), (True,) * len(flags)]):
            true, false = ev.partition(operators.truth(ev, ev.query("py::eq", now, mode, gives=t.BOOL)))
            ev.resume(true, lambda _: attempt(mode))  # noqa: B023
            ev.join(false)
        ev.throw(RuntimeError, f"the module was not compiled for this mix of training flags, because of\n{problem}")

    def _return(self, ev: Evaluator, end: Exit) -> Exit:
        ev.enter(end.path)
        with self._at_definition(ev):
            ev.is_returning = True
            operand, type_ = residual.to_runtime(ev, ev.atomic(residual.runtime_value, end.value))
            ev.is_returning = False
            for shape in t.reachable_shapes(type_):
                known = shape.variety.constant
                if (
                    known
                    and not isinstance(known.target, (enum.Enum, type, bool, str))
                    and symbol_name(known.target)[0] == "#"
                ):
                    raise ev.error(f"the result holds a {shape.variety.cls.__qualname__}, which exists only in Python")
        ev.block.terminator = ("return", operand)
        ev.method.results.append(type_)
        return end._replace(path=ev.path)

    @contextlib.contextmanager
    def _at_definition(self, ev: Evaluator) -> Iterator[None]:
        with contextlib.suppress(NoSource, AttributeError):
            function = self.signature.function
            ev.frame = Frame(
                code_of(inspect.unwrap(getattr(function, "__func__", function))), {}, Record(None, 0), None
            )
        yield
        ev.frame = None  # type: ignore[assignment]

    def _never_returns(self, ev: Evaluator) -> CompileError:
        """A method that can only raise is a mistake, better told now."""
        if not ev.raises:
            with self._at_definition(ev):
                return ev.error("no call of this would ever return")
        last = ev.raises[-1] if self.assumptions.training is None else ev.raises[0]
        raised = next((one for one in reversed(ev.raises) if _is_slip(one.value)), last)
        ev.enter(raised.path)
        position = ev.origins.get(id(raised.value), raised.position)
        return compile_error(f"every call would raise {_show(ev, raised.value)}", call_chain(position))


def _is_slip(error: Value) -> bool:
    return isinstance(error, (AttributeError, NameError, TypeError, LookupError))


def _show(ev: Evaluator, error: Value) -> str:
    if type(error) is Dynamic:
        return "an error"
    arguments = ev.heap.record(error).slots[ATTRIBUTES].table["args"] if ev.heap.is_virtual(error) else error.args
    return f"{type(error).__name__}: {' '.join(part for part in arguments if isinstance(part, str))}"


@contextlib.contextmanager
def deep_stack() -> Iterator[None]:
    with _ONE_AT_A_TIME:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + calls.DEEPEST_CALL * _STACK_FOR_ONE_CALL)
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)


def _methods(target: Any, example: Any, state: ModuleState) -> list[Method]:
    if not isinstance(target, torch.nn.Module):
        return [Method("forward", target, Signature(target, example), state)]
    cls = type(target)
    exported = [
        name for name in dir(cls) if name != "forward" and marker_of(inspect.getattr_static(cls, name)) == "export"
    ]
    methods = [Method(name, getattr(target, name), Signature(getattr(target, name), None), state) for name in exported]
    if not exported or getattr(target.forward, "__func__", None) is not torch.nn.Module.forward:
        methods.insert(0, Method("forward", target, Signature(target.forward, example), state))
    return methods


def compile_program(
    target: Any,
    example_inputs: Sequence[Any] | None = None,
    example_kwargs: Mapping[str, Any] | None = None,
    mutable: Sequence[str] = (),
) -> _C.Program:
    has_example = example_inputs is not None or example_kwargs is not None
    example = (tuple(example_inputs or ()), dict(example_kwargs or {})) if has_example else None
    state = ModuleState(target if isinstance(target, torch.nn.Module) else None, example)
    for path in mutable:
        state.make_mutable(path)
    return build(state, _methods(target, example, state))


def build(state: ModuleState, methods: list[Method]) -> _C.Program:
    for method in methods:
        method.is_alone = len(methods) == 1
    with deep_stack(), progress.shown():
        entries = _compile_all(methods)
        lowering = Lowering()
        functions = [lowering.function(function) for entry in entries for function in with_callees(entry)]
    signatures = [(method.name, method.name, method.signature.describe(state.symbol)) for method in methods]
    modules = state.module_table()
    types = {method.name: method.types(entry) for method, entry in zip(methods, entries, strict=True)}
    description = interface.describe(types, state.slot_types(), state.symbol)
    links = [(link.program, link.prefix, link.slots) for link in state.links.values()]
    try:
        return _C.build_program(functions, lowering.locations, state.values, signatures, modules, description, links)
    except UnicodeEncodeError as error:  # in a name, a default or the state, none of which has a line
        reason = f"{error.object!r:.80} holds a lone surrogate, which a compiled string cannot"
        raise CompileError(f"error: {reason}") from None


def _compile_all(methods: list[Method]) -> list[Function]:
    """Methods share state, so what one of them learns about it sends all of them back."""
    for _ in range(_MOST_RESTARTS):
        stale, began = len(t.Contents.stale_at), t.next_serial()
        entries, errors = [], []
        try:
            for method in methods:
                try:
                    entries.append(method.compile())
                except CompileError as error:  # it may be for want of state that another method writes
                    errors.append(error)
        except Restart:
            continue
        if not _has_gone_stale(stale, began):
            if errors:
                raise errors[0].with_traceback(None)  # the evaluator's own frames would only bury the user's
            return entries
    raise CompileError("error: the types of the module's state never settle")


def _has_gone_stale(start: int, began: int) -> bool:
    found = any(contents.serial < began for contents in t.Contents.stale_at[start:])
    del t.Contents.stale_at[start:]
    return found
