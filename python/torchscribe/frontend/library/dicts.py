"""Dicts and sets: the few operations that `prelude/` builds the rest from."""

from __future__ import annotations

import collections
import types
from typing import Any

from ...prelude import primitives
from ..machine import objects, residual
from ..machine.evaluator import Evaluator
from ..model import types as t
from ..model.registry import intrinsic, methods
from ..model.values import ABSENT, ATOMS, Dynamic, Entries, Value, certainly, class_of, is_a, is_tensor
from ..semantics import attributes, calls, conversions, iteration, natives, operators

_DICTS = (dict, collections.OrderedDict, types.MappingProxyType)
_SETS = (set, frozenset)
_LONGEST_CHAIN = 8  # of comparisons with a run-time key


def _key(ev: Evaluator, key: Value) -> tuple[Value, bool]:
    """The key, and whether it is static, so that a real dict can look it up."""
    key = ev.narrow(key)
    if operators.is_runtime(key) and residual.is_builtin_data(ev, key):
        return key, False
    key = ev.need(key)
    if type(key) is Dynamic and (key.kind != "object" or class_of(key).__hash__ is object.__hash__):
        return key, False
    if type(key) is tuple:
        parts = [_key(ev, part) for part in key]
        return tuple(part for part, _ in parts), all(is_static for _, is_static in parts)
    ev.state.ties.note_identity(key)
    method = attributes.class_attribute(ev, class_of(key), "__hash__")
    if method is None:
        ev.throw(TypeError, f"unhashable type: '{class_of(key).__name__}'")
    if ((ev.heap.is_virtual(key) or type(key) is Dynamic) and method is not object.__hash__) or (
        isinstance(key, tuple) and not natives.is_inert(ev, key)
    ):
        raise ev.error(f"a {class_of(key).__name__} made by compiled code cannot be a key")
    return key, True


def _form(value: Value) -> Any:
    """Constants of one form have one type. None for anything else."""
    if type(value) is tuple:
        return None if None in (parts := tuple(map(_form, value))) else parts
    return type(value) if type(value) in ATOMS and not (type(value) is int and value.bit_length() > 63) else None


def _constant_table(ev: Evaluator, entries: dict[Any, Value]) -> Dynamic | None:
    """A dict only to look things up in, which is built once and not on each call. None unless all in it is constant."""
    if (known := (id(entries), len(entries))) not in ev.state.tables:  # a cache of the library may have grown
        columns = tuple(entries), tuple(entries.values())
        ev.state.tables[known] = entries, columns, [dict(zip(map(_form, one), one)) for one in columns]
    _, parts, samples = ev.state.tables[known]
    if any(None in forms for forms in samples):
        return None
    key, item = (t.join(*(residual.to_runtime(ev, one)[1] for one in forms.values())) for forms in samples)
    ev.append("ts::table", parts, [table := ev.variable(t.container(dict, item, key))])
    return certainly(Dynamic, residual.from_runtime(table))


@intrinsic(*methods("__len__", *_DICTS, *_SETS))
def _length(ev: Evaluator, table: Value) -> Value:
    table = ev.need(table)
    return ev.query("py::len", table, gives=t.INT) if type(table) is Dynamic else len(objects.entries(ev, table))


@intrinsic(*methods("__contains__", *_DICTS, *_SETS))
def _contains(ev: Evaluator, table: Value, key: Value) -> Value:
    table, (key, is_static) = ev.need(table), _key(ev, key)
    if type(table) is Dynamic:
        return ev.emit("py::contains", table, key, gives=t.BOOL)
    if not is_static:
        keys = tuple(entries := objects.entries(ev, table))
        if len(keys) > _LONGEST_CHAIN and (constant := _constant_table(ev, entries)):
            return ev.emit("py::contains", constant, key, gives=t.BOOL)
        if not residual.is_builtin_data(ev, keys):
            return conversions.select(ev, key, dict.fromkeys(keys, True), lambda: False)
        members = _constant_table(ev, dict.fromkeys(keys)) or objects.new_set(ev, keys)
        return bool(keys) and ev.emit("py::contains", members, key, gives=t.BOOL)
    return ev.is_present(objects.entry(ev, table, key))


@intrinsic(*methods("get", *_DICTS))
def _get(ev: Evaluator, table: Value, key: Value, default: Value = None) -> Value:
    return _lookup(ev, table, key, lambda: default)


