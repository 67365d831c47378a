"""A syntax tree for a function that has no source, such as one that `exec` made, from its bytecode.

Jumps become `if`s and loops. Where they do not nest, the code after a jump is written again.
"""

from __future__ import annotations

import ast
import dis
import inspect
import sys
import types
from typing import Any, NamedTuple

from .bytecode_steps import Steps, Unreadable, assign, is_mark, load, temporary

_MOST_STEPS = 200_000
_HANDLERS = ("PUSH_EXC_INFO", "SETUP_FINALLY", "SETUP_WITH")


class _Arm(NamedTuple):
    test: Any  # None for the last
    start: int
    stack: list[Any]


class _Join:
    """Where the arms of a branch meet again."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.stack: list[Any] | None = None


class _Loop(NamedTuple):
    head: int
    end: int  # the first instruction after it
    flag: str  # the variable that says which of `exits` was taken
    exits: dict[int, list[Any]]  # the stack at each


class _Reader:
    def __init__(self, code: types.CodeType, names: dict[str, str]) -> None:
        self.code, self.names, self.steps, self.taken = code, names, list(dis.get_instructions(code)), 0
        if any(step.opname in _HANDLERS for step in self.steps):
            raise Unreadable("a `try` or a `with`")
        index_of = {step.offset: index for index, step in enumerate(self.steps)}
        jumps = (*dis.hasjrel, *dis.hasjabs)
        self.targets = {at: index_of[step.argval] for at, step in enumerate(self.steps) if step.opcode in jumps}
        self.loop_ends = {target: at + 1 for at, target in self.targets.items() if target <= at}

    def block(self, index: int, stack: list[Any], join: _Join | None, loop: _Loop | None, is_head: bool = False) -> Any:
        path = Steps(self.code, self.names, stack, definition_of)
        at: int | None = index
        while at is not None:
            self.taken += 1
            if self.taken > _MOST_STEPS:
                raise Unreadable("jumps that do not nest")
            if is_head or not self._arrives(path, at, join, loop):
                is_loop = not is_head and at in self.loop_ends
                at = self._loop(path, at, join, loop) if is_loop else self._step(path, at, join, loop)
                is_head = False
            else:
                break
        return path.body or [ast.Pass()]

    def _arrives(self, path: Steps, at: int, join: _Join | None, loop: _Loop | None) -> bool:
        """Ends the path if it has come to the end of its branch or of an iteration."""
        if loop and at == loop.head:
            path.body.append(ast.Continue())
        elif loop and not loop.head < at < loop.end:
            _hand_over(path, loop.exits.setdefault(at, _places_for(path.stack)))
            path.body += [assign(loop.flag, ast.Constant(str(at))), ast.Break()]
        elif join and at == join.index:
            join.stack = _places_for(path.stack) if join.stack is None else join.stack
            _hand_over(path, join.stack)
        else:
            return False
        return True

    def _step(self, path: Steps, at: int, join: _Join | None, loop: _Loop | None) -> int | None:
        step = self.steps[at]
        name = step.opname
        if name in ("RETURN_VALUE", "RETURN_CONST"):
            path.emit(ast.Return(path.stack.pop() if name == "RETURN_VALUE" else ast.Constant(step.argval)))
            return None
        if name == "RAISE_VARARGS":
            path.emit(ast.Raise(*(*path.pop(step.argval), None, None)[:2]))
            return None
        if name == "MAKE_FUNCTION":
            flags = [flag for flag in (8, 4, 2, 1) if flag & (step.arg or 0)]
            while self.steps[at + 1].opname == "SET_FUNCTION_ATTRIBUTE":
                flags.append(self.steps[at := at + 1].argval)
            path.make_function(flags)
        elif name == "FOR_ITER":  # which no path jumps back to
            return self._loop(path, at, join, loop)
        elif at not in self.targets:
            path.take(step)
        elif "_IF_" not in name:
            return self.targets[at]
        else:
            if name.endswith("_OR_POP"):
                path.settle()
            test = path.stack.pop()
            path.settle()
            kept = [test] if name.endswith("_OR_POP") else []
            if name.endswith("NONE"):
                test = ast.Compare(test, [ast.IsNot() if "NOT" in name else ast.Is()], [ast.Constant(None)])
            test = ast.UnaryOp(ast.Not(), test) if "FALSE" in name else test
            arms = [_Arm(test, self.targets[at], path.stack + kept), _Arm(None, at + 1, path.stack)]
            return self._branch(path, at, arms, join, loop)
        return at + 1

    def _branch(self, path: Steps, at: int, arms: list[_Arm], outer: _Join | None, loop: _Loop | None) -> int | None:
        limit = loop.end if loop else len(self.steps)
        meeting = max((arm.start for arm in arms if at < arm.start < limit), default=limit)
        for source, target in self.targets.items():
            if at < source < meeting < target < limit:
                meeting = target
        join = outer if meeting == limit or (outer and meeting >= outer.index) else _Join(meeting)
        rest: list[Any] = []
        for arm in reversed(arms):
            body = self.block(arm.start, arm.stack, join, loop)
            rest = [ast.If(arm.test, body, rest)] if rest else body
        path.body += rest
        if join is outer or join is None or join.stack is None:
            return None
        path.stack = list(join.stack)
        return join.index

    def _loop(self, path: Steps, at: int, join: _Join | None, outer: _Loop | None) -> int | None:
        first = next(index for index in range(at, len(self.steps)) if self.steps[index].opname != "EXTENDED_ARG")
        source = path.stack.pop() if self.steps[first].opname == "FOR_ITER" else None  # only the loop may hold it
        path.settle()
        if source is None:
            loop = _Loop(at, self.loop_ends[at], temporary(), {})
            path.body.append(ast.While(ast.Constant(True), self.block(at, path.stack, None, loop, True), []))
        else:
            loop, item = _Loop(at, max(self.loop_ends.get(at, 0), first + 2), temporary(), {}), temporary()
            path.stack.append(ast.Constant(None))
            body = self.block(first + 1, [*path.stack, load(item)], None, loop)
            after = [*path.stack, ast.Constant(None)] if sys.version_info >= (3, 12) else path.stack[:-1]
            exhausted = self.block(self.targets[first], after, None, loop._replace(head=-1, end=-1))[:-1]
            path.body.append(ast.For(ast.Name(item, ast.Store()), source, body, exhausted))
        arms = [
            _Arm(ast.Compare(load(loop.flag), [ast.Eq()], [ast.Constant(str(index))]), index, stack)
            for index, stack in loop.exits.items()
        ]
        return self._branch(path, loop.end - 1, arms, join, outer) if arms else None


def _places_for(stack: list[Any]) -> list[Any]:
    """The evaluation stack's marks are the same on every path. Its values go through variables."""
    return [one if is_mark(one) else load(temporary()) for one in stack]


