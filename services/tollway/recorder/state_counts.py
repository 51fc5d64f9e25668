"""Counts the open sagas, at a cost that does not grow with the pulls that wait for finality."""

from datetime import timedelta
from typing import Final

from tollway.clock import Clock
from tollway.saga.table import State
from tollway.store import gauges
from tollway.store.database import Queryable
from tollway.store.gauges import StateCount

# The more pulls wait behind the oldest, the longer their count is kept: 150 s for 100,000.
KEPT_FOR_EACH: Final = timedelta(milliseconds=1.5)


class StateCounter:
    def __init__(self, source: Queryable, clock: Clock) -> None:
        self._source = source
        self._clock = clock
        self._later: list[StateCount] = []
        self._kept_until = clock()

    async def read(self) -> list[StateCount]:
        counts, now = await gauges.state_counts(self._source), self._clock()
        confirming = sum(group.count for group in counts if group.state is State.CONFIRMING)
        if confirming < gauges.OLDEST_CONFIRMING:
            self._kept_until = now
            return counts
        if now >= self._kept_until:
            self._later = await gauges.later_confirming(self._source)
            self._kept_until = now + KEPT_FOR_EACH * sum(group.count for group in self._later)
        return counts + self._later
