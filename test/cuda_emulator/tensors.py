"""CUDA tensors in host memory. PyTorch's CUDA kernels are replaced by its CPU ones, which work on aliases of them."""

import contextlib
import ctypes
import functools
import warnings

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from .operators import FOR_CUDA

aten = torch.ops.aten
CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
LARGEST_POISONED = 1 << 26
# These have one kernel for all devices, which calls CUDA code directly.
WHOLE = ["aten::convolution", "aten::_to_copy", "aten::copy_"]
TAKE_CPU_TENSORS = aten.copy_, aten._to_copy, aten.index, aten._index_put_impl_
LEFT_ALONE = {"aten::record_stream", "aten::_fused_sdp_choice"}  # they launch nothing
ONLY_ALLOCATE = aten.empty, aten.empty_strided, aten.resize_
STALE = ctypes.c_char_p(b"illegal memory access")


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


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def call_on_host(operator, args, kwargs):
    # A number that was passed as a tensor has become a number again, and may need another overload.
    as_tensors = [arg for arg, formal in zip(args, operator._schema.arguments) if str(formal.type) == "Tensor"]
    function = operator.overloadpacket if any(isinstance(arg, int | float) for arg in as_tensors) else operator
    return FOR_CUDA.get(operator.name(), function)(
        *args, **(kwargs | {"device": "cpu"} if "device" in kwargs else kwargs)
    )


def synchronizes(operator, args, tensors, device):
    if operator in (aten.copy_.default, aten._to_copy.default):
        return len({tensor.device.type for tensor in tensors} | {device.type}) > 1
    if operator is aten.index.Tensor:
        return any(index.dtype == torch.bool or not index.is_cuda for index in tensors_in(args[1]))
    return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags))


@contextlib.contextmanager
def drawing_on(device, generator):
    """The CPU's kernel draws from a seed that follows from the state of the CUDA generator, and moves that on."""
    generator = generator or torch.cuda.default_generators[device.index or 0]
    before, offset = torch.get_rng_state(), generator.get_offset()
    generator.set_offset(offset + 4)
    torch.default_generator.manual_seed(hash((generator.initial_seed(), offset)) % 2**63)
    try:
        yield
    finally:
        torch.set_rng_state(before)


