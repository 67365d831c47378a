"""What each part of the frontend keeps during one evaluation. A roll-back undoes none of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ..model.frames import Frame, Position
from ..model.graph import Node, Var
from ..model.heap import Record
from ..model.types import Type
from ..model.values import Dynamic, Value


@dataclass(slots=True)
class Counts:
    """Totals, by which a construct tells what happened inside it."""

    forks: int = 0
    emitted: int = 0
    effects: int = 0
    selections: int = 0
    materialised: int = 0
    iterations: int = 0
    outside_writes: int = 0
    idle_calls: int = 0  # since an operator was last emitted
    steps: list[tuple[Record, float, int]] = field(default_factory=list)  # a cursor, its least index and its length


@dataclass(slots=True)
class Exceptions:
    """For `unwinding` and `handlers`. Exceptions are listed by identity."""

    careful_guards: set[Any]  # whose handlers need the exact state; it outlives the evaluation
    handling: list[Value] = field(default_factory=list)  # those whose handlers are running
    origins: dict[int, Position | None] = field(default_factory=dict)  # where each virtual one was first raised
    uncatchable: set[int] = field(default_factory=set)  # eager would not raise them, so nothing may hide them
    recoveries: int = 0  # handlers that have ended without an error


@dataclass(slots=True)
class Settings:
    """For `settings` and `devices`: PyTorch's state, which is read at the call."""

    elsewhere: Var  # never emitted: known to be true in code for another device or setting
    tested: set[Var] = field(default_factory=set)  # device types and flags
    on_entry: dict[str, Value] = field(default_factory=dict)
    last_deferred: Any = None  # the error in such code, which may be why no path returns
    assumed_because: str | None = None
    broken: set[int] = field(default_factory=set)  # the exceptions that say that an assumed one has changed


@dataclass(slots=True)
class Stream:
    """For `streams`: the generator that the method gives."""

    sent: Type  # what the caller may send
    training_assumed_because: str | None


@dataclass(slots=True)
class Calls:
    """For `calls`, `outlining` and `finalising`."""

    active: dict[Any, list[Frame]] = field(default_factory=dict)  # the running activations of each function's code
    outlines: list[Any] = field(default_factory=list)  # recursive functions under construction
    open_closures: list[str] = field(default_factory=list)
    reads: set[Record] | None = None  # collected while a closure for autograd is evaluated
    sealed: dict[Record, str] = field(default_factory=dict)  # objects that must not change any more, and why
    observed: list[Node | Var] | None = None  # what is emitted and tested while a cached function is tried
    suspended: list[tuple[Any, Position | None]] = field(default_factory=list)  # generators that yielded in a guard
    forgotten: list[tuple[Any, Any]] = field(default_factory=list)  # a generator, and an object in a dead variable
    # The variables of frames that a traceback may hold, each with the serial at which the frame ended.
    suspects: list[tuple[int, list[Any]]] = field(default_factory=list)
    loop_scopes: dict[tuple[Record, Any], Any] = field(default_factory=dict)  # of the loops that generators resume in
    # For each generator that is being released, its scope and all that may still hold others.
    releases: list[tuple[Any, list[Any]]] = field(default_factory=list)
    stream: Stream | None = None
    is_returning: bool = False  # objects are then copied for the caller, not passed by name


@dataclass(slots=True)
class Lookups:
    """For `attributes`, `state` and `objects`."""

    class_attributes: dict[tuple[type, str], Value] = field(default_factory=dict)
    changed_class_attributes: set[str] = field(default_factory=set)
    tensors: dict[int, Dynamic] = field(default_factory=dict)  # the module's, by identity
    mirrored: dict[Record, Dynamic] = field(default_factory=dict)  # the argument that a virtual dict stands for
    lost: set[Record] = field(default_factory=set)  # objects whose contents a loop's pattern does not know
