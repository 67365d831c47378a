"""Closes a suspended generator where Python does: as its last reference goes.

References are seen to go at the end of a call, of a function, of a `for` loop, and of a program that an error cuts
short. What was made since such a scope began can be held only by the scope's result, or by what it wrote to older
objects. A generator that is dropped anywhere else, or that a cycle holds until the collector runs, stays open, and the
program is refused if closing it would show.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from ..machine import references
from ..machine.evaluator import Evaluator
from ..model import frames
from ..model import types as t
from ..model.frames import CODE, FINISHED, RESUME, Position, call_chain
from ..model.heap import ALIVE, Version, changes, common_ancestor
from ..model.values import Choice, Deferred, Entries, Generator, Value, leaves, parts_of
from ..source.errors import compile_error
from . import generators, unwinding

_Found = dict[int, Value]  # generators by identity, in the order in which Python would let go of them


class Scope(NamedTuple):
    version: Version
    began: int
    suspensions: int
    recoveries: int


def scope(ev: Evaluator) -> Scope:
    return Scope(ev.heap.version, t.next_serial(), len(ev.calls.suspended), ev.exceptions.recoveries)


def resumed(ev: Evaluator, earlier: Scope | None) -> Scope | None:
    """A scope that a generator has been suspended in. It may have begun on a path that has since been joined."""
    return earlier and earlier._replace(version=common_ancestor(earlier.version, ev.heap.version))


def _suspended_in(ev: Evaluator, since: Scope) -> dict[Value, Position | None]:
    """The generators that were made in a scope, and have yielded inside a `with` or a `try` on some path."""
    return {one: at for one, at in ev.calls.suspended[since.suspensions :] if ev.heap.record(one).serial > since.began}


def _is_open(ev: Evaluator, generator: Value, matters: Callable[[Any], bool] = frames.has_cleanup) -> bool:
    record = ev.heap.record(generator)
    if record.slots.get(ALIVE) is not True:
        return False
    routes = record.slots[CODE].routes
    return any(point in routes and matters(routes[point]) for point in leaves(record.slots[RESUME], ev.narrow))


def left_open(ev: Evaluator, since: Scope) -> dict[Value, Position | None]:
    return {one: at for one, at in _suspended_in(ev, since).items() if _is_open(ev, one)}


def is_any_cut_short(ev: Evaluator, since: Scope, versions: Iterable[Version]) -> bool:
    """Whether an error in one of these states would leave a generator of the scope with cleanup of its own to do."""
    codes = {one: ev.heap.record(one).slots[CODE] for one in _suspended_in(ev, since)}
    suspects = [one for one, code in codes.items() if any(map(_has_finaliser, code.routes.values()))]
    for version in versions if suspects else ():
        ev.heap.switch(version)
        if any(_is_open(ev, one, _has_finaliser) for one in suspects):
            return True
    return False


def _has_finaliser(route: frozenset[Any]) -> bool:
    """Leaves out the handlers of `yield from`, which only pass the closing on: its names are not plain ones."""
    handlers = [handler for node in route for handler in getattr(node, "handlers", ())]
    names = {getattr(name, "id", "") for handler in handlers if handler.type for name in ast.walk(handler.type)}
    return (
        any(isinstance(node, ast.With) or getattr(node, "finalbody", None) for node in route)
        or any(handler.type is None for handler in handlers)
        or not names.isdisjoint(("GeneratorExit", "BaseException"))
    )


def _held_by(ev: Evaluator, values: Iterable[Value], since: Scope, seen: set[int]) -> _Found:
    """The open generators that `values` lead to, each before those that it holds. Decides the choices that matter."""
    found: _Found = {}
    for value in map(ev.narrow, values):
        if type(value) is Choice:
            options = [_held_by(ev, [option], since, set(seen)) for _, option in value.alternatives]
            if any(list(option) != list(options[0]) for option in options):
                ev.need(value)
            found |= options[0] if options else {}
        elif type(value) is Deferred:
            found |= _held_by(ev, [value.target], since, seen)
        elif compound := parts_of(value):  # CPython empties a list or a tuple from its end
            found |= _held_by(ev, compound[1] if type(value) is Entries else compound[1][::-1], since, seen)
        elif (record := ev.heap.records.get(id(value))) and record.serial > since.began and id(value) not in seen:
            seen.add(id(value))
            if type(value) is Generator:
                if ev.narrow(record.slots[RESUME]) is FINISHED:
                    continue
                found |= {id(value): value} if _is_open(ev, value) else {}
            found |= _held_by(ev, list(record.slots.values()), since, seen)
    return found


def suspect(ev: Evaluator, variables: Iterable[Value]) -> None:
    """A frame that ends holding an error is in a cycle with the traceback, which keeps its callers too."""
    ev.calls.suspects.append((t.next_serial(), list(variables)))


def release(
    ev: Evaluator, since: Scope, dropped: Sequence[Value], kept: Value = None, *, is_frame: bool = False
) -> Value:
    """Closes the generators of a scope that nothing but `dropped` holds. Gives `kept`, the scope's result."""
    if len(ev.calls.suspended) > since.suspensions and left_open(ev, since):
        ev.atomic(_release, since, dropped, kept, is_frame)
    return kept


