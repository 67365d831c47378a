"""`functools.lru_cache`: the function runs once for each key, wherever running it again could be told apart."""

from __future__ import annotations

import functools
from typing import Any

import torch

from ... import _C
from ..._installation import is_library_file
from ...prelude import functions
from ..machine import residual
from ..machine.evaluator import Evaluator
from ..model import types as t
from ..model.graph import Node, Var
from ..model.signals import Undecided
from ..model.values import Dynamic, Tag, Value, leaves, parts_of
from ..semantics import calls, natives

_SPEAKING = frozenset(("print", "warn", "warning", "debug", "info", "error", "exception", "critical", "log"))
_HIGHEST_RANK, _RECENT_NODES = 8, 16
_PLAIN_NAMESPACES = ("py", "str", "list", "dict", "set", "math")
_PLAIN_OPERATORS = ("ts::poll", "ts::table")


def call(ev: Evaluator, cached: Any, /, *arguments: Value, **keywords: Value) -> Value:
    values = tuple(ev.need(value) for value in (*arguments, *keywords.values()))
    code = getattr(cached.__wrapped__, "__code__", None)
    names = set(code.co_names if code else ())
    speaks = bool(names & _SPEAKING) and not ("log" in names and names & {"math", "torch", "np", "numpy"})
    if not speaks and all(natives.is_inert(ev, value) for value in values):
        return _at_compile_time(ev, cached, residual.concrete(ev, values), list(keywords))

    unknown = [value for value in values if not natives.is_inert(ev, value)]
    if not speaks and len(unknown) == 1 and type(unknown[0]) is Dynamic and _is_rank(ev, unknown[0].var):
        ranks = [frozenset([rank]) for rank in range(_HIGHEST_RANK + 1)]
        raise Undecided(Tag(unknown[0].var), ranks, f"this call was compiled for ranks up to {_HIGHEST_RANK}")

    mark, began, outer = ev.mark(), t.next_serial(), ev.calls.observed
    observed = ev.calls.observed = []
    try:
        ends = ev.run(lambda: calls.call(ev, cached.__wrapped__, arguments, keywords))
    finally:
        ev.calls.observed = outer
        if outer is not None:
            outer += observed
    results = [end.value for end in ends]
    given = set(_variables(ev, values))
    is_shareable = code and is_library_file(code.co_filename) or not any(_is_mutable(ev, one) for one in results)
    inputs = [*(var for one in observed for var in _read_by(one)), *_variables(ev, tuple(results))]
    if is_shareable and all(map(_is_plain, observed)) and all(var.serial > began or var in given for var in inputs):
        return ev.join(ends)  # running it again cannot be told from remembering

    ev.roll_back(mark)
    if cached.cache_info().currsize and any(map(_draws, observed)):
        raise ev.error("this cached function draws random numbers, and has already been called", "clear its cache")
    limits = cached.cache_parameters()
    if all(result is None for result in results) and not given and residual.is_data(ev, values, with_objects=True):
        action = functools.partial(calls.call, ev, cached.__wrapped__, arguments, keywords)
        return _once(ev, (cached, repr(values), tuple(keywords)), action)
    table = ev.state.private(ev, cached, {}, t.container(dict))
    key = (values, tuple(keywords))
    parts = cached.__wrapped__, table, key, limits["maxsize"], limits["typed"], *arguments
    return calls.call(ev, functions.through_cache, parts, keywords)


def _is_rank(ev: Evaluator, var: Var) -> bool:
    """Such a function plans for each rank, as einops' does. Its few results are far smaller than its code."""
    for node in ev.block.nodes[-_RECENT_NODES:]:
        if var in node.outputs:
            sources = [shape.variety.cls for one in node.operands if type(one) is Var for shape in one.type]
            return node.op == "tensor::dim" or (node.op == "py::len" and sources == [torch.Size])
    return False


def _at_compile_time(ev: Evaluator, cached: Any, values: tuple[Any, ...], names: list[str]) -> Value:
    state, count = torch.get_rng_state(), len(values) - len(names)
    result = natives.run(ev, cached, *values[:count], **dict(zip(names, values[count:], strict=True)))
    if not torch.equal(state, torch.get_rng_state()):
        torch.set_rng_state(state)
        raise ev.error("this cached function draws random numbers, but only on its first call")
    return result


def _once(ev: Evaluator, key: Any, action: Any) -> Value:
    """For a call that is made only for its effect, such as a warning. A flag spares the calls from taking turns."""

    def first() -> None:
        action()
        ev.state.store_private(ev, key, True)

    return ev.branch(ev.state.private(ev, key, False, t.BOOL), lambda: None, first)


def _variables(ev: Evaluator, value: Value) -> list[Var]:
    found = []
    for leaf in leaves(value, ev.narrow):
        if type(leaf) is Dynamic:
            found.append(leaf.var)
        elif compound := parts_of(leaf):
            found += [var for part in compound[1] for var in _variables(ev, part)]
    return found


def _is_mutable(ev: Evaluator, value: Value) -> bool:
    for leaf in leaves(value, ev.narrow):
        if type(leaf) is Dynamic:
            if any(
                shape.variety.kind in ("list", "dict", "set", "object") for shape in t.reachable_shapes((leaf.shape,))
            ):
                return True
        elif compound := parts_of(leaf):
            if any(_is_mutable(ev, part) for part in compound[1]):
                return True
        elif ev.heap.is_virtual(leaf) and not callable(leaf):
            return True
    return False


def _read_by(event: Node | Var) -> list[Var]:
    return [event] if isinstance(event, Var) else [operand for operand in event.operands if type(operand) is Var]


def _is_plain(event: Node | Var) -> bool:
    if isinstance(event, Var) or event.op in _PLAIN_OPERATORS:
        return True
    reads_tensor = any(shape.variety.kind == "Tensor" for var in _read_by(event) for shape in var.type)
    return event.op.partition("::")[0] in _PLAIN_NAMESPACES and event.op != "py::print" and not reads_tensor


def _draws(event: Node | Var) -> bool:
    return isinstance(event, Node) and _C.draws(event.op)
