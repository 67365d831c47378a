"""Lists, dicts, tuples, and tests of types."""

from __future__ import annotations

import builtins
import operator
from typing import Any

import torch
from torch import Tensor

from ...prelude.primitives import unsupported
from ..definitions import Type
from ..intrinsics import deferred, has_class, innermost_kind
from .table import builtin, family

List = list[Any]
Dict = dict[Any, Any]
_NO_BOUND = (1 << 63) - 1  # what old archives have for a bound that was left out
_MOST_STATIC_REPEATS = 64


def is_instance(value: Any, type_: Type) -> bool:
    """The items of a list or a dict all have one type, so the first speaks for the rest."""
    name, parts = type_.name, type_.parts
    if name == "Union":
        for part in parts:
            if is_instance(value, part):
                return True
        return False
    if not has_class(value, type_):
        return False
    if name == "List" and value:
        return is_instance(value[0], parts[0])
    if name == "Dict" and value:
        key = next(iter(value))
        return is_instance(key, parts[0]) and is_instance(value[key], parts[1])
    if name == "Tuple":
        if len(value) != len(parts):
            return False
        for index, part in enumerate(parts):
            if not is_instance(value[index], part):
                return False
    return True


def annotated(value: Any, name: str) -> Any:
    """An annotation is also how TorchScript writes that a tensor is used as a number."""
    if name not in ("int", "float", "complex", "number") or not isinstance(value, Tensor):
        return value
    return value.item() if name == "number" else {"int": int, "float": float, "complex": complex}[name](value)


@family("is_", of=operator, spelt="__is__")
@family("is_not", of=operator, spelt="__isnot__")
def identity_test(function: Any, a: Any, b: Any) -> bool:
    return function(a, b)


@builtin("_unwrap_optional", "prim::unchecked_unwrap_optional")
def unwrap(value: Any) -> Any:
    if value is None:
        raise RuntimeError("this optional value is None")
    return value


@builtin("wait", "Size")
def unchanged(value: Any) -> Any:
    return value


@builtin("len")
def length(container: List | Dict | Tensor) -> int:
    return len(container)


@builtin("__getitem__", "prim::TupleIndex")
def item(container: List | Dict | tuple[Any, ...], key: Any) -> Any:
    return container[key]


@builtin("select")
def item_of_list(items: List, index: int) -> Any:
    return items[index]


@builtin("__getitem__")
def submodule(container: torch.nn.Module, key: int | str) -> Any:
    return container._modules[key] if isinstance(key, str) else list(container._modules.values())[key]


@builtin("prim::TupleSlice")
def tuple_slice(items: tuple[Any, ...], start: int, stop: int) -> Any:
    return items[start:stop]


@builtin("_set_item")
def set_item(container: List | Dict, key: Any, value: Any) -> Any:
    container[key] = value
    return container


@builtin("Delete")
def delete(container: List | Dict, key: Any) -> None:
    del container[key]


@family("clear copy pop insert reverse remove index count", of=list)
def list_method(method: Any, items: List, *arguments: Any) -> Any:
    return method(items, *arguments)


@family("clear copy pop get setdefault update", of=dict)
def dict_method(method: Any, table: Dict, *arguments: Any) -> Any:
    return method(table, *arguments)


# Lists. Those that only read one go through a tuple, whose items the passes can follow.


def bounds(start: int | None, stop: int | None, step: int) -> slice:
    if start is not None and step > 0 and start == _NO_BOUND:
        start = None
    if stop is not None and step < 0 and stop == _NO_BOUND:
        stop = None
    return slice(start, stop, None if step == 1 else step)


@builtin("slice")
def list_slice(items: List, start: int | None = None, stop: int | None = None, step: int = 1) -> List:
    return list(tuple(items)[bounds(start, stop, step)])


@builtin("add")
def concatenate(a: List, b: List) -> List:
    return list(tuple(a) + tuple(b))


@builtin("mul")
def repeat(items: List, count: int) -> List:
    return items * (deferred(count) if count > _MOST_STATIC_REPEATS else count)


@builtin("mul")
def repeat_from_left(count: int, items: List) -> List:
    return repeat(items, count)


@builtin("mul_")
def repeat_in_place(items: List, count: int) -> List:
    items[:] = repeat(items, count)
    return items


@builtin("prim::rangelist")
def range_list(count: int) -> List:
    return list(range(deferred(count)))


@builtin("append")
def append(items: List, value: Any) -> List:
    items.append(value)
    return items


@builtin("extend", "add_")
def extend(items: List, others: List) -> List:
    items.extend(others)
    return items


@builtin("__contains__")
def contains(container: List | Dict, value: Any) -> bool:
    return value in (tuple(container) if isinstance(container, list) else container)


@family("eq ne", of=operator)
def compare(function: Any, a: List, b: List) -> bool:
    return function(tuple(a), tuple(b))


@builtin("sort")
def sort(items: List, reverse: bool = False) -> None:
    for first in items[:1]:
        if not isinstance(first, (int, float, str, tuple, Tensor)):
            unsupported("sorting objects by their `__lt__` is not supported")
    items.sort(reverse=reverse)


@builtin("sorted")
def in_order(items: List) -> List:
    sort(ordered := list(items))
    return ordered


@builtin("sum")
def total(items: List) -> Any:
    return sum(items, {"float": 0.0, "complex": 0j}.get(innermost_kind(items), 0))


@family("any all list", of=builtins)
def of_items(function: Any, items: List) -> Any:
    return function(items)


@family("min max", of=builtins, spelt="prim::{}")
def extreme(function: Any, items: List, others: List | None = None) -> Any:
    return function(items) if others is None else function(items, others)


@builtin("_infer_size", "broadcast_shapes")
def broadcast(a: List, b: List) -> List:
    sizes = []
    for index in range(-max(len(a), len(b)), 0):
        first, second = a[index] if -index <= len(a) else 1, b[index] if -index <= len(b) else 1
        if first != second and first != 1 and second != 1:
            raise RuntimeError(f"the sizes {first} and {second} do not broadcast")
        sizes.append(second if first == 1 else first)
    return sizes


# Dicts


@builtin("dict")
def as_dict(pairs: List | Dict | None = None) -> Dict:
    return {} if pairs is None else dict(pairs)


@family("keys values items", of=dict)
def listed(view: Any, table: Dict) -> List:
    return list(view(table))


@builtin("popitem")
def pop_first(table: Dict) -> Any:
    if not table:
        raise KeyError("popitem(): the dict is empty")
    key = next(iter(table))
    return key, table.pop(key)