def _lookup(ev: Evaluator, table: Value, key: Value, otherwise: Any) -> Value:
    table, (key, is_static) = ev.need(table), _key(ev, key)
    if type(table) is Dynamic:
        item = t.contents_of(table.shape).read(t.ITEM)
        return ev.branch(_contains(ev, table, key), lambda: ev.query("py::getitem", table, key, gives=item), otherwise)
    if is_static:
        return ev.or_else(objects.entry(ev, table, key), otherwise)
    entries = objects.entries(ev, table)
    if len(entries) > _LONGEST_CHAIN and (constant := _constant_table(ev, entries)):
        return ev.atomic(_lookup, constant, key, otherwise)
    ev.state.keep_if_large(ev, table)
    if is_tensor(key) or (len(entries) > _LONGEST_CHAIN and residual.is_plain(ev, tuple(entries.items()))):
        return ev.atomic(_lookup, residual.runtime_value(ev, objects.new_dict(ev, entries)), key, otherwise)
    return conversions.select(ev, key, entries, otherwise)


@intrinsic(*methods("__getitem__", *_DICTS))
def _get_item(ev: Evaluator, table: Value, key: Value) -> Value:
    table = ev.need(table)
    hook = attributes.special_method(ev, table, "__missing__")
    return _lookup(ev, table, key, lambda: ev.throw(KeyError, key) if hook is ABSENT else calls.call(ev, hook, (key,)))


@intrinsic(*methods("__setitem__", *_DICTS), set.add)
def _set_item(ev: Evaluator, table: Value, key: Value, value: Value = None) -> None:
    table, (key, is_static) = ev.need(table), _key(ev, key)
    if type(table) is not Dynamic and is_static:
        objects.set_entry(ev, table, key, value)
        return
    table = residual.materialise(ev, table)
    if table.kind == "set":
        ev.emit("set::add", table, residual.put(ev, table, t.ITEM, key))
    else:
        ev.emit("py::setitem", table, residual.put(ev, table, t.KEY, key), residual.put(ev, table, t.ITEM, value))


@intrinsic(*methods("__delitem__", *_DICTS), set.remove)
def _delete(ev: Evaluator, table: Value, key: Value) -> None:
    table, (key, is_static) = ev.need(table), _key(ev, key)
    if type(table) is not Dynamic and is_static:
        if key not in objects.entries(ev, table):
            ev.throw(KeyError, key)
        objects.set_entry(ev, table, key, ABSENT)
        return
    table = residual.materialise(ev, table)
    t.contents_of(table.shape).root.is_written = True
    ev.emit("set::remove" if table.kind == "set" else "py::delitem", table, key)


@intrinsic(*methods("clear", *_DICTS, set))
def _clear(ev: Evaluator, table: Value) -> None:
    table = ev.need(table)
    if type(table) is Dynamic:
        t.contents_of(table.shape).root.is_written = True
        ev.query(f"{table.kind}::clear", table)
    else:
        objects.store(ev, table, Entries({}))


@intrinsic(primitives.keys_of)
def _keys(ev: Evaluator, table: Value) -> Value:
    """The keys as they are now. A run-time set gives them in no particular order."""
    table = ev.need(table)
    if type(table) is Dynamic:
        key = t.contents_of(table.shape).read(t.KEY if table.kind == "dict" else t.ITEM)
        return ev.query("py::tuple", table, gives=t.container(tuple, key))
    keys = tuple(objects.entries(ev, table))
    return tuple(set(keys)) if isinstance(table, set) and ev.heap.is_virtual(table) else keys


@intrinsic(primitives.is_set_of_texts)
def _is_set_of_texts(ev: Evaluator, members: Value) -> bool:
    if type(members := ev.need(members)) is not Dynamic or members.kind != "set":
        return False
    return {shape.variety.kind for shape in t.reachable_shapes((members.shape,))} - {"set", "tuple"} == {"str"}


@intrinsic(primitives.end_key)
def _end_key(ev: Evaluator, table: Value, is_last: Value) -> Value:
    table, is_last = ev.need(table), ev.need_bool(is_last)
    if type(table) is Dynamic:
        return ev.query("dict::end_key", table, is_last, gives=t.contents_of(table.shape).read(t.KEY))
    return tuple(objects.entries(ev, table))[-1 if is_last else 0]


@intrinsic(*methods("__iter__", *_SETS))
def _iterate_set(ev: Evaluator, members: Value) -> Value:
    if type(ev.need(members)) is Dynamic:
        raise ev.error(
            "the order of a set that depends on the inputs is CPython's own", "iterate over `sorted(...)` of it"
        )
    return iteration.cursor(ev, _keys(ev, members))


@intrinsic(primitives.copy_entries)
def _copy_entries(ev: Evaluator, target: Value, source: Value) -> bool:
    """Copies a virtual dict or set into another in one step, if both are that. Says whether it has."""
    target, source = ev.need(target), ev.need(source)
    if Dynamic in (type(target), type(source)) or type(source) not in (*_DICTS, *_SETS):
        return False
    if is_a(target, set) != isinstance(source, _SETS):
        return False
    objects.store(ev, target, Entries({**objects.entries(ev, target), **objects.entries(ev, source)}))
    return True
