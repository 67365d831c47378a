"""A generator is a suspended frame: a record that holds its variables and the `yield` it stopped at."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from . import calls, objects, residual, statements, unwinding
from .desugar import Suspend
from .errors import compile_error
from .frames import Frame, call_chain
from .heap import ALIVE, Version, changes
from .values import ABSENT, Generator, Marker, Value

if TYPE_CHECKING:
    from .evaluator import Evaluator

_FINISHED = Marker("finished")


class Arrival(NamedTuple):
    value: Value
    is_thrown: bool = False


def resume(ev: Evaluator, generator: Value, arrival: Arrival) -> Value:
    """Gives the next item. If the generator returns instead, the path leaves by "stop" with the returned value."""
    record = ev.heap.record(generator)
    point = ev.need(ev.read(record, calls.RESUME))
    code = record.slots[calls.CODE]
    if any(frame.record is record for frame in ev.active.get(code, ())):
        ev.throw(ValueError, "generator already executing")
    if point is None and not arrival.is_thrown and arrival.value is not None:
        ev.throw(TypeError, "can't send non-None value to a just-started generator")
    ev.heap.write(record, calls.RESUME, _FINISHED)  # however it ends, unless it yields again
    if arrival.is_thrown and (point is None or point is _FINISHED):
        unwinding.raise_value(ev, arrival.value)
    if point is _FINISHED:
        ev.leave("stop")
    frame = Frame(code, record.slots[calls.GLOBALS].target, record, ev.position)
    frame.cells = dict(record.slots[calls.CELLS])
    frame.route = point and (code.routes[point], arrival)
    exits, raises = len(ev.exits), len(ev.raises)
    ends = calls.run_frame(ev, frame)
    ev.exits += [end._replace(kind="stop") for end in ev.take_exits(exits, "return") + ends]
    for leaked in unwinding.take_raises(ev, raises, StopIteration):
        ev.run(lambda: ev.throw(RuntimeError, "generator raised StopIteration"), leaked.path)
    return ev.join(ev.take_exits(exits, "yield"))


def suspend(ev: Evaluator, node: Suspend, value: Value) -> None:
    frame = ev.frame
    record, route, dead = frame.record, frame.code.routes[node], frame.code.dead_at(node)
    for key, held in list(record.slots.items()):
        if held is not ABSENT and (key in dead or (isinstance(key, ast.AST) and key not in route)):
            ev.heap.write(record, key, ABSENT)
    ev.heap.write(record, calls.RESUME, node)
    if _has_cleanup(route):
        ev.suspended.append((record.subject, ev.position))
    ev.leave("yield", value)


def _has_cleanup(route: frozenset[Any]) -> bool:
    return any(isinstance(node, (ast.With, ast.Try)) for node in route)


def temporaries(ev: Evaluator, before: Version) -> list[Value]:
    """The generators with cleanup that were made since `before`, if nothing older can have kept hold of them."""
    written = changes(before, ev.heap.version)
    born = [record for record, key in written if key == ALIVE]
    found = [r.subject for r in born if type(r.subject) is Generator and any(map(_has_cleanup, _routes(ev, r.subject)))]
    if not found:
        return []
    older = (value for (record, _), value in written.items() if record not in born and record is not ev.heap.facts)
    return found if all(residual.is_data(ev, value) for value in older) else []


def _routes(ev: Evaluator, generator: Value) -> Iterable[frozenset[Any]]:
    return ev.heap.record(generator).slots[calls.CODE].routes.values()


def has_finaliser(ev: Evaluator, generator: Value) -> bool:
    """Whether it may yield inside a `with` or before a `finally`."""
    routes = _routes(ev, generator)
    return any(isinstance(node, ast.With) or getattr(node, "finalbody", None) for route in routes for node in route)


def arrive(ev: Evaluator, node: Suspend) -> None:
    assert ev.frame.route
    (_, arrival), ev.frame.route = ev.frame.route, None
    if arrival.is_thrown:
        unwinding.raise_value(ev, arrival.value)
    if node.target:
        statements.assign(ev, node.target, arrival.value)


def close(ev: Evaluator, generator: Value) -> None:
    record = ev.heap.record(generator)
    point = ev.need(ev.read(record, calls.RESUME))
    if point is None or point is _FINISHED or not _has_cleanup(record.slots[calls.CODE].routes[point]):
        ev.heap.write(record, calls.RESUME, _FINISHED)
        return
    exits, raises = len(ev.exits), len(ev.raises)
    for end in ev.run(lambda: resume(ev, generator, Arrival(objects.new_exception(ev, GeneratorExit, ()), True))):
        ev.run(lambda: ev.throw(RuntimeError, "generator ignored GeneratorExit"), end.path)
    ends = ev.take_exits(exits, "stop") + unwinding.take_raises(ev, raises, GeneratorExit)
    ev.join([end._replace(value=None) for end in ends])


def check_none_left_open(ev: Evaluator) -> None:
    """Python closes a generator when its last reference goes. That moment is unknown here, so it must not matter."""
    for generator, position in {id(entry[0]): entry for entry in ev.suspended}.values():
        if ev.heap.record(generator).slots.get(calls.RESUME) in (None, _FINISHED):
            continue
        mark = ev.mark()
        before = ev.effects
        ev.run(lambda: ev.atomic(close, generator))  # noqa: B023
        if ev.effects != before:
            reason = "this generator may be abandoned inside a `with` or `try` whose cleanup has an effect"
            raise compile_error(reason, call_chain(position), "run it to its end, or call its `close()`")
        ev.roll_back(mark)
