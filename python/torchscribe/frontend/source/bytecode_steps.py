"""What each instruction that does not jump makes of a stack of expressions, for Python 3.10 to 3.14."""

from __future__ import annotations

import ast
import dis
import itertools
import re
import sys
import types
from collections.abc import Callable
from typing import Any

NULL: Any = ast.Constant("no value")
_IDLE = "RESUME NOP PRECALL EXTENDED_ARG MAKE_CELL COPY_FREE_VARS NOT_TAKEN GEN_START".split()
_OLD_NAMES = "ADD SUBTRACT MULTIPLY TRUE_DIVIDE FLOOR_DIVIDE MODULO POWER MATRIX_MULTIPLY LSHIFT RSHIFT AND OR XOR"
_SIGNS = dict(zip(_OLD_NAMES.split(), "+ - * / // % ** @ << >> & | ^".split(), strict=True))
_UNARY = {"NOT": ast.Not, "NEGATIVE": ast.USub, "POSITIVE": ast.UAdd, "INVERT": ast.Invert}
_ADDERS = {"LIST_APPEND": "append", "LIST_EXTEND": "extend", "SET_ADD": "add", "SET_UPDATE": "update"}
_ADDERS |= {"DICT_UPDATE": "update", "MAP_ADD": "__setitem__"}
_ROTATIONS = {"ROT_TWO": 2, "ROT_THREE": 3, "ROT_FOUR": 4}
_serial = itertools.count()


class Unreadable(Exception):
    """Says what in the bytecode has no translation."""


class _Shadow(ast.Constant):
    """The outer value of a variable that an inlined comprehension uses too."""

    value: Any  # its name, and the one that it has inside


def is_mark(entry: Any) -> bool:
    """Whether an entry of the stack is no value of the program's."""
    return entry is NULL or isinstance(entry, _Shadow)


def temporary() -> str:
    return f"temporary {next(_serial)}"


def constant(value: Any) -> ast.Constant:
    """The evaluator takes any object for one."""
    return ast.Constant(value)


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assign(name: str, value: Any) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def call(function: Any, *arguments: Any) -> ast.expr:
    return ast.Call(function if isinstance(function, ast.expr) else ast.Constant(function), list(arguments), [])


def _parsed(expression: str) -> Any:
    return ast.parse(expression, mode="eval").body


def _items(node: Any) -> list[Any]:
    if not isinstance(node, (ast.Tuple, ast.Constant)):
        raise Unreadable("a default that depends on a condition")
    return node.elts if isinstance(node, ast.Tuple) else [ast.Constant(one) for one in node.value]  # type: ignore[union-attr,unused-ignore]


