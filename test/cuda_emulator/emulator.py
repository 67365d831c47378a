"""Sets the emulator up in a process that has the doubles, and gives them a host twin of each kernel."""

import concurrent.futures
import ctypes
import os
import re
import threading
from ctypes import CFUNCTYPE, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path

import torch

from torchscribe import _C

from .building import FOLDER_VARIABLE, build
from .tensors import HostBackedCuda

FOR_HOST = ["-w", "-ffp-contract=off", "-fno-exceptions", "-DSHIM_FOR_KERNELS", "-include", "shim.h"]
CHECK_MEMORY = ["-fsanitize=kernel-address", "--param=asan-instrumentation-with-call-threshold=0"]
BATCH = 32
# What follows a cubin in torchscribe's cache: the options, the source and a digest.
CACHE_ENTRY = re.compile(rb"(.*)NVRTC \d+\.\d+ --gpu-architecture=[^\n]*\n(.*).{16}", re.DOTALL)

# Many kernels share one translation unit, each in a namespace of its own.
WRAPPER = """
#define fused fused_{number}
namespace kernel_{number} {{
{source}
extern "C" [[gnu::no_sanitize_address]] void entry_{number}(const Arguments* arguments) {{ fused(*arguments); }}
extern "C" const unsigned long argument_bytes_{number} = sizeof(Arguments);
extern "C" const unsigned most_threads_{number} = most_threads;
}}
#undef fused
"""


class Controls(ctypes.Structure):
    _fields_ = [
        *[("architectures", c_int * 2), ("failing", ctypes.c_char_p)],
        *[("device", c_int), ("stream", c_void_p), ("blocks", c_uint), ("threads", c_uint)],
        *[(name, c_int) for name in ("launches", "loads", "captures", "is_busy")],
        *[("add_unknown_image", CFUNCTYPE(None, c_void_p)), ("around_graph", CFUNCTYPE(None, c_int))],
        ("run_operator", CFUNCTYPE(None, c_int)),
    ]


class Emulator:
    def __init__(self):
        self.folder, self.known, self.lock = Path(os.environ[FOLDER_VARIABLE]), set(), threading.Lock()
        self.doubles = ctypes.CDLL(os.environ["LD_PRELOAD"])
        self.doubles.machine_take_fault.restype = ctypes.c_char_p
        self.controls = Controls.in_dll(self.doubles, "controls")
        self.tensors = HostBackedCuda(self.doubles)
        callbacks = self.add_unknown_image, self.tensors.around_graph, self.tensors.run_recorded
        for (name, kind), callback in zip(Controls._fields_[-3:], callbacks):
            setattr(self.controls, name, kind(callback))
        # The doubles have all of the driver but its name.
        ctypes.CDLL(build(self.folder, "-Wl,--no-as-needed,-soname,libcuda.so.1", os.environ["LD_PRELOAD"]))

    def add_unknown_image(self, image):
        with self.lock:
            for file in sorted(self.folder.glob("kernels/*.cubin"), key=os.path.getmtime, reverse=True):
                cubin, source = CACHE_ENTRY.fullmatch(file.read_bytes()).groups()
                if all(ctypes.string_at(image, size) == cubin[:size] for size in (64, len(cubin))):
                    return self.add_images([cubin], self.twins([source.decode()]))

    def prepare(self, sources, device=0):
        """Builds many kernels at once, which is faster than one by one as the driver asks for them."""
        new = [source for source in dict.fromkeys(sources) if (source, device) not in self.known]
        self.known.update((source, device) for source in new)
        for start in range(0, len(new), BATCH):
            self.substitute({source: source for source in new[start : start + BATCH]}, device)

    def substitute(self, host_sources, device=0):
        """Makes the cubin of each key run the source that goes with it."""
        architecture = self.controls.architectures[device]
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            library = pool.submit(self.twins, host_sources.values())
            cubins = list(pool.map(lambda source: _C.build_cubin(source, architecture), host_sources))
        self.add_images(cubins, library.result())

    def twins(self, sources):
        unit = "".join(WRAPPER.format(number=n, source=source) for n, source in enumerate(sources))
        return ctypes.CDLL(build(self.folder, *FOR_HOST, *CHECK_MEMORY, "-x", "c++", "-", source=unit))

    def add_images(self, cubins, library):
        for number, cubin in enumerate(cubins):
            self.doubles.driver_add_image(
                cubin,
                c_size_t(len(cubin)),
                architecture_of(cubin),
                not cubin.startswith(b"\x7fELF"),
                library[f"entry_{number}"],
                c_size_t.in_dll(library, f"argument_bytes_{number}"),
                c_uint.in_dll(library, f"most_threads_{number}"),
            )

    def synchronize(self):
        torch.cuda.synchronize()
        if fault := self.doubles.machine_take_fault():
            raise RuntimeError(f"CUDA error: {fault.decode()}")


def architecture_of(image):
    """From PTX's directive, or from the flags of the ELF header, where version 8 of the ABI has moved it."""
    if not image.startswith(b"\x7fELF"):
        return int(re.search(rb"\.target sm_(\d+)", image)[1])
    return image[48 + (image[8] >= 8)]