def _release(ev: Evaluator, since: Scope, dropped: Sequence[Value], kept: Value, is_frame: bool) -> None:
    if not (freed := _held_by(ev, dropped, since, set())):
        return
    written = changes(since.version, ev.heap.version).items()
    older = [value for (record, _), value in written if record.serial < since.began]
    variables = [value for ended, values in ev.calls.suspects if ended > since.began for value in values]
    variables += [*dropped, kept, *older] if is_frame else []
    if references.hold_a_traceback(ev, variables):
        return  # it may hold a frame that holds the generators
    made = [record.subject for (record, key), _ in written if key == ALIVE and record.serial > since.began]
    forgotten = [
        one
        for generator, one in ev.calls.forgotten
        if references.is_unfinished(ev, generator) and ev.heap.record(one).slots.get(ALIVE) is True
    ]
    _close_all(ev, since, freed, [kept, *older, *references.held_by_cycles(ev, made), *forgotten], dropped)


def _close_all(ev: Evaluator, since: Scope, freed: _Found, holders: list[Value], dropped: Sequence[Value]) -> None:
    held = _held_by(ev, holders, since, set())
    for key, generator in freed.items():
        if key not in held:
            slots = ev.heap.record(generator).slots
            ev.calls.releases.append((since, [*holders, *dropped, *slots.values()]))
            try:
                unwinding.ignoring_errors(ev, slots[CODE].tree, lambda: ev.atomic(generators.close, generator))  # noqa: B023
            finally:
                ev.calls.releases.pop()
            ev.heap.write(ev.heap.record(generator), RESUME, FINISHED)  # one that yields again gets no second chance
            if references.keeps_an_error(ev, generator):
                return


def release_variables_of(ev: Evaluator, generator: Value) -> None:
    """If another's release has closed it, what only it held goes before that one's cleanup goes on."""

    def release_them(_: Evaluator) -> None:
        since, holders = ev.calls.releases[-1]
        if freed := _held_by(ev, list(ev.heap.record(generator).slots.values()), since, set()):
            _close_all(ev, since, freed, holders, ())

    if ev.calls.releases and not references.keeps_an_error(ev, generator):
        ev.atomic(release_them)


def run_whole(ev: Evaluator, body: Callable[[], Value]) -> Value:
    """Runs a whole function of the IR. An error's traceback holds the frames, so they go after the unwinding."""
    since = scope(ev)

    def release_all(_: Evaluator) -> None:
        places = left_open(ev, since)
        slots = (value for one in places for value in ev.heap.record(one).slots.values())
        inner = _held_by(ev, slots, since, set())
        depths = {one: place[0].depth if place else 0 for one, place in places.items() if id(one) not in inner}
        release(ev, since, sorted(depths, key=lambda one: (-depths[one], ev.heap.record(one).serial)))
        refuse_if_it_shows(ev, left_open(ev, since))

    result = unwinding.if_cut_short(ev, since, body, lambda: ev.atomic_if_made(release_all))
    refuse_if_it_shows(ev, left_open(ev, since))
    return result


def refuse_if_it_shows(ev: Evaluator, abandoned: dict[Value, Position | None]) -> None:
    """Python has closed these at a moment that is unknown here, so closing them must not matter."""
    for generator, position in abandoned.items():
        mark, before = ev.mark(), ev.counts.effects
        ev.run(lambda: ev.atomic(generators.close, generator))  # noqa: B023
        if ev.counts.effects != before:
            reason = "this generator may be abandoned inside a `with` or `try` whose cleanup has an effect"
            raise compile_error(reason, call_chain(position), "run it to its end, or call its `close()`")
        ev.roll_back(mark)