def _hand_over(path: Steps, places: list[Any]) -> None:
    path.body += [assign(place.id, one) for place, one in zip(places, path.stack, strict=True) if not is_mark(place)]


def definition_of(code: types.CodeType, names: dict[str, str] | None = None) -> ast.FunctionDef:
    """Raises `Unreadable`. `names` are what the enclosing function calls its cells. Defaults are left out."""
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise Unreadable("`async`")
    reader = _Reader(code, names or {})
    parameters = [ast.arg(name) for name in code.co_varnames]
    last = code.co_argcount + code.co_kwonlyargcount
    stars = iter(parameters[last:])
    star, double_star = (
        next(stars) if code.co_flags & flag else None for flag in (inspect.CO_VARARGS, inspect.CO_VARKEYWORDS)
    )
    positional, named = parameters[: code.co_argcount], parameters[code.co_argcount : last]
    only = code.co_posonlyargcount
    arguments = ast.arguments(positional[:only], positional[only:], star, named, [None] * len(named), double_star, [])
    body: list[Any] = [
        ast.Global([step.argval])
        if "GLOBAL" in step.opname
        else ast.Nonlocal([reader.names.get(step.argval, step.argval)])
        for step in {(step.opname, step.argrepr): step for step in reader.steps}.values()
        if "GLOBAL" in step.opname or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars)
    ]
    body += reader.block(0, [], None, None)
    made = ast.FunctionDef(name=code.co_name, args=arguments, body=body, decorator_list=[])  # type: ignore[call-overload,unused-ignore]
    return ast.fix_missing_locations(made)
