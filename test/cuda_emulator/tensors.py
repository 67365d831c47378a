"""CUDA tensors in host memory. PyTorch's CUDA kernels are replaced by its CPU ones, which work on aliases of them."""

import ctypes
import functools
import warnings

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
ALIGNMENT = 512  # that of PyTorch's CUDA allocator
LARGEST_POISONED = 1 << 26
# These have one kernel for all devices, which calls CUDA code directly.
WHOLE = ["aten::convolution", "aten::_to_copy", "aten::copy_"]


def overload_named(name):
    packet, _, overload = name.removeprefix("aten::").partition(".")
    return getattr(getattr(aten, packet), overload or "default")


def lay_out(tensor, storage, like):
    layout = like.storage_offset(), like.shape, like.stride()
    return aten.set_.source_Storage_storage_offset.redispatch(CPU_KERNEL, tensor, storage, *layout)


def empty_on(storage, dtype):
    layout = {"dtype": dtype, "size": (0,), "stride": (1,), "storage_offset": 0}
    return torch._C._construct_CUDA_Tensor_From_Storage_And_Metadata(layout, storage)


def storage_at(address, device, size):
    return torch._C._construct_storage_from_data_pointer(address, torch.device(device), size)


def alias_on_host(tensor):
    if not tensor.is_cuda:
        return tensor
    storage = tensor.untyped_storage()
    # An empty one may have to grow, as the argument `out` does.
    memory = storage_at(storage.data_ptr(), "cpu", storage.nbytes()) if storage.nbytes() else torch.UntypedStorage()
    alias = lay_out(torch.empty(0, dtype=tensor.dtype), memory, tensor)
    torch._C._set_conj(alias, tensor.is_conj())
    torch._C._set_neg(alias, tensor.is_neg())
    return alias


class HostBackedCuda:
    def __init__(self, machine):
        self.machine, self.blocks = machine, []
        self.calls = []  # the names of the operators that have run on the device
        torch._C._ensureCUDADeviceGuardSet()
        torch.cuda._lazy_init = lambda: None
        torch.backends.cudnn.enabled = False
        self.library = torch.library.Library("aten", "IMPL")
        names = [*torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"), *WHOLE]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for name in names:
                if name.startswith("aten::") and not overload_named(name).is_view:
                    self.library.impl(name, functools.partial(self.run, overload_named(name)), "CUDA")

    def free_all(self):
        self.machine.machine_forget_memory()
        self.blocks.clear()

    def allocate(self, size, device):
        """Memory that kernels may use. It starts out as NaNs, so that what they fail to write shows."""
        block = torch.empty(size + ALIGNMENT, dtype=torch.uint8)
        address = block.data_ptr() + -block.data_ptr() % ALIGNMENT
        ctypes.memset(address, 0xFF, size if size <= LARGEST_POISONED else 0)
        self.blocks.append(block)
        self.machine.machine_add_memory(ctypes.c_void_p(address), ctypes.c_size_t(size))
        return storage_at(address, torch.device("cuda", device.index or 0), size)

    def upload(self, source, device, with_contents=True):
        storage = self.allocate(source.nbytes(), device)
        ctypes.memmove(storage.data_ptr(), source.data_ptr(), source.nbytes() if with_contents else 0)
        return storage

    def run(self, operator, *args, **kwargs):
        self.calls.append(operator.name())
        if operator.overloadpacket is aten.set_:
            return operator.redispatch(CPU_KERNEL, *args, **kwargs)
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        device = kwargs.get("device") or next(tensor.device for tensor in tensors if tensor.is_cuda)
        if operator not in (aten.copy_.default, aten._to_copy.default, aten.index.Tensor):
            devices = {tensor.device for tensor in tensors if tensor.is_cuda or tensor.dim() > 0}
            if len(devices) > 1:
                raise RuntimeError(f"Expected all tensors to be on the same device, but {operator} found {devices}")

        aliases = {id(tensor): alias_on_host(tensor) for tensor in tensors}
        args, kwargs = tree_map_only(torch.Tensor, lambda tensor: aliases[id(tensor)], (args, kwargs))
        # A number that was passed as a tensor has become a number again, and may need another overload.
        as_tensors = [arg for arg, formal in zip(args, operator._schema.arguments) if str(formal.type) == "Tensor"]
        function = operator.overloadpacket if any(isinstance(arg, int | float) for arg in as_tensors) else operator
        results = function(*args, **(kwargs | {"device": "cpu"} if "device" in kwargs else kwargs))
        for tensor in tensors:
            if (alias := aliases[id(tensor)]).shape != tensor.shape:
                lay_out(tensor, self.upload(alias.untyped_storage(), tensor.device), alias)

        def returned(result):
            for tensor in tensors:
                if result is aliases[id(tensor)]:
                    return tensor
            if device.type == "cpu":
                return result
            storage = self.upload(result.untyped_storage(), device, with_contents="empty" not in operator.name())
            return lay_out(empty_on(storage, result.dtype), storage, result)

        return tree_map_only(torch.Tensor, returned, results)
