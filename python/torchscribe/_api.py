"""The public functions."""

from __future__ import annotations

import contextlib
import copy
import functools
import io
import os
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import IO, Any

import torch

from torchscribe import _C, _narrow, _scripted, legacy
from torchscribe._compiled import Compiled, CompiledModule, keep_in_touch, take_over, wrap
from torchscribe._copying import whole
from torchscribe._customs import CALL_HOOKS
from torchscribe.frontend import compile_program


@contextlib.contextmanager
def _neutral_modes() -> Iterator[None]:
    """Keeps the caller's modes, and so its default device, from leaving a mark on a program."""
    with torch.inference_mode(False), torch.enable_grad(), torch._C._DisableAutocast(), contextlib.ExitStack() as stack:
        while torch._C._len_torch_function_stack():
            stack.enter_context(torch.overrides._pop_mode_temporarily())
        yield


def _program_of(compiled: Any, function: str) -> _C.Program:
    if not isinstance(compiled, Compiled):
        raise TypeError(f"{function}() takes a result of script(), freeze() or load(), not a {type(compiled).__name__}")
    if path := vars(compiled).get("_path"):
        raise TypeError(f"{function}() takes a whole program, and `{path}` is a part of one. Compile it by itself.")
    return whole(compiled._program)


def _arguments(inputs: Any, name: str) -> tuple[Any, ...]:
    if isinstance(inputs, torch.Tensor):
        return (inputs,)
    if not isinstance(inputs, (tuple, list)):
        raise TypeError(f"{name} must be a tuple of arguments, not a {type(inputs).__name__}")
    return tuple(inputs)


def script(
    model_or_function: Any = None,
    example_inputs: Sequence[Any] | torch.Tensor | None = None,
    example_kwargs: Mapping[str, Any] | None = None,
    mutable: Iterable[str] = (),
) -> Any:
    """Compiles a function or an nn.Module. Also a decorator, with or without keyword arguments.

    The examples give the types of the arguments and say which optional ones are passed; they never give sizes or
    numbers. `mutable` names attributes, such as "head.threshold", that stay assignable instead of being baked in.
    Raises CompileError for code that a compiled program could not run as Python does.
    """
    if model_or_function is None:
        return functools.partial(script, example_inputs=example_inputs, example_kwargs=example_kwargs, mutable=mutable)
    if example_inputs is not None:
        example_inputs = _arguments(example_inputs, "example_inputs")
    if example_kwargs is not None:
        example_kwargs = dict(example_kwargs)
    mutable = (mutable,) if isinstance(mutable, str) else tuple(mutable)
    if isinstance(model_or_function, Compiled):
        if example_inputs is not None or example_kwargs is not None or mutable:
            raise TypeError("this is already compiled; pass the original to compile it with other options")
        return model_or_function
    with _neutral_modes(), _scripted.converted_within(model_or_function):
        compiled = wrap(compile_program(model_or_function, example_inputs, example_kwargs, mutable), model_or_function)
        if isinstance(compiled, CompiledModule):
            keep_in_touch(compiled, model_or_function)
    return compiled


def freeze(program: Any, precision: str | None = None, exclude: Iterable[str] = ()) -> Any:
    """A new program that behaves as a copy of `program.eval()` whose weights do not require grad.

    `precision` is "bfloat16", "int8" or "int4", to which the weights of its layers are then rounded. `exclude` names
    the submodules or weights that stay as they are, with * for any text.
    """
    source = _program_of(program, "freeze")
    if precision is not None and precision not in _narrow.PRECISIONS:
        raise ValueError(
            f"precision must be None or one of {', '.join(map(repr, _narrow.PRECISIONS))}, not {precision!r}"
        )
    spared = _narrow.spared_slots(program, (exclude,) if isinstance(exclude, str) else exclude)
    with _neutral_modes():
        is_switched = isinstance(program, CompiledModule) and any(m._needs_python_for_eval() for m in program.modules())
        if is_switched:
            program = copy.deepcopy(program).eval()
            source = program._program
        frozen = wrap(source.freeze(is_switched, precision or "", spared))
    if isinstance(frozen, CompiledModule):
        take_over(frozen, program)
    return _carrying(frozen, vars(program).get("_extra_files"))


def _write_all(file: IO[bytes], data: bytes) -> None:
    while data:
        written = file.write(data)
        if not isinstance(file, io.RawIOBase):  # only an unbuffered file may take less than it is given
            return
        if not written:
            raise _C.ArchiveError("cannot save the program: the file takes no more bytes")
        data = data[written:]


