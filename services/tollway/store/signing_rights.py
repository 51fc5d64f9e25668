"""Decides, in the transaction that stores signed bytes, whether a treasury may sign them."""

from collections.abc import Sequence
from typing import Final

from tollway.chains.fence import is_fence
from tollway.chains.network import Network
from tollway.chains.sender.attempts import EffectRequest
from tollway.messages.calls import Burn, Transfer
from tollway.saga.advances import why_unsignable
from tollway.saga.records import Payout
from tollway.saga.table import UNSENT
from tollway.store import advances, funds, standings
from tollway.store.database import Connection, Queryable, records
from tollway.store.rosters import Roster, TreasuryRow

AWAITS_FUNDS: Final = "it waits for funds from the treasury that was replaced"


async def refusals(
    connection: Connection, network: Network, tag: str, requests: Sequence[EffectRequest]
) -> dict[str, str]:
    """Returns, by key, why the treasury with the tag may not sign. Call it before any row lock."""
    if not (requests := [request for request in requests if not is_fence(request.call)]):
        return {}
    roster = await standings.lock(connection, network, shared=True)
    row = roster.tagged(tag)
    ids = [request.saga_id for request in requests if request.saga_id]
    special = await with_conditions(connection, ids) if ids else []
    own = {payout.id: payout for payout in special if payout.treasury}
    stoppable = [payout for payout in special if payout.advanced and payout.state in UNSENT]
    early = await _advance_refusals(connection, roster, stoppable)
    found, debts = {}, []
    for request in requests:
        if transfer := own.get(request.saga_id or ""):
            why = roster.why_cannot_make(row, transfer)
        else:
            why = roster.why_cannot_sign(row, pays_debt=request.saga_id is not None)
            if not (why := why or early.get(request.saga_id or "")):
                debts.append(request)
        if why:
            found[request.key] = why
    if row and debts and roster.being_emptied:
        found |= dict.fromkeys(await _uncovered(connection, row, debts), AWAITS_FUNDS)
    return found


async def pinned(source: Queryable, ids: Sequence[str]) -> dict[str, Payout]:
    """Returns those of the sagas that name the treasury that must send them."""
    sql = "SELECT row_to_json(p) FROM payouts p WHERE id = ANY($1) AND treasury IS NOT NULL"
    return {payout.id: payout for payout in await records(source, Payout, sql, ids)}


async def with_conditions(source: Queryable, ids: Sequence[str]) -> list[Payout]:
    """Returns those of the sagas that are pinned to a treasury, or are advances."""
    sql = """SELECT row_to_json(p) FROM payouts p
             WHERE id = ANY($1) AND (treasury IS NOT NULL OR advanced)"""
    return await records(source, Payout, sql, ids)


async def _advance_refusals(
    connection: Connection, roster: Roster, payouts: Sequence[Payout]
) -> dict[str, str | None]:
    """It locks nothing: a reversal that comes after this look finds the bytes, and books a loss."""
    if not payouts:
        return {}
    payments = await advances.payments_of(connection, payouts)
    is_backed = (
        advances.is_steady(roster) and (await advances.exposure(connection, roster)).spare >= 0
    )
    return {
        payout.id: why_unsignable(payout, payment, awaits_refund=awaits_refund, is_backed=is_backed)
        for payout, (payment, awaits_refund) in zip(payouts, payments, strict=True)
    }


async def _uncovered(
    connection: Connection, row: TreasuryRow, requests: Sequence[EffectRequest]
) -> list[str]:
    """Returns the keys of what the treasury cannot pay yet, with all that it has signed before.

    Each would pass its dry run alone, and together they would fail on chain, at a price.
    """
    await funds.lock(connection, row.network)
    left, uncovered = (await funds.of(connection, row)).spendable, []
    for request in requests:
        if isinstance(request.call, Transfer | Burn):
            if request.call.amount > left:
                uncovered.append(request.key)
            else:
                left -= request.call.amount
    return uncovered
