"""Holds the money that a screening hit involves, once for each hit."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import Final

from msgspec import Struct

from tollway.clock import Clock
from tollway.operations.holds import place
from tollway.screening.formats import Contents
from tollway.screening.list_file import ListFile
from tollway.store import holds, screening
from tollway.store.database import Database
from tollway.store.holds import Cause, Hold, Kind
from tollway.store.screening import Exposure, Hit, Source

log = logging.getLogger(__name__)

# No admin token can have a name with a space.
SENDER: Final = "sanctions screening"
# Deriving more Solana token accounts than this would hold the event loop, so a thread does it.
MAX_MATCHED_IN_LOOP: Final = 500


class Match(Struct, frozen=True):
    exposure: Exposure
    source: Source
    why: str

    @property
    def hit(self) -> Hit:
        return Hit(self.exposure.subject, self.exposure.address, self.source)

    @property
    def reason(self) -> str:
        whose = "payer" if self.exposure.kind is Kind.SETTLEMENT else "wallet"
        return f"the {whose} {self.exposure.address}: {self.why}"


async def list_matches(listed: ListFile, exposures: Sequence[Exposure]) -> list[Match]:
    def matches() -> list[Match]:
        found = (each for each in exposures if listed.has(each.address, each.network))
        return [Match(each, Source.LIST, "it is on the list") for each in found]

    return await asyncio.to_thread(matches) if len(exposures) > MAX_MATCHED_IN_LOOP else matches()


async def hold_new(database: Database, matches: list[Match], clock: Clock) -> bool:
    """Places a hold for each match that has never had one. Returns whether there was any."""
    if not matches:
        return False
    known = await screening.known_hits(database, {match.exposure.subject for match in matches})
    new = defaultdict[Exposure, dict[Hit, str]](dict)
    for match in matches:
        if match.hit not in known:
            new[match.exposure][match.hit] = match.reason
    for exposure, reasons in new.items():
        await _hold(database, exposure, reasons, clock)
    return bool(new)


async def _hold(
    database: Database, exposure: Exposure, reasons: dict[Hit, str], clock: Clock
) -> None:
    async with database.transaction() as connection:
        await holds.lock_against_signing(connection)
        standing = await holds.of_subject(connection, exposure.subject)
        # Its release must not cover a hit that it does not name. That one gets the next hold.
        if any(hold.cause is Cause.SCREENING for hold in standing):
            return
        if not (hits := await screening.add_hits(connection, reasons, clock())):
            return
        hold = Hold(
            kind=exposure.kind,
            subject=exposure.subject,
            cause=Cause.SCREENING,
            reason="; ".join(reasons[hit] for hit in hits),
            sender=SENDER,
            since=clock(),
        )
        await place(connection, hold)
    log.warning("screening holds %s: %s", hold.subject, hold.reason)


class AccrualWatch:
    """Holds accruing money when the list changes, so that the operator need not await a payout."""

    def __init__(self, database: Database, network: str, listed: ListFile, clock: Clock) -> None:
        self._database = database
        self._network = network
        self._listed = listed
        self._clock = clock
        self._compared: Contents | None = None

    async def look(self) -> None:
        database, listed, contents = self._database, self._listed, self._listed.contents
        if contents is self._compared:
            return
        pairs = await screening.accruing_addresses(database, self._network)
        if found := await asyncio.to_thread(lambda: [a for a, id in pairs if listed.has(a, id)]):
            exposures = await screening.accruing_exposures(database, self._network, found)
            await hold_new(database, await list_matches(listed, exposures), self._clock)
        self._compared = contents
