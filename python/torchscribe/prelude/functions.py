"""Builtins that fold an iterable, and the parts of `functools`, `operator`, `math` and `copy` that are written in C."""

from __future__ import annotations

import copy
import functools
import math
import operator
import types
import weakref
from typing import Any

import torch

from ..frontend.model.registry import methods, replaces, stands_in_for
from .mappings import unordered
from .primitives import end_key, extreme_of_numbers, is_known, is_set_of_texts, natively, unsupported

_MISSING: Any = object()


def _plain_total(iterable: Any, /, start: Any = 0) -> Any:
    for item in unordered(iterable):
        start = start + item
    return start


def _corrected(total: Any, error: float) -> Any:
    return total + error if type(total) is float and error and math.isfinite(error) else total


def _compensated_total(iterable: Any, /, start: Any = 0) -> Any:
    """Also adds up what rounding takes from each sum of two floats, as Python does from 3.12 on."""
    error = 0.0
    for item in unordered(iterable):
        if type(start) is float and type(item) is float:
            before, start = start, start + item
            taken = start - before
            error += (before - (start - taken)) + (item - taken)
        elif isinstance(item, int):
            start = start + item
        else:
            start, error = _corrected(start, error) + item, 0.0
    return _corrected(start, error)


replaces(sum)(_compensated_total if sum([1e100, 1.0, -1e100]) else _plain_total)


@replaces(math.prod)
def product(iterable: Any, /, *, start: Any = 1) -> Any:
    for item in unordered(iterable):
        start = start * item
    return start


@replaces(any)
def any_of(iterable: Any) -> bool:
    for item in unordered(iterable):
        if item:
            return True
    return False


@replaces(all)
def all_of(iterable: Any) -> bool:
    for item in unordered(iterable):
        if not item:
            return False
    return True


def _extreme(name: str, beats: Any, values: Any, key: Any, default: Any) -> Any:
    iterable = values if len(values) > 1 else values[0]
    source = iter(unordered(iterable) if key is None or is_set_of_texts(iterable) else iterable)
    try:
        best = next(source)
    except StopIteration:
        if default is _MISSING:
            raise ValueError(f"{name}() iterable argument is empty") from None
        return default
    if key is None:
        for item in source:
            number = extreme_of_numbers(name, best, item)
            best = number if number is not NotImplemented else item if beats(item, best) else best
        return best
    best_key = key(best)
    for item in source:
        item_key = key(item)
        if beats(item_key, best_key):
            best, best_key = item, item_key
    return best


@replaces(min)
def smallest(*values: Any, key: Any = None, default: Any = _MISSING) -> Any:
    return _extreme("min", operator.lt, values, key, default)


@replaces(max)
def largest(*values: Any, key: Any = None, default: Any = _MISSING) -> Any:
    return _extreme("max", operator.gt, values, key, default)


@replaces(sorted)
def in_order(iterable: Any, /, *, key: Any = None, reverse: bool = False) -> list[Any]:
    items = list(unordered(iterable) if key is None else iterable)
    items.sort(key=key, reverse=reverse)
    return items


@replaces(divmod)
def quotient_and_remainder(a: Any, b: Any) -> Any:
    if isinstance(a, (int, float)) and isinstance(b, (int, float)):
        return a // b, a % b
    if not hasattr(type(a), "__divmod__"):
        raise TypeError("unsupported operand type(s) for divmod()")
    return a.__divmod__(b)


