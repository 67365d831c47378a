"""What PyTorch's Python binding does by hand, with no operator of the same name and meaning behind it."""

from __future__ import annotations

from typing import Any

import torch

from ..._installation import is_library_file
from ...prelude import primitives, tensors, transforms
from ...prelude.arrays import Array
from ..aten import dispatcher, schemas, settings, tensor_operators
from ..machine import devices, residual
from ..machine.evaluator import Evaluator
from ..model import types as t
from ..model.registry import GETTERS, SETTERS, intrinsic
from ..model.values import Dynamic, Spread, Value, class_of, is_a, is_tensor, leaves
from ..semantics import attributes, calls, comparisons, conversions, natives, operators, sequences

_Tensor: Any = torch._C.TensorBase
_OF_NO_SHAPE: frozenset[type] = frozenset((RuntimeError, NotImplementedError))  # as a nested tensor has


def _reader(name: str, gives: t.Type) -> Any:
    return lambda ev, tensor: ev.query(f"tensor::{name}", tensor, gives=gives)


def _graph_reader(name: str, gives: t.Type) -> Any:
    return lambda ev, tensor: ev.emit(f"tensor::{name}", tensor, gives=gives, errors=frozenset([RuntimeError]))


def _shape(ev: Evaluator, tensor: Value) -> Value:
    return ev.emit("tensor::shape", tensor, gives=t.container(torch.Size, t.INT), errors=_OF_NO_SHAPE)


def _device_test(kind: str) -> Any:
    def handler(ev: Evaluator, tensor: Value) -> Value:
        return comparisons.compare(ev, "eq", devices.type_of(ev, GETTERS["device"](ev, tensor)), kind)

    return handler


def _layout_test(layout: torch.layout) -> Any:
    return lambda ev, tensor: comparisons.compare(ev, "eq", GETTERS["layout"](ev, tensor), layout)


def _view(name: str) -> Any:
    return lambda ev, tensor: dispatcher.call(ev, name, (tensor,))


def _grad_fn(ev: Evaluator, tensor: Value) -> Value:
    return ev.branch(_graph_reader("has_grad_fn", t.BOOL)(ev, tensor), lambda: primitives.GRAD_FN, lambda: None)


GETTERS.update(
    {name: _reader(name, t.BOOL) for name in ("requires_grad", "is_nested", "is_quantized")},
    is_leaf=_graph_reader("is_leaf", t.BOOL),
    shape=_shape,
    ndim=_reader("dim", t.INT),
    dtype=_reader("dtype", t.DTYPE),
    device=_reader("device", t.DEVICE),
    layout=_reader("layout", t.LAYOUT),
    itemsize=_reader("element_size", t.INT),
    data=_reader("data", t.TENSOR),
    grad=_reader("grad", t.TENSOR + t.NONE),
    grad_dtype=_reader("grad_dtype", t.DTYPE + t.NONE),
    grad_fn=_grad_fn,
    nbytes=lambda ev, tensor: calls.call(ev, tensors.byte_count, (tensor,)),
    _version=lambda ev, tensor: ev.emit("tensor::version", tensor, gives=t.INT),
    T=_view("numpy_T"),
    H=_view("matrix_H"),
    is_sparse=_layout_test(torch.sparse_coo),
    is_sparse_csr=_layout_test(torch.sparse_csr),
    is_mkldnn=_layout_test(torch._mkldnn),  # type: ignore[attr-defined,unused-ignore]
    **{name: _view(name) for name in ("mT", "mH", "real", "imag", "retains_grad")},
    **{f"is_{kind}": _device_test(kind) for kind in ("cpu", "cuda", "meta", "mps", "xpu", "xla")},
)


def _writer(name: str) -> Any:
    return lambda ev, tensor, value: ev.emit(f"tensor::set_{name}", tensor, value)


SETTERS.update({name: _writer(name) for name in ("requires_grad", "grad", "data", "grad_dtype")})

