"""Moves values between compile time and run time."""

from __future__ import annotations

import collections
import enum
import re
import sys
import types
from typing import TYPE_CHECKING, Any

import torch

from ..._boxes import Box, box_for, hidden_attributes
from ..._installation import is_library_file
from ..._objects import slots_of, symbol_name
from ..model import types as t
from ..model.graph import Var
from ..model.heap import ATTRIBUTES, CONTENTS, RUNTIME
from ..model.values import (
    ABSENT,
    ATOMS,
    IS_LOCAL,
    Choice,
    Closure,
    Deferred,
    Dynamic,
    Entries,
    Items,
    Range,
    Step,
    Super,
    Tag,
    Unknown,
    Value,
    certainly,
    class_of,
    is_tensor,
    leaves,
    parts_of,
    tuple_items,
)
from ..source.code import PRELUDE
from . import closures, objects

if TYPE_CHECKING:
    from .evaluator import Evaluator


class Cancellation(BaseException):
    """Stands for the error of a call that is stopped through its token."""


class FromSignal(BaseException):
    """Stands for whatever a signal handler raises."""


_FAILURES = (RuntimeError, NotImplementedError, torch.linalg.LinAlgError, torch.OutOfMemoryError)
_MISUSES = (IndexError, ValueError, TypeError, OverflowError)
OPERATOR_ERRORS: frozenset[type] = frozenset((*_FAILURES, *_MISUSES, UserWarning, DeprecationWarning, Cancellation))
PYTHON_ERRORS: frozenset[type] = frozenset((*_FAILURES, *_MISUSES, KeyError, ZeroDivisionError))
INTERRUPTIONS: frozenset[type] = frozenset((FromSignal, Cancellation))
ANY_ERROR: frozenset[type] = frozenset([BaseException])
_INT_RANGE = range(-(2**63), 2**63)
_SURROGATE = re.compile("[\ud800-\udfff]")
_OWN_CLASSES = (Range, Super)


def plain_number(value: Any) -> Value:
    """The Python number for a NumPy scalar or an instance of a subclass of `int` or `float`; else `value`."""
    cls = type(value)
    numpy = sys.modules.get("numpy")
    if numpy and issubclass(cls, (numpy.number, numpy.bool_)):
        return value.item()
    if cls not in ATOMS and issubclass(cls, (int, float)):
        return int.__int__(value) if issubclass(cls, int) else float.__float__(value)
    return value


def from_runtime(var: Var, type_: t.Type | None = None) -> Value:
    """The value that `var` holds. A type with several shapes gives a choice among them."""
    type_ = var.type if type_ is None else type_

    def of_shape(shape: t.Shape) -> Value:
        kind, _, constant = shape.variety
        return constant.target if constant else None if kind == "None" else Dynamic(var, shape)

    if len(type_) == 1:
        return of_shape(type_[0])
    return Choice(Tag(var, "variety"), [(frozenset([shape.variety]), of_shape(shape)) for shape in type_], var)


def variety_spec(ev: Evaluator, variety: t.Variety) -> Any:
    kind, cls, constant = variety
    if constant:
        return "is", ev.state.symbol(constant.target)
    if kind in ("tuple", "list", "dict", "set", "object"):
        return "class", None if cls.__name__ == kind and cls.__module__ == "builtins" else cls, kind
    return "object" if kind.startswith("error") else kind


def matches(ev: Evaluator, operand: Any, spec: Any) -> Var:
    index, result = ev.variable(t.INT), ev.variable(t.BOOL)
    ev.append("py::which", [operand, (spec,)], [index])
    ev.append("py::eq", [index, 0], [result])
    return result


