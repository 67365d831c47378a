"""A `yield` statement, on the way out of a generator and on the way back in."""

from __future__ import annotations

import ast

from ..machine import references, walker
from ..machine.evaluator import Evaluator
from ..model import frames
from ..model.frames import RESUME
from ..model.values import ABSENT, Choice, Value
from ..semantics import unwinding
from ..source.desugar import Suspend
from . import variables


def _may_forget(ev: Evaluator, generator: Value, held: Value) -> bool:
    """Python's frame keeps a variable that is never read again, and so any generator that it holds, now or later."""
    objects = [one for one in references.unpacked(ev, [held]) if ev.heap.is_virtual(one)]
    is_certain = type(held) is not Choice  # keeping one that varies would multiply the forms that a loop carries
    if is_certain and any(references.is_unfinished(ev, one) for one in references.reachable(ev, objects)):
        return False
    ev.calls.forgotten += ((generator, one) for one in objects)
    return True


def _suspend(ev: Evaluator, node: Suspend, value: Value) -> None:
    frame = ev.frame
    record, route, dead = frame.record, frame.code.routes[node], frame.code.dead_at(node)
    if references.keeps_an_error(ev, record.subject, route):
        held_on = references.unpacked(ev, record.slots.values())
        ev.calls.forgotten += ((record.subject, one) for one in held_on if ev.heap.is_virtual(one))
    for key, held in list(record.slots.items()):
        is_dead = key in dead and _may_forget(ev, record.subject, held)
        if held is not ABSENT and (is_dead or (isinstance(key, ast.AST) and key not in route)):
            ev.heap.write(record, key, ABSENT)
    ev.heap.write(record, RESUME, node)
    if frames.has_cleanup(route):
        ev.calls.suspended.append((record.subject, ev.position))
    ev.leave("yield", value)


def _arrive(ev: Evaluator, node: Suspend) -> None:
    assert ev.frame.route
    (_, arrival), ev.frame.route = ev.frame.route, None
    if arrival.is_thrown:
        unwinding.raise_value(ev, arrival.value)
    if node.target:
        variables.assign(ev, node.target, arrival.value)


def _yield(ev: Evaluator, node: Suspend) -> None:
    if ev.frame.route:
        _arrive(ev, node)
    else:
        value = walker.evaluate(ev, node.value)
        ev.frame.node = node
        _suspend(ev, node, value)


walker.FORMS[Suspend] = _yield
