"""`warnings` and `logging`. Filters, levels and handlers are those of the call, not of the compilation."""

from __future__ import annotations

import logging
import sys
import warnings
from typing import Any

from ..frontend.model import types as t
from ..frontend.model.registry import replaces, stands_in_for
from . import primitives
from .primitives import for_message, identify_logger, operator, unsupported

_filter = operator("warnings::filter", may_raise=True)
_enter_scope, _exit_scope = operator("warnings::enter_scope", t.OPAQUE), operator("warnings::exit_scope")
_is_enabled, _log = operator("logging::is_enabled", t.BOOL), operator("logging::log")


@replaces(warnings.warn)
def warn(message: Any, category: Any = None, stacklevel: int = 1, source: Any = None, **options: Any) -> None:
    if isinstance(message, Warning):
        primitives.warn(message, type(message), stacklevel)
    elif category is not None and not (isinstance(category, type) and issubclass(category, Warning)):
        raise TypeError("category must be a Warning subclass")
    else:
        primitives.warn(str(for_message(message)), category or UserWarning, stacklevel)


@replaces(warnings.filterwarnings)
def filter_warnings(
    action: str, message: str = "", category: Any = Warning, module: str = "", lineno: int = 0, append: bool = False
) -> None:
    _filter(action, message, category, module, lineno, append)


@replaces(warnings.simplefilter)
def simple_filter(action: str, category: Any = Warning, lineno: int = 0, append: bool = False) -> None:
    for one in category if isinstance(category, tuple) else (category,):
        _filter(action, "", one, "", lineno, append)


@stands_in_for(warnings.catch_warnings)
class CatchWarnings:
    def __init__(self, *, record: bool = False, module: Any = None, action: str | None = None, **rule: Any) -> None:
        self._record, self._filter = record, None if action is None else (action, *rule_in_order(**rule))

    def __enter__(self) -> None:
        if self._record:
            unsupported("compiled code cannot record warnings")
        self.saved = _enter_scope()
        if self._filter is not None:
            simple_filter(*self._filter)

    def __exit__(self, *error: Any) -> None:
        _exit_scope(self.saved)


def rule_in_order(category: Any = Warning, lineno: int = 0, append: bool = False) -> tuple[Any, int, bool]:
    return category, lineno, append


@replaces(logging.Logger.isEnabledFor)
def is_enabled_for(self: Any, level: int) -> bool:
    return _is_enabled(identify_logger(self), self.name, level)


@replaces(logging.Logger._log)
def log(
    self: Any,
    level: int,
    msg: Any,
    args: tuple[Any, ...],
    exc_info: Any = None,
    extra: Any = None,
    stack_info: bool = False,
    stacklevel: int = 1,
) -> None:
    if not isinstance(exc_info, BaseException):
        exc_info = (exc_info if isinstance(exc_info, tuple) else sys.exc_info())[1] if exc_info else None
    arguments = tuple([for_message(argument) for argument in args])
    fields = None if extra is None else {name: for_message(value) for name, value in extra.items()}
    _log(identify_logger(self), self.name, level, for_message(msg), arguments, exc_info, fields, stacklevel)


def _on_the_root(name: str) -> None:
    @replaces(getattr(logging, name))
    def function(*arguments: Any, **keywords: Any) -> None:
        _is_enabled(True, "root", 0)  # which gives the root a handler if it has none
        getattr(logging.root, name)(*arguments, **keywords)


for _name in ("debug", "info", "warning", "error", "exception", "critical", "log"):
    _on_the_root(_name)


@replaces(logging.Logger.setLevel, logging.Logger.addHandler, logging.Logger.removeHandler, logging.disable)
def configure(*arguments: Any, **keywords: Any) -> None:
    unsupported("compiled code cannot configure logging")
