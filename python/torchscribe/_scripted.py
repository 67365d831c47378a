"""TorchScript modules inside an eager one. Each is converted, and stands in while the whole compiles."""

from __future__ import annotations

import contextlib
import io
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from . import _C, legacy
from ._compiled import wrap
from ._customs import CALL_HOOKS
from .frontend.driver.methods import deep_stack


def _twin_of(scripted: Any) -> Any:
    """It shares the original's tensors. None if it could not do all that the original does."""
    if any(getattr(module, name) for module in scripted.modules() for name in CALL_HOOKS):
        return None
    file = io.BytesIO()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that TorchScript is deprecated
            torch.jit.save(scripted, file)
        file.seek(0)
        twin = wrap(legacy.convert(file, None)[0])
    except (RuntimeError, _C.ArchiveError):  # it is then refused where it is called
        return None
    for path, module in scripted.named_modules():
        ours = twin.get_submodule(path)
        vars(ours)["_scripted"] = module
        for table in ("_parameters", "_buffers"):
            for name, tensor in getattr(module, table).items():
                getattr(ours, table)[name] = tensor
    return twin


@contextlib.contextmanager
def converted_within(root: Any) -> Iterator[None]:
    modules = torch.nn.Module.modules(root) if isinstance(root, torch.nn.Module) else ()
    with deep_stack():  # one compilation at a time
        places = [
            (parent._modules, name, child)
            for parent in modules
            if not isinstance(parent, torch.jit.ScriptModule)
            for name, child in parent._modules.items()
            if isinstance(child, torch.jit.ScriptModule)
        ]
        twins = {id(child): _twin_of(child) for _, _, child in places}
        try:
            for table, name, child in places:
                table[name] = child if twins[id(child)] is None else twins[id(child)]
            yield
        finally:
            for table, name, child in places:
                table[name] = child
