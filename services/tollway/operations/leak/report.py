"""States what was taken from a network's leaked treasuries, and who is owed what."""

from collections.abc import Iterator, Sequence
from enum import StrEnum, auto
from typing import Final

from tollway.chains.network import Network
from tollway.chains.ports import Movement
from tollway.chains.tags import tag_in
from tollway.operations.json_body import Json
from tollway.saga.postings import Account
from tollway.store import audits, funds, holds, leaks, ledger, movements, treasuries
from tollway.store.database import Connection, Database, Queryable
from tollway.store.leaks import BEING_PULLED, Debt, Theft
from tollway.store.rosters import Roster, Standing, TreasuryRow, listed_as

# The rest show once these are booked.
MAX_UNBOOKED: Final = 10_000


class TheftStatus(StrEnum):
    BOOKED = auto()
    UNBOOKED = auto()
    # It counts as left, and not as taken, until it is final.
    NOT_FINAL = auto()


class TheftView(Json, kw_only=True):
    tx_hash: str
    treasury: str
    amount: str
    recipient: str | None = None
    status: TheftStatus


class MerchantDebt(Json):
    merchant_id: str
    payments: int
    amount: str


class PayerDebt(Json):
    payer: str
    payments: int
    amount: str


class LeakReport(Json, kw_only=True):
    """Amounts are in the network's atomic units, and count only what is final."""

    network: str
    decimals: int
    leaked: list[str]
    successor: str | None
    transactions: list[TheftView]
    taken: str
    # Moved to a successor, and still in a leaked treasury.
    saved: str
    left: str
    # Claimed on channels, and still to be swept into a leaked treasury.
    unswept: str
    # Before the fees of their payouts.
    merchants: list[MerchantDebt]
    payers: list[PayerDebt]
    unattributed: str
    # The operator's funds and fees, less what was taken, left or unswept. They bear the loss first.
    own_funds: str
    shortfall: str
    # Payments that are still being pulled into a leaked treasury.
    arriving: list[str]
    # Payouts, refunds and moves that its key has signed, and that can still land.
    signed: list[str]
    is_held: bool
    # Why payouts should not be resumed yet.
    obstacles: list[str]


def leaked_of(roster: Roster) -> list[TreasuryRow]:
    return [row for row in roster.rows if row.standing is Standing.LEAKED]


async def unbooked_thefts(source: Queryable, row: TreasuryRow) -> list[Theft]:
    """Returns the final transactions of a leaked treasury that the journal does not explain."""
    outflows = await movements.unexplained_outflows(source, row.network, (), MAX_UNBOOKED)
    thefts = _thefts_in(outflows, row)
    with_usdc = {theft.tx_hash for theft in thefts}
    thefts += [Theft(tx_hash=each) for each in row.unknown if each not in with_usdc]
    # One that the journal calls void is ours, and halts the network until it is accounted for.
    return [theft for theft in thefts if theft.tx_hash not in row.refuted]


