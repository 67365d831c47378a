"""Writes the program of a seed: a conformance case, in a file of its own."""

from __future__ import annotations

import collections
import dataclasses
import functools
import random
import re

from . import derivatives, networks
from .grammar import ALTERNATIVES, HOLE, KINDS, TOPICS, Template

_HEADER = """\
import contextlib, copy, functools, itertools, operator, typing
import torch
import torch.nn.functional as F
from fuzzer.awkward import data
from harness import case
from torch import nn
from torch.utils.checkpoint import checkpoint
"""
NETWORK_EVERY, DERIVATIVES_EVERY = 5, 10
_AWKWARD = ("sparse", "positive", "binary", "huge", "spoilt")
_DEEPEST_EXPRESSION = 2
_DEEPEST_BLOCK = 3
_NOT_DATA = ("Fn", "Gen", "Maker", "Context", "Manager", "Stack", "Recursive", "Fuel", "Saved")


@dataclasses.dataclass
class _Scope:
    """`names` has the variables under "&Kind", those that may be assigned under "=Kind", and flags under "?flag"."""

    names: dict[str, tuple[str, ...]]
    depth: int = 0

    def add(self, kind: str, name: str) -> None:
        for key in (f"&{kind}", f"={kind}"):
            self.names[key] = (*self.names.get(key, ()), name)

    def suite(self, is_function: bool) -> _Scope:
        kept = {key: names for key, names in self.names.items() if not is_function or key[0] == "&" or key == "?self"}
        return _Scope(kept, self.depth)


@functools.cache
def _needs(text: str) -> frozenset[str]:
    """What must be in scope before a template: it may bring variables and flags of its own."""
    holes = HOLE.findall(text)
    return frozenset(mark + kind for mark, kind, _ in holes if mark and mark in "&=?")


class _Stuck(Exception):
    """No template of some kind fits the scope."""


