"""What the burners report of each treasury, the operator's pauses, and retired gas keys."""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Final

import asyncpg

from tollway.chains.findings import Finding, failed, ok, warning
from tollway.chains.network import Network
from tollway.config.secrets import ConfigError
from tollway.config.settings import Settings
from tollway.loops import Outage
from tollway.operations.gas_keys import GasKeyStanding, GasKeyView, views_of
from tollway.store import controls, progress
from tollway.store.controls import Kind
from tollway.store.database import open_database
from tollway.store.progress import Progress, Stall

_MEND: Final = {
    Stall.BURNER: "start this network's burner, and read its log if it exits",
    Stall.GUARD: "give the burner a node that serves the treasury's history",
    Stall.GAS: "send the treasury the chain's own coin",
    Stall.CHECKING: "look for finality that has stalled, and read the burner's log",
    Stall.PAYOUTS: "`tollway settlements list --status failed` gives the reasons",
}


async def check_payouts(settings: Settings, networks: Sequence[Network]) -> AsyncIterator[Finding]:
    findings: list[Finding] = []
    # The database's own check says why it cannot be read.
    with suppress(ConfigError, Outage, asyncpg.PostgresError, ValueError):
        async with open_database(settings.database, "check") as database:
            reports, bars = await progress.load(database), await controls.load(database)
            keys = [view for network in networks for view in await views_of(database, network)]
        findings += filter(None, map(_judge_gas_key, keys))
        paused = {bar.subject: bar for bar in bars if bar.kind is Kind.NETWORK}
        for id in (network.id for network in networks):
            if report := reports.get(id):
                findings.append(_judge(report, settings.health.close_after_seconds))
            if bar := paused.get(id):
                detail = f"{bar.sender} paused it at {bar.since:%Y-%m-%d %H:%M} UTC"
                findings.append(warning(f"{id} pause", detail, f"run `tollway pauses resume {id}`"))
    for finding in findings:
        yield finding


def _judge_gas_key(key: GasKeyView) -> Finding | None:
    check, why = f"{key.network} gas key {key.address}", key.needed_because
    match key.standing:
        case GasKeyStanding.DROPPED:
            mend = (
                "put it back in gasAddresses and gasKeys, and retire it with `tollway gas retire`"
            )
            return failed(check, f"it is not in gasAddresses, but {why}", mend)
        case GasKeyStanding.RETIRED:
            return ok(check, f"retired, and {f'still needed: {why}' if why else 'safe to drop'}")
    return None


def _judge(report: Progress, close_after_seconds: float | None) -> Finding:
    check, closed_by = f"{report.network} payouts", report.stall_beyond(close_after_seconds)
    if (stall := closed_by or next(iter(report.lasting), None)) is None:
        return ok(check, "a burner runs, and reports no lasting stall")
    detail = report.describe(stall)
    if report.obstacle and stall is not Stall.BURNER:
        detail += f" ({report.obstacle})"
    if closed_by:
        detail += ", so the treasury takes no payments"
    # This command is also run before the services start.
    return (warning if stall is Stall.BURNER else failed)(check, detail, _MEND[stall])
