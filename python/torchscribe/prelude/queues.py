"""`collections.deque`, for those that compiled code makes and those that a module holds."""

from __future__ import annotations

import collections
from typing import Any

from ..frontend.model.registry import replaces
from .primitives import stacks_of


@replaces(collections.deque)
class Deque:
    """Two stacks, back to back, so that each end takes constant time."""

    def __init__(self, iterable: Any = (), maxlen: int | None = None) -> None:
        self.maxlen = maxlen
        self._front: list[Any] = []  # in reverse
        self._back: list[Any] = []
        self.extend(iterable)

    def append(self, item: Any) -> None:
        self._back.append(item)
        if self.maxlen is not None and len(self) > self.maxlen:
            self.popleft()

    def appendleft(self, item: Any) -> None:
        self._front.append(item)
        if self.maxlen is not None and len(self) > self.maxlen:
            self.pop()

    def extend(self, iterable: Any) -> None:
        for item in tuple(iterable):
            self.append(item)

    def extendleft(self, iterable: Any) -> None:
        for item in tuple(iterable):
            self.appendleft(item)

    def pop(self) -> Any:
        return _take(self._back, self._front)

    def popleft(self) -> Any:
        return _take(self._front, self._back)

    def rotate(self, n: int = 1) -> None:
        if len(self):
            items, cut = self._items(), -n % len(self)
            self.clear()
            self._back.extend(items[cut:] + items[:cut])

    def clear(self) -> None:
        self._front.clear()
        self._back.clear()

    def _items(self) -> list[Any]:
        return self._front[::-1] + self._back

    def _position(self, index: int) -> int:
        """In `_back`, or if it is negative, the complement of that in `_front`."""
        if not -len(self) <= index < len(self):
            raise IndexError("deque index out of range")
        return index % len(self) - len(self._front)

    def __len__(self) -> int:
        return len(self._front) + len(self._back)

    def __iter__(self) -> Any:
        return _Walk(self)

    def __reversed__(self) -> Any:
        return iter(self._items()[::-1])

    def __getitem__(self, index: int) -> Any:
        position = self._position(index)
        return self._back[position] if position >= 0 else self._front[~position]

    def __setitem__(self, index: int, item: Any) -> None:
        position = self._position(index)
        if position >= 0:
            self._back[position] = item
        else:
            self._front[~position] = item

    def __eq__(self, other: Any) -> Any:
        return self._items() == other._items() if isinstance(other, Deque) else NotImplemented


def _delegate(name: str) -> None:
    """The items of a module's deque are state of the program."""

    @replaces(vars(collections.deque)[name])
    def method(held: Any, *arguments: Any) -> Any:
        view = Deque((), held.maxlen)
        view._front, view._back = stacks_of(held)
        return getattr(view, name)(*arguments)


for _name in vars(Deque).keys() & vars(collections.deque).keys():
    if callable(vars(Deque)[_name]) and _name not in ("__init__", "__eq__"):
        _delegate(_name)


class _Walk:
    def __init__(self, queue: Deque) -> None:
        self.queue, self.size, self.items = queue, len(queue), iter(queue._items())

    def __iter__(self) -> _Walk:
        return self

    def __next__(self) -> Any:
        if len(self.queue) != self.size:
            raise RuntimeError("deque mutated during iteration")
        return next(self.items)


def _take(near: list[Any], far: list[Any]) -> Any:
    if not near:
        half = (len(far) + 1) // 2
        near.extend(far[:half][::-1])
        del far[:half]
    return near.pop()
