"""The methods of a regular expression: run at compile time if they can be, and otherwise compiled from the prelude."""

from __future__ import annotations

import re
import types
from typing import Any

from ... import _patterns
from ...prelude import patterns, primitives
from ..machine.evaluator import Evaluator
from ..model import registry
from ..model.values import Value, bind
from ..semantics import calls, natives

_METHODS = frozenset(("search", "match", "fullmatch", "finditer", "findall", "split", "sub", "subn"))


@registry.intrinsic(primitives.pattern_tables)
def _tables(ev: Evaluator, pattern: Value) -> Value:
    try:
        return _patterns.tables_of(ev.need(pattern))
    except _patterns.Unsupported as feature:
        raise ev.error(f"a pattern with {feature} cannot be matched against run-time text") from None


def _call(ev: Evaluator, method: Any, /, *arguments: Value, **keywords: Value) -> Value:
    if all(natives.is_inert(ev, value) and not callable(value) for value in (*arguments, *keywords.values())):
        return natives.call(ev, method, arguments, keywords)
    # The functions of `regex` spell out every option, and None or False is the default of each.
    while method.__objclass__ is not re.Pattern and any(arguments[-1] is default for default in (None, False)):
        arguments = arguments[:-1]
    return calls.call(ev, getattr(patterns, method.__name__), arguments, keywords)


def _model_of(ev: Evaluator, callee: Any) -> Value:
    is_method = type(callee) is types.MethodDescriptorType and callee.__name__ in _METHODS
    return bind(_CALL, callee) if is_method and natives.is_pattern(callee.__objclass__) else None


_CALL = registry.Intrinsic(_call)
registry.FAMILIES.append(_model_of)