async def report(
    database: Database, network: Network, unconfirmed: Sequence[Movement]
) -> LeakReport:
    """Run `catch_up` for each treasury first. `unconfirmed` is what those returned."""
    async with audits.snapshot(database) as connection:
        roster = await treasuries.roster(connection, network)
        rows = leaked_of(roster)
        thefts = [
            each for row in rows for each in await _thefts(connection, roster, row, unconfirmed)
        ]
        left = sum(row.balance for row in rows)
        unowed = await movements.unowed_funds(connection, network.id)
        own = unowed.operator + await _fees_in_treasury(connection, network.id)
        # What was given up has left the operator's funds already.
        kept = [row for row in rows if not row.is_given_up]
        # A negative surplus is money that is gone, though no transaction shows it.
        own -= sum(row.balance - min(row.surplus, 0) for row in kept)
        own -= _sum(thefts, TheftStatus.UNBOOKED)
        own -= (unswept := sum([await leaks.unswept(connection, row) for row in rows]))
        debts = await leaks.debts(connection, network.id)
        moves = [move for row in rows for move in await funds.unsent_transfers(connection, row)]
        stuck = [f"the move {move.id} waits: {move.reason}" for move in moves if move.reason]
        return LeakReport(
            network=network.id,
            decimals=network.decimals,
            leaked=[_name(roster, row) for row in rows],
            successor=roster.advertised,
            transactions=thefts,
            taken=str(_sum(thefts, TheftStatus.BOOKED, TheftStatus.UNBOOKED)),
            saved=str(sum([await leaks.saved(connection, row) for row in rows])),
            left=str(left),
            unswept=str(unswept),
            merchants=[MerchantDebt(*_owed(debt)) for debt in debts if not debt.is_payer],
            payers=[PayerDebt(*_owed(debt)) for debt in debts if debt.is_payer],
            unattributed=str(unowed.deposits),
            own_funds=str(own),
            shortfall=str(max(-own, 0)),
            arriving=[
                id for row in rows for id in await leaks.pulls_into(connection, row, BEING_PULLED)
            ],
            signed=[id for row in rows for id in await leaks.signed_by(connection, row)],
            is_held=bool(await holds.of_subject(connection, network.id)),
            obstacles=[*_obstacles(roster, thefts, own, unswept), *(stuck if left else ())],
        )


async def _thefts(
    connection: Connection, roster: Roster, row: TreasuryRow, unconfirmed: Sequence[Movement]
) -> list[TheftView]:
    booked, unbooked = (
        await leaks.booked_thefts(connection, row),
        await unbooked_thefts(connection, row),
    )
    final = {theft.tx_hash for theft in (*booked, *unbooked)}
    every = await movements.unexplained_outflows(connection, row.network, unconfirmed, MAX_UNBOOKED)
    by_status = {
        TheftStatus.BOOKED: booked,
        TheftStatus.UNBOOKED: unbooked,
        TheftStatus.NOT_FINAL: [t for t in _thefts_in(every, row) if t.tx_hash not in final],
    }
    return [
        TheftView(
            tx_hash=theft.tx_hash,
            treasury=_name(roster, row),
            amount=str(theft.amount),
            recipient=theft.recipient or None,
            status=status,
        )
        for status, thefts in by_status.items()
        for theft in thefts
    ]


def _thefts_in(outflows: Sequence[Movement], row: TreasuryRow) -> list[Theft]:
    # A halt has the hash that was signed, with which an event's id begins.
    return [
        Theft(tx_hash=m.event_id.partition(":")[0], amount=-m.amount, recipient=m.counterparty)
        for m in outflows
        if tag_in(m.event_id) == row.tag
    ]


async def _fees_in_treasury(source: Queryable, network: str) -> int:
    flows = (await ledger.flows(source)).get(network, {})
    earned = sum(total for (_, destination), total in flows.items() if destination == Account.FEES)
    return earned - (await ledger.withdrawals(source, network))[1]


def _obstacles(
    roster: Roster, thefts: Sequence[TheftView], own: int, unswept: int
) -> Iterator[str]:
    if roster.current is None:
        yield "no treasury is current: run `tollway treasury replace`"
    for row in leaked_of(roster):
        # While it holds money, a payout that a restore forgot could still land.
        if row.balance and not row.is_given_up:
            yield f"{_name(roster, row)} still holds {row.balance}: wait until that is moved"
    if _sum(thefts, TheftStatus.UNBOOKED):
        yield "some outflows are unbooked, and may have paid what is owed: run `tollway leak book`"
    if own < 0:
        why = f", with {unswept} that channels have yet to sweep" if unswept else ""
        yield (
            f"{-own} is missing{why}: send it to the current treasury, and run "
            "`tollway deposits assign HASH --operator`"
        )


def _sum(thefts: Sequence[TheftView], *statuses: TheftStatus) -> int:
    return sum(int(theft.amount) for theft in thefts if theft.status in statuses)


def _owed(debt: Debt) -> tuple[str, int, str]:
    return debt.creditor, debt.payments, str(debt.amount)


def _name(roster: Roster, row: TreasuryRow) -> str:
    return listed_as(roster.network, row.address) or row.address