intrinsic(_Tensor.dim, _Tensor.ndimension)(GETTERS["ndim"])
intrinsic(_Tensor.numel, _Tensor.nelement, torch.numel)(_reader("numel", t.INT))
intrinsic(_Tensor.is_inference, torch.is_inference)(_reader("is_inference", t.BOOL))
for _name in ("element_size", "storage_offset", "data_ptr"):
    intrinsic(getattr(_Tensor, _name))(_reader(_name, t.INT))
intrinsic(torch.Tensor.__len__)(lambda ev, tensor: ev.emit("py::len", tensor, gives=t.INT))
intrinsic(_Tensor.item)(lambda ev, tensor: ev.emit("tensor::item", tensor, gives=t.NUMBER))
intrinsic(torch.get_default_dtype)(lambda ev: ev.query("tensor::default_dtype", gives=t.DTYPE))


def _dtype_test(name: str) -> Any:
    """Not by the operator of that name, which `vmap` cannot run."""

    def handler(ev: Evaluator, input: Any) -> Value:
        answer = ev.query("py::getattr", GETTERS["dtype"](ev, input), name, gives=t.BOOL)
        if name != "is_floating_point" or not _is_library_weight(ev, input):
            return answer
        # Libraries look for the first such weight to tell a model's dtype, and each test would be a branch.
        message = "this weight was compiled as one of floating point, and its dtype must be such"
        ev.append("py::expect", [residual.to_runtime(ev, answer)[0], ("is", True), message], [], frozenset([TypeError]))
        return True

    return handler


def _is_library_weight(ev: Evaluator, value: Any) -> bool:
    is_weight = type(value) is torch.nn.Parameter and not ev.heap.is_virtual(value) and value.is_floating_point()
    return is_weight and is_library_file(ev.frame.code.file.name)


for _name in ("is_floating_point", "is_complex"):
    intrinsic(getattr(_Tensor, _name), getattr(torch, _name))(_dtype_test(_name))


@intrinsic(_Tensor.size)
def _size(ev: Evaluator, tensor: Value, dim: Value = None) -> Value:
    if (dim := ev.need(dim)) is None:
        return _shape(ev, tensor)
    return ev.emit("tensor::size", tensor, conversions.as_index(ev, dim), gives=t.INT, errors=residual.OPERATOR_ERRORS)


@intrinsic(_Tensor.stride)
def _stride(ev: Evaluator, tensor: Value, dim: Value = None) -> Value:
    if (dim := ev.need(dim)) is None:
        return ev.emit("tensor::strides", tensor, gives=t.container(tuple, t.INT))
    return ev.emit("tensor::stride", tensor, conversions.as_index(ev, dim), gives=t.INT)


@intrinsic(_Tensor.is_contiguous)
def _is_contiguous(ev: Evaluator, tensor: Value, memory_format: Value = torch.contiguous_format) -> Value:
    return ev.emit("tensor::is_contiguous", tensor, memory_format, gives=t.BOOL)


@intrinsic(_Tensor.tolist)
def _to_list(ev: Evaluator, tensor: Value) -> Value:
    nested = t.container(list)
    t.contents_of(nested[0]).widen(t.ITEM, t.NUMBER + nested)
    return ev.emit("tensor::tolist", tensor, gives=nested + t.NUMBER)


@intrinsic(_Tensor.requires_grad_)
def _requires_grad(ev: Evaluator, tensor: Value, requires_grad: Value = True) -> Value:
    calls.call(ev, transforms.refuse_new_leaf)
    return dispatcher.call(ev, "requires_grad_", (tensor, requires_grad))


