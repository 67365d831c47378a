"""tqdm's bars. One is shown once, when it is full, as a warning of the logger "tqdm"."""

from __future__ import annotations

import logging
from typing import Any

from ..frontend.model.registry import replaces
from .primitives import unsupported


@replaces("tqdm.std.tqdm", "tqdm.asyncio.tqdm_asyncio", "tqdm.auto.tqdm", "tqdm.notebook.tqdm_notebook")
class Bar:
    def __init__(self, iterable: Any = None, desc: Any = None, total: Any = None, **options: Any) -> None:
        if total is None and hasattr(iterable, "__len__"):
            total = len(iterable)
        self.iterable, self.desc, self.total, self.n = iterable, desc or "", total, options.get("initial", 0)
        self.disable = bool(options.get("disable"))
        self._is_left = options.get("disable", False) is False and options.get("leave", True)  # None: on a terminal
        if options.get("file") is not None:
            unsupported("a progress bar cannot be written to a file")

    def __iter__(self) -> Any:
        return iter(self.iterable) if self.disable else _Counted(self)

    def __len__(self) -> int:
        return self.total

    def __enter__(self) -> Bar:
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()

    def update(self, n: Any = 1) -> None:
        self.n += 0 if self.disable else n

    def close(self) -> None:
        if self._is_left and not self.disable:
            logging.getLogger("tqdm").warning(f"{self.desc}: {self.n}/{self.total}".removeprefix(": "))
        self.disable = True

    def set_description(self, desc: Any = None, refresh: bool = True) -> None:
        self.desc = desc or ""

    def set_postfix(self, *arguments: Any, **keywords: Any) -> None:
        """It would be seen only while the bar moves."""


class _Counted:
    def __init__(self, bar: Bar) -> None:
        self.bar, self.source, self.count = bar, iter(bar.iterable), 0

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        self.bar.n, self.count = self.count, self.count + 1
        try:
            return next(self.source)
        except StopIteration:
            self.bar.close()
            raise
