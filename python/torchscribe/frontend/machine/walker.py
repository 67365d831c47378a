"""Walks a function's syntax tree. `syntax/` fills the table of what to do at each kind of node."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from ..model.frames import Frame, call_chain
from ..model.heap import CONTENTS
from ..model.signals import DependsOnSkipped, Exit
from ..model.values import Marker, Value, possible_values
from ..source.code import bound_name
from ..source.errors import CompileError, InternalError, internal_error
from . import progress
from .evaluator import Evaluator

FORMS: dict[type, Callable[[Evaluator, Any], Value]] = {}
DEEPEST_CALL = 400
_SKIPPED = Marker("what a skipped statement gives")
_MOST_IDLE_CALLS = 50_000


def run_frame(ev: Evaluator, frame: Frame) -> list[Exit]:
    ev.counts.idle_calls += 1
    if frame.depth > DEEPEST_CALL:
        raise ev.error(f"calls nest more than {DEEPEST_CALL} deep here: this recursion does not seem to end")
    if ev.counts.idle_calls > _MOST_IDLE_CALLS:
        raise ev.past_limit(
            f"{_MOST_IDLE_CALLS} calls in a row ran at compile time: this computation does not seem to end"
        )
    caller, ev.frame = ev.frame, frame
    active = ev.calls.active.setdefault(frame.code, [])
    active.append(frame)
    try:
        progress.tick(ev)
        return ev.run(lambda: run_block(ev, frame.code.tree.body))
    except (CompileError, InternalError):
        raise
    except Exception as fault:
        raise internal_error(fault, call_chain(ev.position)) from fault
    finally:
        active.pop()
        ev.frame = caller


def evaluate(ev: Evaluator, node: ast.expr) -> Value:
    return FORMS.get(type(node), _unsupported)(ev, node)


def _unsupported(ev: Evaluator, node: ast.AST) -> Value:
    ev.frame.node = node
    if isinstance(node, (ast.Yield, ast.YieldFrom)):
        raise ev.error("a `yield` is not supported in this part of an expression")
    raise ev.error(f"this {'statement' if isinstance(node, ast.stmt) else 'expression'} is not supported")


def run_block(ev: Evaluator, body: Sequence[ast.stmt]) -> None:
    frame = ev.frame
    if frame.route:
        route = frame.route[0]
        body = body[next(index for index, statement in enumerate(body) if statement in route) :]
    for statement in body:
        frame.node = frame.statement = statement
        (_run_or_skip if ev.state.skipped else FORMS.get(type(statement), _unsupported))(ev, statement)


def _run_or_skip(ev: Evaluator, statement: ast.stmt) -> None:
    mark, frame = ev.mark(), ev.frame
    if statement not in ev.state.skipped:
        with contextlib.suppress(DependsOnSkipped):
            FORMS.get(type(statement), _unsupported)(ev, statement)
            return
    ev.roll_back(mark)
    if isinstance(statement, ast.Return):
        ev.leave("return", _SKIPPED)
    for name in filter(None, map(bound_name, ast.walk(statement))):
        ev.heap.write(
            *((ev.heap.record(frame.cells[name]), CONTENTS) if name in frame.cells else (frame.record, name)), _SKIPPED
        )


def check_not_skipped(ev: Evaluator, value: Value) -> Value:
    if ev.state.skipped and any(leaf is _SKIPPED for leaf in possible_values(value)):
        raise DependsOnSkipped
    return value
