"""Lists, tuples, ranges and slices."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch

from ...prelude import containers, primitives
from ..machine import devices, hints, objects, residual
from ..machine.evaluator import Evaluator
from ..model import types as t
from ..model.registry import intrinsic, methods
from ..model.values import ABSENT, ATOMS, Choice, Dynamic, Items, Range, Value, certainly, class_of, is_a
from ..semantics import calls, conversions, iteration, natives, operators, sequences

_SEQUENCES = (list, tuple, torch.Size)
_LONGEST_APPENDED = 10_000  # at compile time, where each append copies the list


def _base(sequence: Value) -> Any:
    return next(cls for cls in (torch.Size, tuple, list, str) if is_a(sequence, cls))


def _rebuilt(ev: Evaluator, cls: type, items: Any) -> Value:
    if cls is list:
        return objects.new_list(ev, items)
    return conversions.make_size(ev, tuple(items)) if cls is torch.Size else tuple(items)


def _index(ev: Evaluator, key: Value) -> Value:
    """An int or a slice of ints, each static or not."""
    key = operators.need_or_number(ev, key)
    if type(key) is slice:
        parts = [ev.narrow(part) for part in (key.start, key.stop, key.step)]
        parts = [part if operators.is_runtime(part) else ev.need(part) for part in parts]
        return slice(
            *(part if part is None or type(part) is Choice else conversions.as_index(ev, part) for part in parts)
        )
    return key if class_of(key) is slice else conversions.as_index(ev, key)


def _is_static(key: Value) -> bool:
    parts = (key.start, key.stop, key.step) if type(key) is slice else (key,)
    return not any(type(part) in (Dynamic, Choice) for part in parts)


intrinsic(tuple)(lambda ev, iterable=(): conversions.to_tuple(ev, iterable))
intrinsic(slice)(lambda ev, *bounds: natives.run(ev, slice, *bounds))
intrinsic(*methods("__iter__", list, tuple, str, range))(lambda ev, source: iteration.cursor(ev, ev.need(source)))
intrinsic(torch.Size)(
    lambda ev, sizes=(): ev.split(conversions.to_tuple(ev, sizes), lambda s: conversions.make_size(ev, s))
)


@intrinsic(range)
def _range(ev: Evaluator, *bounds: Value) -> Value:
    numbers = [conversions.as_index(ev, bound) for bound in bounds]
    if _is_static(natives.run(ev, slice, *numbers)):
        return natives.run(ev, range, *numbers)
    span = Range(0, numbers[0], 1) if len(numbers) == 1 else Range(*(*numbers, 1)[:3])
    if type(span.step) is not int or not span.step:
        sequences.range_length(ev, span)  # raises for a step of zero
    return span


@intrinsic(list)
def _list(ev: Evaluator, iterable: Value = ()) -> Value:
    def of(items: Dynamic | tuple[Value, ...]) -> Value:
        if not isinstance(items, Dynamic):
            return objects.new_list(ev, items)
        return ev.query("py::list", items, gives=t.container(list, t.item_type(items.shape)))

    return ev.split(conversions.to_tuple(ev, iterable), of)


@intrinsic(*methods("__len__", *_SEQUENCES, str, range))
def _length(ev: Evaluator, sequence: Value) -> Value:
    sequence = ev.need(sequence)
    if type(sequence) is Range:
        return sequences.range_length(ev, sequence)
    if type(sequence) is not Dynamic:
        return len(sequences.known_items(ev, sequence) or ())
    known = sequences.known_length(ev, sequence)
    return ev.query("py::len", sequence, gives=t.INT) if known is None else known


def _type_in_table(ev: Evaluator, table: tuple[Value, ...]) -> t.Type:
    """Of the items of a tuple of constants, which is gone through only once. It is empty for any other tuple."""
    if id(table) not in ev.state.tables and all(type(item) in ATOMS for item in table):
        ev.state.tables[id(table)] = table, t.item_type(residual.to_runtime(ev, table)[1][0])
    return ev.state.tables.get(id(table), (table, t.NEVER))[1]


@intrinsic(*methods("__getitem__", *_SEQUENCES, str))
def _get_item(ev: Evaluator, sequence: Value, key: Value) -> Value:
    sequence, key = ev.need(sequence), _index(ev, key)
    cls, is_slice = _base(sequence), class_of(key) is slice
    if type(sequence) is Dynamic and not is_slice and (tensor := _just_measured(ev, sequence)):
        return ev.emit("tensor::size", tensor, key, gives=t.INT)
    known = sequences.known_items(ev, sequence) if type(sequence) is not Dynamic or _is_static(key) else None
    if known is not None and _is_static(key):
        found = natives.run(ev, operator.getitem, known, key)
        return _rebuilt(ev, cls, found) if is_slice and cls is not str else found
    if type(sequence) is tuple and not is_slice and (items := _type_in_table(ev, sequence)):
        operands = [sequence, residual.to_runtime(ev, key)[0]]
        ev.append("py::getitem", operands, [picked := ev.variable(items)], frozenset([IndexError]))
        return residual.from_runtime(picked)
    if known is not None and cls is not str:
        ev.state.keep_if_large(ev, sequence)
        if not residual.is_plain(ev, tuple(known)) and not is_slice:
            options = {index: known[index] for index in range(-len(known), len(known))}
            return conversions.select(
                ev, key, options, lambda: ev.throw(IndexError, f"{cls.__name__} index out of range")
            )
        if type(key) is slice and type(key.step) is not Dynamic and not residual.is_data(ev, tuple(known)):
            return _each_slice(ev, cls, known, key)
        sequence = tuple(known)
    if not is_slice:
        return sequences.runtime_item(ev, sequence, key)
    if cls is str:
        return ev.emit("py::getitem", sequence, key, gives=t.STR)
    held, item = sequences.item_type(ev, sequence)
    part = ev.emit("py::getitem", held, key, gives=t.container(_base(held), item))
    return sequences.converted(ev, cls, part, t.container(cls, item))


def _each_slice(ev: Evaluator, cls: type, items: Any, key: slice) -> Value:
    """A slice with run-time bounds of things that cannot exist at run time, as a choice among all that it may be."""
    start, stop, step = certainly(tuple, calls.call(ev, slice.indices, (key, len(items))))

    def known(bound: Value, then: Any) -> Value:
        if type(bound) is int:
            return then(bound)
        options = {index: index for index in range(-1 if step < 0 else 0, len(items) + 1)}
        return conversions.select(ev, bound, options, lambda: ev.join([]), then)

    return known(start, lambda a: known(stop, lambda b: _rebuilt(ev, cls, [items[i] for i in range(a, b, step)])))


def _just_measured(ev: Evaluator, shape: Dynamic) -> Value:
    """The tensor in `tensor.shape[index]`, which need not build the whole shape."""
    last = ev.block.nodes[-1] if ev.block.nodes else None
    is_shape = last is not None and last.op == "tensor::shape" and last.outputs[0] is shape.var
    return Dynamic(last.operands[0], t.TENSOR[0]) if last and is_shape else None


def _change(ev: Evaluator, target: Value, op: str, action: Callable[[Any], Value], *values: Value, **how: Any) -> Value:
    """Applies `action` to a virtual list, or else emits `op`. `how` names what goes `into` it and what it `gives`."""
    target = ev.need(target)
    if type(target) is not Dynamic and all(map(_is_static, values)):
        items = list(objects.items(ev, target))
        result = natives.run(ev, action, items)
        objects.store(ev, target, Items(items))
        return result
    target = residual.materialise(ev, target)
    contents = t.contents_of(target.shape)
    contents.root.is_written = True
    stored = [residual.put(ev, target, t.ITEM, how["into"])] if "into" in how else []
    errors: frozenset[type] | None = frozenset() if op == "list::append" else None
    return ev.emit(
        op, target, *values, *stored, gives=contents.read(t.ITEM) if how.get("gives") else None, errors=errors
    )


@intrinsic(list.append)
def _append(ev: Evaluator, target: Value, item: Value) -> None:
    target = ev.need(target)
    is_long = type(target) is list and len(objects.items(ev, target)) == _LONGEST_APPENDED
    if is_long and ev.heap.is_virtual(target) and residual.is_data(ev, target):
        target = residual.materialise(ev, target)
    _change(ev, target, "list::append", lambda items: items.append(item), into=item)


@intrinsic(list.insert)
def _insert(ev: Evaluator, target: Value, index: Value, item: Value) -> None:
    index = conversions.as_index(ev, index)
    _change(ev, target, "list::insert", lambda items: items.insert(index, item), index, into=item)


@intrinsic(list.pop)
def _pop(ev: Evaluator, target: Value, index: Value = -1) -> Value:
    index = conversions.as_index(ev, index)
    return _change(ev, target, "list::pop", lambda items: items.pop(index), index, gives=True)


intrinsic(list.clear)(lambda ev, target: _change(ev, target, "list::clear", list.clear))
intrinsic(list.reverse)(lambda ev, target: _change(ev, target, "list::reverse", list.reverse))
intrinsic(list.copy)(lambda ev, source: _get_item(ev, source, slice(None)))


@intrinsic(list.__setitem__, list.__delitem__)
def _set_item(ev: Evaluator, target: Value, key: Value, value: Value = ABSENT) -> None:
    key = _index(ev, key)
    if value is ABSENT:
        _change(ev, target, "py::delitem", lambda items: items.__delitem__(key), key)
    elif class_of(key) is not slice:
        _change(ev, target, "py::setitem", lambda items: items.__setitem__(key, value), key, into=value)
    else:
        ev.atomic(_set_slice, target, key, conversions.to_tuple(ev, value))


def _set_slice(ev: Evaluator, target: Value, key: Value, values: Value) -> None:
    target, values = ev.need(target), ev.need(values)
    if type(target) is not Dynamic and type(values) is not Dynamic and _is_static(key):
        _change(ev, target, "", lambda items: items.__setitem__(key, values))
        return
    target = residual.materialise(ev, target)
    held, item = sequences.item_type(ev, values)
    t.contents_of(target.shape).widen(t.ITEM, item)
    t.contents_of(target.shape).root.is_written = True
    ev.emit("list::extend", target, held) if key is _END else ev.emit("py::setitem", target, key, held)


_END = slice(2**62, None)


@intrinsic(list.extend)
def _extend(ev: Evaluator, target: Value, iterable: Value = ()) -> None:
    ev.atomic(_set_slice, target, _END, conversions.to_tuple(ev, iterable))


intrinsic(list.__init__)(lambda ev, target, iterable=(): _set_item(ev, target, slice(None), iterable))
intrinsic(list.__iadd__)(lambda ev, target, iterable: _extend(ev, target, iterable) or target)


@intrinsic(*methods("__add__", *_SEQUENCES))
def _add(ev: Evaluator, left: Value, right: Value, cls: Any = None) -> Value:
    left, right = ev.need(left), ev.need(right)
    cls = cls or _base(left)
    if not is_a(right, list if cls is list else tuple) or not is_a(left, list if cls is list else tuple):
        return NotImplemented
    first, second = sequences.known_items(ev, left), sequences.known_items(ev, right)
    if first is None or second is None:
        return sequences.concatenate(ev, cls, left, right)
    return _rebuilt(ev, cls, (*first, *second))


intrinsic(*methods("__radd__", torch.Size))(lambda ev, size, other: _add(ev, other, size, torch.Size))


@intrinsic(*methods("__mul__", *_SEQUENCES), *methods("__rmul__", *_SEQUENCES))
def _repeat(ev: Evaluator, sequence: Value, times: Value) -> Value:
    sequence, times = ev.need(sequence), conversions.as_index(ev, times)
    known, cls = sequences.known_items(ev, sequence), _base(sequence)
    if known is not None and type(times) is int:
        return _rebuilt(ev, cls, tuple(known) * times)
    held, item = sequences.item_type(ev, sequence)
    type_ = t.container(cls, item)
    return ev.emit("py::mul", sequences.converted(ev, cls, held, type_), times, gives=type_)


def _comparison(name: str) -> Any:
    def handler(ev: Evaluator, left: Value, right: Value) -> Value:
        left, right = ev.need(left), ev.need(right)
        if not is_a(right, list if is_a(left, list) else tuple):
            return NotImplemented
        if natives.is_inert(ev, (left, right)):
            return natives.run(ev, getattr(operator, name), *residual.concrete(ev, (left, right)))
        if (
            name in ("eq", "ne")
            and Dynamic not in (type(left), type(right))
            and _length(ev, left) != _length(ev, right)
        ):
            return name == "ne"
        if residual.is_builtin_data(ev, (left, right)):
            return ev.emit(f"py::{name}", *sequences.detached(ev, (left, right)), gives=t.BOOL)
        return calls.call(ev, containers.compare_sequences, (getattr(operator, name), left, right))

    return handler


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    intrinsic(*methods(f"__{_name}__", *_SEQUENCES))(_comparison(_name))


@intrinsic(*methods("__contains__", *_SEQUENCES))
def _contains(ev: Evaluator, sequence: Value, item: Value) -> Value:
    sequence, item = ev.need(sequence), ev.narrow(item)
    item = item if operators.is_runtime(item) else ev.need(item)
    if natives.is_inert(ev, (sequence, item)):
        return natives.run(ev, operator.contains, *residual.concrete(ev, (sequence, item)))
    if residual.is_builtin_data(ev, (sequence, item)) and (type(sequence) is Dynamic or _length(ev, sequence)):
        held = sequence if type(sequence) is Dynamic else tuple(sequences.known_items(ev, sequence) or ())
        result = ev.emit("py::contains", *sequences.detached(ev, (held, item)), gives=t.BOOL)
        if type(held) is tuple and natives.is_inert(ev, held):
            devices.note_test(ev, item, held, result)
        return result
    return calls.call(ev, containers.search, (sequence, item))


@intrinsic(primitives.sort_by)
def _sort_by(ev: Evaluator, target: Value, keys: Value, reverse: Value) -> None:
    target, keys = ev.need(target), ev.need(keys)
    if type(target) is not Dynamic and natives.is_inert(ev, (keys, reverse)):
        real, items = residual.concrete(ev, keys), objects.items(ev, target)
        order = natives.run(ev, sorted, range(len(items)), key=real.__getitem__, reverse=ev.need(reverse))
        objects.store(ev, target, Items([items[index] for index in order]))
    elif residual.is_builtin_data(ev, keys):
        copied = sequences.detached(ev, keys)
        _change(ev, residual.materialise(ev, target), "list::sort", list.sort, copied, operators.truth(ev, reverse))
    else:
        calls.call(ev, containers.insertion_sort, (target, keys, reverse))


@intrinsic(primitives.is_known)
def _is_known(ev: Evaluator, value: Value) -> bool:
    return natives.is_inert(ev, value)


@intrinsic(primitives.natively)
def _natively(ev: Evaluator, function: Value, *arguments: Value) -> Value:
    return residual.adopt(ev, natives.run(ev, function, *residual.concrete(ev, arguments)))


intrinsic(primitives.at_run_time)(residual.materialise)


@intrinsic(primitives.stacks_of)
def _stacks_of(ev: Evaluator, queue: Any) -> Value:
    queue = ev.need(queue)
    if not ev.state.holds(queue) or not residual.is_plain(ev, tuple(queue)):
        raise ev.error("a deque from outside must belong to the module, and hold only numbers, strings and tensors")
    stacks = enumerate(([], list(queue)))
    return tuple(
        ev.state.private(ev, (t.Identity(queue), end), items, hints.type_of_value(items)) for end, items in stacks
    )
