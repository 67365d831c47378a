"""Makes, edits and converts TorchScript archives, for the tests of `from_torchscript`."""

import cmath  # noqa: F401  (for `from_source`)
import io
import math  # noqa: F401
import zipfile

import torch
from assembly import reloaded
from converting import disagreement, saved
from harness import Call

import torchscribe as ts


def scripted(target):
    return saved(torch.jit.script(target))


def from_source(source):
    """The archive of the function `f` in TorchScript source."""
    return saved(torch.jit.CompilationUnit(source + "\n").f)


def convert(archive, **options):
    return ts.from_torchscript(io.BytesIO(archive), **options)


def check(archive, calls, **options):
    """Compares a conversion, saved and loaded, with torch.jit.load. `calls` gives tuples of arguments, or `Call`s."""

    def same_calls():
        torch.manual_seed(1)
        return [call if isinstance(call, Call) else Call(*call) for call in calls()]

    found = disagreement(archive, reloaded(convert(archive)), same_calls, **options)
    assert found is None, found


def files_of(archive):
    with zipfile.ZipFile(io.BytesIO(archive)) as source:
        return {name.partition("/")[2]: source.read(name) for name in source.namelist()}


def zipped(files, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as target:
        for name, content in files.items():
            target.writestr(f"archive/{name}", content)
    return buffer.getvalue()


def with_code(body, parameters="x: Tensor", version=10, declarations="", top=""):
    """An archive whose `forward` has this body, in the form that TorchScript prints."""
    files = files_of(from_source("def f(x): return x"))
    del files["code/__torch__.py.debug_pkl"]
    lines = "".join(f"    {line}\n" for line in body.split("\n"))
    files["code/__torch__.py"] = (
        f"{top}class PlaceholderModule(Module):\n  __parameters__ = []\n  __buffers__ = []\n  training : bool\n"
        f"{declarations}  def forward(self: __torch__.PlaceholderModule,\n    {parameters}) -> Tensor:\n{lines}"
    )
    return zipped(files | {"version": f"{version}\n"})
