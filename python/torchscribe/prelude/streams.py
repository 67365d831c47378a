"""What a method does with a generator that it gives its caller."""

from __future__ import annotations

from typing import Any

from .primitives import advance, check_sent, suspend


def serve(generator: Any) -> Any:
    """The first suspension hands the generator over, and each later one an item."""
    item = None
    while True:
        try:
            try:
                sent = suspend(item)
            except BaseException as error:
                try:
                    item = generator.throw(error)
                except GeneratorExit:  # a way out of the loop, even for a generator that never ends
                    return None
            else:
                item = advance(generator, check_sent(sent))
        except StopIteration as stop:
            return stop.value
