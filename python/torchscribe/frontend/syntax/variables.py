"""Reading and writing a name, and assigning to any target."""

from __future__ import annotations

import ast
import builtins
import types

from ..machine import objects, snapshot, walker
from ..machine.evaluator import Evaluator
from ..model.values import ABSENT, Choice, Dynamic, Unknown, Value
from ..semantics import attributes, conversions, operators
from ..source.desugar import BUILTIN_PREFIX


def load_name(ev: Evaluator, node: ast.Name) -> Value:
    frame, name = ev.frame, node.id
    if name in frame.cells:
        value = objects.load(ev, frame.cells[name])
    elif name in frame.code.locals:
        value = frame.record.slots.get(name, ABSENT)
    else:
        is_written = id(frame.globals) in ev.heap.records
        value = objects.entry(ev, frame.globals, name) if is_written else frame.globals.get(name, ABSENT)
        if value is ABSENT:
            value = vars(builtins).get(name.removeprefix(BUILTIN_PREFIX), ABSENT)
        elif not callable(value) and type(value) is not types.ModuleType:
            snapshot.note_global(ev, frame.globals, name)
    if ev.state.skipped:
        walker.check_not_skipped(ev, value)
    if value is not ABSENT and type(value) not in (Choice, Unknown):
        return value
    frame.node = node
    if name in frame.code.locals:
        cls, message = UnboundLocalError, f"cannot access local variable '{name}' where it has no value"
    else:
        cls, message = NameError, f"name '{name}' is not defined"  # type: ignore[assignment]
    return ev.or_else(ev.narrow(value), lambda: ev.throw(cls, message))


def store_name(ev: Evaluator, name: str, value: Value) -> None:
    frame = ev.frame
    if type(value) is Dynamic and not value.var.hint:
        value.var.hint = name.partition(" ")[0]
    if name in frame.cells:
        objects.store(ev, frame.cells[name], value)
    elif name in frame.code.globals:
        ev.atomic(objects.set_entry, frame.globals, name, value)
    else:
        ev.heap.write(frame.record, name, value)


def keep_across_yields(ev: Evaluator, node: ast.AST, value: Value) -> None:
    """Stores what a statement holds while it runs, for a generator that resumes inside it."""
    if ev.frame.code.is_generator:
        ev.heap.write(ev.frame.record, node, value)


def assign(ev: Evaluator, target: ast.expr, value: Value) -> None:
    if isinstance(target, ast.Name):
        store_name(ev, target.id, value)
    elif isinstance(target, ast.Attribute):
        subject = walker.evaluate(ev, target.value)
        ev.frame.node = target
        attributes.assign(ev, subject, target.attr, value)
    elif isinstance(target, ast.Subscript):
        subject, key = walker.evaluate(ev, target.value), walker.evaluate(ev, target.slice)
        ev.frame.node = target
        operators.set_item(ev, subject, key, value)
    else:
        assert isinstance(target, (ast.Tuple, ast.List))
        star = next((index for index, part in enumerate(target.elts) if isinstance(part, ast.Starred)), None)
        ev.frame.node = target
        values = conversions.unpack(ev, value, len(target.elts), star)
        for part, item in zip(target.elts, values, strict=True):
            assign(ev, part.value if isinstance(part, ast.Starred) else part, item)
