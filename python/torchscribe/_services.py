"""What a running program asks of Python. `_C` calls these functions, with arguments that may come from any file."""

from __future__ import annotations

import functools
import logging
import os
import sys
import warnings
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import torch

from torchscribe._C import Stream
from torchscribe._settings import default_device
from torchscribe._settings import read as read_setting

__all__ = ["default_device", "read_setting"]

# A line of the program as (file, line, function), or how many frames above the call to look for one.
_Place = tuple[str, int, str] | int


def write(text: str) -> None:
    print(text, end="")


def start_cuda() -> None:
    torch.cuda.init()


def mark_buffer(tensor: torch.Tensor, persistent: bool) -> None:
    vars(tensor).update(persistent=persistent, _is_buffer=True)


def would_register(tensor: torch.Tensor, is_persistent: bool | None) -> bool:
    """Whether assigning it would change what a name of a module is. `is_persistent` is None unless that is a buffer."""
    is_new_buffer = isinstance(tensor, torch.nn.Buffer) and vars(tensor)["persistent"] != is_persistent
    return is_new_buffer or isinstance(tensor, torch.nn.Parameter)


def text(value: object) -> str:
    return repr(value)


def call(function: Callable[[], None]) -> None:
    function()


def _items(stream: Stream) -> Generator[Any, Any, Any]:
    has_ended, has_begun, item = False, False, None
    while not has_ended:
        try:
            sent = yield item
        except BaseException as error:
            has_ended, item = stream.resume(None, error)
            if has_ended and isinstance(error, GeneratorExit):
                raise
        else:
            if sent is not None and not has_begun:
                raise TypeError("can't send non-None value to a just-started generator")
            has_ended, item = stream.resume(sent, None)
        has_begun = True
    return item


def as_generator(stream: Stream) -> Generator[Any, Any, Any]:
    """It is taken to its first `yield`, so that closing it reaches the program."""
    next(items := _items(stream))
    return items


def _locate(place: _Place) -> tuple[str, int, str]:
    if not isinstance(place, int):
        return place
    frame = sys._getframe()
    while frame.f_back and (place := place - (not frame.f_globals.get("__name__", "").startswith("torchscribe."))) > 0:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name


@functools.lru_cache(maxsize=1024)
def _module_of(file: str) -> tuple[str, dict[Any, Any]]:
    """The name of the module in a source file, and its record of the warnings that have been shown."""
    for module in list(sys.modules.values()):
        namespace = object.__getattribute__(module, "__dict__") if isinstance(module, type(sys)) else {}
        if namespace.get("__file__") == file:
            return namespace["__name__"], namespace.setdefault("__warningregistry__", {})
    return file.removesuffix(".py").removesuffix("/__init__").replace(os.sep, "."), {}


def warn(message: str | Warning, category: type[Warning], place: _Place) -> None:
    if not issubclass(category, Warning):
        raise TypeError(f"category must be a Warning subclass, not '{category.__name__}'")
    file, line, _ = _locate(place)
    warnings.warn_explicit(message, category, file, line, *_module_of(file))


def filter_warnings(action: Any, message: str, category: type[Warning], module: str, line: int, append: bool) -> None:
    warnings.filterwarnings(action, message, category, module, line, append)


def enter_warning_scope() -> Callable[[], None]:
    scope = warnings.catch_warnings()
    scope.__enter__()
    return lambda: scope.__exit__(None, None, None)


def _logger(logger: object, name: str) -> logging.Logger:
    return logger if isinstance(logger, logging.Logger) else logging.getLogger(name)


def is_logged(logger: object, name: str, level: int) -> bool:
    if logger is True and not logging.root.handlers:  # a function of the module itself, such as `logging.info`
        logging.basicConfig()
    return _logger(logger, name).isEnabledFor(level)


def log(logger: object, name: str, level: int, message: Any, args: Any, error: Any, extra: Any, place: _Place) -> None:
    target, (file, line, function) = _logger(logger, name), _locate(place)
    caught = None if error is None else (type(error), error, error.__traceback__)
    target.handle(target.makeRecord(target.name, level, file, line, message, args, caught, function, extra))


def acquire(lock: Any, seconds: float) -> bool:
    return lock.acquire(timeout=seconds)


def release(lock: Any) -> None:
    lock.release()


class ThreadValue:
    """An attribute of a `threading.local`, or a context variable. A value that is not there reads as `...`."""

    class Assumption(NamedTuple):
        value: Any

    def __init__(self, name: str, read: Callable[[], Any], assumption: Assumption | None) -> None:
        self.name, self.read, self.assumption = name, read, assumption


def read_thread_value(source: ThreadValue) -> Any:
    """Or, where the code was compiled for one value, checks that."""
    value = source.read()
    if source.assumption is None:
        return value
    (assumed,) = source.assumption
    if value is not assumed and not (type(value) is type(assumed) in (int, float, str) and value == assumed):
        was, now = ("not set" if one is ... else f"{one!r:.80}" for one in (assumed, value))
        raise RuntimeError(f"{source.name} was {was} when the program was compiled, and on this thread it is {now}")
    return None
