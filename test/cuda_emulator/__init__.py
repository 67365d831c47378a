"""A CUDA device on the host, on which torchscribe runs as it would on a GPU.

shim.h and machine.cpp run generated CUDA source, driver.cpp stands in for the driver, and tensors.py gives PyTorch CUDA
tensors in host memory. None of it can be undone, so it belongs in a process of its own.
"""

import concurrent.futures
import ctypes
import os
import re
import subprocess
from pathlib import Path

import torch

from torchscribe import _C

from .tensors import HostBackedCuda

HERE = Path(__file__).parent
COMPILE = ["g++", "-std=c++17", "-shared", "-fPIC", "-pipe", "-U_FORTIFY_SOURCE", f"-I{HERE}"]
CHECK_MEMORY = ["-fsanitize=kernel-address", "--param=asan-instrumentation-with-call-threshold=0"]
BATCH = 32

# Many kernels share one translation unit, each in a namespace of its own.
WRAPPER = """
#define fused fused_{number}
namespace kernel_{number} {{
{source}
extern "C" [[gnu::no_sanitize_address]] void entry_{number}(const Arguments* arguments) {{ fused(*arguments); }}
extern "C" const unsigned long argument_bytes_{number} = sizeof(Arguments);
}}
#undef fused
"""


class Controls(ctypes.Structure):
    _fields_ = [
        ("architectures", ctypes.c_int * 2),
        ("streams", ctypes.c_void_p * 2),
        ("failing", ctypes.c_char_p),
        ("capturing", ctypes.c_int),
        ("device", ctypes.c_int),
        ("stream", ctypes.c_void_p),
        ("blocks", ctypes.c_uint),
        ("threads", ctypes.c_uint),
        ("launches", ctypes.c_int),
        ("loads", ctypes.c_int),
    ]


def cuda_header_folder():
    """Where PyTorch's NVIDIA wheels keep cuda.h, or None."""
    headers = sorted(Path(torch.__file__).parents[1].glob("nvidia/*/include/cuda.h"))
    return headers[0].parent if headers else None


class Emulator:
    def __init__(self, folder):
        self.folder, self.libraries, self.known = folder, 0, set()
        self.machine = ctypes.CDLL(self.build("-O2", HERE / "machine.cpp"), ctypes.RTLD_GLOBAL)
        self.machine.machine_take_fault.restype = ctypes.c_char_p
        self.driver_path = self.build(HERE / "driver.cpp", f"-I{cuda_header_folder()}", "-Wl,-soname,libcuda.so.1")
        self.tensors = HostBackedCuda(self.machine)

    def build(self, *arguments, source=None):
        self.libraries += 1
        path = self.folder / f"{os.getpid()}-{self.libraries}.so"
        subprocess.run([*COMPILE, *arguments, "-o", path], input=source, text=True, check=True)
        return path

    def install_driver(self):
        self.driver = ctypes.CDLL(self.driver_path, ctypes.RTLD_GLOBAL)
        self.controls = Controls.in_dll(self.driver, "controls")

    def prepare(self, sources, device=0):
        """Builds kernels with NVRTC and for the host, so that the driver can run the one when it is given the other."""
        new = [source for source in dict.fromkeys(sources) if (source, device) not in self.known]
        self.known.update((source, device) for source in new)
        for start in range(0, len(new), BATCH):
            self.substitute({source: source for source in new[start : start + BATCH]}, device)

    def substitute(self, host_sources, device=0):
        """Makes the cubin of each key run the source that goes with it."""
        architecture = self.controls.architectures[device]
        unit = "".join(WRAPPER.format(number=n, source=source) for n, source in enumerate(host_sources.values()))
        flags = "-w", "-ffp-contract=off", "-fno-exceptions", "-DSHIM_FOR_KERNELS", "-include", "shim.h"
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            built = pool.submit(self.build, *flags, *CHECK_MEMORY, "-x", "c++", "-", source=unit)
            cubins = list(pool.map(lambda source: _C.build_cubin(source, architecture), host_sources))
        library = ctypes.CDLL(built.result())
        for number, (source, cubin) in enumerate(zip(host_sources, cubins)):
            self.driver.driver_add_image(
                cubin,
                ctypes.c_size_t(len(cubin)),
                architecture,
                library[f"entry_{number}"],
                ctypes.c_size_t.in_dll(library, f"argument_bytes_{number}"),
                int(re.search(r"__launch_bounds__\((\d+)\)", source)[1]),
            )

    def synchronize(self):
        if fault := self.machine.machine_take_fault():
            raise RuntimeError(f"CUDA error: {fault.decode()}")

    def capture(self, function):
        """Returns the result of function(), whose kernels have not run, and a function that runs them."""
        self.controls.capturing = True
        try:
            return function(), self.driver.driver_replay
        finally:
            self.controls.capturing = False
