"""Raising, and finding the ways in which a guarded block can fail.

Any operator in a guarded block may raise, each with the variables and objects in another state. Merging all those
states is costly and seldom needed: `__exit__` reads little. So a handler first gets the state at the block's entry,
with whatever the block changes marked unknown. If it reads any of that, the block is compiled again with care.
"""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

from ..machine import objects, residual
from ..machine.evaluator import Evaluator, Site
from ..model import types as t
from ..model.graph import Block
from ..model.heap import ALIVE, Version, written_slots
from ..model.signals import Exit, Path
from ..model.values import Dynamic, Marker, Unknown, Value, class_of, is_a
from ..source.code import PRELUDE
from . import calls, finalising

TRACEBACK = Marker("traceback")
_MOST_MERGED_RAISES = 4
_MOST_MERGED_STATES = 8
Classes = tuple[type, ...]
# The built-in classes that a signal handler is taken to raise. `except KeyError` need not be compiled for each loop.
_OF_SIGNALS = (Exception, KeyboardInterrupt, SystemExit, TimeoutError, InterruptedError, OSError, RuntimeError)


def raise_value(ev: Evaluator, error: Value, prepare: Callable[[Value], Value] = lambda instance: instance) -> NoReturn:
    def raise_instance(instance: Value) -> NoReturn:
        if not is_a(instance, BaseException):
            ev.throw(TypeError, "exceptions must derive from BaseException")
        instance = prepare(instance)
        if ev.heap.is_virtual(instance):
            ev.exceptions.origins.setdefault(id(instance), ev.position)
        ev.leave("raise", instance)

    def raise_one(one: Value) -> NoReturn:
        if isinstance(one, type) and issubclass(one, BaseException):
            ev.split(calls.call(ev, one), raise_instance)
        raise_instance(one)

    ev.split(error, raise_one)
    raise AssertionError("every alternative has left")


def catch(ev: Evaluator, cls: type, body: Callable[[], Value]) -> tuple[list[Exit], list[Exit]]:
    """For a protocol that answers by raising `cls`. Gives the normal end of `body`, and the paths on which it does."""
    entry, first_raise, first_site = ev.heap.version, len(ev.raises), len(ev.sites)
    ends = ev.run(body)
    if (first_raise, first_site) == (len(ev.raises), len(ev.sites)):
        return ends, []
    raises, ev.raises[first_raise:] = ev.raises[first_raise:], []
    if sites := _take_sites(ev, first_site, (cls,)):
        raises += land(ev, states_of(ev, entry, sites))

    def let_others_pass(error: Dynamic) -> Value:
        return ev.branch(error_matches(ev, error, cls), lambda: error, lambda: ev.leave("raise", error))

    caught = []
    for raised in raises:
        if type(error := raised.value) is Dynamic and error.kind == "error" and _may_be(_classes_of(error), (cls,)):
            caught += ev.run(functools.partial(let_others_pass, error), raised.path)
        else:
            (caught if is_a(error, cls) else ev.raises).append(raised)
    return ends, caught


def catching(ev: Evaluator, cls: type, action: Callable[[], Value], instead: Value) -> Value:
    ends, caught = catch(ev, cls, action)
    return ev.join(ends + [raised._replace(value=instead) for raised in caught])


def emit_raise(ev: Evaluator, raised: Exit, handler: Block | None = None) -> t.Type:
    """Ends a parked path with a run-time `raise`, and gives the exception's type."""
    ev.enter(raised.path)
    position = ev.exceptions.origins.get(id(raised.value), raised.position)
    frame, ev.frame = ev.frame, position[0] if position else ev.frame
    try:
        operand, type_ = residual.to_runtime(ev, ev.atomic(residual.runtime_value, objects.own_copy(ev, raised.value)))
    finally:
        ev.frame = frame
    ev.block.terminator = ("raise", operand, position, handler)
    return type_


def _at_run_time(ev: Evaluator, error: Value) -> Callable[[], Value]:
    return lambda: ev.atomic(residual.runtime_value, objects.own_copy(ev, error))


