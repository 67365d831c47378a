"""Dicts and sets, built from getting, setting and deleting one entry."""

from __future__ import annotations

import collections
import types
from collections.abc import ItemsView, KeysView, ValuesView
from typing import Any

from ..frontend.model.registry import methods, replaces
from .primitives import copy_entries, end_key, keys_of

_Ordered = collections.OrderedDict
_DICTS = (dict, _Ordered, types.MappingProxyType)
_SETS = (set, frozenset)
_MISSING: Any = object()


class _Walk:
    def __init__(self, table: Any, part: str, is_reversed: bool = False) -> None:
        keys = keys_of(table)
        self.table, self.part, self.size = table, part, len(keys)
        self.keys = iter(keys[::-1] if is_reversed else keys)

    def __iter__(self) -> _Walk:
        return self

    def __next__(self) -> Any:
        if dict.__len__(self.table) != self.size:
            raise RuntimeError("dictionary changed size during iteration")
        key = next(self.keys)
        if self.part == "keys":
            return key
        value = dict.__getitem__(self.table, key)
        return value if self.part == "values" else (key, value)


class _View:
    part = ""

    def __init__(self, table: Any) -> None:
        self.table = table

    def __len__(self) -> int:
        return dict.__len__(self.table)

    def __iter__(self) -> _Walk:
        return _Walk(self.table, self.part)

    def __reversed__(self) -> _Walk:
        return _Walk(self.table, self.part, True)

    def __repr__(self) -> str:
        return f"dict_{self.part}({list(self)})"


class _SetView(_View):
    def __eq__(self, other: Any) -> bool:
        return isinstance(other, (_SetView, set, frozenset)) and len(self) == len(other) and is_subset(self, other)

    def __le__(self, other: Any) -> bool:
        return is_subset(self, other)

    def __ge__(self, other: Any) -> bool:
        return is_subset(other, self)

    def __and__(self, other: Any) -> Any:
        return set(self).intersection(other)

    def __or__(self, other: Any) -> Any:
        return set(self).union(other)

    def __sub__(self, other: Any) -> Any:
        return set(self).difference(other)

    def __rsub__(self, other: Any) -> Any:
        return set(other).difference(self)

    def isdisjoint(self, other: Any) -> bool:
        return set(self).isdisjoint(other)

    __rand__, __ror__ = __and__, __or__


@KeysView.register
class _Keys(_SetView):
    part = "keys"

    def __contains__(self, key: Any) -> bool:
        return dict.__contains__(self.table, key)


@ValuesView.register
class _Values(_View):
    part = "values"


@ItemsView.register
class _Items(_SetView):
    part = "items"


for _view in (_Keys, _Values, _Items):
    replaces(*methods(_view.part, *_DICTS))(_view)


@replaces(*methods("__iter__", *_DICTS))
def iterate(table: Any) -> Any:
    return _Walk(table, "keys")


@replaces(*methods("__reversed__", *_DICTS))
def iterate_backwards(table: Any) -> Any:
    return _Walk(table, "keys", True)


def _pairs(source: Any) -> Any:
    if isinstance(source, dict) and type(source).__iter__ is dict.__iter__:
        return _Walk(source, "items")
    if hasattr(source, "keys"):
        return [(key, source[key]) for key in source.keys()]
    return source


@replaces(dict.update, dict.__init__)
def update(table: Any, source: Any = (), /, **named: Any) -> None:
    if not copy_entries(table, source):
        for key, value in _pairs(source):
            dict.__setitem__(table, key, value)
    if not copy_entries(table, named):
        for key, value in named.items():
            dict.__setitem__(table, key, value)


@replaces(_Ordered.update, _Ordered.__init__)
def update_ordered(table: Any, source: Any = (), /, **named: Any) -> None:
    # Unlike a dict, it goes through a subclass's `__setitem__`.
    for key, value in _pairs(source):
        table[key] = value
    for key, value in named.items():
        table[key] = value


@replaces(collections.defaultdict.__init__)
def init_with_default(table: Any, factory: Any = None, source: Any = (), /, **named: Any) -> None:
    table.default_factory = factory
    update(table, source, **named)


@replaces(collections.defaultdict.__missing__)
def fill_missing(table: Any, key: Any) -> Any:
    if table.default_factory is None:
        raise KeyError(key)
    value = table[key] = table.default_factory()
    return value


@replaces(dict.fromkeys)
def from_keys(iterable: Any, value: Any = None) -> dict[Any, Any]:
    return {key: value for key in iterable}  # noqa: C420


@replaces(*methods("pop", *_DICTS))
def pop(table: Any, key: Any, default: Any = _MISSING) -> Any:
    if default is not _MISSING and not dict.__contains__(table, key):
        return default
    value = dict.get(table, key) if isinstance(table, collections.defaultdict) else dict.__getitem__(table, key)
    dict.__delitem__(table, key)
    return value


@replaces(*methods("popitem", *_DICTS))
def pop_item(table: Any, last: bool = True) -> tuple[Any, Any]:
    if not dict.__len__(table):
        raise KeyError("dictionary is empty")
    key = end_key(table, last)
    return key, pop(table, key)


