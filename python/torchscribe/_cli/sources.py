"""Finds what a command line names: models, weights, and the arguments of a call."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib
import importlib.util
import inspect
import json
import os
import pickle
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from .. import _C
from .._api import load
from .._compiled import CompiledMethod, CompiledModule
from .._installation import PACKAGE, is_library_file
from ..frontend import CompileError, InternalError
from ..frontend.machine import hints

_REFERENCE = re.compile(r"(?P<place>.+?\.py|[\w.]+):(?P<name>[\w.]+)(?P<call>\(.*\))?", re.DOTALL)
_NUMBERS = (bool, int, float)


class Mistake(Exception):
    """Ends a command. The message is all that the user sees."""


def printable(text: str) -> str:
    """Keeps text from a file from breaking a line or steering the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


@contextlib.contextmanager
def doing(what: str) -> Iterator[None]:
    """Reports an error of the user's code in one line, with its place."""
    try:
        yield
    except (Mistake, CompileError, InternalError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if not is_library_file(f.filename) and not f.filename.startswith((str(PACKAGE), "<"))]
        place = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        raise Mistake(f"{what} raised {type(error).__name__}{place}: {error}") from None


def _import(place: str) -> Any:
    """As `python FILE.py` and `python -m MODULE` find it, but under its own name, which its classes are saved with."""
    path = Path(place).resolve() if place.endswith(".py") else None
    if path and not path.is_file():
        raise Mistake(f"{place}: No such file")
    if (folder := str(path.parent if path else Path.cwd())) not in sys.path:
        sys.path.insert(0, folder)
    with doing(f"importing {place}"):
        if path is None:
            return importlib.import_module(place)
        name = path.stem
        while name in sys.modules:
            if getattr(sys.modules[name], "__file__", None) == str(path):
                return sys.modules[name]
            name += "_"
        spec: Any = importlib.util.spec_from_file_location(name, path)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module


def _literals(call: str) -> tuple[list[Any], dict[Any, Any]]:
    try:
        node: Any = ast.parse(f"f{call}", mode="eval").body
        return [*map(ast.literal_eval, node.args)], {one.arg: ast.literal_eval(one.value) for one in node.keywords}
    except (SyntaxError, ValueError, AttributeError):
        raise Mistake(f"the arguments in {call} must be Python literals") from None


def _needs_no_argument(function: Any) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return all(one.default is not one.empty or one.kind is one.VAR_KEYWORD for one in parameters)


def _resolve(reference: str) -> Any:
    parts = _REFERENCE.fullmatch(reference)
    if not parts:
        raise Mistake(f"expected FILE.py:NAME or MODULE:NAME, not '{reference}'")
    torch.manual_seed(0)  # so that `compile` and `check` build the same model
    module = _import(parts["place"])
    try:
        found = functools.reduce(getattr, parts["name"].split("."), module)
    except AttributeError:
        raise Mistake(f"{parts['place']} has no '{parts['name']}'") from None
    if not (parts["call"] or isinstance(found, type) or (inspect.isfunction(found) and _needs_no_argument(found))):
        return found
    arguments, keywords = _literals(parts["call"] or "()")
    torch.manual_seed(0)  # whatever the import has drawn
    with doing(f"calling {parts['name']}"):
        return found(*arguments, **keywords)


def read_header(path: str) -> bytes | None:
    """None unless it is a safetensors file, as a saved program is."""
    with open(path, "rb") as file:
        length = int.from_bytes(file.read(8), "little")
        return file.read(length) if length < os.path.getsize(path) and file.peek(1)[:1] == b"{" else None


def _read_tensors(path: str) -> Any:
    header = read_header(path)
    if header is not None and b'"torchscribe.version"' in header:
        return load(path, "cpu").state_dict()
    if header is not None or path.endswith(".safetensors"):
        return _C.load_tensors(os.fsencode(path))
    try:
        return torch.load(path, "cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError):
        raise Mistake(f"{path} is neither safetensors nor plain tensors from torch.save") from None


def find_model(reference: str, weights: str | None) -> Any:
    model = _resolve(reference)
    if not callable(model):
        raise Mistake(f"{reference} gives a {type(model).__name__}, not a module or a function")
    if weights is not None:
        if not isinstance(model, torch.nn.Module):
            raise Mistake(f"{reference} is a function, which takes no weights")
        state = _read_tensors(weights)
        # A safetensors file holds tied weights once.
        names: dict[int, list[str]] = {}
        for name, tensor in model.state_dict(keep_vars=True).items():
            names.setdefault(id(tensor), []).append(name)
        with doing(f"loading {weights}"):
            tied = {name: state[one] for group in names.values() for one in group if one in state for name in group}
            model.load_state_dict(tied | state)
    return model


def method_of(program: Any, name: str) -> CompiledMethod:
    if name not in (names := program._program.methods()):
        raise Mistake(f"the program has no method '{name}'; it has {', '.join(names)}")
    return CompiledMethod(program._program, name)


def device_of(program: Any) -> torch.device | None:
    """Where its weights are, unless that is the CPU."""
    tensors = program.state_dict().values() if isinstance(program, CompiledModule) else ()
    return next((tensor.device for tensor in tensors if not tensor.is_cpu), None)


class Call(NamedTuple):
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


def _flat_arguments(path: str, function: Callable[..., Any]) -> dict[str, Any]:
    """From a safetensors file. Only a compiled method knows what containers the tensors make up."""
    tensors = _read_tensors(path)
    if isinstance(function, CompiledMethod):
        try:
            arguments = _C.load_arguments(function._program, function.__name__, os.fsencode(path))
        except RuntimeError as error:
            raise Mistake(f"{path} does not fit the parameters: {error}") from None
        named = {name.partition(".")[0] for name in tensors}
        defaults = {one.name for one in function.__signature__.parameters.values() if one.default is not one.empty}
        return {name: value for name, value in arguments.items() if name in named or name not in defaults}
    numbers = {name for name, annotation in hints.of_function(function).items() if annotation in _NUMBERS}
    numbers |= {one.name for one in inspect.signature(function).parameters.values() if type(one.default) in _NUMBERS}
    return {name: one.item() if name in numbers and one.numel() == 1 else one for name, one in tensors.items()}


def find_call(inputs: str, function: Callable[..., Any], device: Any = None) -> Call:
    if _REFERENCE.fullmatch(inputs) and not os.path.exists(inputs):
        given = _resolve(inputs)
    else:
        given = _read_tensors(inputs) if read_header(inputs) is None else _flat_arguments(inputs, function)
    if device is not None:
        given = pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), given)
    signature = inspect.signature(function)
    if isinstance(given, Mapping):
        named = dict(given)
        unnamed = [p.name for p in signature.parameters.values() if p.kind is p.POSITIONAL_ONLY and p.name in named]
        call = Call(tuple(map(named.pop, unnamed)), named)
    else:
        call = Call(tuple(given) if type(given) in (tuple, list) else (given,), {})
    try:
        signature.bind(*call.arguments, **call.keywords)
    except TypeError as error:
        has = f" It has {', '.join(given)}" if isinstance(given, Mapping) else ""
        raise Mistake(
            f"{inputs} does not fit the parameters ({', '.join(signature.parameters)}): {error}.{has}"
        ) from None
    return call


def read_metadata(path: str) -> tuple[dict[str, str], list[dict[str, Any]]]:
    """Of a saved program that is known to load: its metadata, and the storages that those describe."""
    metadata = json.loads(read_header(path) or "")["__metadata__"]
    return metadata, json.loads(metadata["torchscribe.program"])["storages"]