class Steps:
    """One path through a function: the statements so far, and the expressions that they have not yet used."""

    def __init__(
        self, code: types.CodeType, names: dict[str, str], stack: list[Any], nested: Callable[..., Any]
    ) -> None:
        self.code, self.names, self.stack, self.nested = code, names, list(stack), nested
        self.body: list[Any] = []
        self.keywords: tuple[str, ...] = ()

    def pop(self, count: int) -> list[Any]:
        taken, self.stack = self.stack[len(self.stack) - count :], self.stack[: len(self.stack) - count]
        return taken

    def settle(self) -> None:
        """Evaluates what is on the stack, since the next statement may change what it reads."""
        for place, value in enumerate(self.stack):
            if not isinstance(value, ast.Constant) and not getattr(value, "id", "").startswith("temporary "):
                self.body.append(assign(name := temporary(), value))
                self.stack[place] = load(name)

    def emit(self, statement: ast.stmt) -> None:
        self.settle()
        self.body.append(statement)

    def variable(self, name: str) -> str:
        shadows = [one for one in self.stack if isinstance(one, _Shadow) and one.value[0] == name]
        return shadows[-1].value[1] if shadows else self.names.get(name, name)

    def store(self, name: str) -> None:
        if not isinstance(value := self.stack.pop(), _Shadow):
            self.emit(assign(self.variable(name), value))

    def take(self, step: dis.Instruction) -> None:
        name, value, count = step.opname.replace("_BORROW", ""), step.argval, step.arg or 0
        if name in _IDLE:
            return
        if (made := self._expression(name, value, count, step.argrepr)) is not None:
            self.stack.append(made)
        elif not (self._shuffle(name, value, count) or self._statement(name, value, count, step.argrepr)):
            raise Unreadable(f"the instruction {name}")

    def _expression(self, name: str, value: Any, count: int, text: str) -> Any:
        pop = self.pop
        kind, _, detail = name.partition("_")
        if name in ("LOAD_CONST", "LOAD_SMALL_INT", "RETURN_GENERATOR"):
            return ast.Constant(value)
        if name in ("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_DEREF", "LOAD_CLOSURE"):
            return load(self.variable(value))
        if name == "LOAD_FAST_AND_CLEAR":
            return _Shadow((value, f"{value} {next(_serial)}"))  # type: ignore[arg-type]
        if name in ("LOAD_ASSERTION_ERROR", "LOAD_COMMON_CONSTANT"):
            return constant((AssertionError, NotImplementedError, tuple, all, any)[count])
        if name == "PUSH_NULL":
            return NULL
        if name in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD"):
            found: Any = load(value) if detail == "GLOBAL" else ast.Attribute(self.stack.pop(), value, ast.Load())
            is_callee = count & 1 and sys.version_info >= ((3, 11) if detail == "GLOBAL" else (3, 12))
            self.stack += [NULL] if is_callee or detail == "METHOD" else []
            return found
        if name == "BINARY_SUBSCR" or (name, text) == ("BINARY_OP", "[]"):
            subject, key = pop(2)
            return ast.Subscript(subject, key, ast.Load())
        if name == "BINARY_SLICE":
            subject, *bounds = pop(3)
            return ast.Subscript(subject, call(slice, *bounds), ast.Load())
        if kind == "BINARY" and not text.endswith("="):
            left, right = pop(2)
            return ast.BinOp(left, _parsed(f"a {_SIGNS.get(detail, text)} b").op, right)
        if name in ("COMPARE_OP", "IS_OP", "CONTAINS_OP"):
            left, right = pop(2)
            sign = {"IS": ("is", "is not"), "CONTAINS": ("in", "not in")}[kind][count] if kind != "COMPARE" else value
            found = ast.Compare(left, _parsed(f"a {sign} b").ops, [right])
            return call(bool, found) if text.startswith("bool") else found
        if operator := re.fullmatch(r"(?:INTRINSIC_)?UNARY_(\w+)", text if kind == "CALL" else name):
            return ast.UnaryOp(_UNARY[operator[1]](), *pop(1))
        if name in ("TO_BOOL", "GET_ITER", "LIST_TO_TUPLE") or text == "INTRINSIC_LIST_TO_TUPLE":
            return call({"TO": bool, "GET": iter}.get(kind, tuple), *pop(1))
        if name == "CONVERT_VALUE":
            return call(value, *pop(1))
        if kind == "FORMAT":
            subject, *spec = pop(1 + (value[1] if detail == "VALUE" else detail == "WITH_SPEC"))
            return call(format, call(value[0], subject) if detail == "VALUE" and value[0] else subject, *spec)
        if name == "YIELD_VALUE":
            self.emit(assign(sent := temporary(), ast.Yield(*pop(1))))
            return load(sent)
        if kind == "BUILD":
            return self._built(detail, count)
        return self._call(name, count) if kind == "CALL" and "INTRINSIC" not in name else None

    def _built(self, kind: str, count: int) -> Any:
        items = self.pop({"MAP": 2 * count, "CONST_KEY_MAP": count + 1}.get(kind, count))
        if kind in ("TUPLE", "LIST"):
            return (ast.Tuple if kind == "TUPLE" else ast.List)(items, ast.Load())
        if kind == "SET":
            return call(set, ast.Tuple(items, ast.Load()))
        if kind.endswith("MAP"):
            return ast.Dict(items[::2], items[1::2]) if kind == "MAP" else ast.Dict(_items(items[-1]), items[:-1])
        if kind == "STRING":
            return call(str.join, ast.Constant(""), ast.Tuple(items, ast.Load()))
        return call(slice, *items) if kind == "SLICE" else None

    def _call(self, name: str, count: int) -> ast.expr:
        if name == "CALL_FUNCTION_EX":
            spread, *named = (
                one for one in self.pop(2 if count or sys.version_info >= (3, 14) else 1) if one is not NULL
            )
            arguments, keywords = [ast.Starred(spread, ast.Load())], [ast.keyword(None, one) for one in named]
        else:
            names, self.keywords = self.stack.pop().value if name.endswith("KW") else self.keywords, ()
            keywords = list(map(ast.keyword, names, self.pop(len(names))))
            arguments = self.pop(count - len(names))
        has_two = name == "CALL_METHOD" or sys.version_info >= (3, 11)
        callee, *first = (one for one in self.pop(1 + has_two) if one is not NULL)
        return ast.Call(callee, [*first, *arguments], keywords)

    def _shuffle(self, name: str, value: Any, count: int) -> bool:
        if name == "KW_NAMES":
            self.keywords = self.code.co_consts[count]
        elif name.count("FAST") == 2:
            for action, variable in zip(name.split("_FAST"), value, strict=False):
                self.store(variable) if "STORE" in action else self.stack.append(load(self.variable(variable)))
        elif name in ("COPY", "DUP_TOP", "DUP_TOP_TWO", "SWAP", "ROT_N", *_ROTATIONS):
            self.settle()
            stack, depth = self.stack, _ROTATIONS.get(name, count or 1)
            if name == "SWAP":
                stack[-1], stack[-depth] = stack[-depth], stack[-1]
            elif name.startswith("ROT"):
                stack[-depth:] = [stack[-1], *stack[-depth:-1]]
            else:
                stack += stack[-2:] if name == "DUP_TOP_TWO" else [stack[-depth]]
        elif name in ("POP_TOP", "POP_ITER", "END_FOR"):
            self.settle()
            self.pop(2 if name == "END_FOR" and sys.version_info < (3, 13) else 1)
        else:
            return False
        return True

    def _statement(self, name: str, value: Any, count: int, text: str) -> bool:
        pop = self.pop
        kind, _, detail = name.partition("_")
        if name in ("STORE_FAST", "STORE_DEREF", "STORE_GLOBAL"):
            self.store(value)
        elif name in ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE"):
            item, subject, *key = pop({"ATTR": 2, "SUBSCR": 3, "SLICE": 4}[detail])
            index = call(slice, *key) if detail == "SLICE" else key[0] if key else None
            target = ast.Subscript(subject, index, ast.Store()) if index else ast.Attribute(subject, value, ast.Store())
            self.emit(ast.Assign([target], item))
        elif name == "DELETE_FAST":
            self.emit(ast.Delete([ast.Name(self.variable(value), ast.Del())]))
        elif name == "DELETE_SUBSCR":
            subject, index = pop(2)
            self.emit(ast.Delete([ast.Subscript(subject, index, ast.Del())]))
        elif name == "BINARY_OP" or kind == "INPLACE":
            (left, right), result = pop(2), temporary()
            self.emit(assign(result, left))
            self.emit(
                ast.AugAssign(ast.Name(result, ast.Store()), _parsed(f"a {_SIGNS.get(detail, text[:-1])} b").op, right)
            )
            self.stack.append(load(result))
        elif name in _ADDERS or name == "DICT_MERGE":
            self.settle()
            added = pop(2 if name == "MAP_ADD" else 1)
            if name == "DICT_MERGE":  # as in a call, a key may come only once
                keywords = [ast.keyword(None, one) for one in (self.stack.pop(), *added)]
                self.stack.append(ast.Call(constant(dict), [], keywords))
            else:
                self.emit(ast.Expr(call(ast.Attribute(self.stack[-count], _ADDERS[name], ast.Load()), *added)))
        elif kind == "UNPACK":
            star = count & 0xFF if detail == "EX" else None
            names = [temporary() for _ in range(count if star is None else star + 1 + (count >> 8))]
            targets: list[Any] = [ast.Name(one, ast.Store()) for one in names]
            if star is not None:
                targets[star] = ast.Starred(targets[star], ast.Store())
            self.emit(ast.Assign([ast.Tuple(targets, ast.Store())], *pop(1)))
            self.stack += map(load, reversed(names))
        else:
            return False
        return True

    def make_function(self, flags: list[int]) -> None:
        """`flags` say what lies under the code, from the top: 1 defaults, 2 keyword ones, 4 annotations, 8 cells."""
        code = self.pop(2 if sys.version_info < (3, 11) else 1)[0].value
        parts = {flag: self.stack.pop() for flag in flags}
        cells = dict(zip(code.co_freevars, [cell.id for cell in _items(parts[8])] if 8 in parts else (), strict=True))
        definition = self.nested(code, cells)
        definition.name = temporary()
        definition.args.defaults = _items(parts[1]) if 1 in parts else []
        if 2 in parts:
            if not isinstance(parts[2], ast.Dict):
                raise Unreadable("a default that depends on a condition")
            given = {key.value: default for key, default in zip(parts[2].keys, parts[2].values, strict=True)}  # type: ignore[union-attr]
            definition.args.kw_defaults = [given.get(one.arg) for one in definition.args.kwonlyargs]
        self.emit(definition)
        self.stack.append(load(definition.name))
