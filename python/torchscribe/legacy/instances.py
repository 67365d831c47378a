"""The modules and other objects of an archive: makes them, and gives compiled code their attributes and methods.

Python's own attribute protocol is never used, so code reaches what the archive declares and nothing else.
"""

from __future__ import annotations

import enum
import functools
from typing import Any

import torch

from ..frontend.machine import objects
from ..frontend.machine.evaluator import Evaluator
from ..frontend.machine.state import ModuleState
from ..frontend.model.frames import call_chain
from ..frontend.model.graph import Function as Graph
from ..frontend.model.heap import ATTRIBUTES, CONTENTS, Heap
from ..frontend.model.registry import Intrinsic
from ..frontend.model.values import ABSENT, Dynamic, Value, class_of, make_tuple
from ..frontend.semantics import attributes, binding, calls
from ..frontend.source.code import Code
from ..frontend.source.errors import compile_error
from .definitions import Class, Function, Library
from .errors import damaged
from .intrinsics import mismatch
from .operators import RESTORING
from .prelude import modes
from .translation import translate

_TAKEN_NAMES = frozenset(dir(torch.nn.Module())) - {"training"}


class _Body(binding.Callee):
    """A function that exists only as syntax. There is no code object that anything could run."""

    def __init__(self, code: Code) -> None:
        self.code, self.globals, self.cells, self.defaults, self.keyword_defaults = code, {}, {}, (), {}


def place_of(cls: Class, instance: Any, name: str) -> tuple[Any, Any, str]:
    """Where an attribute is kept: the holder, the key in the holder's record, and the name there."""
    if cls.kind != "Module":
        return instance, ATTRIBUTES, name
    if name in cls.lists["__parameters__"]:
        return instance._parameters, CONTENTS, name
    if name in cls.lists["__buffers__"]:
        return instance._buffers, CONTENTS, name
    if cls.attributes[name].name in ("Module", "ModuleInterface"):
        return instance._modules, CONTENTS, name
    return instance, ATTRIBUTES, f"{name} in the archive" if name in _TAKEN_NAMES else name


class Instances:
    def __init__(self, library: Library) -> None:
        self.library = library
        self.get, self.set, self.call = Intrinsic(self._get), Intrinsic(self._set), Intrinsic(self._call_method)
        self.callable = functools.cache(self._callable)

    # In compiled code

    def _callable(self, function: Function) -> Intrinsic:
        @functools.cache
        def body() -> _Body:
            return _Body(Code(translate(function, self), function.file, function.name, is_hidden=False))

        return Intrinsic(lambda ev, *values: calls.run_body(ev, body(), binding.bind(ev, body(), values, {})))

    def _class_of(self, ev: Evaluator, subject: Value, name: str, members: str) -> Class:
        cls = self.library.classes.get(class_of(subject))
        if cls is None or cls.kind not in ("Module", "object") or name not in getattr(cls, members):
            mismatch(ev, f"`{name}` is not among the {members} of a {class_of(subject).__name__}", [subject])
        return cls

    def _get(self, ev: Evaluator, subject: Value, name: str) -> Value:
        subject = ev.need(subject)
        if isinstance(subject, enum.Enum) and name in ("name", "value"):
            return getattr(subject, name)
        cls = self._class_of(ev, subject, name, "attributes")
        if type(subject) is Dynamic:
            found = attributes.runtime_attribute(ev, subject, name)
        else:
            holder, key, stored = place_of(cls, subject, name)
            found = objects.entry(ev, holder, stored, key)
        found = ev.or_else(found, lambda: attributes.missing(ev, subject, name))
        return (
            calls.call(ev, float, (found,)) if cls.attributes[name].name == "float" else found
        )  # it may be given an int

    def _set(self, ev: Evaluator, subject: Value, name: str, value: Value) -> None:
        subject = ev.need(subject)
        holder, key, stored = place_of(self._class_of(ev, subject, name, "attributes"), subject, name)
        if key is ATTRIBUTES:
            attributes.store_own(ev, holder, stored, value)
        else:
            objects.set_entry(ev, holder, stored, value)

    def _call_method(self, ev: Evaluator, subject: Value, name: str, *values: Value) -> Value:
        subject = ev.need(subject)
        cls = self._class_of(ev, subject, name, "methods")
        method = modes.REPLACEMENTS.get((cls.name, name)) or self.callable(cls.methods[name])
        return calls.call(ev, method, (subject, *values))

    # From a pickle

    def make(self, name: str, state: Any) -> Any:
        cls = self.library.class_named(name)
        if cls.kind == "Enum":
            return cls.python(state)
        if cls.kind not in ("Module", "object"):
            raise damaged(f"it holds an instance of the {cls.kind} `{cls.name}`")
        instance = cls.python()
        if "__setstate__" in cls.methods:
            state = self._restored(cls, instance, state)
        if type(state) is not dict or cls.attributes.keys() - state.keys():
            raise damaged(f"a `{cls.name}` does not have the attributes that its class declares")
        if cls.kind == "Module":
            instance.training = False  # a frozen module has no such flag
        for attribute in cls.attributes:
            value = state[attribute]
            if attribute == "_is_full_backward_hook" and cls.kind == "Module":
                continue  # a setting of nn.Module that scripting sweeps up
            holder, key, stored = place_of(cls, instance, attribute)
            if key is CONTENTS:
                wanted = torch.nn.Module if holder is instance._modules else (torch.Tensor, type(None))
                if not isinstance(value, wanted):
                    raise damaged(f"`{attribute}` of a `{cls.name}` is a {type(value).__name__}")
            (holder if key is CONTENTS else vars(holder))[stored] = value
        return instance

    def _restored(self, cls: Class, instance: Any, state: Any) -> dict[str, Any]:
        """The attributes that `__setstate__` sets. It is compiled, and must leave nothing to be run."""
        ev = Evaluator(ModuleState(None, None), set(), Heap(), Graph(RESTORING))
        ends = ev.run(lambda: calls.call(ev, self.call, (instance, "__setstate__", state)))
        left = [node.position for node in ev.method.nodes() if node.position] + [end.position for end in ev.raises]
        if left or ev.counts.emitted or not ends:
            reason = f"`{cls.short_name}.__setstate__` would have to be run, and the code of an archive never is"
            advice = (
                "it can be converted if it only unpacks its state and computes with numbers, strings and containers"
            )
            raise compile_error(reason, call_chain(left[0] if left else None), advice)
        places = {name: place_of(cls, instance, name) for name in cls.attributes}
        found = {name: objects.entry(ev, holder, stored, key) for name, (holder, key, stored) in places.items()}
        made: set[int] = set()
        return {name: None if value is ABSENT else _real(ev, value, made) for name, value in found.items()}


def _real(ev: Evaluator, value: Value, made: set[int]) -> Any:
    """A static value as it would be in Python. The shell of a virtual object is filled, and so becomes that object."""
    if isinstance(value, tuple):
        return make_tuple(type(value), [_real(ev, item, made) for item in value])
    if id(value) in ev.heap.records and id(value) not in made:
        made.add(id(value))
        if type(value) is list:
            value[:] = [_real(ev, item, made) for item in objects.items(ev, value)]
        else:
            key, table = (CONTENTS, value) if type(value) is dict else (ATTRIBUTES, objects.real_attributes(value))
            entries = {name: _real(ev, item, made) for name, item in objects.entries(ev, value, key).items()}
            table.clear()
            table.update(entries)
    return value
