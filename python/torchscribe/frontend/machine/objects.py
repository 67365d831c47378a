"""Creates virtual objects, and reads and writes what any object holds."""

from __future__ import annotations

import collections
import contextvars
import functools
import threading
import types
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from ..._boxes import PLAIN, is_subclassed, lasting_plain
from ..._objects import instance_dict, native_base
from ..model.heap import ATTRIBUTES, CONTENTS, RUNTIME, Record, Slot
from ..model.values import ABSENT, Choice, Closure, Cursor, Dynamic, Entries, Generator, Items, Value, certainly

if TYPE_CHECKING:
    from .evaluator import Evaluator


_MODELLED_BASES = (
    *(object, list, dict, set, collections.OrderedDict, collections.defaultdict),
    *(types.SimpleNamespace, functools.partial, property),
)
_EMPTY = Entries({})


def is_modelled(cls: type) -> bool:
    """Whether an instance holds nothing but attributes and items, which is all that a record can."""
    base = native_base(cls)
    return base in _MODELLED_BASES or issubclass(base, BaseException) or is_subclassed(cls)


def blank(cls: Any) -> Any:
    if cls is types.CellType:
        return types.CellType()
    if issubclass(cls, torch.Tensor):
        return torch.empty(0).as_subclass(cls)
    base = native_base(cls)
    return base.__new__(cls, len) if base is functools.partial else base.__new__(cls)


def new_instance(ev: Evaluator, cls: type) -> Value:
    if not is_modelled(cls) or issubclass(cls, torch.Tensor):
        raise ev.error(
            f"`{cls.__qualname__}` is built on `{native_base(cls).__qualname__}`, which has no Python source"
        )
    if hasattr(cls, "__del__"):
        raise ev.error(f"`{cls.__qualname__}` has a `__del__`, and compiled code does not know when it would run")
    slots: dict[Any, Value] = {ATTRIBUTES: _EMPTY}
    if issubclass(cls, (list, dict, set)):
        slots[CONTENTS] = Items(()) if issubclass(cls, list) else _EMPTY
    return ev.heap.allocate(_shell(ev, cls), slots)


def _shell(ev: Evaluator, cls: type) -> Any:
    try:
        return blank(cls)
    except TypeError as error:  # an abstract class
        ev.throw(TypeError, str(error))


def new_tensor(ev: Evaluator, cls: type, plain: Value) -> Value:
    """An instance of a subclass of Tensor."""
    return ev.heap.allocate(blank(cls), {ATTRIBUTES: Entries({PLAIN: plain})})


def new_list(ev: Evaluator, values: Iterable[Value] = ()) -> Value:
    return ev.heap.allocate([], {CONTENTS: Items(tuple(values))})


def new_dict(ev: Evaluator, table: dict[Any, Value]) -> Value:
    return ev.heap.allocate({}, {CONTENTS: Entries(table)})


def new_set(ev: Evaluator, keys: Iterable[Any] = ()) -> Value:
    return ev.heap.allocate(set(), {CONTENTS: Entries(dict.fromkeys(keys))})


def new_cell(ev: Evaluator, value: Value = ABSENT) -> Value:
    return ev.heap.allocate(types.CellType(), {CONTENTS: value})


def new_exception(ev: Evaluator, cls: type, arguments: Sequence[Value]) -> Value:
    return ev.heap.allocate(blank(cls), {ATTRIBUTES: Entries({"args": tuple(arguments)})})


def is_internal(value: Value) -> bool:
    return type(value) in (Closure, Generator, Cursor, types.CellType)


def real_attributes(subject: Any) -> Any:
    if issubclass(type(subject), threading.local):
        return threading.local.__getattribute__(subject, "__dict__")
    if is_subclassed(type(subject)):
        return {PLAIN: lasting_plain(subject), **instance_dict(subject)}
    return vars(subject) if isinstance(subject, type) else instance_dict(subject)


