"""Ends the hold on a payment whose gateway never said whether it wrote the success out."""

from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from typing import Final

from tollway.clock import Clock

# A longer gap between two rounds means that the database may have been away.
LONGEST_GAP: Final = timedelta(seconds=3)
# Time for a gateway to connect again and give its claims back, once the database has returned.
RECONNECT_TIME: Final = timedelta(seconds=10)


class ReplyHolds:
    """Ends overdue holds, but not just after an outage, when no gateway could have reported."""

    def __init__(
        self, end_before: Callable[[datetime], Awaitable[None]], clock: Clock, hold_seconds: float
    ) -> None:
        self._end_before = end_before
        self._clock = clock
        self._hold = timedelta(seconds=hold_seconds)
        self._last_answer = self._answering_since = clock()
        # Moves on only after the database has answered, since a statement can wait out an outage.
        self._cutoff = datetime.fromtimestamp(0, self._last_answer.tzinfo)

    async def end_overdue(self) -> None:
        await self._end_before(self._cutoff)
        now = self._clock()
        if now - self._last_answer > LONGEST_GAP:
            self._answering_since = now
        self._last_answer = now
        if now - self._answering_since >= RECONNECT_TIME:
            self._cutoff = now - self._hold
