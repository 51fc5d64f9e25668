"""The SQL of holds, with the deny list always on, and the operator who places them."""

import asyncio
from contextlib import suppress

from tollway.loops import Outage
from tollway.saga.records import Payout, Purpose
from tollway.saga.table import ABANDONED_PULL, LEAVING, UNSENT, State

HOLD_SECONDS = (1, 8, 45, 90)
RETRY_SECONDS = 3


def is_stopped(tables, saga):
    """Whether a hold, or the deny list, stops its money."""
    return not tables.holds.keys().isdisjoint(_subjects(tables, saga))


def is_in_doubt(tables, settlement):
    """Its claim may yet be given back, so it stays out of payouts."""
    reply = tables.replies.get(settlement.id)
    return reply is not None and reply.held_since is not None


def _subjects(tables, saga):
    if isinstance(saga, Payout):
        if saga.state not in (State.NEW, *UNSENT):
            return []
        members = tables.members.get(saga.id, ())
        networks = [] if saga.purpose is Purpose.MOVE else [saga.network, saga.seller_network]
        subjects = [saga.id, saga.merchant_id, saga.wallet, *networks, *members]
        if saga.id in tables.refunds:
            subjects += [saga.settlement_id, tables.merchants[saga.merchant_id].wallet]
        return subjects
    has_ended = saga.state in ABANDONED_PULL and saga.due_at is None
    if saga.direct or has_ended or saga.state in (State.IN_PAYOUT, State.REFUNDED):
        return []
    own = [saga.id, saga.merchant_id, saga.network]
    is_unwanted = saga.state is State.UNCLAIMED and not (saga.claim or saga.pay_unclaimed)
    if is_unwanted or saga.state in LEAVING | ABANDONED_PULL:
        return [*own, saga.payment.payer]
    merchant = tables.merchants.get(saga.merchant_id)
    return [*own, merchant.network, merchant.wallet] if merchant else own


def consider_holding(people, saga):
    """Holds the money of a saga that has just changed state, in one of the ways there are."""
    sim, random = people.sim, people.random
    is_racing = saga.state in LEAVING and sim.strikes("operator: holds what is leaving")
    if not (is_racing or sim.strikes("operator: holds")):
        return
    settlement_id = people.payment_in(saga)
    recipient = saga.wallet if isinstance(saga, Payout) else saga.payment.payer
    others = (saga.merchant_id or saga.id, saga.network, saga.seller_network, recipient)
    subject = random.choice((settlement_id, random.choice(others)))
    delay, seconds = random.choice((0, 0, 0.5, 3)), random.choice(HOLD_SECONDS)
    sim.outside(delay, people.act, hold_for, people.store, subject, seconds)


async def hold_for(store, subject, seconds):
    with suppress(Outage):
        await store.hold(subject)
    await asyncio.sleep(seconds)
    while True:
        with suppress(Outage):
            return await store.release(subject)
        await asyncio.sleep(RETRY_SECONDS)
