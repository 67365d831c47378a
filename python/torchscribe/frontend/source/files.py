"""Finds the syntax tree of a live function, by its code object."""

from __future__ import annotations

import ast
import copy
import functools
import io
import linecache
import os
import tokenize
import types
import zipimport
import zlib
from pathlib import Path
from typing import Any

from . import code_objects
from .errors import Location

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Found = tuple[Definition, str]  # with the name of the class around it


class NoSource(Exception):
    """Says why a function's source cannot be used."""


class SourceFile:
    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = name, text
        self.lines = text.split("\n")
        self._definitions: dict[int, list[Found]] = {}
        self._tree = code_objects.parse(text, name)
        self._index(self._tree, "")

    def _index(self, node: ast.AST, class_name: str) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, Definition):
                self._definitions.setdefault(_first_line(child), []).append((child, class_name))
            is_one_line = isinstance(child, ast.stmt) and child.lineno == child.end_lineno
            if is_one_line and "lambda" not in self.lines[child.lineno - 1]:  # type: ignore[attr-defined]
                continue
            self._index(child, child.name if isinstance(child, ast.ClassDef) else class_name)

    def definition(self, code: types.CodeType) -> Found:
        on_line = self._definitions.get(code.co_firstlineno, [])
        names = {getattr(entry[0], "name", "<lambda>") for entry in on_line}
        if len(names) == 1 and not code.co_name.isidentifier():  # a renamed copy; the instructions still decide
            code = code.replace(co_name=names.pop())
        found = [entry for entry in on_line if getattr(entry[0], "name", "<lambda>") == code.co_name]
        if len(found) > 1:
            found = _narrow_by_positions(found, code)
        if len(found) > 1:
            found = self._narrow_by_compiling(found, code)
        if not found or not self._is_source_of(code):
            raise NoSource(f"{self.name} has changed since it was imported; import it again")
        return found[0]

    def _statements_around(self, line: int) -> list[ast.stmt]:
        return [node for node in self._tree.body if _first_line(node) <= line <= (node.end_lineno or line)]

    @functools.cached_property
    def _cached_code(self) -> list[types.CodeType]:
        return code_objects.of_bytecode_cache(self.name)

    @functools.cached_property
    def _compiled_code(self) -> list[types.CodeType]:
        return code_objects.of_statements(self._tree.body, self.name)

    def _is_source_of(self, code: types.CodeType) -> bool:
        if code_objects.is_uncheckable(code):
            return True
        if code_objects.is_among(code, self._cached_code) or code_objects.is_among(code, self._compiled_code):
            return True
        # A notebook or a prompt compiles each statement alone, and that can give other instructions.
        return any(
            code_objects.is_among(code, code_objects.of_statements([statement], self.name, like=code))
            for statement in self._statements_around(code.co_firstlineno)
        )

    def _narrow_by_compiling(self, found: list[Found], code: types.CodeType) -> list[Found]:
        """For code without columns, as on Python 3.10: moves each lambda to a line of its own, and looks there."""
        distance = len(self.lines)
        # An outer lambda moves those within it too, so the last that fits is the one. Lambdas that fit do the same.
        for entry in reversed(found):
            statements, moved = copy.deepcopy((self._statements_around(code.co_firstlineno), entry[0]))
            ast.increment_lineno(moved, distance)
            if code_objects.is_among(code, code_objects.of_statements(statements, self.name, like=code), distance):
                return [entry]
        raise NoSource("several lambdas start on its line, and this Python cannot tell them apart")

    def location(self, node: Any, function: str) -> Location:
        text = self.lines[node.lineno - 1].rstrip()
        encoded = text.encode()
        end = node.end_col_offset if node.end_lineno == node.lineno else len(encoded)
        column, end = (len(encoded[:offset].decode(errors="ignore")) for offset in (node.col_offset, end))
        return Location(self.name, node.lineno, column, end, function, text)


def _first_line(node: Any) -> int:
    return min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))])


def _narrow_by_positions(found: list[Found], code: types.CodeType) -> list[Found]:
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


@functools.lru_cache(maxsize=16)
def _decode(data: bytes) -> str:
    """The compiler lets comments hold any bytes, which `linecache` and `tokenize` do not."""
    lines = (line.decode(errors="replace").encode() for line in data.splitlines())
    encoding, _ = tokenize.detect_encoding(lambda: next(lines, b""))
    return io.TextIOWrapper(io.BytesIO(data), encoding, errors="replace").read()


def _read(name: str, namespace: dict[str, Any]) -> str | None:
    if os.path.isfile(name):
        return _decode(Path(name).read_bytes())
    loader = namespace.get("__loader__")
    if isinstance(loader, zipimport.zipimporter) and name == namespace.get("__file__") and name.endswith(".py"):
        return _decode(loader.get_data(name))
    lines = linecache.getlines(name, namespace if not name.startswith("<") else None)
    return "".join(line if line.endswith("\n") else line + "\n" for line in lines) or None


def file_of(function: types.FunctionType) -> SourceFile | None:
    name = function.__code__.co_filename
    if name.startswith("<frozen "):
        name = function.__globals__.get("__file__") or name
    try:
        if (text := _read(name, function.__globals__)) is not None:
            return parse(name, text)
    except OSError as error:
        raise NoSource(str(error)) from None
    except (SyntaxError, ValueError, ImportError, zlib.error) as error:
        raise NoSource(f"{name} has changed since it was imported, and no longer parses: {error}") from None
    return None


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