def test(ev: Evaluator, tag: Tag, answers: frozenset[Any]) -> tuple[Var, bool]:
    """A bool that says whether the tag's answer is one of `answers`, and whether it says the opposite."""
    subject = tag.var
    if tag.question == "variety":
        specs = [variety_spec(ev, variety) for variety in sorted(answers, key=lambda v: (v.kind, v.cls.__qualname__))]
        return matches(ev, subject, specs[0] if len(specs) == 1 else ("union", *specs)), False
    if tag.question == "length":
        ev.append("py::len", [subject], [subject := ev.variable(t.INT)])
    elif subject.type == t.BOOL and len(answers) == 1:
        return subject, False in answers
    result = ev.variable(t.BOOL)
    if len(answers) == 1:
        ev.append("py::eq", [subject, *answers], [result])
    else:
        ev.append("py::contains", [tuple(sorted(answers, key=repr)), subject], [result])
    return result, False


def is_plain(ev: Evaluator, value: Value) -> bool:
    """Whether the value is immutable data, which moves to run time without losing anything."""
    for leaf in leaves(value, lambda v: v if type(v) is Unknown else ev.narrow(v)):
        cls = type(leaf)
        if cls is int and leaf not in _INT_RANGE:
            return False
        if cls in ATOMS or cls in (Dynamic, torch.Size) or is_tensor(leaf):
            continue
        if not (cls is slice or issubclass(cls, tuple)) or cls in _OWN_CLASSES:
            return False
        if not all(is_plain(ev, part) for part in parts_of(leaf)[1]):  # type: ignore[index]
            return False
    return True


def is_data(ev: Evaluator, value: Value, with_objects: bool = False, seen: set[int] | None = None) -> bool:
    """Whether the value is plain, or lists, dicts and sets of such. `with_objects` admits all that can be moved."""
    seen = set() if seen is None else seen
    for leaf in leaves(value, ev.narrow):
        if id(leaf) in seen or type(leaf) is bytes or is_plain(ev, leaf):
            continue
        seen.add(id(leaf))
        cls = type(leaf)
        if cls is Closure and with_objects and ev.state.may_move_closures():
            continue
        if cls in (*_OWN_CLASSES, Step) or objects.is_internal(leaf) or cls is types.MethodType:
            return False
        if compound := parts_of(leaf):
            inner = list(compound[1])
        elif issubclass(cls, (list, dict, set)):
            inner = [objects.load(ev, leaf)]
        elif not with_objects:
            return False
        else:
            inner = [objects.load(ev, leaf, ATTRIBUTES)] if ev.heap.is_virtual(leaf) else []
        if not all(is_data(ev, part, with_objects, seen) for part in inner):
            return False
    return True


def is_builtin_data(ev: Evaluator, value: Value) -> bool:
    """Whether primitives compare and print the value as Python does: they know nothing of a class's own methods."""
    for leaf in leaves(value, ev.narrow):
        cls = type(leaf)
        if type(leaf) is Dynamic:
            classes = [shape.variety.cls for shape in t.reachable_shapes((leaf.shape,))]
            if not all(map(_is_builtin, classes)):
                return False
        elif cls in (list, dict, set):
            if not is_builtin_data(ev, objects.load(ev, leaf)):
                return False
        elif compound := parts_of(leaf):
            if not (cls in (Items, Entries) or _is_builtin(cls)) or not all(
                is_builtin_data(ev, p) for p in compound[1]
            ):
                return False
        elif not is_plain(ev, leaf):
            return False
    return True


def _is_builtin(cls: type) -> bool:
    is_named_tuple = hasattr(cls, "_fields") and "_make" in vars(cls) and cls.__eq__ is tuple.__eq__
    return cls in t.SIMPLE or cls in (tuple, list, dict, set, slice, torch.Size) or is_named_tuple


