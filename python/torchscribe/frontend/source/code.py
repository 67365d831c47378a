"""What the evaluator needs to know of a function's text: its body, parameters and scopes."""

from __future__ import annotations

import ast
import functools
import types
import weakref
from collections.abc import Iterator
from typing import Any

from ... import _compiled, _customs, _weights
from . import bytecode, files, generated
from .desugar import Function, Suspend, desugar
from .liveness import Liveness

PRELUDE = tuple(__name__.split(".")[0] + folder for folder in (".prelude", ".legacy.prelude"))
_HIDDEN_MODULES = (*PRELUDE, _compiled.__name__, _customs.__name__, _weights.__name__)


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes that run in `node`'s frame. An inner definition is listed, but not its body."""
    for child in ast.iter_child_nodes(node):
        yield child
        if isinstance(child, ast.FunctionDef):
            for part in (*child.decorator_list, *child.args.defaults, *filter(None, child.args.kw_defaults)):
                yield part
                yield from _own_nodes(part)
        elif isinstance(child, ast.ClassDef):
            yield from _own_nodes(ast.Tuple(child.bases, ast.Load()))
        else:
            yield from _own_nodes(child)


def bound_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    if isinstance(node, ast.MatchMapping):
        return node.rest
    if isinstance(node, (ast.FunctionDef, ast.ClassDef, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
        return node.name
    return None


class Code:
    def __init__(self, tree: ast.FunctionDef, file: files.SourceFile, name: str, is_hidden: bool) -> None:
        self.tree, self.file, self.name = tree, file, name
        self.is_hidden = is_hidden  # errors point at the caller instead
        arguments = tree.args
        self.positional = [a.arg for a in arguments.posonlyargs + arguments.args]
        self.keyword_only = [a.arg for a in arguments.kwonlyargs]
        self.keywords = frozenset(self.positional[len(arguments.posonlyargs) :] + self.keyword_only)
        self.star = arguments.vararg and arguments.vararg.arg
        self.double_star = arguments.kwarg and arguments.kwarg.arg

        nodes = list(_own_nodes(ast.Module(tree.body, [])))
        self.is_generator = any(isinstance(node, (Suspend, ast.Yield, ast.YieldFrom)) for node in nodes)
        self.globals = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        nonlocals = {name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names}
        self.inner = {
            node: Code(node, file, f"{name}.<locals>.{node.name}", is_hidden)
            for node in nodes
            if isinstance(node, ast.FunctionDef)
        }
        nameless = {node.definition for node in nodes if isinstance(node, Function)}  # such as a local class's methods
        bound = {*self.positional, *self.keyword_only, self.star, self.double_star}
        bound |= {bound_name(node) for node in nodes if node not in nameless}
        for node in nodes:
            if isinstance(node, Function) and node.definition.name == "<genexpr>":
                bound |= self.inner[node.definition].nonlocals  # a walrus binds outside the expression
        self.nonlocals: set[str] = nonlocals
        self.locals = frozenset(name for name in bound if name) - self.globals - nonlocals
        captured = set().union(*(code.free for code in self.inner.values()))
        self.cells = self.locals & captured
        used = {node.id for node in nodes if isinstance(node, ast.Name)}
        if "super" in used:
            used.add("__class__")
        self.free: set[str] = (used | captured | nonlocals) - self.locals - self.globals

    @functools.cached_property
    def _liveness(self) -> Liveness:
        return Liveness(self.tree.body, self.locals)

    def dead_at(self, node: ast.AST) -> frozenset[str]:
        """The plain locals that are written before they are next read, from a loop's head or a `yield`."""
        return self.locals - self.cells - self._liveness.live[node]

    @functools.cached_property
    def may_catch(self) -> bool:
        return any(isinstance(node, (ast.Try, ast.With)) for node in ast.walk(self.tree))

    @functools.cached_property
    def routes(self) -> dict[ast.AST, frozenset[ast.AST]]:
        """For each `yield`, itself and the statements around it."""
        routes: dict[ast.AST, frozenset[ast.AST]] = {}

        def visit(node: ast.AST, around: frozenset[ast.AST]) -> None:
            for child in ast.iter_child_nodes(node):
                if isinstance(child, Suspend):
                    routes[child] = around | {child}
                elif not isinstance(child, (ast.expr, ast.FunctionDef)):
                    visit(child, around | {child})

        visit(self.tree, frozenset())
        return routes


# Code objects compare by content, not by file, so the cache goes by identity.
_cache: dict[int, Code] = {}


def code_of(function: types.FunctionType, first_argument_class: Any = None) -> Code:
    """Raises `NoSource`. Methods that the standard library generates are found through the class of `self`."""
    key = id(function.__code__)
    if key not in _cache:
        text = generated.source_of(function, first_argument_class)
        file = files.file_of(function) if text is None else None
        if file:
            definition, class_name = file.definition(function.__code__)
        else:
            definition, class_name = ast.parse(text).body[0] if text else _from_bytecode(function.__code__), ""  # type: ignore[assignment]
        if isinstance(definition, ast.AsyncFunctionDef):
            raise files.NoSource("it is a coroutine")
        is_hidden = not file or function.__globals__.get("__name__", "").startswith(_HIDDEN_MODULES)
        file = file or files.SourceFile("<generated>", "")
        _cache[key] = Code(desugar(definition, class_name), file, _qualified_name(function), is_hidden)
        weakref.finalize(function.__code__, _cache.pop, key, None)
    return _cache[key]


def _from_bytecode(code: types.CodeType) -> ast.FunctionDef:
    try:
        return bytecode.definition_of(code)
    except bytecode.Unreadable as obstacle:
        place = f"it was defined in {code.co_filename}, which is neither a file nor in `linecache`"
        raise files.NoSource(f"{place}, and its bytecode has {obstacle}") from None


def _qualified_name(function: types.FunctionType) -> str:
    """Python 3.10's code objects have none. The function's may be that of another function, which it wraps."""
    code, claimed = function.__code__, function.__qualname__
    return getattr(code, "co_qualname", claimed if claimed.rpartition(".")[2] == code.co_name else code.co_name)
