"""Which virtual objects hold which, on any of the paths that have been joined."""

from __future__ import annotations

import ast
import collections
from collections.abc import Iterable, Iterator

from ..model.frames import CODE, FINISHED, RESUME
from ..model.heap import ALIVE
from ..model.values import Choice, Deferred, Generator, Value, is_a, parts_of
from .evaluator import Evaluator


def _narrowed(ev: Evaluator, value: Value) -> Value:
    """Unlike `narrow`, it does not count as reading the value."""
    return ev.narrow(value) if type(value) is Choice else value


def unpacked(ev: Evaluator, values: Iterable[Value]) -> Iterator[Value]:
    """Looks inside choices and immutable compounds."""
    for value in (_narrowed(ev, value) for value in values):
        if type(value) is Choice:
            yield from unpacked(ev, (option for _, option in value.alternatives))
        elif type(value) is Deferred:
            yield from unpacked(ev, [value.target])
        elif compound := parts_of(value):
            yield from unpacked(ev, compound[1])
        else:
            yield value


def is_unfinished(ev: Evaluator, value: Value) -> bool:
    return type(value) is Generator and _narrowed(ev, ev.heap.record(value).slots[RESUME]) is not FINISHED


def _referents(ev: Evaluator, value: Value) -> Iterable[Value]:
    if not ev.heap.is_virtual(value) or (type(value) is Generator and not is_unfinished(ev, value)):
        return ()
    slots = ev.heap.record(value).slots
    return unpacked(ev, slots.values()) if slots.get(ALIVE) is True else ()


def reachable(ev: Evaluator, values: Iterable[Value]) -> Iterator[Value]:
    """It does not look inside generators."""
    seen: set[int] = set()
    waiting = list(unpacked(ev, values))
    for value in waiting:
        if id(value) not in seen:
            seen.add(id(value))
            yield value
            waiting += () if type(value) is Generator else _referents(ev, value)


def hold_a_traceback(ev: Evaluator, values: Iterable[Value]) -> bool:
    return any(
        id(one) in ev.exceptions.origins if ev.heap.is_virtual(one) else is_a(one, BaseException)
        for one in reachable(ev, values)
    )


def keeps_an_error(ev: Evaluator, generator: Value, route: Iterable[ast.AST] = ()) -> bool:
    """The traceback may then hold the generator's variables past its end. Leaving a handler unbinds its name."""
    slots = ev.heap.record(generator).slots
    if slots[CODE].is_hidden or not slots[CODE].may_catch:
        return False
    unbound = {node.name for node in route if isinstance(node, ast.ExceptHandler)}
    return hold_a_traceback(ev, [slots[key] for key in slots if not isinstance(key, ast.AST) and key not in unbound])


def held_by_cycles(ev: Evaluator, objects: Iterable[Value]) -> list[Value]:
    """Those of `objects` that counting references would not free, if nothing else held any of them."""
    left = {id(one): one for one in objects}
    edges = {key: [id(held) for held in _referents(ev, one) if id(held) in left] for key, one in left.items()}
    counts = collections.Counter(target for targets in edges.values() for target in targets)
    freed = [key for key in left if not counts[key]]
    for key in freed:
        del left[key]
        for target in edges[key]:
            counts[target] -= 1
            if not counts[target]:
                freed.append(target)
    return list(left.values())
