"""Which local variables may still be read, at the head of each loop and after each `yield`."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any, NamedTuple

from .desugar import Comprehension, Suspend

Names = frozenset[str]


class _Context(NamedTuple):
    after_break: Names = frozenset()
    after_continue: Names = frozenset()
    on_error: Names = frozenset()


def _reads(*nodes: ast.AST | None) -> Names:
    inner = (n for node in nodes if node for n in ast.walk(node))
    return frozenset(n.id for n in inner if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Store))


def _assigned(target: ast.AST | None) -> Names:
    if isinstance(target, (ast.Tuple, ast.List)):
        return frozenset().union(*map(_assigned, target.elts))
    if isinstance(target, ast.Starred):
        return _assigned(target.value)
    return frozenset([target.id] if isinstance(target, ast.Name) else [])


class Liveness:
    def __init__(self, body: Sequence[ast.stmt], names: Names) -> None:
        self.live: dict[ast.AST, Names] = {}
        self._block(body, frozenset(), _Context())
        for node in ast.walk(ast.Module(list(body), [])):
            if isinstance(node, Comprehension):
                for loop in ast.walk(node):
                    if isinstance(loop, ast.For):
                        targets = (_assigned(inner.target) for inner in ast.walk(loop) if isinstance(inner, ast.For))
                        results = {inner.result for inner in ast.walk(loop) if isinstance(inner, Comprehension)}
                        self.live[loop] = names.difference(results, *targets)

    def _block(self, body: Sequence[ast.stmt], live: Names, context: _Context) -> Names:
        for statement in reversed(body):
            live = self._statement(statement, live, context) | context.on_error
        return live

    def _statement(self, node: Any, live: Names, context: _Context) -> Names:
        if isinstance(node, ast.Assign):
            return live.difference(*map(_assigned, node.targets)) | self._free_reads(node)
        if isinstance(node, ast.AugAssign):
            return live | self._free_reads(node) | _assigned(node.target)
        if isinstance(node, Suspend):
            self.live[node] = live | context.on_error | _reads(node.target)
        elif isinstance(node, (ast.Return, ast.Raise)):
            return self._free_reads(node)
        elif isinstance(node, (ast.Break, ast.Continue)):
            return context.after_break if isinstance(node, ast.Break) else context.after_continue
        elif isinstance(node, ast.If):
            sides = self._block(node.body, live, context) | self._block(node.orelse, live, context)
            return sides | self._free_reads(node.test)
        elif isinstance(node, (ast.For, ast.While)):
            return self._loop(node, live, context)
        elif isinstance(node, ast.Match):
            cases = (self._block(case.body, live, context) | _reads(case.pattern, case.guard) for case in node.cases)
            return live.union(self._free_reads(node.subject), *cases)
        elif isinstance(node, ast.With):
            # `__exit__` may swallow an error, so all that is live after the block is live throughout it.
            body = self._block(node.body, live, context._replace(on_error=context.on_error | live))
            return body | self._free_reads(node.items[0])
        elif isinstance(node, ast.Try):
            return self._try(node, live, context)
        return live | self._free_reads(node)

    def _try(self, node: ast.Try, live: Names, context: _Context) -> Names:
        leaving = live | context.after_break | context.after_continue
        cleanup = self._block(node.finalbody, leaving, context) if node.finalbody else frozenset()
        context = context._replace(on_error=context.on_error | cleanup)
        handlers = [self._block(handler.body, live, context) | _reads(handler.type) for handler in node.handlers]
        guarded = context._replace(on_error=context.on_error.union(*handlers))
        return self._block(node.body, self._block(node.orelse, live, context), guarded)

    def _loop(self, node: ast.For | ast.While, live: Names, context: _Context) -> Names:
        head = self._block(node.orelse, live, context) | context.on_error
        if isinstance(node, ast.While):
            head |= self._free_reads(node.test)
        for _ in range(2):  # the second round records the inner loops' sets with the final head
            body = self._block(node.body, head, context._replace(after_break=live, after_continue=head))
            head |= body - _assigned(node.target) | _reads(node.target) if isinstance(node, ast.For) else body
        self.live[node] = head
        return head | self._free_reads(node.iter) if isinstance(node, ast.For) else head

    @staticmethod
    def _free_reads(node: ast.AST) -> Names:
        own = (inner.names | {inner.result} for inner in ast.walk(node) if isinstance(inner, Comprehension))
        return _reads(node).difference(*own)