def real_slot(subject: Any, key: Any) -> Value:
    """What an object that was there before the program holds, until the program writes to it."""
    cls: Any = type(subject)
    if key == ATTRIBUTES:
        return Entries(real_attributes(subject))
    if isinstance(key, types.MemberDescriptorType):
        try:
            return key.__get__(subject)
        except AttributeError:
            return ABSENT
    if key != CONTENTS:
        return ABSENT
    if cls is types.CellType:
        try:
            return subject.cell_contents
        except ValueError:
            return ABSENT
    if cls is contextvars.ContextVar:
        return subject.get(ABSENT)
    if issubclass(cls, list):
        return Items(list.copy(subject))
    if issubclass(cls, (set, frozenset)):
        return Entries(dict.fromkeys(native_base(cls).__iter__(subject)))
    if cls in (dict, types.MappingProxyType):
        return Entries(subject)
    return Entries(dict(native_base(cls).items(subject)))


def _locate(ev: Evaluator, subject: Any, key: Any) -> Slot:
    if key is CONTENTS and id(subject) in ev.heap.namespaces:
        subject, key = ev.heap.namespaces[id(subject)], ATTRIBUTES
    record = ev.heap.record(subject)
    if key not in record.slots:
        record.slots[key] = real_slot(subject, key) if not record.serial or key is ATTRIBUTES else ABSENT
    return record, key


def load(ev: Evaluator, subject: Any, key: Any = CONTENTS) -> Value:
    """What an object holds under a key of its record. It may be a choice."""
    record, key = _locate(ev, subject, key)
    if record in ev.lookups.lost and key is CONTENTS:
        raise ev.error("a container that several objects in this loop share would have to exist at run time here")
    if ev.calls.reads is not None:
        ev.calls.reads.add(record)
    return ev.read(record, key)


def store(ev: Evaluator, subject: Any, value: Value, key: Any = CONTENTS) -> None:
    record, key = _locate(ev, subject, key)
    check_unsealed(ev, record)
    if not record.serial:
        ev.counts.outside_writes += 1
        ev.state.note_write(ev, record, key, value)
    elif record in ev.lookups.mirrored:
        ev.state.write_through(ev, ev.lookups.mirrored[record], entries(ev, subject), certainly(Entries, value).table)
    ev.heap.write(record, key, value)


def check_unsealed(ev: Evaluator, record: Record) -> None:
    if record in ev.calls.sealed:
        raise ev.error(f"this changes something that {ev.calls.sealed[record]}")


def _static(ev: Evaluator, subject: Any, key: Any) -> Value:
    record = ev.heap.record(subject)
    if key is CONTENTS and record not in ev.lookups.mirrored and ev.narrow(ev.read(record, RUNTIME)) is not ABSENT:
        raise ev.error("what this container holds is not known at compile time")
    return ev.need(load(ev, subject, key))


def items(ev: Evaluator, subject: Any) -> tuple[Value, ...]:
    return certainly(Items, _static(ev, subject, CONTENTS)).values


def entries(ev: Evaluator, subject: Any, key: Any = CONTENTS) -> dict[Any, Value]:
    return certainly(Entries, _static(ev, subject, key)).table


def entry(ev: Evaluator, subject: Any, name: Any, key: Any = CONTENTS) -> Value:
    """One entry of a dict or a namespace, or ABSENT. It does not fork, so it may be a choice with ABSENT in it."""
    if key is ATTRIBUTES and id(subject) not in ev.heap.records:
        return real_attributes(subject).get(name, ABSENT)

    def pick(held: Value) -> Value:
        held = ev.narrow(held)
        if type(held) is not Choice:
            return certainly(Entries, held).table.get(name, ABSENT)
        picked = [(keys, pick(alternative)) for keys, alternative in held.alternatives]
        return picked[0][1] if all(value is picked[0][1] for _, value in picked) else Choice(held.tag, picked)

    return pick(load(ev, subject, key))


def set_entry(ev: Evaluator, subject: Any, name: Any, value: Value, key: Any = CONTENTS) -> None:
    """Stores an entry, or deletes it if `value` is ABSENT."""
    store(ev, subject, certainly(Entries, ev.need(load(ev, subject, key))).with_entry(name, value), key)


def namespace(ev: Evaluator, subject: Any) -> Value:
    """`subject.__dict__`: a dict whose contents are the object's attributes."""
    table = object.__getattribute__(subject, "__dict__")
    if not isinstance(subject, types.ModuleType):  # a module's attributes are the contents of its globals
        ev.heap.namespaces[id(table)] = subject
    return table


def own_copy(ev: Evaluator, error: Value) -> Value:
    if type(error) is Dynamic or ev.heap.is_virtual(error):
        return error
    return new_exception(ev, type(error), certainly(BaseException, error).args)
