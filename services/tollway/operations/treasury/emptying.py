"""Moves what a replaced treasury holds to the current one, and closes it once nothing is left."""

from datetime import datetime

from tollway.chains.network import Network
from tollway.messages.calls import Transfer
from tollway.operations import journal
from tollway.operations.treasury.transfers import open_transfer, transfer_for
from tollway.saga.records import Payout, Purpose
from tollway.saga.signals import EMPTYING, Apply, SignalKind, rule
from tollway.store import funds, signals, standings, treasuries
from tollway.store.database import Connection, Database, Queryable
from tollway.store.funds import Funds
from tollway.store.rosters import Roster, Standing, TreasuryRow, listed_as


async def empty(database: Database, network: Network, address: str, now: datetime) -> None:
    """Takes the next step for a retiring treasury. Copy its movements first."""
    roster = await treasuries.roster(database, network)
    if (row := roster.find(address)) is None or row.standing is not Standing.RETIRING:
        return
    held, unsent = await funds.of(database, row), await funds.unsent_transfers(database, row)
    for transfer in unsent:
        await _cancel_if_outdated(database, roster, transfer, held, now)
    if not unsent and held.spendable > 0 and row.state == "open":
        async with database.transaction() as connection:
            await _open_move(connection, network, address, now)
    if row.is_closed:
        return
    # Closing holds up new payments for a moment, so it is tried only when it should succeed.
    if not (remaining := await what_remains(database, row)):
        async with database.transaction() as connection:
            await close(connection, network, address, EMPTYING, now)
    elif remaining != row.remaining:
        await standings.note_remaining(database, row, remaining)


async def _open_move(connection: Connection, network: Network, address: str, now: datetime) -> None:
    """One move is under way at a time, which bounds the gas that a stranger's dust can cost."""
    await funds.lock(connection, network.id)
    roster = await treasuries.roster(connection, network)
    row, successor = roster.find(address), roster.advertised
    if row is None or successor is None or await funds.unsent_transfers(connection, row):
        return
    if (amount := (await funds.of(connection, row)).spendable) > 0:
        call = Transfer(recipient=successor, amount=amount)
        move = transfer_for(Purpose.MOVE, network, call, now, treasury=address)
        await open_transfer(connection, move, EMPTYING)


async def _cancel_if_outdated(
    database: Database, roster: Roster, transfer: Payout, held: Funds, now: datetime
) -> None:
    """Cancels a move that can never be made, as after a restore or a further replacement."""
    if transfer.purpose is not Purpose.MOVE or roster.current is None:
        return
    if transfer.amount > held.spendable or not roster.is_current(transfer.wallet):
        async with database.transaction() as connection:
            target = await signals.lock_target(connection, transfer.id)
            if isinstance(rule(SignalKind.CANCEL, target), Apply):
                await signals.put(connection, [transfer.id], SignalKind.CANCEL, EMPTYING, now)


async def what_remains(source: Queryable, row: TreasuryRow, *, give_up: bool = False) -> str:
    """Why a replaced treasury cannot close, or nothing. Final facts are read after the sagas.

    `give_up` overlooks what may never end: its balance, its halts, and failed pulls.
    """
    if row.accepted_until and (row.overlap_seconds_left or 0) > 0:
        return f"it takes payments until {row.accepted_until:%Y-%m-%d %H:%M:%S %Z}"
    expected = await funds.expected_by(source, row)
    unsent, held = await funds.unsent_transfers(source, row), await funds.of(source, row)
    if arriving := expected.pull or expected.move:
        return f"{arriving} is on its way into it"
    if unsent:
        return f"{unsent[0].id} is on its way out of it"
    if held.outgoing or held.incoming:
        return "its last transactions are not in its final history yet"
    if give_up:
        return ""
    if row.state != "open":
        return f"it is {row.state}"
    if held.balance:
        return f"it holds {held.balance}"
    return (
        f"anyone can still submit the pull of {failed}" if (failed := expected.failed_pull) else ""
    )


async def close(
    connection: Connection,
    network: Network,
    address: str,
    sender: str,
    now: datetime,
    *,
    give_up: bool = False,
) -> str:
    """Closes a replaced treasury, or returns why it cannot. No payment is accepted meanwhile."""
    row = (await standings.lock(connection, network)).find(address)
    if row is None or not row.is_replaced:
        return "it has not been replaced"
    if row.is_closed:
        return ""
    if remaining := await what_remains(connection, row, give_up=give_up):
        return remaining
    given_up = await what_remains(connection, row) if give_up else ""
    await standings.close(connection, row)
    name = listed_as(network, address) or address
    await journal.record(
        connection,
        network.id,
        "treasury_closed",
        sender,
        now,
        f"{name}, though {given_up}" if given_up else name,
        before={"treasury": name, "closed": False},
        after={"treasury": name, "closed": True},
    )
    return ""