@intrinsic(_Tensor.to)
def _to(ev: Evaluator, tensor: Value, *arguments: Value, **keywords: Value) -> Value:
    first = ev.need(arguments[0]) if arguments else None
    names = ["non_blocking", "copy"]
    if is_tensor(first) or "tensor" in keywords:
        other = keywords.pop("tensor", first)
        keywords |= {name: GETTERS[name](ev, other) for name in ("dtype", "device")}
        arguments = arguments[1:]
    else:
        names = ["dtype", *names] if is_a(first, (torch.dtype, type)) else ["device", "dtype", *names]
    keywords |= dict(zip(names, arguments, strict=False))
    device = ev.need(keywords.pop("device", None))
    if device is None and ev.need(keywords.get("dtype")) is not None:
        return dispatcher.call(ev, "to", (tensor, keywords.pop("dtype")), keywords)
    return dispatcher.call(ev, "to", (tensor,), {"device": device, **keywords})


_CASTS = {
    name: getattr(torch, name) for name in "float double half bfloat16 long int short bool cfloat cdouble".split()
}
_CASTS |= {"char": torch.int8, "byte": torch.uint8, "cpu": "cpu"}


def _converter(target: Any) -> Any:
    return lambda ev, tensor, **keywords: _to(ev, tensor, target, **keywords)


for _name, _target in _CASTS.items():
    intrinsic(getattr(_Tensor, _name))(_converter(_target))


@intrinsic(_Tensor.cuda)
def _cuda(ev: Evaluator, tensor: Value, device: Value = None, **keywords: Value) -> Value:
    return _to(ev, tensor, "cuda" if ev.need(device) is None else device, **keywords)


@intrinsic(torch.device)
def _device(ev: Evaluator, type: Value = None, index: Value = None, device: Value = None) -> Value:
    parts = [part for part in map(ev.need, (type, device, index)) if part is not None]
    if natives.is_inert(ev, tuple(parts)):
        return natives.run(ev, torch.device, *parts)
    return ev.emit("tensor::make_device", *parts, gives=t.DEVICE)


def _may_be_array(ev: Evaluator, value: Value) -> bool:
    return any(class_of(leaf) is Array for leaf in leaves(value, ev.narrow))


@intrinsic(primitives.from_data)
def _from_data(ev: Evaluator, data: Value, dtype: Value, device: Value, is_copy: bool) -> Value:
    if class_of(data := ev.need(data) if _may_be_array(ev, data) else ev.narrow(data)) is Array:
        data = attributes.get(ev, data, "_tensor") if is_copy else calls.call(ev, Array._memory, (data,))
    elif is_a(data, (list, tuple)) and Array in map(class_of, sequences.known_items(ev, data) or ()):
        raise ev.error("a tensor cannot be made from a list of NumPy values that depend on the inputs")
    dtype = ev.need(dtype)
    dtype = schemas.PYTHON_DTYPES[dtype] if isinstance(dtype, type) else dtype
    if dtype is None and type(data).__module__ == "numpy":
        dtype = tensor_operators.array_dtype(data)
    if ev.need(device) is None:
        device = settings.default_device(ev)
    elif class_of(ev.need(device)) is not torch.device:
        device = _device(ev, device)
    return ev.emit("tensor::from_data", tensor_operators.as_data(ev, data), dtype, device, is_copy, gives=t.TENSOR)


@intrinsic(torch.nonzero, _Tensor.nonzero)
def _nonzero(ev: Evaluator, input: Value, *, as_tuple: Value = False, out: Value = None) -> Value:
    return dispatcher.call(ev, "nonzero_numpy" if ev.need_bool(as_tuple) else "nonzero", (input,), {"out": out})


@intrinsic(_Tensor.new, takes_spreads=True)
def _new(ev: Evaluator, tensor: Value, *arguments: Value, **keywords: Value) -> Value:
    first = ev.need(arguments[0]) if arguments and type(arguments[0]) is not Spread else 0
    if is_a(first, torch.Size) or operators.number_kinds(ev, first):
        return dispatcher.call(ev, "new_empty", (tensor, *(arguments or (0,))), keywords, is_method=True)
    if is_tensor(first) or (type(first) is Dynamic and first.kind not in ("tuple", "list")):
        raise ev.error("`Tensor.new` is supported with sizes or a sequence only")
    return calls.call(ev, _Tensor.new_tensor, (tensor, *arguments), keywords)