def to_runtime(ev: Evaluator, value: Value) -> tuple[Any, t.Type]:
    """An operand for `value`, and its type. A mutable object is a run-time one from here on."""
    value = ev.narrow(value)
    cls = type(value)
    if type(value) is Dynamic:
        if value.kind == "error class":
            raise ev.error("the class of an operator's error can be tested, but not stored")
        return value.var, (value.shape,)
    if cls in ATOMS:
        if cls is int and value not in _INT_RANGE:
            raise ev.error(f"{value} does not fit the 64 bits of a compiled int")
        if type(value) is str and _SURROGATE.search(value):
            raise ev.error(f"{value!r:.80} holds a lone surrogate, which a compiled string cannot")
        return value, t.SIMPLE[cls]
    if type(value) is Choice:
        return _choice_to_runtime(ev, value)
    if is_tensor(value):
        return ev.state.load_tensor(ev, value).var, t.TENSOR
    if cls is torch.Generator:
        if value is not torch.default_generator:
            return to_runtime(ev, ev.state.private(ev, t.Identity(value), value, t.GENERATOR))
        return to_runtime(ev, ev.emit("random::default_generator", torch.device("cpu"), gives=t.GENERATOR))
    if cls is Closure and not ev.calls.is_returning and ev.state.may_move_closures():
        ev.heap.write(ev.heap.record(value), RUNTIME, made := materialise(ev, closures.pack(ev, value)))
        return made.var, (made.shape,)
    if cls is bytes:
        return to_runtime(ev, boxed(ev, value))
    if issubclass(cls, (enum.Enum, type)):
        _check_not_local(ev, value if isinstance(value, type) else cls)
        return value, t.constant(value)
    if (number := plain_number(value)) is not value:
        return to_runtime(ev, number)
    if cls is slice or (issubclass(cls, tuple) and cls not in _OWN_CLASSES):
        return _compound_to_runtime(ev, value)
    if cls in (*_OWN_CLASSES, range, frozenset) or objects.is_internal(value) or _is_virtual_method(ev, value):
        raise ev.error(
            f"a {class_of(value).__name__} would have to exist at run time here",
            "keep it out of results, module state, and containers whose length depends on the inputs",
        )
    is_copied = ev.calls.is_returning and objects.is_modelled(cls) and not callable(value)
    if issubclass(cls, (list, dict, set)) or ev.heap.is_virtual(value) or is_copied:
        made = materialise(ev, value)
        return made.var, (made.shape,)
    return ev.state.symbol(value), t.constant(value)


def boxed(ev: Evaluator, value: Any) -> Value:
    return ev.heap.allocate(objects.blank(box_for(type(value))), {ATTRIBUTES: Entries(hidden_attributes(value))})


def _check_not_local(ev: Evaluator, cls: type) -> None:
    if hasattr(cls, IS_LOCAL):
        raise ev.error(f"`{cls.__name__}`, which compiled code defines, would have to exist at run time here")


def _is_virtual_method(ev: Evaluator, value: Value) -> bool:
    if type(value) is not types.MethodType:
        return False
    return any(
        type(part) in (Dynamic, Deferred) or ev.heap.is_virtual(part) for part in (value.__func__, value.__self__)
    )


def _choice_to_runtime(ev: Evaluator, choice: Choice) -> tuple[Any, t.Type]:
    if choice.whole:
        varieties = frozenset().union(*(keys for keys, _ in choice.alternatives))
        options = [option for _, option in choice.alternatives if type(option) is Dynamic]
        shapes = {shape.variety: shape for shape in (*choice.whole.type, *(option.shape for option in options))}
        return choice.whole, tuple(shape for variety, shape in shapes.items() if variety in varieties)
    if choice.tag.var.type == t.BOOL and all(type(option) is bool for _, option in choice.alternatives):
        if all(keys == {not option} for keys, option in choice.alternatives):
            ev.append("py::not", [choice.tag.var], [negated := ev.variable(t.BOOL)])
            return negated, t.BOOL
    result = ev.variable(t.NEVER)

    def assign(alternative: Value) -> None:
        operand, type_ = to_runtime(ev, alternative)
        result.type = t.join(result.type, type_)
        ev.copy(result, operand)

    ev.split(choice, assign)
    return result, result.type


