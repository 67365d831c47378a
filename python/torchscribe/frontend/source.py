"""Finds the syntax tree of a live function, by its code object."""

from __future__ import annotations

import ast
import functools
import linecache
import os
import types
import warnings
from collections.abc import Iterator
from typing import Any

from .errors import Location, is_library_file

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class NoSource(Exception):
    """Says why a function's source cannot be used."""


class SourceFile:
    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = name, text
        self.lines = text.split("\n")
        self._definitions: dict[int, list[tuple[Definition, str]]] = {}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._index(ast.parse(text, name), "")

    def _index(self, node: ast.AST, class_name: str) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, Definition):
                first = min([child.lineno, *(d.lineno for d in getattr(child, "decorator_list", ()))])
                self._definitions.setdefault(first, []).append((child, class_name))
            is_one_line = isinstance(child, ast.stmt) and child.lineno == child.end_lineno
            if is_one_line and "lambda" not in self.lines[child.lineno - 1]:  # type: ignore[attr-defined]
                continue
            self._index(child, child.name if isinstance(child, ast.ClassDef) else class_name)

    def definition(self, code: types.CodeType) -> tuple[Definition, str]:
        """The node that defines `code`, and the name of the class around it."""
        on_line = self._definitions.get(code.co_firstlineno, [])
        found = [entry for entry in on_line if getattr(entry[0], "name", "<lambda>") == code.co_name]
        if len(found) > 1:
            found = _narrow_lambdas(found, code)
        if len(found) > 1:
            raise NoSource("several lambdas start on its line, and this Python cannot tell them apart")
        if not found or self._was_edited(code):
            raise NoSource(f"{self.name} has changed since it was imported")
        return found[0]

    @functools.cached_property
    def _fingerprints(self) -> set[Any]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module = compile(self.text, self.name, "exec", dont_inherit=True)
        return {_fingerprint(code) for code in _nested_code(module)}

    def _was_edited(self, code: types.CodeType) -> bool:
        if is_library_file(self.name) or not os.path.isfile(self.name):
            return False
        # Import hooks that rewrite code, as pytest's does, use names that no source can hold.
        if any(name.startswith("@") for inner in _nested_code(code) for name in inner.co_varnames + inner.co_names):
            return False
        return _fingerprint(code) not in self._fingerprints

    def location(self, node: Any, function: str) -> Location:
        text = self.lines[node.lineno - 1].rstrip()
        encoded = text.encode()
        end = node.end_col_offset if node.end_lineno == node.lineno else len(encoded)
        column, end = (len(encoded[:offset].decode(errors="ignore")) for offset in (node.col_offset, end))
        return Location(self.name, node.lineno, column, end, function, text)


def _nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested_code(constant)


def _fingerprint(code: types.CodeType) -> Any:
    constants = tuple(
        _fingerprint(c) if isinstance(c, types.CodeType) else c if isinstance(c, frozenset) else repr(c)
        for c in code.co_consts
    )
    return code.co_firstlineno, code.co_code, code.co_names, code.co_varnames, constants


def _narrow_lambdas(found: list[tuple[Definition, str]], code: types.CodeType) -> list[tuple[Definition, str]]:
    names = list(code.co_varnames[: code.co_argcount])
    found = [entry for entry in found if [a.arg for a in entry[0].args.posonlyargs + entry[0].args.args] == names]
    positions = getattr(code, "co_positions", lambda: ())()
    starts = [(line, column) for line, _, column, end in positions if column is not None and end]

    def holds_the_code(body: Any) -> bool:
        return any((body.lineno, body.col_offset) <= start < (body.end_lineno, body.end_col_offset) for start in starts)

    # Of nested lambdas that hold an instruction, the outermost is the one that the instruction belongs to.
    holders = [entry for entry in found if holds_the_code(entry[0].body)]
    exact = [e for e in holders if min(starts) >= (e[0].lineno, e[0].col_offset)]
    return (exact or holders)[-1:] or found


@functools.lru_cache(maxsize=512)
def parse(name: str, text: str) -> SourceFile:
    return SourceFile(name, text)


def file_of(function: types.FunctionType) -> SourceFile:
    name = function.__code__.co_filename
    if name.startswith("<frozen "):
        name = function.__globals__.get("__file__") or name
    linecache.checkcache(name)
    lines = linecache.getlines(name, function.__globals__ if not name.startswith("<") else None)
    if not lines:
        raise NoSource(f"it was defined in {name}, which is neither a file nor in `linecache`")
    try:
        return parse(name, "".join(line if line.endswith("\n") else line + "\n" for line in lines))
    except SyntaxError as error:
        raise NoSource(f"{name} does not parse: {error}") from None


@functools.cache
def python_twin(module: types.ModuleType, name: str) -> Any:
    """The Python version of a standard function that a C accelerator has taken the place of, or None."""
    file = module.__file__ or ""
    for statement in ast.parse("".join(linecache.getlines(file))).body:
        if isinstance(statement, ast.FunctionDef) and statement.name == name:
            defined: dict[str, Any] = {}
            exec(compile(ast.Module([statement], []), file, "exec"), vars(module), defined)
            return defined[name]
    return None
