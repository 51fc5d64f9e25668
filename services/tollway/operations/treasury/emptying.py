"""Moves what a replaced treasury holds to the current one, and closes it once nothing is left."""

from collections.abc import Sequence
from datetime import datetime

from tollway.chains.network import Network
from tollway.messages.calls import Transfer
from tollway.operations import journal
from tollway.operations.treasury.transfers import open_transfer, transfer_for
from tollway.saga.records import Payout, Purpose
from tollway.saga.signals import EMPTYING, Refuse, SignalKind, rule
from tollway.store import funds, signals, standings, treasuries
from tollway.store.database import Connection, Database, Queryable
from tollway.store.funds import Expected, Funds
from tollway.store.rosters import Roster, Standing, TreasuryRow, listed_as


async def empty(database: Database, network: Network, address: str, now: datetime) -> None:
    """Takes the next step for a retiring treasury. Copy its movements first."""
    roster = await treasuries.roster(database, network)
    if (row := roster.find(address)) is None or not _is_emptied(row):
        return
    held, unsent = await funds.of(database, row), await funds.unsent_transfers(database, row)
    for transfer in unsent:
        if _is_outdated(transfer, roster, held):
            async with database.transaction() as connection:
                await _cancel(connection, transfer, EMPTYING, now)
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


def _is_emptied(row: TreasuryRow) -> bool:
    """A closed treasury is too, of what strangers still send it, unless it was given up."""
    return row.standing is Standing.RETIRING and not row.is_given_up


def _is_outdated(transfer: Payout, roster: Roster, held: Funds) -> bool:
    """Whether a move, if unsigned, can never be made: as after a restore, or a new replacement."""
    if transfer.purpose is not Purpose.MOVE or roster.current is None:
        return False
    return transfer.amount > held.spendable or not roster.is_current(transfer.wallet)


async def _open_move(connection: Connection, network: Network, address: str, now: datetime) -> None:
    """One move is under way at a time, which bounds the gas that a stranger's dust can cost."""
    roster = await standings.lock(connection, network, shared=True)
    await funds.lock(connection, network.id)
    row, successor = roster.find(address), roster.advertised
    if not (row and successor and _is_emptied(row)) or await funds.unsent_transfers(
        connection, row
    ):
        return
    if (amount := (await funds.of(connection, row)).spendable) > 0:
        call = Transfer(recipient=successor, amount=amount)
        move = transfer_for(Purpose.MOVE, network, call, now, treasury=address)
        await open_transfer(connection, move, EMPTYING)


async def _cancel(connection: Connection, transfer: Payout, sender: str, now: datetime) -> bool:
    """Returns False, changing nothing, if it has landed or still can."""
    target = await signals.lock_target(connection, transfer.id)
    if target.signed or isinstance(rule(SignalKind.CANCEL, target), Refuse):
        return False
    await signals.put(connection, [transfer.id], SignalKind.CANCEL, sender, now)
    return True


async def what_remains(source: Queryable, row: TreasuryRow) -> str:
    """Why a replaced treasury cannot close, or nothing. Final facts are read after the sagas."""
    expected = await funds.expected_by(source, row)
    unsent, held = await funds.unsent_transfers(source, row), await funds.of(source, row)
    return _under_way(row, expected, held) or _left_over(row, expected, unsent, held)


def _under_way(row: TreasuryRow, expected: Expected, held: Funds) -> str:
    """What will end by itself."""
    if row.accepted_until and (row.overlap_seconds_left or 0) > 0:
        return f"it takes payments until {row.accepted_until:%Y-%m-%d %H:%M:%S %Z}"
    if arriving := expected.pull or expected.move:
        return f"{arriving} is on its way into it"
    if held.outgoing or held.incoming:
        return "its last transactions are not in its final history yet"
    return ""


def _left_over(row: TreasuryRow, expected: Expected, unsent: Sequence[Payout], held: Funds) -> str:
    """What may never end, and an operator can give up."""
    if held.balance:
        return f"it holds {held.balance}" + (f", and {unsent[0].id} is unsent" if unsent else "")
    if unsent:
        return f"{unsent[0].id} is unsent"
    if row.state != "open":
        return f"it is {row.state}"
    if expected.failed_pull:
        return f"anyone can still submit the pull of {expected.failed_pull}"
    if expected.channel:
        return f"the channel {expected.channel} can still pay it"
    return ""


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
    expected = await funds.expected_by(connection, row)
    unsent, held = await funds.unsent_transfers(connection, row), await funds.of(connection, row)
    left = _left_over(row, expected, unsent, held)
    if why := _under_way(row, expected, held) or ("" if give_up else left):
        return why
    if row.is_closed and left == row.remaining:
        return ""
    for transfer in unsent:
        if not await _cancel(connection, transfer, sender, now):
            return f"{transfer.id} is on its way out of it"
    await standings.close(connection, row, left)
    name = listed_as(network, address) or address
    await journal.record(
        connection,
        network.id,
        "treasury_closed",
        sender,
        now,
        f"{name}, though {left}" if left else name,
        before={"treasury": name, "closed": row.is_closed},
        after={"treasury": name, "closed": True, "givenUp": left},
    )
    return ""