def _may_be(raised: Collection[type], wanted: Classes) -> bool:
    if BaseException in raised or any(issubclass(cls, wanted) for cls in raised):
        return True
    return residual.FromSignal in raised and any(cls in _OF_SIGNALS or cls.__module__ != "builtins" for cls in wanted)


def _take_sites(ev: Evaluator, start: int, wanted: Classes) -> list[Site]:
    """Takes the operators since `start` that may raise one of the `wanted` classes."""
    recent = ev.sites[start:]
    errors = {some for some in {site.errors for site in recent} if _may_be(some, wanted)}
    ev.sites[start:] = [site for site in recent if site.errors not in errors]
    return [site for site in recent if site.errors in errors]


def _classes_of(error: Dynamic) -> list[type]:
    return [shape.variety.cls for shape in t.contents_of(error.shape).parts["[classes]"]]


def error_matches(ev: Evaluator, error: Dynamic, cls: type) -> Value:
    """`isinstance` for an operator's error, whose class is known only at run time."""
    classes = _classes_of(error)
    if all(issubclass(one, cls) for one in classes):
        return True
    if not _may_be(classes, (cls,)):
        return False
    return ev.query("py::isinstance", Dynamic(error.var, error.shape._replace(variety=_ERROR)), cls, gives=t.BOOL)


_ERROR = t.Variety("error", BaseException)


def is_from_unseen_code(value: Dynamic) -> bool:
    """Whether it is an error that a call of other code raised, which may be of any class."""
    return value.kind == "error" and any(cls in (BaseException, residual.FromSignal) for cls in _classes_of(value))


def _error_type(classes: frozenset[type]) -> t.Type:
    possible = tuple(t.Shape(t.Variety("object", cls)) for cls in classes)
    return (t.Shape(_ERROR, contents=t.Contents({"[classes]": possible, "args": t.container(tuple, t.ANY)})),)


def _landing(ev: Evaluator, pad: Block, version: Version, type_: t.Type) -> Exit:
    ev.enter(Path(pad, version))
    return Exit("raise", ev.query("py::caught", gives=type_), ev.path, ev.position)


def _blurred(ev: Evaluator, node: ast.AST, entry: Version, began: int, versions: Sequence[Version]) -> Version:
    slots = written_slots(entry, versions)
    ev.heap.switch(entry)
    unknown = Unknown(frozenset([node]))
    for record, key in slots:
        if record is not ev.heap.facts and record.serial < began:
            ev.heap.write(record, key, unknown)
    return ev.heap.version


def states_of(ev: Evaluator, entry: Version, sites: Sequence[Site]) -> dict[Version, list[Site]]:
    """The sites, by the last write before them that a handler could see."""
    states: dict[Version, list[Site]] = {}
    found = {entry: entry}
    for site in sites:
        version, skipped = site.version, []
        while version not in found and (
            version.record.is_finished or version.record is ev.heap.facts or version.key == ALIVE
        ):
            skipped.append(version)
            version = version.parent
        state = found.get(version, version)
        found.update(dict.fromkeys(skipped, state))
        states.setdefault(state, []).append(site)
    return states


def land(ev: Evaluator, states: dict[Version, list[Site]]) -> list[Exit]:
    """Gives the sites of each state a handler, and the paths that begin there."""
    type_ = _error_type(frozenset().union(*{site.errors for sites in states.values() for site in sites}))
    landings = []
    for version, sites in states.items():
        pad = Block()
        for site in sites:
            site.node.handler = pad
        landings.append(_landing(ev, pad, version, type_))
    return landings


def handle(ev: Evaluator, group: Sequence[Exit], handler: Callable[[Value], Value]) -> list[Exit]:
    """Runs cleanup for a group of failures. It may swallow or replace the error, unless that is the compiler's own."""
    start, first_raise, error = len(ev.exits), len(ev.raises), group[0].value
    ends = ev.resume(group, handler)
    if id(error) not in ev.exceptions.uncatchable:
        return ends
    ends += ev.take_exits(start, "return", "break", "continue") + ev.raises[first_raise:]
    del ev.raises[first_raise:]
    return ev.resume([end._replace(value=None) for end in ends], lambda _: raise_value(ev, error))


