"""Counts the calls that are working on each payment."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager


class InHand:
    def __init__(self) -> None:
        self._calls = Counter[str]()

    def __contains__(self, id: str) -> bool:
        return id in self._calls

    @contextmanager
    def holding(self, id: str) -> Iterator[None]:
        self._calls[id] += 1
        try:
            yield
        finally:
            self._calls[id] -= 1
            if not self._calls[id]:
                del self._calls[id]
