"""The entry points of a module's own versions of nn.Module's methods."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def train(module: Any) -> Callable[[bool], None]:
    def run(mode: bool) -> None:
        module.train(mode)

    return run


def train_as(module: Any, mode: bool) -> Callable[[], None]:
    def run() -> None:
        module.train(mode)

    return run


def evaluate(module: Any) -> Callable[[], None]:
    def run() -> None:
        module.eval()

    return run


def state_dict(module: Any) -> Callable[[], Any]:
    def run() -> Any:
        return module.state_dict(keep_vars=True)

    return run


def set_extra_state(module: Any, classes: dict[Any, Any] | None) -> Callable[[Any], None]:
    """The items of a run-time dict have one type. `classes` gives each its own again."""

    def run(state: Any) -> None:
        if classes is not None:
            if len(state) != len(classes):
                raise KeyError(f"the extra state must have the keys {list(classes)}")
            state = {key: _checked(state[key], cls, key) for key, cls in classes.items()}
        module.set_extra_state(state)

    return run


def _checked(value: Any, cls: Any, key: Any) -> Any:
    if not isinstance(value, cls):
        raise TypeError(f"the extra state's {key!r} is of another type than when the module was compiled")
    return value


def failing(message: str, takes_argument: bool) -> Callable[..., None]:
    def run() -> None:
        raise RuntimeError(message)

    def run_with(argument: Any) -> None:
        raise RuntimeError(message)

    return run_with if takes_argument else run
