"""Stops a network's money when its treasury's key has leaked, and lets it go again."""

from datetime import datetime
from typing import Final

from tollway.chains.network import Network
from tollway.operations import journal
from tollway.operations.holds import LEAK_REASON, place
from tollway.operations.leak.report import leaked_of
from tollway.operations.treasury.accounting import AccountingRefused
from tollway.saga.signals import SignalKind
from tollway.saga.table import ABANDONED_PULL, AWAITING_INCLUSION
from tollway.store import holds, leaks, signals, standings, treasuries
from tollway.store.database import Database
from tollway.store.holds import Cause, Hold, Kind
from tollway.store.leaks import BEING_PULLED
from tollway.store.rosters import Standing

LATE_PULL_REASON: Final = "it can still be pulled into a leaked treasury"


async def declare(
    database: Database, network: Network, address: str, sender: str, now: datetime
) -> bool:
    """Marks a treasury as leaked, and holds its network's payouts. False if it was marked before.

    The hold keeps the first in line from taking what is left, and keeps a successor from paying
    again what a restored database has forgotten.
    """
    async with database.transaction() as connection:
        # It waits for the payments and the signed bytes that are being stored.
        row = (await standings.lock(connection, network)).find(address)
        if row is None:
            raise AccountingRefused(f"no burner has opened {address}: take it out of the settings")
        if row.standing is Standing.LEAKED:
            return False
        await standings.put(connection, row, Standing.LEAKED)
        await journal.record(
            connection,
            network.id,
            "treasury_leaked",
            sender,
            now,
            address,
            before={"treasury": address, "standing": row.standing},
            after={"treasury": address, "standing": Standing.LEAKED},
        )
        # The coordinator refuses this for a pull that is signed, which then goes on.
        pulls = await leaks.pulls_into(connection, row, AWAITING_INCLUSION)
        await signals.put(connection, pulls, SignalKind.CANCEL, sender, now)
        await place(connection, _hold(Kind.NETWORK, network.id, LEAK_REASON, sender, now))
    return True


async def resume(
    database: Database, network: Network, why: str, sender: str, now: datetime
) -> bool:
    """Ends the hold that `declare` placed. Returns False if there is none.

    Payments that can still reach a leaked treasury get holds either way. A thief could submit
    one, take the money, and have the successor refund it.
    """
    async with database.transaction() as connection:
        for row in leaked_of(await treasuries.roster(connection, network)):
            for id in await leaks.pulls_into(connection, row, BEING_PULLED | ABANDONED_PULL):
                await place(connection, _hold(Kind.SETTLEMENT, id, LATE_PULL_REASON, sender, now))
        if all(h.reason != LEAK_REASON for h in await holds.of_subject(connection, network.id)):
            return False
        for hold in await holds.remove(connection, network.id, Cause.OPERATOR):
            await journal.record(connection, network.id, "released", sender, now, why, before=hold)
    return True


def _hold(kind: Kind, subject: str, reason: str, sender: str, now: datetime) -> Hold:
    return Hold(
        kind=kind, subject=subject, cause=Cause.OPERATOR, reason=reason, sender=sender, since=now
    )
