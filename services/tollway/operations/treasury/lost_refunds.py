"""Withholds again what a restore has forgotten was withheld. Lock the merchant first."""

from datetime import datetime

from msgspec.structs import replace

from tollway.saga import reserves as rules
from tollway.saga.engine import Decision, DecisionInputs
from tollway.saga.merchants import Merchant
from tollway.saga.pooling import Batch, PoolRoute
from tollway.saga.records import RESERVE_VERSION, Payout, Settlement, refund_id
from tollway.saga.refunds import Refund, why_never, why_too_much
from tollway.saga.signals import Target
from tollway.saga.table import Trigger
from tollway.store import halts, pools, refunds, reserves, sagas, signals
from tollway.store.database import Connection

Request = tuple[Refund, Settlement]


async def as_sold(
    connection: Connection, settlement_id: str, inputs: DecisionInputs, sender: str
) -> Target:
    """Locks a payment. If a restore forgot its claim, this keeps it from being refunded whole."""
    target = await signals.lock_target(connection, settlement_id)
    decision = Decision(target.settlement or target.active, inputs)
    if target.signed or not decision.allows(Trigger.PART_RECOVERED):
        return target
    decision.fire(Trigger.PART_RECOVERED, sender=sender)
    await sagas.update(connection, [decision])
    await sagas.write_journal(connection, decision.entries)
    return await signals.lock_target(connection, settlement_id)


async def request(
    connection: Connection, target: Target, amount: int, tx_hash: str, sender: str, now: datetime
) -> Request | str:
    """Returns the payment's waiting refund of this amount, or a new one, or why it has none."""
    if (payment := target.settlement) is None or payment.pulled_at is None:
        return "the payment's pull is not final"
    if why := why_never(payment):
        return why
    if waiting := await refunds.lock_waiting(connection, payment.id, amount):
        return waiting, payment
    if why := why_too_much(payment, target.refunded, amount):
        return f"{why}: cancel any of its refunds that repeats this one"
    lost = Refund(
        id=refund_id(payment.merchant_id, payment.id, amount, tx_hash),
        settlement_id=payment.id,
        merchant_id=payment.merchant_id,
        network=payment.network,
        amount=amount,
        sender=sender,
        created_at=now,
    )
    await refunds.insert(connection, lost)
    return lost, payment


async def gather(
    connection: Connection,
    merchant: Merchant,
    network: str,
    refund: Request | None,
    now: datetime,
) -> int:
    """Fills the reserve from the merchant's sales, for the refund or else to its target.

    Returns its balance.
    """
    while True:
        reserve = await reserves.read_locked(
            connection, merchant, network, [refund] if refund else []
        )
        funding = rules.gathered(reserve, refund[0] if refund else None)
        await reserves.apply(connection, funding, now)
        if not (reserve.full and funding.withheld):
            return reserve.balance + funding.balance_change


async def open_transfer(
    connection: Connection, request: Request, lost: int, route: PoolRoute, now: datetime
) -> Payout:
    """Stores the refund's transfer. The reserve pays all of it but `lost`, and no fee."""
    refund, payment = request
    sequence = await halts.next_sequence(connection, refund.merchant_id, refund.network)
    transfer = rules.transfer(refund, payment, 0, route, sequence, now)
    unfunded = replace(transfer, gross=refund.amount, from_reserve=0, due_at=now)
    return await store(connection, Batch(unfunded, (), ()), refund.amount - lost, now)


async def store(connection: Connection, batch: Batch, from_reserve: int, now: datetime) -> Payout:
    """Stores a payout that was found on chain, with this much of its `gross` from the reserve."""
    payout = batch.payout
    if not (from_reserve or payout.purpose):
        await pools.add(connection, [batch])
        return payout
    gross = payout.gross - from_reserve
    payout = replace(payout, version=RESERVE_VERSION, gross=gross, from_reserve=from_reserve)
    funding = rules.Funding(
        merchant_id=payout.merchant_id or "",
        network=payout.network,
        balance_change=-from_reserve,
        withheld={},
        batches=[replace(batch, payout=payout)],
    )
    await reserves.apply(connection, funding, now)
    return payout
