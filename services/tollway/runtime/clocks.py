"""Compares this process's clock with the database's, and with the chains' newest blocks."""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from typing import Final

from msgspec import Struct
from prometheus_client import Gauge

from tollway.chains.network import Network
from tollway.chains.ports import Treasury
from tollway.clock import Clock
from tollway.store.database import Queryable

log = logging.getLogger(__name__)

# A sound node's newest block is younger than this, on any chain that Tollway knows.
TOLERANCE_SECONDS: Final = 30
# A node that shows no new block in this many block times, or seconds if that is more, has stopped.
STOPPED_AFTER: Final = 3

SKEW: Final = Gauge("tollway_clock_skew_seconds", "How far this clock is ahead", ["against"])
LAG: Final = Gauge("tollway_node_lag_seconds", "The true age of its newest block", ["network"])


class Head(Struct, frozen=True):
    """The newest block that a node shows."""

    # By our clock.
    age_seconds: float
    # A node that has stopped says nothing about the time.
    has_stopped: bool = False


def clock_error(ahead_of_database: float, heads: Iterable[Head]) -> float | None:
    """Returns how far our clock is ahead of the chains, or None if no node can tell.

    An old block means either a node that lags or a clock that is fast, so it takes a second witness
    to blame the clock. No lag explains a block from the future.
    """
    ages = sorted(head.age_seconds for head in heads if not head.has_stopped)
    if not ages:
        return None
    if any(abs(age) <= TOLERANCE_SECONDS for age in ages):
        return 0
    youngest, *others = ages
    if youngest < 0 or any(age - youngest <= TOLERANCE_SECONDS for age in others):
        return youngest
    return min(ahead_of_database, youngest) if ahead_of_database > TOLERANCE_SECONDS else 0


async def read_ahead_of_database(database: Queryable, clock: Clock) -> float:
    """Returns how far our clock is ahead at least. A slow answer never counts as skew."""
    asked = clock().timestamp()
    theirs: float = await database.fetchval("SELECT extract(epoch FROM clock_timestamp())::float")
    return max(asked - theirs, 0) + min(clock().timestamp() - theirs, 0)


async def read_head(network: Network, node: Treasury, clock: Clock) -> Head:
    """If the newest block looks old, this waits a few block times to see whether another comes."""

    async def read() -> tuple[float, float]:
        asked = clock().timestamp()
        made = await node.head_time()
        return made, max(asked - made, 0) + min(clock().timestamp() - made, 0)

    first, age = await read()
    if age <= TOLERANCE_SECONDS:
        return Head(age)
    for _ in range(STOPPED_AFTER):
        await asyncio.sleep(max(network.block_seconds, 1))
        made, age = await read()
        if made > first:
            return Head(age)
    return Head(age, has_stopped=True)


def describe(error_seconds: float) -> str:
    return f"{abs(error_seconds):.0f} s {'fast' if error_seconds > 0 else 'slow'}"


class Clocks:
    """The latest comparisons. Each one updates the gauges."""

    def __init__(self, database: Queryable, clock: Clock) -> None:
        self._database = database
        self._clock = clock
        self._ahead_of_database = 0.0
        self._heads: dict[str, Head] = {}

    @property
    def error_seconds(self) -> float:
        """How far our clock is ahead: by the chains, or by the database while none can tell."""
        error = clock_error(self._ahead_of_database, self._heads.values())
        return self._ahead_of_database if error is None else error

    @property
    def lags(self) -> Mapping[str, float]:
        """How old each node's newest block is, once our clock's error is taken off."""
        error = self.error_seconds
        return {id: max(head.age_seconds - error, 0) for id, head in self._heads.items()}

    async def compare_with_database(self) -> None:
        ahead = await read_ahead_of_database(self._database, self._clock)
        if abs(ahead) > TOLERANCE_SECONDS:
            log.warning("this clock is %s by the database's", describe(ahead))
        if abs(ahead - self._ahead_of_database) > TOLERANCE_SECONDS:
            self._heads.clear()  # They may have been read before our clock jumped.
        self._ahead_of_database = ahead
        SKEW.labels("database").set(ahead)

    async def compare_with(self, network: Network, node: Treasury) -> None:
        try:
            self._heads[network.id] = await read_head(network, node, self._clock)
        except Exception:
            self._heads.pop(network.id, None)
            raise
        error = clock_error(self._ahead_of_database, self._heads.values()) or 0
        if abs(error) > TOLERANCE_SECONDS:
            log.warning("this clock is %s by the chains'", describe(error))
        SKEW.labels("chains").set(error)
        for id, lag in self.lags.items():
            LAG.labels(id).set(lag)
