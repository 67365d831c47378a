"""Python's operators on tensors, as the operators of the dispatcher that eager calls for them."""

from __future__ import annotations

import functools
from typing import Any

import torch

from ...prelude import transforms
from ...prelude.arrays import Array
from ..machine import objects, overriding, residual
from ..machine.evaluator import Evaluator
from ..model import registry
from ..model import types as t
from ..model.values import Choice, Dynamic, Range, Value, class_of, is_a, is_tensor, leaves
from ..semantics import calls, operators, sequences
from . import dispatcher

_OPERATORS = {
    **{name: name for name in ("add", "sub", "mul", "pow", "matmul")},
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor")},
    **{"truediv": "div", "floordiv": "floor_divide", "mod": "remainder"},
    **{"lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift"},
}
_COMMUTATIVE = ("add", "mul", "and", "or", "xor")


def _binary(name: str, ev: Evaluator, left: Value, right: Value, in_place: bool = False) -> Value:
    op = _OPERATORS[name]
    if name == "matmul" and not (is_tensor(left) and is_tensor(right)):
        ev.throw(TypeError, "unsupported operand type(s) for @: a tensor and a number")
    if is_tensor(left):
        return dispatcher.call(ev, op + "_" * (in_place and name != "matmul"), (left, right))
    if name in _COMMUTATIVE or name == "sub":
        return dispatcher.call(ev, "rsub" if name == "sub" else op, (right, left))
    if name == "truediv":
        return dispatcher.call(ev, "mul", (dispatcher.call(ev, "reciprocal", (right,)), left))
    return dispatcher.call(ev, op, (left, right))


def _compare(name: str, ev: Evaluator, tensor: Value, other: Value) -> Value:
    return dispatcher.call(ev, name, (tensor, other))


def _method(ev: Evaluator, tensor: Value, other: Value, *, action: Any) -> Value:
    other = other if operators.number_kinds(ev, other) else ev.need(other)
    return action(ev, ev.need(tensor), other) if operators.is_tensor_operand(ev, other) else NotImplemented


def _register(name: str, action: Any) -> None:
    targets = registry.methods(name, torch.Tensor, torch._C.TensorBase)
    # Some are other names for a named method, such as `__itruediv__` for `div_`, which must keep its keywords.
    own = [target for target in targets if target.__name__.startswith("__")]
    registry.intrinsic(*own)(functools.partial(_method, action=action))


for _name in _OPERATORS:
    _action = registry.TENSOR_OPERATORS[_name] = functools.partial(_binary, _name)
    _register(f"__{_name}__", _action)
    _register(f"__r{_name}__", lambda ev, a, b, action=_action: action(ev, b, a))
    _register(f"__i{_name}__", functools.partial(_action, in_place=True))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    registry.TENSOR_OPERATORS[_name] = functools.partial(_compare, _name)
    _register(f"__{_name}__", registry.TENSOR_OPERATORS[_name])


@registry.intrinsic(torch.Tensor.__invert__)
def _invert(ev: Evaluator, tensor: Value) -> Value:
    is_inexact = ev.query(
        "py::getattr", ev.query("tensor::dtype", tensor, gives=t.DTYPE), "is_floating_point", gives=t.BOOL
    )
    message = "~ (operator.invert) is only implemented on integer and Boolean-type tensors"
    ev.branch(is_inexact, lambda: ev.throw(TypeError, message), lambda: None)
    return dispatcher.call(ev, "bitwise_not", (tensor,))


def _is_basic(ev: Evaluator, index: Value, is_nested: bool = False) -> bool:
    """Whether an index is certain to give a view, and to read no tensor's contents."""
    for leaf in leaves(index, ev.narrow):
        if type(leaf) is tuple and not is_nested:
            parts = leaf
        elif type(leaf) is slice:
            parts = (leaf.start, leaf.stop, leaf.step)
        elif leaf is None or leaf is Ellipsis or class_of(leaf) is int:
            continue
        else:
            return False
        if not all(_is_basic(ev, part, True) for part in parts):
            return False
    return True


def as_data(ev: Evaluator, value: Value) -> Value:
    """A copy of nested sequences that a tensor primitive can read."""
    value = ev.narrow(value)
    if type(value) is Choice:
        return value if residual.is_plain(ev, value) else as_data(ev, ev.need(value))
    if type(value) is slice:
        return slice(*(as_data(ev, part) for part in (value.start, value.stop, value.step)))
    if class_of(value) is Array:
        return operators.unboxed(ev, value)
    if type(value) is Range:
        return calls.call(ev, list, (value,))
    if type(value) is not Dynamic and is_a(value, (tuple, list, range)):
        items = [as_data(ev, item) for item in sequences.known_items(ev, value) or ()]
        return tuple(items) if is_a(value, tuple) else objects.new_list(ev, items)
    if type(value).__name__ == "ndarray" and hasattr(value, "tolist"):
        return ev.emit("tensor::from_data", as_data(ev, value.tolist()), array_dtype(value), None, True, gives=t.TENSOR)
    return residual.plain_number(value)


def array_dtype(array: Any) -> torch.dtype:
    return torch.as_tensor(array).dtype


@registry.intrinsic(torch.Tensor.__getitem__)
def _get_item(ev: Evaluator, tensor: Value, index: Value) -> Value:
    if not overriding.is_past_modes(ev.frame) and objects.items(ev, transforms.GATHERING):
        return calls.call(ev, transforms.gather, (tensor, index))
    op = "tensor::view_index" if _is_basic(ev, index) else "tensor::index"
    return ev.emit(op, tensor, as_data(ev, index), gives=t.TENSOR, errors=residual.OPERATOR_ERRORS)


@registry.intrinsic(torch.Tensor.__setitem__)
def _set_item(ev: Evaluator, tensor: Value, index: Value, value: Value) -> None:
    ev.emit("tensor::set_index", tensor, as_data(ev, index), as_data(ev, value), errors=residual.OPERATOR_ERRORS)
