"""`raise`, `assert`, `try` and `with`. A `with` has one lowering: `__exit__` runs on every way out."""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from ..machine import objects, walker
from ..machine.evaluator import Evaluator
from ..model import registry
from ..model import types as t
from ..model.values import ABSENT, Value, class_of, is_a
from ..semantics import attributes, calls, comparisons, finalising, operators, unwinding
from ..source.errors import CompileError
from . import expressions, variables


def _raise(ev: Evaluator, node: ast.Raise) -> None:
    if node.exc is None:
        if not ev.exceptions.handling:
            ev.throw(RuntimeError, "No active exception to reraise")
        unwinding.raise_value(ev, ev.exceptions.handling[-1])
    if isinstance(node.exc, ast.Call) and len(node.exc.args) == 1 and not node.exc.keywords:
        cls, message = walker.evaluate(ev, node.exc.func), _message(ev, node.exc.args[0])
        ev.frame.node = node.exc
        error = calls.call(ev, cls, message)
    else:
        error = walker.evaluate(ev, node.exc)
    cause = walker.evaluate(ev, node.cause) if node.cause else ABSENT
    ev.frame.node = node
    if (
        not isinstance(node.exc, ast.Call)
        and not ev.frame.code.is_hidden
        and all(error is not one for one in ev.exceptions.handling)
    ):
        finalising.suspect(ev, [error])
    _raise_from(ev, error, cause)


def _message(ev: Evaluator, node: ast.expr) -> Sequence[Value]:
    """An error's argument. Text that cannot be put together is no reason to refuse the program: its source will do."""
    mark = ev.mark()
    try:
        return expressions.evaluate_all(ev, [node])
    except CompileError:
        texts = [n.value for n in ast.walk(node) if isinstance(n, ast.Constant) and isinstance(n.value, str)]
        if not isinstance(node, ast.JoinedStr) and not any(" " in text for text in texts):
            raise
        ev.roll_back(mark)
        return ["...".join(texts)]


def _assert(ev: Evaluator, node: ast.Assert) -> None:
    def fail() -> None:
        message = _message(ev, node.msg) if node.msg else ()
        ev.frame.node = node
        ev.throw(AssertionError, *message)

    if not sys.flags.optimize:
        expressions.choose(ev, node.test, lambda: None, fail)


def _raise_from(ev: Evaluator, error: Value, cause: Value) -> NoReturn:
    """A `raise` statement. `cause` is ABSENT if it has no `from`."""

    def instance_of(one: Value) -> Value:
        if isinstance(one, type) and issubclass(one, BaseException):
            return calls.call(ev, one)
        if one is not None and not is_a(one, BaseException):
            ev.throw(TypeError, "exception causes must derive from BaseException")
        return one if one is None else objects.own_copy(ev, one)

    def chain(instance: Value) -> Value:
        if ev.frame.code.is_hidden or (cause is ABSENT and not ev.exceptions.handling):
            return instance
        instance = objects.own_copy(ev, instance)
        if cause is not ABSENT:
            attributes.assign_generic(ev, instance, "__cause__", ev.split(cause, instance_of))
        _in_context(ev, instance)
        return instance

    unwinding.raise_value(ev, error, chain)


def _in_context(ev: Evaluator, error: Value) -> None:
    """Notes on an error that is about to be raised which one is being handled."""

    def link(handled: Value) -> None:
        store = functools.partial(ev.atomic, attributes.store_own, error, "__context__", objects.own_copy(ev, handled))
        ev.branch(comparisons.identical(ev, error, handled), lambda: None, store)

    ev.with_handled(link)


def _handling(ev: Evaluator, error: Value, action: Callable[[], Value]) -> Value:
    """Runs a handler. The errors of its operators get `error` as their context on their way out."""
    first_site, first_exit, entry = len(ev.sites), len(ev.exits), ev.heap.version

    def raise_again(later: Value) -> None:
        has_context = ev.query("py::hasattr", later, "__context__", gives=t.BOOL)
        ev.branch(has_context, lambda: None, lambda: _in_context(ev, later))
        ev.leave("raise", later)

    ev.exceptions.handling.append(error)
    try:
        ends = ev.run(action)
        if not ev.frame.code.is_hidden:
            ev.exceptions.recoveries += bool(ends) or len(ev.exits) > first_exit
            sites, ev.sites[first_site:] = ev.sites[first_site:], []
            for landing in unwinding.land(ev, unwinding.states_of(ev, entry, sites)):
                ev.resume([landing], raise_again)
        return ev.join(ends)
    finally:
        ev.exceptions.handling.pop()


