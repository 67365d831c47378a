"""Builds the doubles, and says how to start a process that has them."""

import hashlib
import importlib.util
import os
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
FOLDER_VARIABLE = "CUDA_EMULATOR_FOLDER"
COMPILE = ["g++", "-std=c++20", "-shared", "-fPIC", "-pipe", "-U_FORTIFY_SOURCE", f"-I{HERE}"]


def cuda_header_folder():
    """Where PyTorch's NVIDIA wheels keep cuda.h, or None."""
    headers = sorted(Path(importlib.util.find_spec("torch").origin).parents[1].glob("nvidia/*/include/cuda.h"))
    return headers[0].parent if headers else None


def build(folder, *arguments, source=""):
    """The library, which is built unless the folder has it from the same text."""
    texts = [source, *map(str, arguments), (HERE / "shim.h").read_text(), (HERE / "device.h").read_text()]
    texts += [argument.read_text() for argument in arguments if isinstance(argument, Path)]
    path = Path(folder, hashlib.sha256("".join(texts).encode()).hexdigest()[:20] + ".so")
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}")
        subprocess.run([*COMPILE, *arguments, "-o", partial], input=source, text=True, check=True)
        partial.replace(path)
    return path


def environment(folder):
    """The variables for such a process. Its kernels are kept in the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    doubles = build(folder, "-O2", *sorted(HERE.glob("*.cpp")), f"-isystem{cuda_header_folder()}")
    return {"LD_PRELOAD": str(doubles), FOLDER_VARIABLE: str(folder), "TORCHSCRIBE_CACHE_DIR": str(folder)}