@replaces(pow)
def power(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return base**exp
    return natively(pow, base, exp, mod) if is_known((base, exp, mod)) else unsupported("`pow` with a run-time modulus")


@replaces(hash)
def hash_of(value: Any) -> Any:
    return natively(hash, value) if is_known(value) else unsupported("the `hash` of this value is not available")


@replaces(math.isclose)
def is_close(a: float, b: float, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    a, b = float(a), float(b)
    if a == b or math.isinf(a) or math.isinf(b):
        return a == b
    return abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol)


@replaces(functools.reduce)
def reduce(function: Any, iterable: Any, initial: Any = _MISSING) -> Any:
    source, result = iter(iterable), initial
    if initial is _MISSING:
        try:
            result = next(source)
        except StopIteration:
            raise TypeError("reduce() of empty iterable with no initial value") from None
    for item in source:
        result = function(result, item)
    return result


@stands_in_for(functools.partial)
class Partial:
    def __init__(self, func: Any, /, *args: Any, **keywords: Any) -> None:
        self.func, self.args, self.keywords = func, args, keywords

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self.func(*self.args, *args, **{**self.keywords, **keywords})


@replaces(functools.update_wrapper)
def update_wrapper(wrapper: Any, wrapped: Any, assigned: Any = (), updated: Any = ()) -> Any:
    for name in ("__name__", "__qualname__"):
        if hasattr(wrapped, name):
            setattr(wrapper, name, getattr(wrapped, name))
    wrapper.__wrapped__ = wrapped
    return wrapper


@replaces(functools.cached_property.__get__)
def cached_property(descriptor: Any, instance: Any, owner: Any = None) -> Any:
    if instance is None:
        return descriptor
    value = instance.__dict__[descriptor.attrname] = descriptor.func(instance)
    return value


def through_cache(
    function: Any, table: Any, key: Any, size: int | None, typed: bool, /, *arguments: Any, **keywords: Any
) -> Any:
    """A call of an `lru_cache`, whose `table` has the least recently used key first."""
    values, names = key
    tells_types = typed or (len(values) == 1 and not names)  # a lone int is its own key, which no float's equals
    key = (*values, *names, *[type(value).__name__ for value in values if tells_types])
    result = table.pop(key) if key in table else function(*arguments, **keywords)
    table[key] = result
    if size is not None and len(table) > size:
        del table[end_key(table, False)]
    return result


@replaces(operator.itemgetter)
def item_getter(*keys: Any) -> Any:
    return lambda subject: subject[keys[0]] if len(keys) == 1 else tuple([subject[key] for key in keys])


@replaces(operator.attrgetter)
def attribute_getter(*paths: str) -> Any:
    def get(subject: Any) -> Any:
        found = [functools.reduce(getattr, path.split("."), subject) for path in paths]
        return found[0] if len(paths) == 1 else tuple(found)

    return get


@replaces(operator.methodcaller)
def method_caller(name: str, /, *arguments: Any, **keywords: Any) -> Any:
    return lambda subject: getattr(subject, name)(*arguments, **keywords)


@replaces("_operator.call")
def call(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return function(*arguments, **keywords)


@replaces(types.SimpleNamespace.__init__)
def init_namespace(namespace: Any, /, **fields: Any) -> None:
    for name, value in fields.items():
        setattr(namespace, name, value)


_UNCOPIED = (type(None), bool, int, float, complex, str, bytes, range, slice, type, types.FunctionType)
_UNCOPIED_TORCH = (torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size)


def _copied(value: Any, inner: Any) -> Any:
    """A copy of `value` whose parts have been through `inner`."""
    if (
        isinstance(value, _UNCOPIED + _UNCOPIED_TORCH)
        or is_known(value)
        and not isinstance(value, (tuple, list, dict, set))
    ):
        return value
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [inner(item) for item in value])
    if isinstance(value, torch.Tensor) or type(value).__reduce_ex__ is not object.__reduce_ex__:
        unsupported("copying this object is not supported")
    cls: Any = type(value)
    twin = cls.__new__(cls)
    if isinstance(value, list):
        list.extend(twin, [inner(item) for item in value])
    elif isinstance(value, set):
        set.update(twin, value)
    elif isinstance(value, dict):
        dict.update(twin, [(key, inner(item)) for key, item in dict.items(value)])
    if type(value) not in (list, set, dict):
        twin.__dict__.update({name: inner(item) for name, item in vars(value).items()})
    return twin


@replaces(copy.copy)
def shallow_copy(x: Any) -> Any:
    return x.__copy__() if hasattr(type(x), "__copy__") else _copied(x, lambda part: part)


@replaces(copy.deepcopy)
def deep_copy(x: Any, memo: Any = None) -> Any:
    made: list[Any] = []

    def inner(value: Any) -> Any:
        if isinstance(value, _UNCOPIED + _UNCOPIED_TORCH):
            return value
        if isinstance(value, tuple):
            return _copied(value, inner)
        for original, twin in made:
            if original is value:
                return twin
        if isinstance(value, torch.Tensor):
            if not value.is_leaf:
                raise RuntimeError("only a leaf tensor can be deep-copied")
            twin = value.detach().clone().requires_grad_(value.requires_grad)
        else:
            twin = value.__deepcopy__({}) if hasattr(type(value), "__deepcopy__") else _copied(value, inner)
        made.append((value, twin))
        return twin

    return inner(x)


@replaces(weakref.ref)
class Reference:
    """What it refers to lives as long as the call, so it may as well be a strong one."""

    def __init__(self, target: Any, callback: None = None) -> None:
        if callback is not None:
            unsupported("a weak reference with a callback is not supported")
        self.target = target

    def __call__(self) -> Any:
        return self.target


@stands_in_for(property)
class Property:
    def __init__(self, fget: Any = None, fset: None = None, fdel: None = None, doc: Any = None) -> None:
        if fset is not None or fdel is not None:
            unsupported("a property that compiled code makes cannot have a setter")
        self.fget = fget


@replaces(*methods("add_note", BaseException))
def add_note(error: Any, note: str) -> None:
    if not isinstance(note, str):
        raise TypeError("a note must be a str")
    error.__notes__ = [*getattr(error, "__notes__", ()), note]
