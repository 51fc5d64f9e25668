"""Stores what a process has measured, once a period, off the path of its work."""

import asyncio
import secrets
from collections.abc import Iterator
from contextlib import suppress
from time import monotonic
from typing import Final

from cachetools import TTLCache
from prometheus_client import REGISTRY

from tollway.loops import Outage
from tollway.store import readings
from tollway.store.database import Database
from tollway.store.readings import Aged, Metric, Obstacle, Reading, Sample

REFUSAL_SECONDS: Final = 120
MAX_REFUSED_ROUTES: Final = 1000
# A process that stops gives the database this long to forget it.
LEAVING_SECONDS: Final = 0.5

_PREFIX: Final = "tollway_"


class Reporter:
    def __init__(self, database: Database) -> None:
        self.id = secrets.token_hex(8)
        # Set by what should not wait for a period, such as the first reading of a subject.
        self.has_new = asyncio.Event()
        # By source and destination: the refusal of the last payment, if the cause was ours.
        self.refusals: TTLCache[tuple[str, str], Obstacle] = TTLCache(
            MAX_REFUSED_ROUTES, REFUSAL_SECONDS
        )
        self._database = database
        self._latest: dict[tuple[str, str], tuple[float, Reading]] = {}
        self._has_pruned = False

    def note(self, subject: str, reading: Reading) -> None:
        """Only keeps it in memory, so it neither waits nor fails."""
        key = (readings.kind_of(reading), subject)
        if key not in self._latest:
            self.has_new.set()
        self._latest[key] = (monotonic(), reading)

    async def store(self, own: Reading) -> None:
        if not self._has_pruned:
            await readings.forget_process(self._database, self.id)
            self._has_pruned = True
        now = monotonic()
        noted = [Aged(subject, now - at, each) for (_, subject), (at, each) in self._latest.items()]
        await readings.save(self._database, [Aged(self.id, 0, own), *noted])

    async def leave(self) -> None:
        """So that a service that was stopped shows as missing at once."""
        leaving = asyncio.create_task(self._forget())
        # A timeout would wait for a silent server to confirm the cancellation.
        await asyncio.wait([leaving], timeout=LEAVING_SECONDS)
        leaving.cancel()

    async def _forget(self) -> None:
        with suppress(Outage):
            await readings.forget_process(self._database, self.id)


def samples() -> Iterator[Sample]:
    for gauge in REGISTRY.restricted_registry([_PREFIX + name for name in Metric]).collect():
        for sample in gauge.samples:
            if sample.value:
                yield Sample(sample.name.removeprefix(_PREFIX), sample.labels, sample.value)