def _compound_to_runtime(ev: Evaluator, value: Any) -> tuple[Any, t.Type]:
    cls = type(value)
    _check_not_local(ev, cls)
    parts = (value.start, value.stop, value.step) if cls is slice else tuple_items(value)
    converted = [to_runtime(ev, part) for part in parts]
    operands = [operand for operand, _ in converted]
    type_ = t.fixed_tuple((part for _, part in converted), cls)
    if any(type(operand) is Var for operand in operands):
        made = ev.variable(type_)
        ev.append("py::slice" if cls is slice else "py::make_tuple", operands, [made])
    else:
        made = slice(*operands) if cls is slice else tuple(operands)  # type: ignore[assignment]
    if cls not in (tuple, slice):
        ev.append("py::with_class", [made, cls], [made := ev.variable(type_)])
    return made, type_


def runtime_value(ev: Evaluator, value: Value) -> Value:
    """`value`, held by a variable."""
    operand, type_ = to_runtime(ev, value)
    if type(operand) is not Var:
        ev.copy(var := ev.variable(type_), operand)
        operand = var
    return from_runtime(operand, type_)


def to_caller(ev: Evaluator, value: Value) -> tuple[Any, t.Type]:
    """`to_runtime` for a result or an item, which has to mean something outside Python too."""
    ev.calls.is_returning = True
    try:
        operand, type_ = to_runtime(ev, ev.atomic(runtime_value, value))
    finally:
        ev.calls.is_returning = False
    for shape in t.reachable_shapes(type_):
        known = shape.variety.constant
        if issubclass(shape.variety.cls, closures.Packed):
            raise ev.error("the result holds a function that compiled code defines")
        if known and not isinstance(known.target, (enum.Enum, type, bool, str)) and symbol_name(known.target)[0] == "#":
            raise ev.error(f"the result holds a {shape.variety.cls.__qualname__}, which exists only in Python")
    return operand, type_


def put(ev: Evaluator, target: Dynamic, part: str, value: Value) -> Value:
    """Notes that `value` goes into a part of a run-time container, and gives what to emit for it."""
    operand, type_ = to_runtime(ev, value)
    is_key = part == t.KEY or target.kind == "set"
    if is_key and any(issubclass(shape.variety.cls, Box) for shape in t.reachable_shapes(type_)):
        raise ev.error("bytes cannot be the keys of a dict or a set that depends on the inputs")
    contents = t.contents_of(target.shape)
    contents.widen(part, type_)
    contents.root.is_written = True
    return from_runtime(operand, type_) if type(operand) is Var else value


def materialise(ev: Evaluator, subject: Any) -> Dynamic:
    """Turns a virtual object into a run-time one. Every alias follows, since the record says what it has become."""
    known = ev.narrow(subject)
    if type(known) is Dynamic:
        return known
    cls: Any = type(subject)
    _check_not_local(ev, cls)
    owner = ev.heap.namespaces.get(id(subject))
    is_stand_in = cls.__module__.startswith(PRELUDE) and not issubclass(cls, Box)
    if owner is not None and ev.calls.is_returning and ev.heap.is_virtual(owner) and ev.narrow(owner) is owner:
        ev.calls.sealed[ev.heap.record(owner)] = "the result holds the `__dict__` of"
    elif owner is not None or not objects.is_modelled(cls) or is_stand_in:
        what = "an object's `__dict__`" if cls is dict else f"a `{cls.__qualname__}`"
        raise ev.error(f"{what} would have to exist at run time here")
    kind = t.kind_of_class(cls)
    record = ev.heap.record(subject)
    if record in ev.lookups.mirrored:
        ev.heap.write(record, RUNTIME, ev.lookups.mirrored[record])
        return ev.lookups.mirrored[record]
    held = objects.load(ev, subject) if kind != "object" else Items(())
    attributes = Entries({}) if cls in (list, dict, set) else objects.load(ev, subject, ATTRIBUTES)
    made = Dynamic(ev.variable(type_ := t.container(cls)), type_[0])
    _construct(ev, made, cls, attributes)
    objects.check_unsealed(ev, record)
    ev.heap.write(record, RUNTIME, made)
    ev.counts.materialised += 1

    def fill(contents: Items | Entries) -> None:
        if kind == "dict" and type(contents) is Entries:
            for key, item in contents.table.items():
                ev.query("py::setitem", made, put(ev, made, t.KEY, key), put(ev, made, t.ITEM, item))
        elif values := (tuple(contents.table) if isinstance(contents, Entries) else contents.values):
            stored = tuple(put(ev, made, t.ITEM, item) for item in values)
            ev.query("set::update" if kind == "set" else "list::extend", made, stored)

    def fill_attributes(namespace: Entries) -> None:
        slots = {name: objects.load(ev, subject, key) for name, key in slots_of(cls).items()}
        for name, item in (namespace.table | slots).items():
            if item is not ABSENT and not (name == "args" and issubclass(cls, BaseException)):
                if type(item := ev.narrow(item)) is bool and _has_fixed_options(cls):
                    t.contents_of(made.shape).widen(name, t.constant(item))
                else:
                    item = put(ev, made, name, item)
                ev.query("py::setattr", made, name, item)

    ev.split(held, fill)
    ev.split(attributes, fill_attributes)
    t.contents_of(made.shape).root.is_written = False
    if not record.serial:
        ev.state.note_copy(ev, subject, t.contents_of(made.shape))
    return made