def _with_cleanup(
    ev: Evaluator,
    node: ast.AST,
    body: Callable[[], Value],
    cleanup: Callable[[], Value],
    on_error: Callable[..., Value],
) -> None:
    """Runs `cleanup` on every way out of `body` but an error, which goes to `on_error`, and a `yield`."""
    start = len(ev.exits)
    ends, failures = unwinding.guard(ev, node, body)
    leaving = {kind: ev.take_exits(start, kind) for kind in ("return", "break", "continue")}

    def clean(kind: str, value: Value) -> None:
        ev.frame.node = node
        cleanup()
        if kind != "normal":
            ev.leave(kind, value)

    after = []
    for kind, group in (("normal", ends), *leaving.items()):
        after += ev.resume(group, lambda value: clean(kind, value))  # noqa: B023
    for group in failures:
        ev.frame.node = node
        after += unwinding.handle(ev, group, lambda error: _handling(ev, error, lambda: on_error(error)))
    ev.join(after)


def _with(ev: Evaluator, node: ast.With) -> None:
    (item,) = node.items
    frame, entered = ev.frame, ABSENT
    if frame.route:
        leave = ev.read(frame.record, node)
    else:
        manager = walker.evaluate(ev, item.context_expr)
        frame.node = item.context_expr
        enter, leave = ev.atomic(_protocol, manager)
        entered = calls.call(ev, enter)
        variables.keep_across_yields(ev, node, leave)

    def body() -> None:
        if item.optional_vars and entered is not ABSENT:
            variables.assign(ev, item.optional_vars, entered)
        walker.run_block(ev, node.body)

    def on_error(error: Value) -> None:
        details = ev.atomic(unwinding.class_value, error), error, unwinding.TRACEBACK
        is_swallowed = operators.truth(ev, calls.call(ev, leave, details))
        ev.branch(is_swallowed, lambda: None, lambda: unwinding.raise_value(ev, error))

    _with_cleanup(ev, node, body, lambda: calls.call(ev, leave, (None, None, None)), on_error)


def _protocol(ev: Evaluator, manager: Value) -> tuple[Value, Value]:
    manager = ev.need(manager)
    if class_of(manager) in registry.MANAGERS:
        manager = calls.call(ev, registry.MANAGERS[class_of(manager)], (manager,))
    enter, leave = (attributes.special_method(ev, manager, name) for name in ("__enter__", "__exit__"))
    if enter is ABSENT or leave is ABSENT:
        ev.throw(TypeError, f"'{class_of(manager).__name__}' object does not support the context manager protocol")
    return enter, leave


def _try(ev: Evaluator, node: ast.Try) -> None:
    if not node.finalbody:
        _run_handlers(ev, node)
        return
    if ev.frame.route and not ev.frame.route[0].isdisjoint(node.finalbody):
        raise ev.error("a `yield` inside `finally` is not supported")

    def on_error(error: Value) -> None:
        walker.run_block(ev, node.finalbody)
        unwinding.raise_value(ev, error)

    _with_cleanup(ev, node, lambda: _run_handlers(ev, node), lambda: walker.run_block(ev, node.finalbody), on_error)


def _run_handlers(ev: Evaluator, node: ast.Try) -> None:
    route = ev.frame.route and ev.frame.route[0]
    if not node.handlers:
        walker.run_block(ev, node.body)
    elif route and not route.isdisjoint(node.orelse):
        walker.run_block(ev, node.orelse)
    elif route and route.isdisjoint(node.body):
        handler = next(handler for handler in node.handlers if handler in route)
        _handling(ev, ev.read(ev.frame.record, handler), lambda: walker.run_block(ev, handler.body))
    else:
        ends, failures = unwinding.guard(
            ev, node.handlers[0], lambda: walker.run_block(ev, node.body), lambda: _caught_classes(ev, node)
        )
        after = ev.resume(ends, lambda _: walker.run_block(ev, node.orelse))
        for group in failures:
            after += ev.resume(group, lambda error: _handling(ev, error, lambda: _dispatch(ev, node.handlers, error)))
        ev.join(after)


def _caught_classes(ev: Evaluator, node: ast.Try) -> unwinding.Classes:
    classes: list[Any] = []
    for handler in node.handlers:
        mark = ev.mark()
        found = ev.run(lambda: walker.evaluate(ev, handler.type) if handler.type else BaseException)  # noqa: B023
        ev.roll_back(mark)
        listed = found[0].value if found else None
        classes += listed if type(listed) is tuple else [listed]
    return tuple(classes) if all(isinstance(cls, type) for cls in classes) else (BaseException,)


def _dispatch(ev: Evaluator, handlers: Sequence[ast.ExceptHandler], error: Value) -> None:
    if not handlers:
        unwinding.raise_value(ev, error)
    handler = handlers[0]

    def handle() -> None:
        variables.keep_across_yields(ev, handler, error)
        if handler.name:
            variables.store_name(ev, handler.name, error)
        walker.run_block(ev, handler.body)
        if handler.name:
            variables.store_name(ev, handler.name, ABSENT)

    matches = calls.call(ev, isinstance, (error, walker.evaluate(ev, handler.type))) if handler.type else True
    ev.branch(matches, handle, lambda: _dispatch(ev, handlers[1:], error))


walker.FORMS |= {ast.Raise: _raise, ast.Assert: _assert, ast.Try: _try, ast.With: _with}
