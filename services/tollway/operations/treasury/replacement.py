"""Makes a treasury on standby the current one."""

from datetime import datetime, timedelta
from typing import Final

from tollway.chains.families import adapter_of, family_of
from tollway.chains.network import Network
from tollway.chains.ports import Misconfigured, Refusal
from tollway.chains.rpc import JsonRpc
from tollway.clock import wall_clock
from tollway.operations import journal
from tollway.operations.treasury.accounting import AccountingRefused
from tollway.store import standings
from tollway.store.database import Database
from tollway.store.rosters import Roster, Standing, TreasuryRow, listed_as

# A burner says once a minute that it can sign for a treasury on standby.
READY_WITHIN_SECONDS: Final = 300


def why_not_ready(row: TreasuryRow | None) -> str | None:
    """Why a treasury cannot become the current one, by what the database knows."""
    if row is None:
        return "no burner has opened its books: deploy settings that list it, and read the log"
    if row.standing is Standing.CURRENT:
        return "it is the current treasury already"
    if row.is_replaced:
        return "it has been replaced, and a replaced treasury never becomes current again"
    if row.state != "open":
        return f"it is {row.state}: see `tollway treasury status`"
    if row.ready_seconds_ago is None or row.ready_seconds_ago > READY_WITHIN_SECONDS:
        return "no burner that holds its key has set it up: check its key and its gas, or wait"
    return None


def why_cannot_replace(roster: Roster, address: str) -> str | None:
    if why := why_not_ready(roster.find(address)):
        return why
    # Once replaced, a treasury no longer holds up the payouts that it may have made already.
    if roster.current and roster.state != "open":
        return f"a treasury on {roster.network.id} is {roster.state}: see `tollway treasury status`"
    return None


async def why_unfit(network: Network, rpc: JsonRpc, arriving: int) -> str | None:
    """Why the chain would not let `network.treasury` receive `arriving`, or pay."""
    adapter = adapter_of(network)
    treasury = adapter.treasury(network, rpc, wall_clock)
    verifier = adapter.verifier(network, rpc, wall_clock)
    try:
        await treasury.check()
        room = await verifier.room(verifier.address(network.treasury))
    except (Misconfigured, Refusal) as error:
        return f"it cannot receive USDC: {error}"
    # A move takes the whole balance or nothing.
    if room < max(1, arriving):
        return f"it has room for {room}, and {arriving} is to be moved to it: raise its limit"
    if flaw := await treasury.account_flaw(network.treasury):
        return flaw
    has_own_gas = family_of(network.id).treasury_pays_gas
    if has_own_gas and not await treasury.gas_balance(network.treasury):
        return "it cannot pay for gas: send it the chain's own coin"
    return None


async def replace(
    database: Database,
    network: Network,
    address: str,
    overlap: timedelta,
    sender: str,
    now: datetime,
) -> Roster:
    """Returns the roster as it was. The old treasury takes payments for `overlap` more."""
    async with database.transaction() as connection:
        roster = await standings.lock(connection, network)
        old, new = roster.current, roster.find(address)
        if (why := why_cannot_replace(roster, address)) or new is None:
            raise AccountingRefused(f"{address} cannot take over: {why}")
        if old:
            await standings.put(connection, old, Standing.RETIRING, overlap)
        await standings.put(connection, new, Standing.CURRENT)
        seconds = int(overlap.total_seconds())
        await journal.record(
            connection,
            network.id,
            "treasury_replaced",
            sender,
            now,
            f"{roster.advertised} by {address}, with an overlap of {seconds} s",
            before={"treasury": roster.advertised},
            after={"treasury": listed_as(network, address), "overlapSeconds": seconds},
        )
    return roster


async def set_overlap(
    database: Database,
    network: Network,
    address: str,
    overlap: timedelta,
    sender: str,
    now: datetime,
) -> None:
    """Lets a retiring treasury take payments for `overlap` from now, and no longer."""
    async with database.transaction() as connection:
        row = (await standings.lock(connection, network)).find(address)
        # A closed one may have left the settings of the services that would empty it.
        if row is None or row.standing is not Standing.RETIRING or row.is_closed:
            raise AccountingRefused(f"{address} is not retiring: see `tollway treasury status`")
        await standings.put(connection, row, Standing.RETIRING, overlap)
        seconds = int(overlap.total_seconds())
        await journal.record(
            connection,
            network.id,
            "treasury_overlap_set",
            sender,
            now,
            f"{address} takes payments for {seconds} s more",
            before={"treasury": address, "acceptedUntil": row.accepted_until},
            after={"treasury": address, "overlapSeconds": seconds},
        )