def _has_fixed_options(cls: type) -> bool:
    """An option that is off in a library's object stays known to be, since the code behind it may not compile."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    return t.kind_of_class(cls) == "object" and not issubclass(cls, Box) and is_library_file(file)


def _construct(ev: Evaluator, made: Dynamic, cls: type, attributes: Value) -> None:
    if issubclass(cls, BaseException):
        arguments = certainly(tuple, ev.need(certainly(Entries, ev.need(attributes)).table.get("args", ())))
        shown = [part if is_data(ev, part) else f"<{class_of(ev.need(part)).__name__}>" for part in arguments]
        converted = [to_runtime(ev, part) for part in shown]
        t.contents_of(made.shape).widen("args", t.fixed_tuple(type_ for _, type_ in converted))
        ev.append("py::make_exception", [cls, *(operand for operand, _ in converted)], [made.var])
    elif made.kind == "object":
        ev.append("py::make_object", [cls], [made.var])
    elif cls in (list, dict, set):
        ev.append(f"py::make_{made.kind}", [], [made.var])
    else:
        ev.append(f"py::make_{made.kind}", [], [empty := ev.variable(made.var.type)])
        ev.append("py::with_class", [empty, cls], [made.var])


class NotConcrete(Exception):
    """The value depends on the inputs, or is an object that only the evaluator can look into."""


def concrete(ev: Evaluator, value: Value) -> Any:
    """A real object, equal to `value`, for native code to read."""
    value = ev.need(value)
    cls = type(value)
    if cls in ATOMS:
        return value
    if cls is Dynamic or cls in _OWN_CLASSES or objects.is_internal(value):
        raise NotConcrete
    if cls in (tuple, slice) or (issubclass(cls, tuple) and hasattr(cls, "_fields")):
        parts = [concrete(ev, part) for part in parts_of(value)[1]]  # type: ignore[index]
        return slice(*parts) if cls is slice else tuple.__new__(cls, parts)
    record = ev.heap.records.get(id(value))
    if record is None or (not record.serial and CONTENTS not in record.slots):
        if _is_virtual_method(ev, value):
            raise NotConcrete
        return value
    if cls is list:
        return [concrete(ev, item) for item in objects.items(ev, value)]
    if cls in (dict, collections.OrderedDict):
        return cls((key, concrete(ev, item)) for key, item in objects.entries(ev, value).items())
    if cls is set:
        return set(list(objects.entries(ev, value)))  # noqa: C414 - one at a time, as the program added them
    if record.serial:
        raise NotConcrete
    return value


def adopt(ev: Evaluator, result: Any) -> Value:
    """Makes the fresh containers in a native function's result virtual, so that the program may change them."""
    cls = type(result)
    if cls is list:
        return objects.new_list(ev, [adopt(ev, item) for item in result])
    if cls is dict:
        return objects.new_dict(ev, {key: adopt(ev, item) for key, item in result.items()})
    if cls is set:
        return objects.new_set(ev, result)
    return tuple(adopt(ev, item) for item in result) if cls is tuple else result