def guard(
    ev: Evaluator,
    node: Any,
    body: Callable[[], Value],
    caught: Callable[[], Classes] | None = None,
    only_for: finalising.Scope | None = None,
) -> tuple[list[Exit], list[list[Exit]]]:
    """Runs `body`. Gives its normal end, and the ways it fails with one of the `caught` classes, grouped by class.

    With `only_for`, it lets the errors pass unless one of them may leave a generator of that scope open.
    """
    scope, first_raise, first_site = finalising.scope(ev), len(ev.raises), len(ev.sites)
    entry, began = scope.version, scope.began
    ends = ev.run(body)
    if (first_raise, first_site) == (len(ev.raises), len(ev.sites)):
        return ends, []
    versions = (raised.path.version for raised in ev.raises[first_raise:]), (s.version for s in ev.sites[first_site:])
    is_cut_short = finalising.is_any_cut_short(ev, only_for or scope, itertools.chain(*versions))
    if only_for and not is_cut_short:
        return ends, []
    ev.enter(Path(Block(), entry))
    if caught:
        ev.frame.node = node
    classes = caught() if caught else (BaseException,)
    is_careful = (
        is_cut_short or node in ev.exceptions.careful_guards
    )  # the state at the entry knows nothing of that generator

    by_class: dict[Any, list[Exit]] = {}
    raises, ev.raises[first_raise:] = ev.raises[first_raise:], []
    for raised in raises:
        cls = class_of(raised.value)
        is_taken = issubclass(cls, classes) or (type(raised.value) is Dynamic and raised.value.kind == "error")
        if id(raised.value) in ev.exceptions.uncatchable:
            is_taken, cls = caught is None, id(raised.value)
        (by_class.setdefault(cls, []) if is_taken else ev.raises).append(raised)
    failures = []
    for group in by_class.values():
        is_large = len(group) > _MOST_MERGED_RAISES and id(group[0].value) not in ev.exceptions.uncatchable
        if is_large and not is_careful:
            pad = Block()
            type_ = t.join(*(emit_raise(ev, raised, pad) for raised in group))
            version = _blurred(ev, node, entry, began, [raised.path.version for raised in group])
            group = [_landing(ev, pad, version, type_)]
        elif is_large and caught:  # as a choice, each would be made on the path of each
            group = [end for raised in group for end in ev.run(_at_run_time(ev, raised.value), raised.path)]
        failures.append(group)

    if sites := _take_sites(ev, first_site, classes):
        states = states_of(ev, entry, sites)
        if len(states) > (_MOST_MERGED_STATES if caught else 1) and not is_careful:
            states = {_blurred(ev, node, entry, began, list(states)): sites}
        failures.append(land(ev, states))
    return ends, failures


def if_cut_short(
    ev: Evaluator, scope: finalising.Scope, body: Callable[[], Value], cleanup: Callable[[], Value]
) -> Value:
    """Runs `cleanup` on an error's way out of `body`, if the error may leave a generator of `scope` open."""

    def on_error(error: Value) -> None:
        cleanup()
        raise_value(ev, error)

    ends, failures = guard(ev, None, body, only_for=scope)
    for group in failures:
        ev.resume(group, on_error)
    return ev.join(ends)


def ignoring_errors(ev: Evaluator, node: ast.AST, body: Callable[[], Value]) -> None:
    ends, failures = guard(ev, node, body)
    ends += [end for group in failures for end in handle(ev, group, lambda _: None)]
    ev.join([end._replace(value=None) for end in ends])


def class_value(ev: Evaluator, value: Value) -> Value:
    """`type(value)`."""
    value = ev.need(value)
    if type(value) is Dynamic and value.kind == "error":
        return Dynamic(value.var, value.shape._replace(variety=t.Variety("error class", type)))
    if class_of(value).__module__.startswith(PRELUDE) and not ev.frame.code.is_hidden:
        raise ev.error("the class of this object is not available to compiled code")
    return class_of(value)
