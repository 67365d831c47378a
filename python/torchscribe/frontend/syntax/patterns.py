"""The `match` statement. A pattern that fails parks its path as "mismatch", for the next case to pick up."""

from __future__ import annotations

import ast
import collections.abc
from collections.abc import Sequence
from typing import Any

from ..machine import walker
from ..machine.evaluator import Evaluator
from ..model.signals import Exit
from ..model.values import ABSENT, Value
from ..semantics import attributes, calls, comparisons, conversions, operators
from . import expressions, variables

_SELF_MATCHING = (bool, bytes, dict, float, frozenset, int, list, set, str, tuple)


def _match_statement(ev: Evaluator, node: ast.Match) -> None:
    if ev.frame.route:
        walker.run_block(ev, next(case.body for case in node.cases if case in ev.frame.route[0]))
        return
    subject = walker.evaluate(ev, node.subject)
    waiting, ends = [Exit("normal", None, ev.path, None)], []
    for case in node.cases:
        start = len(ev.exits)
        matched = ev.resume(waiting, lambda _: _try_case(ev, case, subject))  # noqa: B023
        waiting = ev.take_exits(start, "mismatch")
        ends += ev.resume(matched, lambda _: walker.run_block(ev, case.body))  # noqa: B023
    ev.join(ends + waiting)


def _try_case(ev: Evaluator, case: ast.match_case, subject: Value) -> None:
    _match(ev, case.pattern, subject)
    if case.guard:
        expressions.choose(ev, case.guard, lambda: None, lambda: ev.leave("mismatch"))


def _require(ev: Evaluator, condition: Value, holds: bool = True) -> None:
    sides = [lambda: None, lambda: ev.leave("mismatch")]
    ev.branch(operators.truth(ev, condition), *(sides if holds else reversed(sides)))


def _match(ev: Evaluator, pattern: Any, subject: Value) -> None:
    ev.frame.node = pattern
    if isinstance(pattern, ast.MatchValue):
        _require(ev, comparisons.compare(ev, "eq", subject, walker.evaluate(ev, pattern.value)))
    elif isinstance(pattern, ast.MatchSingleton):
        _require(ev, comparisons.identical(ev, subject, pattern.value))
    elif isinstance(pattern, (ast.MatchAs, ast.MatchStar)):
        if getattr(pattern, "pattern", None):
            _match(ev, pattern.pattern, subject)  # type: ignore[union-attr]
        if pattern.name:
            variables.store_name(ev, pattern.name, subject)
    elif isinstance(pattern, ast.MatchOr):
        _match_any(ev, pattern.patterns, subject)
    elif isinstance(pattern, ast.MatchSequence):
        _match_sequence(ev, pattern.patterns, subject)
    elif isinstance(pattern, ast.MatchMapping):
        _match_mapping(ev, pattern, subject)
    else:
        _match_class(ev, pattern, subject)


def _match_any(ev: Evaluator, options: Sequence[ast.pattern], subject: Value) -> None:
    waiting, ends = [Exit("mismatch", None, ev.path, None)], []
    for option in options:
        start = len(ev.exits)
        ends += ev.resume(waiting, lambda _: _match(ev, option, subject))  # noqa: B023
        waiting = ev.take_exits(start, "mismatch")
    ev.exits += waiting
    ev.join(ends)


def _match_sequence(ev: Evaluator, parts: Sequence[ast.pattern], subject: Value) -> None:
    _require(ev, calls.call(ev, isinstance, (subject, collections.abc.Sequence)))
    _require(ev, calls.call(ev, isinstance, (subject, (str, bytes))), holds=False)
    star = next((index for index, part in enumerate(parts) if isinstance(part, ast.MatchStar)), None)
    op, count = ("eq", len(parts)) if star is None else ("ge", len(parts) - 1)
    _require(ev, comparisons.compare(ev, op, calls.call(ev, len, (subject,)), count))
    for part, item in zip(parts, conversions.unpack(ev, subject, len(parts), star), strict=True):
        _match(ev, part, item)


def _match_mapping(ev: Evaluator, pattern: ast.MatchMapping, subject: Value) -> None:
    _require(ev, calls.call(ev, isinstance, (subject, collections.abc.Mapping)))
    keys = [walker.evaluate(ev, key) for key in pattern.keys]
    for key, part in zip(keys, pattern.patterns, strict=True):
        _require(ev, comparisons.contains(ev, subject, key))
        _match(ev, part, operators.get_item(ev, subject, key))
    if pattern.rest:
        rest = calls.call(ev, dict, (subject,))
        for key in keys:
            operators.set_item(ev, rest, key, ABSENT)
        variables.store_name(ev, pattern.rest, rest)


def _match_class(ev: Evaluator, pattern: ast.MatchClass, subject: Value) -> None:
    cls = ev.narrow(walker.evaluate(ev, pattern.cls))
    if not isinstance(cls, type):
        raise ev.error("a class pattern needs a class that is known at compile time")
    _require(ev, calls.call(ev, isinstance, (subject, cls)))
    names, positional = getattr(cls, "__match_args__", ()), pattern.patterns
    if not names and len(positional) == 1 and issubclass(cls, _SELF_MATCHING):
        _match(ev, positional[0], subject)
        positional = []
    if len(positional) > len(names):
        ev.throw(TypeError, f"{cls.__name__}() accepts {len(names)} positional sub-patterns")
    named = zip([*names[: len(positional)], *pattern.kwd_attrs], [*positional, *pattern.kwd_patterns], strict=True)
    for name, part in named:
        _match(ev, part, ev.or_else(attributes.find(ev, subject, name), lambda: ev.leave("mismatch")))


walker.FORMS[ast.Match] = _match_statement