class HostBackedCuda:
    def __init__(self, doubles):
        self.doubles, self.recorded = doubles, []
        self.calls = []  # the names of the operators that have been called on the device
        torch.backends.cudnn.enabled = False
        for name in ("flash", "mem_efficient", "cudnn"):
            getattr(torch.backends.cuda, f"enable_{name}_sdp")(False)
        self.library = torch.library.Library("aten", "IMPL")
        names = [*torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"), *WHOLE]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for name in names:
                if name.startswith("aten::") and not overload_named(name).is_view and name not in LEFT_ALONE:
                    self.library.impl(name, functools.partial(self.run, overload_named(name)), "CUDA")

    def allocate(self, size, device):
        """Memory that kernels may use. It starts out as NaNs, so that what they fail to write shows."""
        storage = torch.UntypedStorage(size, device=device)
        ctypes.memset(storage.data_ptr(), 0xFF, size if size <= LARGEST_POISONED else 0)
        self.doubles.machine_add_memory(ctypes.c_void_p(storage.data_ptr()), ctypes.c_size_t(size))
        return storage

    def upload(self, source, device, with_contents=True):
        storage = self.allocate(source.nbytes(), device)
        ctypes.memmove(storage.data_ptr(), source.data_ptr(), source.nbytes() if with_contents else 0)
        return storage

    def run(self, operator, *args, **kwargs):
        with torch._C.DisableTorchFunction():  # a default device is not meant for these tensors
            return self.run_plainly(operator, *args, **kwargs)

    def run_plainly(self, operator, *args, **kwargs):
        self.calls.append(operator.name())
        # Making a tensor here would start it, which PyTorch's own kernels do not.
        assert torch.cuda.is_initialized(), "Python has not started CUDA, so what it has put off is missing"
        if operator.overloadpacket is aten.set_:
            return operator.redispatch(CPU_KERNEL, *args, **kwargs)
        tensors = tensors_in(args, kwargs)
        device = kwargs.get("device") or next(tensor.device for tensor in tensors if tensor.is_cuda)
        if operator.overloadpacket not in TAKE_CPU_TENSORS:
            devices = {tensor.device for tensor in tensors if tensor.is_cuda or tensor.dim() > 0}
            if len(devices) > 1:
                raise RuntimeError(f"Expected all tensors to be on the same device, but {operator} found {devices}")
        gpu = device if device.type == "cuda" else tensors[0].device
        stream = ctypes.c_void_p(torch._C._cuda_getCurrentRawStream(-1 if gpu.index is None else gpu.index))
        launches = operator.overloadpacket not in ONLY_ALLOCATE
        is_captured = launches and torch.cuda.is_current_stream_capturing()
        if launches and not is_captured:
            self.doubles.device_enqueue_operator(stream, -1)
        if synchronizes(operator, args, tensors, device) and not self.doubles.device_may_synchronize(stream):
            raise RuntimeError(f"CUDA error: operation not permitted when stream is capturing: {operator}")

        aliases = {id(tensor): alias_on_host(tensor) for tensor in tensors}
        on_host = tree_map_only(torch.Tensor, lambda tensor: aliases[id(tensor)], (args, kwargs))
        if is_captured:
            # Nothing may run yet, so zeros tell the layouts of the results.
            aliases = {
                key: alias.new_empty_strided(alias.shape, alias.stride()).zero_() for key, alias in aliases.items()
            }
        draws = torch.Tag.nondeterministic_seeded in operator.tags
        with drawing_on(gpu, kwargs.pop("generator", None)) if draws else contextlib.nullcontext():
            results = call_on_host(operator, *tree_map_only(torch.Tensor, lambda x: aliases[id(x)], (args, kwargs)))
        for tensor in tensors:
            if (alias := aliases[id(tensor)]).shape != tensor.shape:
                lay_out(tensor, self.upload(alias.untyped_storage(), tensor.device), alias)

        def returned(result):
            for tensor in tensors:
                if result is aliases[id(tensor)]:
                    return tensor
            if device.type == "cpu":
                return result
            storage = self.upload(result.untyped_storage(), device, launches and not is_captured)
            return lay_out(empty_on(storage, result.dtype), storage, result)

        results = tree_map_only(torch.Tensor, returned, results)
        if is_captured:
            used = [(x.data_ptr(), x.element_size()) for x in tensors_in(tensors, results) if x.is_cuda and x.numel()]
            self.recorded.append((operator, *on_host, [*map(alias_on_host, tensors_in(results))], used))
            if not self.doubles.device_enqueue_operator(stream, len(self.recorded) - 1):
                raise RuntimeError("CUDA error: operation failed due to a previous error during capture")
        return results

    def run_recorded(self, number):
        operator, args, kwargs, targets, used = self.recorded[number]
        if not all(self.doubles.machine_has_memory(ctypes.c_void_p(at), ctypes.c_size_t(size)) for at, size in used):
            return self.doubles.machine_report(STALE)
        with torch._C.DisableTorchFunction(), torch.inference_mode(), torch.autocast("cpu", enabled=False):
            for target, result in zip(targets, tensors_in(call_on_host(operator, args, kwargs))):
                if target.data_ptr() != result.data_ptr():
                    target.copy_(result)

    def around_graph(self, begins):
        """A graph may use the memory of living tensors, and that of pools for graphs."""
        if not begins:
            return self.doubles.machine_leave_graph()
        self.doubles.machine_enter_graph()
        for segment in torch.cuda.memory_snapshot():
            living = [block for block in segment["blocks"] if block["state"] == "active_allocated"]
            for block in [segment | {"size": segment["total_size"]}] if any(segment["segment_pool_id"]) else living:
                self.doubles.machine_add_memory(ctypes.c_void_p(block["address"]), ctypes.c_size_t(block["size"]))
