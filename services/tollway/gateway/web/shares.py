"""How merchants share a limit: the more that one holds, the more it must leave free.

Nothing is set aside in advance, so the number of merchants need not be known. One alone stops at
nine tenths, several that compete tend to equal parts, and one that holds nothing gets what is left.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Final

# A holder may ask for more while it has at most this many times what would stay free.
HELD_PER_FREE: Final = 9


def has_room(own: int, total: int, asked: int, most: int, ratio: int = HELD_PER_FREE) -> bool:
    """Whether a holder of `own` may take `asked` more, when all together hold `total` of `most`."""
    return own <= ratio * (most - total - asked)


def has_backlog_room(waiting: Mapping[str, int], merchant_id: str, most: int) -> bool:
    """As `has_room`, for counts that replicas learn late and so can overshoot together.

    What one merchant has got beyond the largest share is not held against the others.
    """
    largest_share = HELD_PER_FREE * (most - 1) // (HELD_PER_FREE + 1) + 1
    total = sum(min(count, largest_share) for count in waiting.values())
    return has_room(waiting.get(merchant_id, 0), total, 1, most)


class Shares:
    """The places that each holder has in this process."""

    def __init__(self, most: int, ratio: int = HELD_PER_FREE) -> None:
        self.held = Counter[str]()
        self._total = 0
        self._most = most
        self._ratio = ratio

    def has_room(self, holder: str, places: int = 1) -> bool:
        return has_room(self.held[holder], self._total, places, self._most, self._ratio)

    def add(self, holder: str, places: int) -> None:
        self._total += places
        self.held[holder] += places
        if not self.held[holder]:
            del self.held[holder]

    @contextmanager
    def holding(self, holder: str, places: int = 1) -> Iterator[None]:
        self.add(holder, places)
        try:
            yield
        finally:
            self.add(holder, -places)