@replaces(*methods("setdefault", *_DICTS))
def set_default(table: Any, key: Any, default: Any = None) -> Any:
    if not dict.__contains__(table, key):
        dict.__setitem__(table, key, default)
    return dict.__getitem__(table, key)


@replaces(_Ordered.move_to_end)
def move_to_end(table: Any, key: Any, last: bool = True) -> None:
    dict.__setitem__(table, key, pop(table, key))
    if not last:
        for other in keys_of(table)[:-1]:
            dict.__setitem__(table, other, pop(table, other))


@replaces(*methods("copy", *_DICTS, collections.defaultdict))
def copy(table: Any) -> Any:
    if isinstance(table, collections.defaultdict):
        return type(table)(table.default_factory, table)
    return type(table)(table) if isinstance(table, _Ordered) else dict(table)


@replaces(*methods("__or__", *_DICTS, collections.defaultdict))
def merged(table: Any, other: Any) -> Any:
    return merge_in_place(copy(table), other) if isinstance(other, dict) else NotImplemented


@replaces(*methods("__ior__", dict, _Ordered))
def merge_in_place(table: Any, other: Any) -> Any:
    update(table, other)
    return table


@replaces(*methods("__eq__", dict, _Ordered))
def equal(table: Any, other: Any) -> Any:
    if not isinstance(other, dict):
        return NotImplemented
    if len(table) != len(other):
        return False
    if isinstance(table, _Ordered) and isinstance(other, _Ordered) and keys_of(table) != keys_of(other):
        return False
    for key, value in _Walk(table, "items"):
        if not dict.__contains__(other, key) or (value,) != (dict.__getitem__(other, key),):
            return False
    return True


@replaces(*methods("__ne__", dict, _Ordered, *_SETS))
def unequal(table: Any, other: Any) -> Any:
    result = table.__eq__(other)
    return result if result is NotImplemented else not result


def unordered(iterable: Any) -> Any:
    """For a loop whose outcome does not depend on the order, which a run-time set does not have."""
    return keys_of(iterable) if isinstance(iterable, _SETS) else iterable


@replaces(set.update, set.__init__)
def add_all(members: Any, *sources: Any) -> None:
    for source in sources:
        if not copy_entries(members, source):
            for member in unordered(source):
                set.add(members, member)


@replaces(set.discard)
def discard(members: Any, member: Any) -> None:
    if member in members:
        set.remove(members, member)


def _like(model: Any, members: Any) -> Any:
    return frozenset(members) if isinstance(model, frozenset) else members


@replaces(*methods("union", *_SETS), *methods("copy", *_SETS))
def union(members: Any, *others: Any) -> Any:
    result: set[Any] = set()
    add_all(result, members, *others)
    return _like(members, result)


@replaces(*methods("intersection", *_SETS))
def intersection(members: Any, *others: Any) -> Any:
    sets = [set(other) for other in others]
    return _like(members, {member for member in keys_of(members) if all([member in other for other in sets])})  # noqa: C419


@replaces(*methods("difference", *_SETS))
def difference(members: Any, *others: Any) -> Any:
    excluded = union(set(), *others)
    return _like(members, {member for member in keys_of(members) if member not in excluded})


@replaces(*methods("symmetric_difference", *_SETS))
def symmetric_difference(members: Any, other: Any) -> Any:
    other = set(other)
    return union(difference(members, other), difference(other, members))


@replaces(*methods("issubset", *_SETS))
def is_subset(members: Any, other: Any) -> bool:
    other = other if isinstance(other, (_View, *_SETS)) else set(other)
    for member in unordered(members):
        if member not in other:
            return False
    return True


@replaces(*methods("issuperset", *_SETS))
def is_superset(members: Any, other: Any) -> bool:
    return is_subset(other, members)


@replaces(*methods("isdisjoint", *_SETS))
def is_disjoint(members: Any, other: Any) -> bool:
    return not intersection(members, other)


def _between_sets(name: str, action: Any) -> None:
    @replaces(*methods(f"__{name}__", *_SETS))
    def operator(members: Any, other: Any) -> Any:
        return action(members, other) if isinstance(other, _SETS) else NotImplemented

    @replaces(*methods(f"__r{name}__", *_SETS))
    def reflected(members: Any, other: Any) -> Any:
        return action(other, members) if isinstance(other, _SETS) else NotImplemented

    @replaces(*methods(f"__i{name}__", set))
    def in_place(members: Any, other: Any) -> Any:
        _become(members, action(members, other))
        return members


def _become(members: Any, result: Any) -> None:
    set.clear(members)
    add_all(members, result)


def _updating(method: Any, action: Any) -> None:
    @replaces(method)
    def update_with(members: Any, *others: Any) -> None:
        _become(members, action(members, *others))


_between_sets("or", union)
_between_sets("and", intersection)
_between_sets("sub", difference)
_between_sets("xor", symmetric_difference)
_between_sets("le", is_subset)
_between_sets("ge", is_superset)
_between_sets("eq", lambda a, b: len(a) == len(b) and is_subset(a, b))
_between_sets("lt", lambda a, b: len(a) < len(b) and is_subset(a, b))
_between_sets("gt", lambda a, b: len(a) > len(b) and is_subset(b, a))
_updating(set.intersection_update, intersection)
_updating(set.difference_update, difference)
_updating(set.symmetric_difference_update, symmetric_difference)
