"""The state of one evaluation, and the operations that every part of it uses: emit, fork, leave and retry.

There is one current path: a block to append to and a version of the heap. A `return`, `break` or `raise` parks the path
in a list for the construct that handles it, and raises `PathEnded` to get back to the last fork.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from ..model import types as t
from ..model.frames import Frame, Position, call_chain, users_statement
from ..model.graph import Block, Function, Node, Var
from ..model.heap import ATTRIBUTES, RUNTIME, Heap, Record, Version
from ..model.signals import Exit, Path, PathEnded, Restart, Undecided
from ..model.values import ABSENT, Choice, Dynamic, Tag, Unknown, Value, leaves
from ..source.errors import CompileError, compile_error, portable_text
from . import ledgers, merging, objects, residual

if TYPE_CHECKING:
    from .state import ModuleState


MOST_OPERATORS = 200_000
_KNOWABLE_KINDS = frozenset(("bool", "int", "str", "dtype"))
TRUE, FALSE = frozenset([True]), frozenset([False])


class Site(NamedTuple):
    """An operator that may raise one of `errors`."""

    node: Node
    version: Version
    errors: frozenset[type]


class Mark(NamedTuple):
    block: Block
    version: Version
    nodes: int
    exits: int
    raises: int
    sites: int


class Evaluator:
    def __init__(self, state: ModuleState, careful_guards: set[Any], heap: Heap, function: Function) -> None:
        self.state, self.heap = state, heap
        self.method = self.function = function
        self.block = Block()
        function.entry.terminator = ("jump", self.block)  # the entry block keeps growing: it loads the state
        self.frame: Frame = None  # type: ignore[assignment]
        self.exits: list[Exit] = []
        self.raises: list[Exit] = []
        self.sites: list[Site] = []
        self.counts, self.calls, self.lookups = ledgers.Counts(), ledgers.Calls(), ledgers.Lookups()
        self.exceptions, self.settings = ledgers.Exceptions(careful_guards), ledgers.Settings(Var(t.BOOL, function))

    @property
    def position(self) -> Position | None:
        return (self.frame, self.frame.node) if self.frame else None

    def error(self, reason: str, advice: str = "") -> CompileError:
        error = compile_error(reason, call_chain(self.position), advice)
        error.statement = users_statement(self.position)
        return error

    def past_limit(self, reason: str, advice: str = "") -> CompileError:
        error = self.error(reason, advice)
        error.is_past_limit, error.statement = True, None
        return error

    # Emitting

    def variable(self, type_: t.Type, hint: str = "") -> Var:
        return Var(type_, self.function, hint)

    def append(
        self, op: str, operands: Sequence[Any], outputs: Sequence[Var], errors: frozenset[type] = frozenset()
    ) -> None:
        node = Node(op, operands, outputs, self.position)
        self.block.nodes.append(node)
        if self.calls.observed is not None:
            self.calls.observed.append(node)
        self.counts.emitted += 1
        self.expect_operators(0)
        self.counts.effects += not outputs or bool(errors)
        self.counts.idle_calls = 0
        if errors:
            node.may_raise = True
            self.sites.append(Site(node, self.heap.version, errors))

    def expect_operators(self, count: float) -> None:
        if self.counts.emitted + count > MOST_OPERATORS:
            self.counts.emitted = MOST_OPERATORS  # so that no other way through this evaluation is tried for long
            advice = "make the loop or the recursion depend on an argument, so that it is not unrolled"
            raise self.past_limit(f"the program grows past {MOST_OPERATORS:,} operators here", advice)

    def emit(
        self, op: str, *values: Value, gives: t.Type | None = None, errors: frozenset[type] | None = None
    ) -> Value:
        """Emits a primitive. Unless `errors` says otherwise, it may raise what Python's own operations do."""
        operands = [residual.to_runtime(self, value)[0] for value in values]
        outputs = [] if gives is None else [self.variable(gives)]
        self.append(op, operands, outputs, residual.PYTHON_ERRORS if errors is None else errors)
        return residual.from_runtime(outputs[0]) if outputs else None

    def query(self, op: str, *values: Value, gives: t.Type | None = None) -> Value:
        """Emits a primitive that cannot fail."""
        return self.emit(op, *values, gives=gives, errors=frozenset())

    def copy(self, target: Var, operand: Any, block: Block | None = None) -> None:
        (block or self.block).nodes.append(Node("copy", [operand], [target], None))

    # Paths

    @property
    def path(self) -> Path:
        return Path(self.block, self.heap.version)

    def enter(self, path: Path) -> None:
        self.block = path.block
        self.heap.switch(path.version)

    def leave(self, kind: str, value: Value = None) -> NoReturn:
        (self.raises if kind == "raise" else self.exits).append(Exit(kind, value, self.path, self.position))
        raise PathEnded

    def throw(self, cls: type[BaseException], *arguments: Value) -> NoReturn:
        """Raises in the evaluated program. Only for where Python certainly would: the program may catch it."""
        error = objects.new_exception(self, cls, arguments)
        self.exceptions.origins[id(error)] = self.position

        def link(handled: Value) -> None:
            objects.set_entry(self, error, "__context__", objects.own_copy(self, handled), ATTRIBUTES)

        self.with_handled(link)
        self.leave("raise", error)

    def throw_past_handlers(self, message: Value, cls: type[BaseException] = RuntimeError) -> NoReturn:
        """Raises where eager would not, so that the program may not catch it."""
        failure = objects.new_exception(self, cls, (message,))
        self.exceptions.uncatchable.add(id(failure))
        objects.set_entry(self, failure, "_is_past_limit", True, ATTRIBUTES)  # for handlers in other functions
        self.leave("raise", failure)

    def with_handled(self, action: Callable[[Value], None]) -> None:
        """Runs `action` on the exception that the user's code is handling, if there is one."""
        if self.exceptions.handling and self.frame and not self.frame.code.is_hidden:
            # It is absent for a generator that stopped outside the handler, and so is not resumed here.
            self.split(self.exceptions.handling[-1], lambda one: None if one is ABSENT else action(one))

    def take_exits(self, start: int, *kinds: str) -> list[Exit]:
        recent = self.exits[start:]
        self.exits[start:] = [exit_ for exit_ in recent if exit_.kind not in kinds]
        return [exit_ for exit_ in recent if exit_.kind in kinds]

    def run(self, action: Callable[[], Value], path: Path | None = None) -> list[Exit]:
        """Runs `action`, and gives the path on which it ends normally, if there is one."""
        if path:
            self.enter(path)
        mark = self.mark() if self.settings.tested and self.known(Tag(self.settings.elsewhere)) == TRUE else None
        try:
            value = action()
        except PathEnded:
            return []
        except CompileError as error:
            if mark is None:
                raise
            self.roll_back(mark)
            self.settings.last_deferred = error
            message = f"the program could not be compiled for this device, or these settings:\n{portable_text(error)}"
            return self.run(lambda: self.throw_past_handlers(message))
        return [Exit("normal", value, self.path, None)]

    def join(self, ends: Sequence[Exit]) -> Value:
        """Continues on one path that all of `ends` lead to."""
        if not ends:
            raise PathEnded
        if len(ends) == 1:
            self.enter(ends[0].path)
            return ends[0].value
        return merging.join(self, ends)

    def mark(self) -> Mark:
        block = self.block
        return Mark(block, self.heap.version, len(block.nodes), len(self.exits), len(self.raises), len(self.sites))

    def roll_back(self, mark: Mark) -> None:
        self.enter(Path(mark.block, mark.version))
        del (
            mark.block.nodes[mark.nodes :],
            self.exits[mark.exits :],
            self.raises[mark.raises :],
            self.sites[mark.sites :],
        )
        mark.block.terminator = ("unreachable",)

    # What is known on this path

    def read(self, record: Record, key: Any) -> Value:
        value = record.slots.get(key, ABSENT)
        if type(value) is Unknown:
            self.exceptions.careful_guards |= value.guards
            raise Restart
        return value

    def known(self, tag: Tag) -> frozenset[Any] | None:
        answers = self.heap.facts.slots.get(tag, ABSENT)
        return None if answers is ABSENT else answers

    def learn(self, tag: Tag, answers: frozenset[Any]) -> None:
        before = self.known(tag)
        answers = answers if before is None else answers & before
        if answers == before or not answers:
            return
        self.heap.write(self.heap.facts, tag, answers)
        if tag.var.implies and tag.question == "value":
            cases = [tag.var.implies.get(answer, {}) for answer in answers]
            for other in cases[0]:
                if all(other in case for case in cases):
                    self.learn(other, frozenset().union(*(case[other] for case in cases)))

    def narrow(self, value: Value) -> Value:
        """The most that is known of `value` on this path."""
        while type(value) is Choice:
            answers = self.known(value.tag)
            if answers is None:
                return value
            left = [(keys & answers, option) for keys, option in value.alternatives if keys & answers]
            if len(left) != 1:
                return value if len(left) in (0, len(value.alternatives)) else Choice(value.tag, left, value.whole)
            value = left[0][1]
        if type(value) is Dynamic:
            if value.kind in _KNOWABLE_KINDS and (answers := self.known(Tag(value.var))) and len(answers) == 1:
                return next(iter(answers))
            return value
        record = self.heap.records.get(id(value))
        if record is not None and (runtime := self.read(record, RUNTIME)) is not ABSENT:
            return self.narrow(runtime)
        if type(value) is Unknown:
            self.exceptions.careful_guards |= value.guards
            raise Restart
        return value

    def need(self, value: Value) -> Value:
        """`value` with no choice left. If it has one, the enclosing `atomic` runs again for each alternative.

        The choice must be older than that `atomic`: use `split` on the result of a call.
        """
        value = self.narrow(value)
        if type(value) is Choice:
            if not value.alternatives:
                raise PathEnded
            groups, answers = [keys for keys, _ in value.alternatives], self.known(value.tag)
            if answers and all(map(answers.isdisjoint, groups)):  # part of an object that this path never made
                return self.need(value.alternatives[0][1])
            raise Undecided(value.tag, groups)
        return value

    def need_bool(self, value: Value) -> bool:
        value = self.need(value)
        if type(value) is Dynamic:
            if value.kind != "bool":
                raise self.error("this flag must be a bool, or be known at compile time")
            raise Undecided(Tag(value.var), [TRUE, FALSE])
        return bool(value)

    def atomic(self, action: Callable[..., Value], *arguments: Any) -> Any:
        """Runs `action(self, *arguments)`, again on each side of a fork if it meets a choice that it needs decided."""
        block = self.block
        mark = block, self.heap.version, len(block.nodes), len(self.exits), len(self.raises), len(self.sites)
        began = t.next_serial()
        try:
            return action(self, *arguments)
        except Undecided as undecided:
            question = undecided
        if question.tag.var.serial > began:
            raise self.error("this needs a value that is known at compile time, but it depends on the inputs")
        self.roll_back(Mark(*mark))
        paths = self.fork(question.tag, question.groups, question.otherwise is not None)
        ends = []
        if question.otherwise is not None:
            self.run(lambda: self.throw_past_handlers(question.otherwise), paths.pop())
        for path in paths:
            ends += self.run(lambda: self.atomic(action, *arguments), path)
        return self.join(ends)

    def atomic_if_made(self, action: Callable[..., Value], *arguments: Any) -> None:
        """`atomic`, on objects that this path may never have made. Deciding their choices says nothing of the path."""
        start = self.heap.version
        self.atomic(action, *arguments)
        version = self.heap.version
        while version is not start:
            if version.record is self.heap.facts:
                self.heap.write(version.record, version.key, version.before)
            version = version.parent

    def split(self, value: Value, action: Callable[[Any], Value]) -> Any:
        """Runs `action` on each alternative of `value`, and merges the results."""
        value = self.narrow(value)
        if type(value) is not Choice:
            return action(value)
        return self.atomic(lambda _: action(self.need(value)))

    def or_else(self, value: Value, otherwise: Callable[[], Value]) -> Value:
        """`value`, or the result of `otherwise` on the paths where it is ABSENT."""
        if type(value) is Choice and any(leaf is ABSENT for leaf in leaves(value, self.narrow)):
            return self.split(value, lambda one: otherwise() if one is ABSENT else one)
        return otherwise() if value is ABSENT else value

    def is_present(self, value: Value) -> Value:
        is_certain = all(leaf is not ABSENT for leaf in leaves(value, self.narrow))
        return is_certain or self.split(value, lambda one: one is not ABSENT)

    def fork(self, tag: Tag, groups: Sequence[frozenset[Any]], with_rest: bool = False) -> list[Path]:
        """One path for each group of answers. Unless `with_rest` asks for one more, the groups cover all answers."""
        self.counts.forks += 1
        if self.calls.observed is not None:
            self.calls.observed.append(tag.var)
        paths, start = [], self.heap.version
        for index, answers in enumerate(groups):
            rest = None
            if with_rest or index < len(groups) - 1:
                test, is_negated = residual.test(self, tag, answers)
                taken, rest = Block(), Block()
                self.block.terminator = ("branch", test, *((rest, taken) if is_negated else (taken, rest)))
                self.block = taken
            self.learn(tag, answers)
            paths.append(self.path)
            if rest:
                self.enter(Path(rest, start))
        return [*paths, self.path] if with_rest else paths

    def partition(self, condition: Value) -> tuple[list[Exit], list[Exit]]:
        """The paths on which a bool, of any kind of value, is true, and those on which it is false."""
        condition = self.narrow(condition)
        if type(condition) is Dynamic:
            condition = Choice(Tag(condition.var), [(TRUE, True), (FALSE, False)])
        if type(condition) is not Choice:
            here = [Exit("normal", None, self.path, None)]
            return (here, []) if condition else ([], here)
        true, false = [], []
        paths = self.fork(condition.tag, [keys for keys, _ in condition.alternatives])
        for path, (_, alternative) in zip(paths, condition.alternatives, strict=True):
            self.enter(path)
            sides = self.partition(alternative)
            true += sides[0]
            false += sides[1]
        return true, false

    def resume(self, ends: Sequence[Exit], action: Callable[[Value], Value]) -> list[Exit]:
        """Joins `ends` and runs `action` on the merged value."""
        if not ends:
            return []
        value = self.join(ends)
        return self.run(lambda: action(value))

    def branch(self, condition: Value, if_true: Callable[[], Value], if_false: Callable[[], Value]) -> Value:
        if type(condition) is bool:
            return if_true() if condition else if_false()
        true, false = self.partition(condition)
        return self.join(self.resume(true, lambda _: if_true()) + self.resume(false, lambda _: if_false()))
