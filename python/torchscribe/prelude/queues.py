"""`collections.deque`, for those that compiled code makes."""

from __future__ import annotations

import collections
from typing import Any

from ..frontend.registry import replaces


@replaces(collections.deque)
class Deque:
    def __init__(self, iterable: Any = (), maxlen: int | None = None) -> None:
        self.maxlen = maxlen
        self._items: list[Any] = []
        self.extend(iterable)

    def append(self, item: Any) -> None:
        self._items.append(item)
        if self.maxlen is not None and len(self._items) > self.maxlen:
            del self._items[0]

    def appendleft(self, item: Any) -> None:
        self._items.insert(0, item)
        if self.maxlen is not None and len(self._items) > self.maxlen:
            del self._items[-1]

    def extend(self, iterable: Any) -> None:
        for item in tuple(iterable):
            self.append(item)

    def extendleft(self, iterable: Any) -> None:
        for item in tuple(iterable):
            self.appendleft(item)

    def pop(self) -> Any:
        return self._items.pop()

    def popleft(self) -> Any:
        return self._items.pop(0)

    def rotate(self, n: int = 1) -> None:
        if self._items:
            cut = -n % len(self._items)
            self._items[:] = self._items[cut:] + self._items[:cut]

    def clear(self) -> None:
        self._items.clear()

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Any:
        return iter(self._items)

    def __getitem__(self, index: int) -> Any:
        return self._items[index + 0]  # a deque takes no slice

    def __setitem__(self, index: int, item: Any) -> None:
        self._items[index + 0] = item

    def __eq__(self, other: Any) -> Any:
        return self._items == other._items if isinstance(other, Deque) else NotImplemented
