"""Loops: unrolled while what they do is known, and left in the graph once an iteration repeats itself."""

from __future__ import annotations

import ast
import functools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from ...prelude import mappings
from ..machine import growth, residual, walker
from ..machine.evaluator import Evaluator, Mark
from ..model import types as t
from ..model.graph import Block
from ..model.signals import Exit, Path, PathEnded
from ..model.values import ABSENT, Dynamic, Value, class_of, leaves
from ..semantics import calls, finalising, iteration, unwinding
from ..source.errors import CompileError
from . import expressions, variables
from .carried import Carried, Moves

MOST_ITERATIONS = 5000
_MOST_STEPS = 50_000  # through a known sequence, which the loop itself may be making longer
_MOST_OPEN_ENDED = 200  # unrolled iterations that may each be the last, over something other than a known sequence
_MOST_TESTED = 8
_EMITTING_BEFORE_ROLLING = 40
_IDLE_BEFORE_ROLLING = 2000
_MOST_PEELS = 2
_MOST_WIDENINGS = 24
_MOST_EDGES = 64
_MOST_GROWTH = 4  # of the forks in an iteration, while a loop that cannot be rolled is given time to end


def _run(
    ev: Evaluator,
    node: ast.For | ast.While,
    head: Callable[[], Any],
    iterator: Value = None,
    scope: finalising.Scope | None = None,
) -> None:
    """`head` begins an iteration, or leaves by "stop". `scope` began before the iterator was made."""
    start = len(ev.exits)
    if ev.frame.route and ev.frame.route[0].isdisjoint(node.body):
        walker.run_block(ev, node.orelse)
        return

    evaluate, frame = _Loop(ev, node, head, iterator).evaluate, ev.frame
    if scope is None:
        ev.run(evaluate)
    else:

        def drop(kept: Value = None) -> Value:
            if node in frame.record.slots:  # a generator's frame holds the iterator across its yields
                ev.heap.write(frame.record, node, ABSENT)
            return finalising.release(ev, scope, [iterator], kept)

        ev.run(lambda: unwinding.if_cut_short(ev, scope, evaluate, drop))
        for leaving in (
            ev.take_exits(start, "break", "return", "stop") if len(ev.calls.suspended) > scope.suspensions else ()
        ):
            ends = ev.run(functools.partial(drop, leaving.value), leaving.path)
            ev.exits += [leaving._replace(path=end.path) for end in ends]
    breaks, stops = ev.take_exits(start, "break"), ev.take_exits(start, "stop")
    stops = [stop._replace(value=None) for stop in stops]
    ev.frame.node = node
    ev.join(breaks + (ev.resume(stops, lambda _: walker.run_block(ev, node.orelse)) if node.orelse else stops))