class _Writer:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        # A program that dwells on a few topics has them meet far more often than one that draws on all.
        topics = {"", "control", *self.random.sample(TOPICS, self.random.randint(3, 5))}
        self.templates = {kind: [one for one in known if one.topic in topics] for kind, known in KINDS.items()}
        self.statements_left = self.random.randint(5, 12)
        self.counts: collections.Counter[str] = collections.Counter()

    def _pick(self, templates: list[Template], scope: _Scope) -> str:
        """A template that fits, with its alternatives decided."""
        weights = [template.weight for template in templates]
        for template in self.random.choices(templates, weights, k=20) if templates else ():
            text = self._decide(template.text)
            if _needs(text) <= scope.names.keys():
                return text
        raise _Stuck

    def _decide(self, text: str) -> str:
        decided: dict[str, str] = {}

        def one(match: re.Match[str]) -> str:
            choice = self.random.choice(match[1].split("|"))
            return decided.setdefault(match[0], choice) if match[2] else choice

        return ALTERNATIVES.sub(one, text)

    def expression(self, kind: str, scope: _Scope, depth: int) -> str:
        if kind == "Everything":
            data = [names for key, names in scope.names.items() if key[0] == "&" and key[1:] not in _NOT_DATA]
            return f"({', '.join(_shown(name) for names in data for name in names)},)"
        leaves = [template for template in KINDS[kind] if template.topic == "leaf"]
        is_leaf = leaves and (depth <= 0 or self.random.random() < 0.3)
        text = self._pick(leaves if is_leaf else self.templates[kind], scope)
        filled = self._fill(text, scope, depth - bool(leaves), {}, []).strip()
        return filled if filled.isidentifier() else f"({filled})"

    def _fill(self, line: str, scope: _Scope, depth: int, same: dict[str, str], new: list[tuple[str, str]]) -> str:
        def one(match: re.Match[str]) -> str:
            mark, kind, number = match.groups()
            if match[0] in same:
                return same[match[0]]
            if mark == "+":
                self.counts[kind] += 1
                text = f"{kind.lower()}{self.counts[kind]}"
                new.append((kind, text))
            elif mark in ("&", "="):
                text = self.random.choice(scope.names[mark + kind])
            else:
                text = "" if mark else self.expression(kind, scope, depth)
            if number:
                same[match[0]] = text
            return text

        return HOLE.sub(one, line)

    def statement(self, kind: str, scope: _Scope) -> list[str]:
        templates = self.templates[kind]
        if kind == "Statement":
            self.statements_left -= 1
            if scope.depth >= _DEEPEST_BLOCK or self.statements_left < 0:
                templates = [template for template in templates if "$Block" not in template.text]
        for _ in range(20):
            trial = _Scope(dict(scope.names), scope.depth)
            try:
                lines = self._lines(self._pick(templates, trial), trial)
            except _Stuck:
                continue
            scope.names = trial.names
            return lines
        raise _Stuck

    def _statements(self, kind: str, scope: _Scope) -> list[str]:
        if kind == "Definitions":
            return [line for _ in range(self.random.randint(0, 2)) for line in self.statement("Definition", scope)]
        if kind == "Body":
            self.statements_left, lines = self.random.randint(5, 12), []
            while self.statements_left > 0:
                lines += self.statement("Statement", scope)
            return lines
        if kind != "Block":
            return self.statement(kind, scope)
        scope.depth += 1
        lines = [line for _ in range(self.random.randint(1, 2)) for line in self.statement("Statement", scope)]
        scope.depth -= 1
        return lines

    def _lines(self, text: str, outer: _Scope) -> list[str]:
        lines: list[str] = []
        scopes, same = [outer], dict[str, str]()
        functions: list[tuple[str, str]] = []  # they come into scope after their bodies, or they might never return
        for line in text.splitlines():
            body = line.lstrip()
            indent = line[: len(line) - len(body)]
            del scopes[len(indent) // 4 + 1 :]
            scope, new = scopes[-1], list[tuple[str, str]]()
            if alone := re.fullmatch(r"(?:\$\?\w+ )?\$([A-Za-z]+)", body):
                lines += [indent + inner for inner in self._statements(alone[1], scope)]
                continue
            filled = self._fill(body, scope, _DEEPEST_EXPRESSION, same, new).strip()
            lines.append(indent + filled)
            if filled.endswith(":"):
                is_function = filled.startswith("def ")
                scopes.append(scope := scope.suite(is_function))
                if is_function and new and body.startswith("def $+"):
                    functions.append(new.pop(0))
                for mark, flag, _ in HOLE.findall(body):
                    if mark == "!":
                        scope.names[f"?{flag}"] = ()
                    elif mark == "~":
                        scope.names.pop(f"?{flag}", None)
            for kind, name in new:
                scope.add(kind, name)
        for kind, name in functions:
            outer.add(kind, name)
        return lines

    def inputs(self) -> str:
        def tensor(rows: int, requires_grad: bool) -> str:
            plain, strided = f"torch.randn({rows}, 3)", f"torch.randn(3, {rows}).t()"
            awkward = f"data({self.random.choice(_AWKWARD)!r}, ({rows}, 3))"
            made = self.random.choices([plain, strided, f"{plain}.double()", awkward], [8, 2, 1, 1])[0]
            return made + ".requires_grad_()" * requires_grad

        def call() -> str:
            rows = self.random.choice([1, 2, 2, 3, 4])
            pair = f"{tensor(rows, self.random.random() < 0.8)}, {tensor(rows, False)}"
            if self.random.random() < 0.1:
                pair = f"*[{tensor(rows, False)}] * 2"
            ints = [self.random.randint(0, 3) for _ in range(self.random.randint(0, 3))]
            last = self.random.choice(["None", tensor(rows, False)])
            return f"        ({pair}, {self.random.randint(0, 3)}, {self.random.random() < 0.5}, {ints}, {last}),\n"

        return f"def inputs():\n    return [\n{call()}{call()}{call()}    ]\n"


def _shown(name: str) -> str:
    """The harness does not look into objects."""
    boxes = f"[{name}]" if name.startswith("box") else name
    return f"[(b.value, b.count, b.items) for b in {boxes}]" if name.startswith(("box", "crate")) else name


def _named(kind: str, pattern: str, text: str) -> list[str]:
    """The templates of a kind which define a name that `text` uses."""
    return [one.text for one in KINDS[kind] if any(name in text for name in re.findall(pattern, one.text, re.M))]


def program(seed: int) -> str:
    if seed % NETWORK_EVERY == NETWORK_EVERY - 1:
        return networks.program(seed)
    if seed % DERIVATIVES_EVERY == DERIVATIVES_EVERY - 2:
        return derivatives.program(seed)
    writer = _Writer(seed)
    text = "\n".join(writer.statement("Program", _Scope({})))
    text = text.replace("ATTRIBUTES", "\n        ".join(_named("Attribute", r"(self\.\w+) =", text)))
    fixtures = _named("Fixture", r"^(?:class|def) (\w+)", text)
    return "\n".join([_HEADER, *fixtures, writer.inputs(), text, ""])
