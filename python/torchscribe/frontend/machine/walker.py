"""Walks a function's syntax tree. `syntax/` fills the table of what to do at each kind of node."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

from ..model.frames import Frame, call_chain
from ..model.signals import Exit
from ..model.values import Value
from ..source.errors import CompileError, InternalError, internal_error
from . import progress
from .evaluator import Evaluator

FORMS: dict[type, Callable[[Evaluator, Any], Value]] = {}
DEEPEST_CALL = 400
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
        frame.node = statement
        FORMS.get(type(statement), _unsupported)(ev, statement)