class _Loop:
    def __init__(self, ev: Evaluator, node: ast.For | ast.While, head: Callable[[], Any], iterator: Value) -> None:
        self.ev, self.node, self.head, self.iterator = ev, node, head, iterator
        self.scope = finalising.scope(ev)
        self.peels = 0

    def iterate(self) -> list[Exit]:
        """Evaluates one iteration, and gives the paths that go on to the next."""
        ev = self.ev
        start = len(ev.exits)
        ev.frame.node = self.node
        ends = ev.run(self._once)
        ev.frame.node = self.node
        return ends + ev.take_exits(start, "continue")

    def _once(self) -> None:
        if not self.ev.frame.route:
            self.head()
        walker.run_block(self.ev, self.node.body)

    def evaluate(self) -> None:
        """Ends with every way out of the loop parked."""
        ev = self.ev
        if ev.frame.route:
            ev.join(self.iterate())
        is_bounded, is_long = iteration.extent(ev, self.iterator)
        emitting = open_ended = patience = most_forks = steps = first_length = first_tested = 0
        repetition = growth.Repetition()
        failure: CompileError | None = None
        for count in range(1, 1_000_000 if is_bounded else _MOST_STEPS):
            if not is_bounded and count - steps >= MOST_ITERATIONS:
                break
            mark, emitted, began = ev.mark(), ev.counts.emitted, t.next_serial()
            first_step, earlier_forks = len(ev.counts.steps), ev.counts.forks
            ev.join(self.iterate())
            forks = ev.counts.forks - earlier_forks
            may_end = len(ev.exits) > mark.exits
            emitting += ev.counts.emitted > emitted
            open_ended += may_end
            ev.counts.iterations += 1
            cursors = iteration.advanced(ev.counts.steps[first_step:], began)
            if cursors:
                remaining, length = min(cursors)
                first_length = first_length or length
                repetition.note(ev, ev.counts.emitted - emitted, 0 if may_end else remaining)
                if length > first_length + MOST_ITERATIONS:
                    break
            has_dynamic_test = any(exit_.kind == "stop" for exit_ in ev.exits[mark.exits :])
            first_tested = first_tested or has_dynamic_test * began
            if first_tested and not failure:  # a generator's run-time loop may go on making new sequences for ever
                cursors = iteration.advanced(ev.counts.steps[first_step:], first_tested)
            if is_bounded or (open_ended < _MOST_OPEN_ENDED and cursors):
                steps += 1
                continue
            if failure:
                if open_ended > patience or forks > most_forks:
                    raise failure
                continue
            is_idle_too_long = count > _IDLE_BEFORE_ROLLING or (is_long and iteration.is_weary(ev))
            if not (may_end or emitting >= (1 if is_long else _EMITTING_BEFORE_ROLLING) or is_idle_too_long):
                continue
            selections = ev.counts.selections
            try:
                carried = self._plan(mark)
                if carried is None:
                    continue
                self._roll(mark, carried)
            except CompileError as error:
                # A test that the inputs decide may still be one among a few known outcomes.
                failure, patience = error, open_ended + (_MOST_TESTED if has_dynamic_test else _MOST_OPEN_ENDED)
                most_forks = _MOST_GROWTH * max(forks, _MOST_EDGES)
            else:
                if has_dynamic_test or not is_long or ev.counts.selections == selections:
                    raise PathEnded
                is_bounded = True  # it picks among modules by its index, which is far better done now
            ev.roll_back(mark)
        raise failure or ev.past_limit(f"this loop has been unrolled {count} times, and does not seem to end")

    def _plan(self, mark: Mark) -> Carried | None:
        """What the iteration since `mark` carries. None if it changed the form of things, and so is best kept."""
        ev, after = self.ev, self.ev.mark()
        carried = Carried(ev, self.node, self.scope)
        carried.discover()
        for version in (mark.version, after.version):
            ev.enter(Path(Block(), version))
            self._edges(carried)
        ev.roll_back(after)
        if carried.is_irregular and self.peels < _MOST_PEELS:
            self.peels += 1
            return None
        return carried

    def _edges(self, carried: Carried) -> list[tuple[Path, Moves]]:
        """Fits the current state to `carried`. A choice that cannot be a variable gives an edge for each side."""
        ev = self.ev
        edges: list[tuple[Path, Moves]] = []

        def fit(_: Evaluator) -> None:
            moves = carried.absorb()
            edges.append((ev.path, moves))
            if len(edges) > _MOST_EDGES:
                raise ev.error("the objects that this loop changes take too many different forms")
            raise PathEnded

        ev.run(lambda: ev.atomic(fit))
        return edges

    def _roll(self, mark: Mark, carried: Carried) -> None:
        """Evaluates the body from an ever more general state, until the state after it is covered."""
        ev = self.ev
        for _ in range(_MOST_WIDENINGS):
            ev.roll_back(mark)
            if carried.escaping:
                for subject in carried.escaping:
                    ev.atomic_if_made(residual.materialise, subject)
                carried.restart()
                mark = ev.mark()
            stale, began = len(t.Contents.stale_at), t.next_serial()
            entries = self._edges(carried)
            if carried.escaping:
                continue
            header, carried.has_widened = Block(), False
            ev.enter(Path(header, mark.version))
            carried.instantiate()
            ev.frame.node = self.node
            ev.emit("ts::poll", errors=residual.INTERRUPTIONS)
            edges = []
            for end in self.iterate():
                ev.enter(end.path)
                if carried.discover():
                    break
                edges += self._edges(carried)
            if carried.has_widened or any(contents.serial < began for contents in t.Contents.stale_at[stale:]):
                continue
            for path, moves in entries + edges:
                ev.enter(path)
                carried.assign(moves)
                ev.block.terminator = ("jump", header)
            return
        raise ev.error("the objects that this loop changes never settle into one form")


def _while(ev: Evaluator, node: ast.While) -> None:
    _run(ev, node, lambda: expressions.choose(ev, node.test, lambda: None, lambda: ev.leave("stop")))


def _only_deletes_keys(ev: Evaluator, node: ast.For) -> bool:
    """`for key in keys: del table[key]`, which ends the same in any order."""
    match node.target, node.body:
        case ast.Name(key), [ast.Delete([ast.Subscript(ast.Name() as table, ast.Name(index))])] if index == key:
            tables = leaves(walker.evaluate(ev, table), ev.narrow)
            return key in ev.frame.code.dead_at(node) and all(class_of(one) in (dict, OrderedDict) for one in tables)
    return False


def _for(ev: Evaluator, node: ast.For) -> None:
    def over(iterator: Value, scope: finalising.Scope | None) -> None:
        def head() -> None:
            ev.frame.node = node.iter
            variables.assign(ev, node.target, iteration.advance(ev, iterator))

        _run(ev, node, head, iterator, scope)

    def start(iterable: Value) -> None:
        ev.frame.node = node.iter
        if type(iterable) is Dynamic and class_of(iterable) is set and _only_deletes_keys(ev, node):
            iterable = calls.call(ev, mappings.unordered, [iterable], {})
        iterator = iteration.iterate(ev, iterable)
        variables.keep_across_yields(ev, node, iterator)
        if ev.frame.code.is_generator:
            ev.calls.loop_scopes[ev.frame.record, node] = scope
        over(iterator, scope)

    if ev.frame.route:
        if ev.frame.route[0].isdisjoint(node.body):
            walker.run_block(ev, node.orelse)
        else:
            over(
                ev.read(ev.frame.record, node),
                finalising.resumed(ev, ev.calls.loop_scopes.get((ev.frame.record, node))),
            )
    else:
        scope = finalising.scope(ev)
        ev.split(walker.evaluate(ev, node.iter), start)


walker.FORMS |= {ast.While: _while, ast.For: _for}
