"""What happens around a call of a method from outside."""

from __future__ import annotations

from typing import Any

from ..definitions import Type
from ..intrinsics import encode


def as_int(value: Any) -> int:
    return int(value) if isinstance(value, int) else encode(value)


def collect(item: Any, count: int) -> list[Any]:
    return [item(index) for index in range(count)]


def _has_containers(type_: Type) -> bool:
    return type_.name in ("List", "Dict") or any([_has_containers(part) for part in type_.parts])  # noqa: C419


def _copied(value: Any, type_: Type) -> Any:
    """The caller's lists and dicts are never the module's own."""
    name, parts = type_.name, type_.parts
    if name == "List" and isinstance(value, list):
        return [_copied(item, parts[0]) for item in value] if _has_containers(parts[0]) else list(value)
    if name == "Dict" and isinstance(value, dict):
        return (
            {key: _copied(item, parts[1]) for key, item in value.items()} if _has_containers(parts[1]) else dict(value)
        )
    if name == "Tuple" and _has_containers(type_) and type(value) is tuple:
        return tuple([_copied(value[index], part) for index, part in enumerate(parts)])
    if name == "Union" and len(parts) == 2 and parts[1].name == "NoneType":
        return _copied(value, parts[0])
    return value


def call_method(
    call: Any, module: Any, name: str, arguments: Any, pre_hooks: Any, hooks: Any, result_type: Type
) -> Any:
    for hook in pre_hooks:
        changed = call(module, hook, arguments)
        if changed is not None:
            arguments = changed if isinstance(changed, tuple) else (changed,)
    result = call(module, name, *arguments)
    for hook in hooks:
        changed = call(module, hook, arguments, result)
        if changed is not None:
            result = changed
    return result if hooks else _copied(result, result_type)