def save(
    program: Any, file: str | os.PathLike[str] | IO[bytes], extra_files: Mapping[str, str | bytes | None] | None = None
) -> None:
    """Writes the program and its present state to a path or a binary file object.

    `extra_files` maps names to contents that travel with it, beside those that it was loaded with; None removes one.
    Raises ArchiveError if the program cannot be saved; a file that was at the path is then left as it was.
    """
    source = _program_of(program, "save")
    if any(vars(program).get(name) for name in CALL_HOOKS):
        raise _C.ArchiveError(
            "cannot save the program: a hook was registered on it after it was compiled, and runs only in Python. "
            "Remove the hook, or register it on the original module and compile that."
        )
    extras = {
        name: content.encode() if isinstance(content, str) else bytes(memoryview(content))
        for name, content in {**vars(program).get("_extra_files", {}), **(extra_files or {})}.items()
        if content is not None
    }
    if not all(isinstance(name, str) for name in extras):
        raise TypeError("the names in extra_files must be strings")
    if isinstance(file, (str, bytes, os.PathLike)):
        source.save_to_path(os.fsencode(file), extras)
    elif hasattr(file, "write") and not isinstance(file, io.TextIOBase):
        source.save_to_stream(functools.partial(_write_all, file), extras)
        if hasattr(file, "flush"):
            file.flush()
    else:
        raise TypeError(f"save() writes to a path or a binary file object, not a {type(file).__name__}")


def load(
    file: str | os.PathLike[str] | IO[bytes],
    map_location: str | torch.device | None = None,
    extra_files: MutableMapping[str, Any] | None = None,
    verify: bool = True,
    mmap: bool = False,
) -> Any:
    """Reads a program from a path or a binary file object.

    `map_location` is the device for every tensor. `extra_files` receives the bytes of the files that its keys name, or
    of all of them if it is empty. `verify=False` skips the checksum of the weights. `mmap=True` leaves the weights in
    the file at a path, which must then not change while the program lives. Raises ArchiveError, with the cause, for a
    missing, foreign, cut or damaged file.
    """
    device = None if map_location is None else torch.device(map_location)
    if isinstance(file, (str, bytes, os.PathLike)):
        program, extras = _C.load_path(os.fsencode(file), device, verify, mmap)
    elif mmap:
        raise ValueError("mmap=True needs the path of a file")
    elif hasattr(file, "read") and not isinstance(file, io.TextIOBase):
        program, extras = _C.load_bytes(file.read(), device, verify)
    else:
        raise TypeError(f"load() reads from a path or a binary file object, not a {type(file).__name__}")
    _hand_over(extras, extra_files)
    return _carrying(wrap(program), extras)


def _hand_over(extras: dict[str, bytes], extra_files: MutableMapping[str, Any] | None) -> None:
    if extra_files is not None:
        if missing := [name for name in extra_files if name not in extras]:
            raise _C.ArchiveError(f"the program has no extra file {missing[0]!r}; it has {sorted(extras)}")
        extra_files.update({name: extras[name] for name in list(extra_files) or extras})


def from_torchscript(
    file: str | os.PathLike[str] | IO[bytes],
    map_location: str | torch.device | None = None,
    extra_files: MutableMapping[str, Any] | None = None,
) -> Any:
    """Compiles an archive of `torch.jit.save`, from a path or a binary file object. Its code is never run.

    `map_location` and `extra_files` are as in `load`. Raises ArchiveError, with the cause, for a missing, foreign or
    damaged file, and for one that holds something that is not supported.
    """
    device = None if map_location is None else torch.device(map_location)
    stream: IO[bytes]
    if isinstance(file, (str, bytes, os.PathLike)):
        try:
            stream = open(file, "rb")
        except OSError as error:
            raise _C.ArchiveError(f"cannot read {os.fsdecode(file)}: {error.strerror}") from None
    elif hasattr(file, "read") and not isinstance(file, io.TextIOBase):
        stream = io.BytesIO(file.read())
    else:
        raise TypeError(f"from_torchscript() reads from a path or a binary file object, not a {type(file).__name__}")
    with stream, _neutral_modes():
        program, extras = legacy.convert(stream if stream.seekable() else io.BytesIO(stream.read()), device)
    _hand_over(extras, extra_files)
    return _carrying(wrap(program), extras)


def _carrying(compiled: Any, extras: dict[str, bytes] | None) -> Any:
    if extras:
        vars(compiled)["_extra_files"] = extras
    return compiled


def kernels(program: Any, inputs: Sequence[Any] | torch.Tensor, target: str = "cuda") -> list[str]:
    """The source of each fused kernel that a call with `inputs` uses, for "cuda" or "cpu". It needs no GPU."""
    return _C.kernel_sources(_program_of(program, "kernels"), "forward", _arguments(inputs, "inputs"), target)
