"""The C compiler and the disk cache. Each process builds a kernel once, so these tests start processes."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torchscribe

HERE = Path(__file__).parent
PROGRAM = """
import sys, warnings, torch
sys.path.insert(0, sys.argv[1])
from conftest import Chain
warnings.simplefilter("always")
for function in (lambda aten, x: [aten.neg(aten.abs(x))], lambda aten, x: [aten.abs(aten.neg(x))]):
    Chain(function, 1).check(torch.randn(99))
"""
x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs a compiler for x86-64")


def python(*arguments, **variables):
    package = str(Path(torchscribe.__file__).parent.parent)
    environment = os.environ | {"PYTHONPATH": package} | {name: str(value) for name, value in variables.items()}
    done = subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def run_two_kernels(**variables):
    return python("-c", PROGRAM, HERE, **variables).stderr


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def test_a_missing_compiler_is_a_warning_only_if_it_was_named(tmp_path):
    assert run_two_kernels(PATH=tmp_path, TORCHSCRIBE_CC="", TORCHSCRIBE_CACHE_DIR=tmp_path) == ""
    errors = run_two_kernels(TORCHSCRIBE_CC="absent", TORCHSCRIBE_CACHE_DIR=tmp_path)
    assert errors.count("UserWarning: torchscribe interprets its kernels") == 1
    assert "there is no C compiler 'absent'" in errors


CAPABILITIES = {"AVX512": ["default", "avx2", "avx512"], "AVX2": ["default", "avx2"]}


@pytest.mark.parametrize("capability", CAPABILITIES.get(torch.backends.cpu.get_cpu_capability(), ["default"]))
def test_interpreted_kernels_agree_too(capability):
    names = "math", "rules", "reductions", "layouts", "views", "losses", "overwrites", "operator_table"
    tests = [*(HERE / f"test_{name}.py" for name in names), HERE.parent / "runtime/test_regions.py"]
    variables = {"TORCHSCRIBE_CC": "", "PATH": os.devnull, "TORCHSCRIBE_CACHE_DIR": os.devnull}
    python("-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, ATEN_CPU_CAPABILITY=capability, **variables)


def test_failing_compiler_is_quoted_and_leaves_nothing_behind(tmp_path):
    compiler = write_script(tmp_path / "cc", "echo out of registers >&2; exit 1")
    errors = run_two_kernels(TORCHSCRIBE_CC=compiler, TORCHSCRIBE_CACHE_DIR=tmp_path)
    assert errors.count("out of registers") == 1
    assert not list((tmp_path / "kernels").iterdir())


def test_cache_is_reused_and_repaired(tmp_path):
    folder = tmp_path / "a b; $(c) 'd'"  # no shell may read this
    folder.mkdir()
    compiler = write_script(folder / "cc", 'echo >> "$0.calls"; exec cc "$@"')

    def builds():
        run_two_kernels(TORCHSCRIBE_CC=compiler, TORCHSCRIBE_CACHE_DIR=folder)
        return len((folder / "cc.calls").read_text())

    assert builds() == 2
    assert (folder / "kernels").stat().st_mode & 0o777 == 0o700
    assert builds() == 2
    cut, flipped = (folder / "kernels").iterdir()
    cut.write_bytes(cut.read_bytes()[:5000])
    damaged = bytearray(flipped.read_bytes())
    damaged[4200] ^= 1
    flipped.write_bytes(damaged)
    assert builds() == 4


def test_cache_that_others_can_write_is_not_used(tmp_path):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels").chmod(0o777)
    assert run_two_kernels(TORCHSCRIBE_CACHE_DIR=tmp_path) == ""
    assert not list((tmp_path / "kernels").iterdir())


# Eager is narrowed too, because whether it has a fused multiply-add shows where terms cancel.
NARROWER = {"x86-64": "default"} | ({"haswell": "avx2"} if torch.backends.cpu.get_cpu_capability() == "AVX512" else {})


@x86
@pytest.mark.parametrize("cpu", NARROWER)
def test_code_for_narrower_vectors_agrees_too(cpu):
    tests = [HERE / "test_math.py", HERE / "test_rules.py", HERE / "test_reductions.py"]
    chosen = "test_math or every_16_bit or (agree_with_eager and (float32 or int8)) or test_norms or first_extreme"
    variables = {"TORCHSCRIBE_CFLAGS": f"-march={cpu}", "ATEN_CPU_CAPABILITY": NARROWER[cpu]}
    python("-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, "-k", chosen, **variables)


@x86
@pytest.mark.parametrize("widest", [torch.float32, torch.float64], ids=str)
def test_avx512_code_builds(chain, widest):
    def function(aten, x):
        rounded = aten.floor(aten.sqrt(aten.tanh(aten.sin(x))))
        dtypes = torch.float16, torch.bfloat16, torch.int16, torch.int8, torch.uint8, torch.bool
        casts = [aten.maximum(aten.to.dtype(aten.to.dtype(rounded, dtype), widest), x) for dtype in dtypes]
        return [*casts, aten.softmax.int(x, 0)]

    [source] = chain(function).sources(torch.randn(99, dtype=widest))
    command = [shutil.which("cc"), "-march=skylake-avx512", "-O2", "-w", "-x", "c", "-"]
    assert "%zmm" in subprocess.check_output([*command, "-S", "-o", "-"], input=source, text=True)
    subprocess.run([*command, "-c", "-o", os.devnull], input=source, text=True, check=True)
