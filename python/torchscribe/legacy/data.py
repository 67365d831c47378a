"""Builds what the pickles of an archive hold: tensors, containers, and instances of its classes."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from . import packed
from .container import Container
from .definitions import NATIVE_CLASSES
from .errors import refused
from .instances import Instances
from .intrinsics import CODED
from .unpickler import Builder, Global, unpickle

_COMPLEX_STORAGES = {"complexhalf": "complex32", "complexfloat": "complex64", "complexdouble": "complex128"}
_RENAMED_STORAGES = {"byte": "uint8", "char": "int8", **_COMPLEX_STORAGES}


def _dtype_of(storage_class: str) -> torch.dtype | None:
    name = storage_class.removeprefix("torch.").removesuffix("Storage").lower()
    found = vars(torch).get(_RENAMED_STORAGES.get(name, name))
    return found if isinstance(found, torch.dtype) and storage_class.endswith("Storage") else None


def _checked(value: Any, *classes: type) -> Any:
    if type(value) not in classes:
        raise TypeError(f"a {type(value).__name__} stands where a {classes[0].__name__} belongs")
    return value


def _dense(
    storage: Any, offset: int, sizes: Any, strides: Any, requires_grad: bool, hooks: Any, bits: Any = None
) -> Any:
    view = _checked(storage, torch.Tensor).as_strided(sizes, strides, offset)  # checks the bounds, as `set_` does not
    tensor = view.new_empty(0).set_(view)
    if bits is not None:
        torch._C._set_conj(tensor, "conj" in _checked(bits, dict))
        torch._C._set_neg(tensor, "neg" in bits)
    return tensor.requires_grad_(requires_grad)


class _Codes(NamedTuple):
    """The storage of a quantised tensor."""

    data: torch.Tensor
    dtype: torch.dtype


def _quantised(storage: Any, offset: int, sizes: Any, strides: Any, scheme: Any, *_: Any) -> Any:
    return packed.tensor(_checked(storage, _Codes).data, storage.dtype, offset, sizes, strides, _checked(scheme, tuple))


def _sparse(layout: int, sizes: Any, requires_grad: bool, *parts: Any) -> Any:
    make = {torch.sparse_coo: torch.sparse_coo_tensor, torch.sparse_csr: torch.sparse_csr_tensor}[
        CODED["Layout"][layout]
    ]
    tensors = [_checked(part, torch.Tensor).detach() for part in parts[:-1]]
    return make(*tensors, sizes, device=tensors[-1].device, requires_grad=requires_grad, check_invariants=True)


_FUNCTIONS: dict[str, Any] = {
    "torch._utils._rebuild_tensor_v2": _dense,
    "torch._utils._rebuild_qtensor": _quantised,
    "torch._utils._rebuild_sparse_tensor": _sparse,
    "collections.OrderedDict": lambda: None,  # a tensor's hooks, which are never saved
    "torch.device": lambda name: torch.device(_checked(name, str)),
    "builtins.complex": lambda real, imag: complex(_checked(real, float), _checked(imag, float)),
}


class _Builder(Builder):
    def __init__(self, container: Container, folder: str, instances: Instances, device: torch.device | None) -> None:
        self.container, self.folder, self.instances, self.device = container, folder, instances, device
        self.storages: dict[str, torch.Tensor] = {}

    def admit(self, name: str, attribute: str | None) -> None:
        holder = f"`{attribute}` holds" if attribute else "it holds"
        if name.removeprefix(NATIVE_CLASSES) in packed.CLASSES or name in packed.SCHEMES:
            return
        if name.startswith(NATIVE_CLASSES):
            what = "packed weights" if "Packed" in name or "OpContext" in name else "an object"
            raise refused(f"{holder} {what} of the C++ class `{name.removeprefix('__torch__.')}`")
        if not (name.startswith("__torch__.") or name in _FUNCTIONS or _dtype_of(name)):
            raise refused(f"{self.folder}.pkl names `{name[:200]}`, which is not allowed there")

    def build(self, name: str, argument: Any) -> Any:
        if name in _FUNCTIONS:
            return _FUNCTIONS[name](*_checked(argument, tuple))
        if name.startswith(NATIVE_CLASSES):
            return packed.CLASSES[name.removeprefix(NATIVE_CLASSES)](*_checked(argument, tuple))
        return self.instances.make(name, argument)

    def storage(self, description: Any) -> Any:
        kind, cls, key, saved_on, count = _checked(description, tuple)
        dtype = _dtype_of(_checked(cls, Global).name)
        if kind != "storage" or dtype is None or _checked(count, int) < 0:
            raise ValueError("a storage is described wrongly")
        if _checked(key, str) not in self.storages:
            data = self.container.read_storage(f"{self.folder}/{key}") if count else torch.empty(0, dtype=torch.uint8)
            self.storages[key] = self._placed(data, torch.device(_checked(saved_on, str)))
        if len(self.storages[key]) != count * dtype.itemsize:
            raise ValueError(f"{self.folder}/{key} has {len(self.storages[key])} bytes, for {count} of {dtype}")
        return _Codes(self.storages[key], dtype) if dtype in packed.CODES else self.storages[key].view(dtype)

    def _placed(self, data: torch.Tensor, saved_on: torch.device) -> torch.Tensor:
        device = self.device or saved_on
        if device.type not in ("cpu", "cuda"):
            raise refused(f'its tensors would be on `{device}`. Pass map_location="cpu"')
        if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
            raise refused(f'its tensors would be on `{device}`, which is not available. Pass map_location="cpu"')
        return data.to(device)


def read(container: Container, name: str, instances: Instances, device: torch.device | None) -> Any:
    """The value in `name`.pkl. `device` is where every tensor goes, if not where it was saved."""
    return unpickle(f"{name}.pkl", container.read(f"{name}.pkl"), _Builder(container, name, instances, device))
