"""Runs the audit once a period, on whichever recorder takes the turn."""

import asyncio
import logging
from datetime import timedelta
from typing import Final

import msgspec
from cachetools import cached
from prometheus_client import Gauge

from tollway.chains.families import adapter_of
from tollway.chains.ports import Treasury
from tollway.loops import repeat
from tollway.operations.audit.report import Report
from tollway.operations.audit.run import Auditor
from tollway.runtime.process import Process
from tollway.store import audits, treasuries

log = logging.getLogger(__name__)

POLL_SECONDS: Final = 5

DIFFERENCES: Final = Gauge(
    "tollway_audit_differences", "Differences that the last audit found", ["network"]
)
LAST_RUN: Final = Gauge("tollway_audit_last_run_timestamp_seconds", "When the last audit finished")


async def start(process: Process) -> None:
    settings, database = process.settings, process.database
    period = timedelta(seconds=settings.audit.period_seconds)
    sweep = timedelta(seconds=settings.audit.sweep_seconds)
    started = process.clock()
    # Kept from one audit to the next, with all that they have read of a page that failed.
    chains: dict[str, Treasury] = {}
    others = cached({}, key=lambda network: (network.id, network.treasury))(process.treasury)

    async def audit_if_due() -> None:
        # On a new database the burners get one period to open their treasuries.
        unopened = settings.networks.keys() - await treasuries.load(database)
        if unopened and process.clock() - started < period:
            return
        if (whole := await audits.claim_turn(database, period, sweep)) is None:
            return
        for id, network in settings.networks.items():
            if id not in chains:
                await asyncio.to_thread(adapter_of, network)  # Importing an SDK takes a second.
                chains[id] = process.treasury(network)
        report = await Auditor(settings, database, chains, process.clock, others).run(whole=whole)
        log.info("audited", extra={"fields": {"differences": sum(report.counts.values())}})
        for found in report.differences:
            log.error("audit: %s", found.kind, extra={"fields": msgspec.to_builtins(found)})

    async def export() -> None:
        """Every replica shows the stored result, whichever of them found it."""
        if stored := await audits.last_report(database):
            report = msgspec.json.decode(stored, type=Report)
            DIFFERENCES.clear()
            for network, count in report.counts.items():
                DIFFERENCES.labels(network).set(count)
            LAST_RUN.set(report.finished_at.timestamp())

    pause = min(POLL_SECONDS, settings.audit.period_seconds / 2)
    process.spawn(repeat(audit_if_due, pause))
    process.spawn(repeat(export, pause))
