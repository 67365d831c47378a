"""A generator is a suspended frame: a record that holds its variables and the `yield` it stopped at."""

from __future__ import annotations

import ast
import functools
from typing import TYPE_CHECKING, Any, NamedTuple

from . import calls, objects, statements, unwinding
from .desugar import Suspend
from .frames import Frame
from .values import ABSENT, Generator, Marker, Value

if TYPE_CHECKING:
    from .evaluator import Evaluator

FINISHED = Marker("finished")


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
    ev.heap.write(record, calls.RESUME, FINISHED)  # however it ends, unless it yields again
    if arrival.is_thrown and (point is None or point is FINISHED):
        unwinding.raise_value(ev, arrival.value)
    if point is FINISHED:
        ev.leave("stop")
    frame = Frame(code, record.slots[calls.GLOBALS].target, record, ev.position)
    frame.cells = calls.cells_of(ev, record.slots)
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
        keeps_one_open = type(held) is Generator and ev.heap.record(held).slots[calls.RESUME] is not FINISHED
        is_dead = key in dead and not keeps_one_open
        if held is not ABSENT and (is_dead or (isinstance(key, ast.AST) and key not in route)):
            ev.heap.write(record, key, ABSENT)
    ev.heap.write(record, calls.RESUME, node)
    if has_cleanup(route):
        ev.suspended.append((record.subject, ev.position))
    ev.leave("yield", value)


def has_cleanup(route: frozenset[Any]) -> bool:
    return any(isinstance(node, (ast.With, ast.Try)) for node in route)


def arrive(ev: Evaluator, node: Suspend) -> None:
    assert ev.frame.route
    (_, arrival), ev.frame.route = ev.frame.route, None
    if arrival.is_thrown:
        unwinding.raise_value(ev, arrival.value)
    if node.target:
        statements.assign(ev, node.target, arrival.value)


@functools.cache
def _close_gives_the_result() -> bool:
    """It does from Python 3.13 on."""

    def probe() -> Any:
        try:
            yield
        except GeneratorExit:
            return True

    next(generator := probe())
    return bool(generator.close())


def close(ev: Evaluator, generator: Value) -> Value:
    record = ev.heap.record(generator)
    point = ev.need(ev.read(record, calls.RESUME))
    if point is None or point is FINISHED or not has_cleanup(record.slots[calls.CODE].routes[point]):
        ev.heap.write(record, calls.RESUME, FINISHED)
        return None
    exits, raises = len(ev.exits), len(ev.raises)
    for end in ev.run(lambda: resume(ev, generator, Arrival(objects.new_exception(ev, GeneratorExit, ()), True))):
        ev.run(lambda: ev.throw(RuntimeError, "generator ignored GeneratorExit"), end.path)
    returned = [end if _close_gives_the_result() else end._replace(value=None) for end in ev.take_exits(exits, "stop")]
    return ev.join(returned + [end._replace(value=None) for end in unwinding.take_raises(ev, raises, GeneratorExit)])
