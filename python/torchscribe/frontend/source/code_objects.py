"""Tells whether a source text is the one that a live code object came from, by comparing compiled code."""

from __future__ import annotations
import __future__

import ast
import importlib.machinery
import importlib.util
import inspect
import os
import types
import warnings
from collections.abc import Iterator
from typing import Any

_KIND = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE


def _compile(source: Any, name: str, flags: int) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # importing has shown them
        return compile(source, name, "exec", flags, dont_inherit=True)


def parse(text: str, name: str) -> ast.Module:
    return _compile(text, name, ast.PyCF_ONLY_AST)


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _constant(value: Any) -> Any:
    """`1`, `1.0` and `True` are equal, as are the two zeros, but their texts differ."""
    if isinstance(value, types.CodeType):
        return _behaviour(value)
    if isinstance(value, (tuple, frozenset)):
        return type(value)(map(_constant, value))
    return hex(value) if type(value) is int else repr(value)  # a decimal text has a limit on its length


def _behaviour(code: types.CodeType) -> Any:
    """All that decides what the code does. Comments and spacing do not count."""
    parameters = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & _KIND
    names = code.co_name, code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    return parameters, names, code.co_code, getattr(code, "co_exceptiontable", b""), _constant(code.co_consts)


def is_among(code: types.CodeType, others: list[types.CodeType], moved_by: int = 0) -> bool:
    line = code.co_firstlineno + moved_by
    return any(other.co_firstlineno == line and _behaviour(other) == _behaviour(code) for other in others)


def is_uncheckable(code: types.CodeType) -> bool:
    """Whether the code never came from compiling its source as this process does."""
    if code.co_filename.startswith("<frozen "):
        return True
    # Import hooks that rewrite code, as pytest's does, use names that no source can hold.
    return any(name.startswith("@") for inner in _nested(code) for name in inner.co_varnames + inner.co_names)


def of_statements(statements: list[ast.stmt], name: str, like: types.CodeType | None = None) -> list[types.CodeType]:
    """The code objects of these statements, compiled with the `__future__` features of `like`."""
    inherited = like.co_flags & __future__.annotations.compiler_flag if like else 0
    try:
        module = _compile(ast.Module(statements, []), name, inherited | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    except SyntaxError:
        return []
    return list(_nested(module))


def of_bytecode_cache(name: str) -> list[types.CodeType]:
    """The same from a file's `.pyc`, which is faster, and may be the work of another patch release of Python."""
    try:
        # Its own check sees only the size and whole seconds, and so misses a quick edit.
        if os.stat(importlib.util.cache_from_source(name)).st_mtime_ns <= os.stat(name).st_mtime_ns:
            return []
        module = importlib.machinery.SourceFileLoader("source", name).get_code("source")
    except (OSError, ValueError, EOFError, ImportError, SyntaxError):
        return []
    return list(_nested(module)) if module else []
