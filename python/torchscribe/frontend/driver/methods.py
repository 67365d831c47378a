"""Evaluates each method of a program until nothing more is learnt."""

from __future__ import annotations

import contextlib
import gc
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...prelude import streams
from ..machine import ledgers, objects, residual, walker
from ..machine.evaluator import Evaluator
from ..machine.state import ModuleState
from ..model import interface
from ..model import types as t
from ..model.frames import call_chain
from ..model.graph import Function
from ..model.heap import ATTRIBUTES, Heap
from ..model.signals import Exit, Restart
from ..model.values import Dynamic, Generator, Value, leaves
from ..semantics import calls, finalising, operators, unwinding
from ..source.errors import CompileError, InternalError, compile_error, internal_error, portable_text
from . import behaviour, settling
from .signatures import Signature

_MOST_RESTARTS = 60
_ONE_AT_A_TIME = threading.RLock()  # the recursion limit and `Contents.stale_at` belong to the process
_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # nearly all stay in use, and collecting took a quarter of the time
_STACK_FOR_ONE_CALL = 40  # the evaluator's own frames


class _Assumptions(NamedTuple):
    """For each thing that is assumed and checked, the error that made it necessary."""

    arguments: str | None = None
    training: str | None = None
    settings: str | None = None


class Method:
    def __init__(self, name: str, callee: Any, signature: Signature, state: ModuleState) -> None:
        self.name, self.callee, self.signature, self.state = name, callee, signature, state
        self.careful_guards: set[Any] = set()
        self.assumptions = _Assumptions()
        self.is_alone = not self.is_upkeep  # else other methods may see what it writes
        self.must_return = True  # else it may raise on every path

    @property
    def is_upkeep(self) -> bool:
        return self.name.startswith("#")

    def compile(self) -> Function:
        """Assumes as little as it can: nothing, then the training flags, then flag-like arguments, then both. After
        that it goes through the same with PyTorch's settings assumed. Past a limit, it tries only with all of them.
        """
        while True:
            try:
                return self._settle()
            except InternalError:
                raise
            except CompileError as error:
                (arguments, training, settings), reason = self.assumptions, portable_text(error)
                if error.is_past_limit:
                    reads_settings = self.state.settings_read - {"cudnn_enabled"}
                    self.assumptions = _Assumptions(
                        arguments or (reason if self.signature.has_assumptions else None),
                        training or (reason if self.state.modules and not self.is_upkeep else None),
                        settings or (reason if reads_settings else None),
                    )
                    if self.assumptions == (arguments, training, settings):
                        raise
                elif self.state.modules and training is None and not self.is_upkeep:
                    self.assumptions = _Assumptions(arguments, reason, settings)
                elif self.signature.has_assumptions and arguments is None:
                    self.assumptions = _Assumptions(reason, None, settings)
                elif self.state.settings_read - {"cudnn_enabled"} and settings is None:
                    self.assumptions = _Assumptions(None, None, reason)
                else:
                    self.assumptions = _Assumptions()
                    if "`**`" in reason and getattr(self.signature, "may_assume_keys", False):
                        self.signature.keys_assumed_because = reason
                    elif self.state.has_kept_closures and not self.state.moves_closures:
                        self.state.moves_closures = True
                    else:
                        raise
            except Exception as fault:  # before the method's first line, or after its last
                raise internal_error(fault, call_chain(self.signature.definition())) from fault

    def warn_of_fixed_texts(self) -> None:
        """Unlike a flag, a text is hardly ever meant to stay as it is."""
        texts = [one.name for one in self.signature.parameters if type(one.example) is str]
        if texts and self.assumptions.arguments:
            message = (
                f"`{texts[0]}` of {self.name}() is fixed to its example, and any other text will raise, because of"
            )
            warnings.warn(f"{message}\n{self.assumptions.arguments}", stacklevel=7)

    def types(self, function: Function) -> interface.MethodTypes:
        pairs = zip(self.signature.parameters, function.parameters, strict=True)
        return interface.MethodTypes([var.type if one.type else t.NEVER for one, var in pairs], function.results)

    def _settle(self) -> Function:
        ev = self._evaluate(Heap())
        lasting = settling.lasting_writes(ev, {}, self.is_alone)
        if not lasting:
            return ev.method
        if self.is_upkeep:
            settling.promote(ev, lasting)
        settling.carry_over(ev, lasting)
        again = self._evaluate(ev.heap, ev.lookups.changed_class_attributes)
        unsettled = settling.lasting_writes(again, lasting, self.is_alone)
        is_certain = all(write.is_certain for write in lasting.values())
        if unsettled or not behaviour.are_alike(ev.method, again.method, first_may_repeat=not is_certain):
            settling.promote(
                again, unsettled or lasting, not unsettled and behaviour.falls_silent(ev.method, again.method)
            )
        return again.method

    def _evaluate(self, heap: Heap, changed_class_attributes: set[str] | None = None) -> Evaluator:
        """Leaves the evaluator on the path on which the method returns."""
        ev = Evaluator(self.state, self.careful_guards, heap, Function(self.name))
        ev.settings.assumed_because = self.assumptions.settings
        ev.lookups.changed_class_attributes = changed_class_attributes or set()
        arguments, keywords = self.signature.receive(ev, self.assumptions.arguments)
        self.state.seed(ev)

        def call() -> None:
            ev.leave(
                "return", finalising.run_whole(ev, lambda: finish(calls.call(ev, self.callee, arguments, keywords)))
            )

        def finish(result: Value) -> Value:
            has_generator = any(type(leaf) is Generator for leaf in leaves(result, ev.narrow))
            return ev.split(result, serve) if has_generator else result

        def serve(result: Value) -> Value:
            if type(result) is not Generator:
                return result
            self.is_alone = False
            ev.calls.stream = ledgers.Stream(self.signature.sent_type(), self.assumptions.training)
            with self._at_definition(ev):
                return calls.call(ev, streams.serve, (result,))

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
                ev.throw(
                    RuntimeError, f"the module could not be compiled for this training mode:\n{portable_text(error)}"
                )

        for mode in dict.fromkeys([current, (False,) * len(flags), (True,) * len(flags)]):
            true, false = ev.partition(operators.truth(ev, ev.query("py::eq", now, mode, gives=t.BOOL)))
            ev.resume(true, lambda _: attempt(mode))  # noqa: B023
            ev.join(false)
        ev.throw(RuntimeError, f"the module was not compiled for this mix of training flags, because of\n{problem}")

    def _return(self, ev: Evaluator, end: Exit) -> Exit:
        ev.enter(end.path)
        with self._at_definition(ev):
            operand, type_ = residual.to_caller(ev, end.value)
        ev.block.terminator = ("return", operand)
        ev.method.results.append(type_)
        return end._replace(path=ev.path)

    @contextlib.contextmanager
    def _at_definition(self, ev: Evaluator) -> Iterator[None]:
        if position := self.signature.definition():
            ev.frame = position[0]
        try:
            yield
        finally:
            ev.frame = None  # type: ignore[assignment]

    def _never_returns(self, ev: Evaluator) -> CompileError:
        """A method that can only raise is a mistake, better told now."""
        if not ev.raises:
            with self._at_definition(ev):
                return ev.error("no call of this would ever return")
        raises = [one for one in ev.raises if id(one.value) not in ev.settings.broken] or ev.raises
        last = raises[-1] if self.assumptions.training is None else raises[0]
        raised = next((one for one in reversed(raises) if _is_slip(one.value)), last)
        ev.enter(raised.path)
        position = ev.exceptions.origins.get(id(raised.value), raised.position)
        if (deferred := ev.settings.last_deferred) and not _is_slip(raised.value):
            return deferred
        advice = f"the cause may be in this code, which could not be compiled:\n{deferred}" if deferred else ""
        return compile_error(f"every call would raise {_show(ev, raised.value)}", call_chain(position), advice)


def _is_slip(error: Value) -> bool:
    return isinstance(error, (AttributeError, NameError, TypeError, LookupError))


def _show(ev: Evaluator, error: Any) -> str:
    if type(error) is Dynamic:
        return "an error"
    arguments = ev.heap.record(error).slots[ATTRIBUTES].table["args"] if ev.heap.is_virtual(error) else error.args
    return f"{type(error).__name__}: {' '.join(part for part in arguments if isinstance(part, str))}"


@contextlib.contextmanager
def deep_stack() -> Iterator[None]:
    with _ONE_AT_A_TIME:
        limit, thresholds = sys.getrecursionlimit(), gc.get_threshold()
        sys.setrecursionlimit(limit + walker.DEEPEST_CALL * _STACK_FOR_ONE_CALL)
        gc.set_threshold(thresholds[0] and max(thresholds[0], _OBJECTS_BETWEEN_COLLECTIONS))
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)
            gc.set_threshold(*thresholds)


def compile_all(methods: list[Method]) -> list[Function]:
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
