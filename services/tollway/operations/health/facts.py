"""All that the verdicts rest on. It comes from the database alone."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Final, TypeVar, cast

import msgspec
from msgspec import Struct

from tollway.config.settings import Settings
from tollway.operations.audit.report import Report
from tollway.store import audits, controls, gas_keys, gauges, held, holds, progress, readings
from tollway.store import treasuries as treasury_rows
from tollway.store.controls import Bar
from tollway.store.database import Queryable
from tollway.store.gas_keys import Retirement
from tollway.store.gauges import Obstacles
from tollway.store.held import HoldRules
from tollway.store.holds import Hold
from tollway.store.progress import Progress
from tollway.store.readings import Aged, Metric, ProcessReading, Reading, Sample
from tollway.store.rosters import Roster, TreasuryRow

# A reading is old once it has missed this many of its periods, and a moment more.
MISSED_PERIODS: Final = 3
SLACK_SECONDS: Final = 5

_R = TypeVar("_R", bound=Reading)


def is_old(age_seconds: float, period_seconds: float) -> bool:
    return age_seconds > MISSED_PERIODS * period_seconds + SLACK_SECONDS


class Facts(Struct, frozen=True, kw_only=True, dict=True):
    settings: Settings
    now: datetime
    takes_writes: bool = True
    readings: Sequence[Aged[Reading]] = ()
    # These are by network.
    rosters: Mapping[str, Roster]
    current: Mapping[str, TreasuryRow]
    progress: Mapping[str, Progress] = {}
    finality_waits: Mapping[str, float] = {}

    retirements: Mapping[tuple[str, str], Retirement] = {}
    pauses: Sequence[Bar] = ()
    network_holds: Sequence[Hold] = ()
    holds: int = 0
    obstacles: Obstacles
    audit: Report | None = None

    @property
    def bridges(self) -> bool:
        return len(self.settings.networks) > 1

    @cached_property
    def processes(self) -> list[Aged[ProcessReading]]:
        """Those that have lately reported."""
        return [
            cast(Aged[ProcessReading], each)
            for each in self.readings
            if isinstance(each.reading, ProcessReading)
            and not is_old(each.age_seconds, self.settings.health.watch_seconds)
        ]

    def serving(self, component: str, network: str) -> list[ProcessReading]:
        running = (each.reading for each in self.processes)
        return [
            each for each in running if each.component == component and network in each.networks
        ]

    def latest(self, kind: type[_R], subject: str) -> Aged[_R] | None:
        found = (r for r in self.readings if r.subject == subject and isinstance(r.reading, kind))
        return cast(Aged[_R] | None, next(found, None))

    def samples(self, metric: Metric) -> list[Sample]:
        """Returns the highest of any process for each set of labels."""
        found = (s for each in self.processes for s in each.reading.samples if s.metric == metric)
        ascending = sorted(found, key=lambda sample: sample.value)
        return list({frozenset(s.labels.items()): s for s in ascending}.values())

    def has_lately_read(self, source: str) -> bool:
        """Whether a recorder's gauges of the "database" or the "queues" can be believed."""
        return any(
            not is_old(each.reading.time - sample.value, self.settings.health.watch_seconds)
            for each in self.processes
            for sample in each.reading.samples
            if sample.metric == Metric.READ_AT and sample.labels.get("source") == source
        )


async def gather(source: Queryable, settings: Settings, now: datetime) -> Facts:
    ids = list(settings.networks)
    return Facts(
        settings=settings,
        now=now,
        takes_writes=await readings.can_be_saved(source),
        readings=await readings.load(source),
        rosters=await treasury_rows.rosters(source, settings.networks.values()),
        current=await treasury_rows.load(source),
        progress=await progress.load(source),
        finality_waits=await readings.oldest_waits(source, ids),
        retirements=await gas_keys.retirements(source),
        pauses=await controls.pauses(source),
        network_holds=await holds.of_subjects(source, ids),
        holds=sum(tally.count for tally in await held.tallies(source, HoldRules.of(settings))),
        obstacles=await gauges.obstacles(source),
        audit=await last_audit(source),
    )


async def last_audit(source: Queryable) -> Report | None:
    stored = await audits.last_report(source)
    return msgspec.json.decode(stored, type=Report) if stored else None
