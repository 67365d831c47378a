"""Cross-builds the working tree for aarch64, and runs the kernel and layer tests under qemu-aarch64.

It needs micromamba, Debian's qemu-user and g++-aarch64-linux-gnu, and tools/setup to have run. It puts an ARM Python
from conda-forge and PyTorch's ARM wheel, with the 3 GB of libraries that this links, into the work folder.
Arguments after -- go to pytest, in place of the tests below.
"""

from __future__ import annotations

import argparse
import os
import shlex
import shutil
import sys
from pathlib import Path

from .shared import ROOT, Step, copy_tree, finish

PYTHON, TORCH = "3.11", "2.14"
CROSS, SYSROOT = "aarch64-linux-gnu", "/usr/aarch64-linux-gnu"
PLATFORMS = ["manylinux2014_aarch64", *(f"manylinux_2_{glibc}_aarch64" for glibc in range(17, 35))]
CPU_INFO = (
    "processor: {}\nCPU implementer: 0x41\nCPU architecture: 8\nCPU variant: 0x3\nCPU part: 0xd0c\nCPU revision: 1\n\n"
)
# Graviton2 has the dot-product instructions. The A64FX has none, and unlike older CPUs can run PyTorch's BLAS.
RUNS = {
    "neoverse-n1": [
        "test/kernels",
        "test/layers",
        "test/runtime/test_native_loops.py",
        "--ignore",
        "test/kernels/test_cuda.py",
    ],
    "a64fx": ["test/layers/test_narrow.py", "-k", "magnitudes or every_cpu"],
}


def write_script(path: Path, body: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def install(step: Step, prefix: Path) -> None:
    if not prefix.exists():
        create = ["micromamba", "create", "-y", "-q", "--no-pyc", "--platform", "linux-aarch64", "-c", "conda-forge"]
        step.run(*create, "-p", prefix, f"python={PYTHON}", cwd=ROOT)
    if not (torch_folder(prefix)).exists():
        pip = [str(ROOT / ".venv/bin/python"), "-m", "pip", "install", "-q", "--only-binary=:all:", "--no-compile"]
        target = [f"--target={torch_folder(prefix).parent}", f"--python-version={PYTHON}"]
        target += [f"--platform={platform}" for platform in PLATFORMS]
        step.run(*pip, *target, f"torch=={TORCH}.*", "numpy", "pytest", "safetensors", cwd=ROOT)
    # QEMU looks for each file here first. PyTorch crashes on a description of the host's CPU.
    root = prefix / "root"
    shutil.copytree(Path(SYSROOT, "lib"), root / "lib", dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.a"))
    cores = range(os.cpu_count() or 1)
    files = {f"sys/devices/system/cpu/cpu{core}/regs/identification/midr_el1": "0x00000000413fd0c1\n" for core in cores}
    for name, text in {"proc/cpuinfo": "".join(map(CPU_INFO.format, cores)), **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    # With -0 this script is sys.executable, so tests that start Python get QEMU too.
    python = shlex.join([*qemu(prefix), "-0", str(emulated_python(prefix)), str(prefix / f"bin/python{PYTHON}")])
    write_script(emulated_python(prefix), f'exec {python} "$@"')
    # A cross compiler cannot look at the CPU.
    write_script(
        prefix / "cross/cc",
        'for word; do shift; [ "$word" = -mcpu=native ] && word=-mcpu=$QEMU_CPU; set -- "$@" "$word"; done\n'
        f'exec {shutil.which(f"{CROSS}-gcc")} "$@"',
    )
    step.run(
        emulated_python(prefix), "-c", "import platform, torch; print(platform.machine(), torch.__version__)", cwd=ROOT
    )


def qemu(prefix: Path) -> list[str]:
    return [str(shutil.which("qemu-aarch64")), "-L", str(prefix / "root")]


def torch_folder(prefix: Path) -> Path:
    return prefix / f"lib/python{PYTHON}/site-packages/torch"


def emulated_python(prefix: Path) -> Path:
    return prefix / "bin/emulated-python"


def build(step: Step, prefix: Path, tree: Path) -> None:
    copy_tree(tree)
    options = "-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CROSSCOMPILING_EMULATOR=env"
    options += f" -DCMAKE_CXX_COMPILER={CROSS}-g++ -DTORCH_DIR={torch_folder(prefix)}"
    path = f"{ROOT / '.venv/bin'}{os.pathsep}{os.environ['PATH']}"
    step.run("tools/build", cwd=tree, PYTHON=str(emulated_python(prefix)), CMAKE_ARGS=options, PATH=path)
    runner = tree / "python/torchscribe/bin/torchscribe-run"
    if not runner.read_bytes().startswith(b"#!"):
        binary = runner.replace(runner.with_suffix(".aarch64"))
        write_script(runner, f'exec {shlex.join([*qemu(prefix), str(binary)])} "$@"')


def main() -> None:
    parser = argparse.ArgumentParser("tools/arm", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cpus", nargs="*", choices=RUNS, default=list(RUNS), help="with none, it only builds")
    parser.add_argument("--work", type=Path, default=ROOT / "build/arm", metavar="FOLDER")
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options, for_pytest = parser.parse_args(sys.argv[1:end]), sys.argv[end + 1 :]
    if missing := [name for name in ("micromamba", "qemu-aarch64", f"{CROSS}-g++") if not shutil.which(name)]:
        parser.error(f"not on PATH: {', '.join(missing)}")
    work = options.work.resolve()
    prefix, tree = work / "python", work / "tree"

    with Step("install", work / "install.log") as step:
        install(step, prefix)
    if step.passed:
        with Step("build", work / "build.log") as step:
            build(step, prefix, tree)
    for cpu in options.cpus if step.passed else ():
        with Step(f"tests on {cpu}", work / f"{cpu}.log") as step:
            path = f"{prefix / 'cross'}{os.pathsep}{os.environ['PATH']}"
            settings = {"QEMU_CPU": cpu, "PATH": path, "TORCHSCRIBE_CACHE_DIR": str(work / "kernels" / cpu)}
            step.run(emulated_python(prefix), "-m", "pytest", "-q", *for_pytest or RUNS[cpu], cwd=tree, **settings)
    finish()


if __name__ == "__main__":
    main()
