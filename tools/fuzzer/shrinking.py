"""Makes a failing program smaller, one edit of its syntax tree at a time, for as long as it still fails."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from typing import Any

_Edit = tuple[Any, str, Any]  # a node, one of its fields, and what to put there
_SUITES = ("body", "orelse", "finalbody")


def _suites(node: ast.AST) -> list[list[ast.stmt]]:
    holders = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    return [suite for holder in holders for field in _SUITES if (suite := getattr(holder, field, None))]


def _statement_edits(node: ast.AST) -> Iterator[_Edit]:
    for field in _SUITES:
        suite = getattr(node, field, None)
        if not isinstance(suite, list):
            continue
        for index, statement in reversed(list(enumerate(suite))):
            if isinstance(statement, (ast.Import, ast.ImportFrom, ast.Pass)):
                continue
            inner = [] if isinstance(statement, (ast.FunctionDef, ast.ClassDef)) else _suites(statement)
            for replacement in ([], *inner):
                rest = suite[:index] + replacement + suite[index + 1 :]
                yield node, field, rest or [ast.Pass()] * (field == "body")


def _expression_edits(node: ast.AST) -> Iterator[_Edit]:
    def smaller(expression: Any) -> list[ast.expr]:
        if not isinstance(expression, ast.expr) or isinstance(getattr(expression, "ctx", None), ast.Store):
            return []
        if isinstance(expression, ast.Call):
            subject = [expression.func.value] if isinstance(expression.func, ast.Attribute) else []
            return subject + expression.args
        return [part for part in ast.iter_child_nodes(expression) if isinstance(part, ast.expr)]

    for field, value in ast.iter_fields(node):
        if isinstance(value, list):
            for index, item in reversed(list(enumerate(value))):
                if field == "elts" or field == "decorator_list":
                    yield node, field, value[:index] + value[index + 1 :]
                for part in smaller(item):
                    yield node, field, [*value[:index], part, *value[index + 1 :]]
        elif field != "func":
            yield from ((node, field, part) for part in smaller(value))


def _nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Outermost first, without the inputs, the signatures and what keeps a `while` loop from running for ever."""
    yield node
    for child in ast.iter_child_nodes(node):
        test = child.test if isinstance(child, ast.If) else child
        counts_turns = isinstance(test, ast.expr) and "(fuel" in ast.unparse(test)
        if not (counts_turns or isinstance(child, ast.arguments) or getattr(child, "name", None) == "inputs"):
            yield from _nodes(child)


def shrink(source: str, fails: Callable[[str], bool]) -> str:
    tree = ast.parse(source)
    source, tried = ast.unparse(tree), set[str]()

    def attempt(edits: Callable[[ast.AST], Iterator[_Edit]], node: ast.AST) -> bool:
        nonlocal source
        for holder, field, value in edits(node):
            before = getattr(holder, field)
            setattr(holder, field, value)
            candidate = ast.unparse(tree)
            if len(candidate) < len(source) and candidate not in tried and _may_run(candidate, source):
                tried.add(candidate)
                if fails(candidate):
                    source = candidate
                    return True
            setattr(holder, field, before)
        return False

    size = len(source) + 1
    while len(source) < size:
        size = len(source)
        for edits in (_statement_edits, _expression_edits):
            for node in _nodes(tree):
                while attempt(edits, node):
                    pass
    return source + "\n"


def _may_run(candidate: str, source: str) -> bool:
    """Saves running a program that has lost a definition which it still uses, or a loop's way out."""
    try:
        lost = _unbound(candidate) - _unbound(source)
    except SyntaxError:
        return False
    return not lost and candidate.count("while ") <= len(re.findall(r"(?:while|if) \(fuel", candidate))


def _unbound(source: str) -> set[str]:
    used, bound = set[str](), set[str | None]()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Name):
            (bound if isinstance(node.ctx, ast.Store) else used).add(node.id)
        else:
            bound.add(getattr(node, "arg", None) or getattr(node, "name", None))
    return used - bound
