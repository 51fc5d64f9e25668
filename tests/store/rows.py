"""Rows to fill a store with, and the steps that bring them into a payout."""

from datetime import UTC, datetime, timedelta
from random import Random
from types import SimpleNamespace
from unittest.mock import AsyncMock

from msgspec.structs import replace

from tests.support.sagas import RULES
from tollway.chains.ports import Attempt, History, Signed
from tollway.chains.sender.attempts import EffectRequest
from tollway.coordinator.committer import Committer
from tollway.coordinator.signals import apply_due_signals
from tollway.messages.calls import MintTarget, Payment, Transfer
from tollway.messages.steps import Step
from tollway.saga.fees import Tariff
from tollway.saga.merchants import Merchant, PayoutPolicy
from tollway.saga.pooling import Batch, PoolRoute
from tollway.saga.records import Payout, Settlement
from tollway.saga.reserves import RefundTerms, fund
from tollway.saga.table import State, Trigger
from tollway.store.holds import Cause, Hold, Kind


def network(id, *treasuries):
    return SimpleNamespace(
        id=id,
        treasury=treasuries[0],
        treasury_addresses=treasuries,
        decimals=6,
        domain=0,
        resend_seconds=5,
    )


# Later than the database's own clock, which dates a few rows.
NOW = datetime(2100, 1, 1, tzinfo=UTC)
NETWORK = network("eip155:1", "treasury-1")
OTHER_NETWORK = network("eip155:2", "treasury-2")
POOL = ("mer_1", NETWORK.id)
POLICY = PayoutPolicy(threshold=10**9, max_age_seconds=3600)
TRANSFER = Transfer(recipient="seller", amount=900)
ROUTE = PoolRoute(
    tariff=Tariff(platform_bps=0, pull_fee=0, payout_fee=10, decimals=6, bridged=False),
    seller_domain=0,
    limit=10**9,
)
TERMS = RefundTerms(back=ROUTE, onward=ROUTE, free_per_payment=2)


def at(seconds):
    return NOW + timedelta(seconds=seconds)


def merchant(**changes):
    target = MintTarget(recipient=bytes(32))
    made = Merchant(id="mer_1", wallet="seller", network=NETWORK.id, target=target, created_at=NOW)
    return replace(made, **changes)


def settlement(number=1, state=State.ACCRUING, **changes):
    """Those with a higher number are accepted and pulled later."""
    payment = Payment(
        network=NETWORK.id,
        identity=str(number),
        payer="buyer",
        pay_to=NETWORK.treasury,
        amount=1000,
        authorization=b"signed",
    )
    made = Settlement(
        id=f"stl_{number}",
        network=NETWORK.id,
        decimals=6,
        created_at=at(number - 100),
        pulled_at=at(number - 50),
        state=state,
        merchant_id="mer_1",
        protocol="x402",
        seller_network=NETWORK.id,
        payment=payment,
        amount=1000,
        fee=100,
        payout_fee=0,
    )
    return replace(made, **changes)


def direct_sale(number):
    sale = settlement(number, State.SETTLED, direct=True, fee=0)
    return replace(sale, payment=replace(sale.payment, pay_to="seller"))


def payout(number=1, state=State.TRANSFERRING, *, gross=1000, **changes):
    fields = {
        "id": f"pay_{number}",
        "network": NETWORK.id,
        "decimals": 6,
        "created_at": NOW,
        "state": state,
        "merchant_id": "mer_1",
        "sequence": number,
        "wallet": "seller",
        "seller_network": NETWORK.id,
        "seller_decimals": 6,
        "seller_domain": 0,
        "gross": gross,
        "amount": gross + changes.get("dust_in", 0) - changes.get("dust_out", 0),
    }
    return Payout(**fields | changes)


def hold(subject, cause=Cause.OPERATOR):
    kinds = {
        "mer_": Kind.MERCHANT,
        "eip1": Kind.NETWORK,
        "stl_": Kind.SETTLEMENT,
        "pay_": Kind.PAYOUT,
    }
    kind = kinds.get(subject[:4], Kind.ADDRESS)
    return Hold(kind=kind, subject=subject, cause=cause, reason="why", sender="ann", since=NOW)


def signing(saga_id="pay_1", step=Step.TRANSFER, *, number=1, slot=0, signer="key", tx_hash=None):
    """What the sender appends to its journal."""
    order = EffectRequest.for_step(saga_id, step, TRANSFER)
    tx_hash = tx_hash or f"{saga_id}-{number}"
    signed = Signed(tx_hash=tx_hash, raw=b"raw", signer=signer, slot=slot, notes={"gas": 1})
    attempt = Attempt(
        effect_key=order.key, number=number, call=order.call, signed=signed, signed_at=NOW
    )
    return order, attempt


async def pool_of(store, limit=100):
    async with store.sagas.transaction() as transaction:
        return next(iter(await transaction.lock_pools([POOL], limit)), None)


async def payable(store):
    return [accrual.settlement_id for accrual in (await pool_of(store)).accruals]


async def open_payout(store, **changes):
    """Makes one payout of all that can be paid, if there is any."""
    async with store.sagas.transaction() as transaction:
        pools = await transaction.lock_pools([POOL], 100)
        if not pools or not (members := pools[0].accruals):
            return None
        if withheld := sum(member.withheld for member in members):
            gross = sum(member.amount for member in members)
            changes |= {"gross": gross, "withheld": withheld, "amount": gross - withheld}
        made = payout(pools[0].next_sequence, members=len(members), **changes)
        await transaction.add_batches([Batch(made, members, [0] * len(members))])
    return made


async def open_treasury(store):
    await store.book().open(History(balance=0, cursor="0", next_slot=0))


async def funding_in(work, now):
    """Does what the refunder does, short of the commit. None if the reserve must be left alone."""
    if (reserve := await work.transaction.lock_reserve(*POOL)) is None:
        return None
    funding, started = fund(reserve, TERMS, now), []
    for batch in funding.batches:
        (decision := work.decide(batch.payout)).fire(Trigger.START)
        started.append(replace(batch, payout=decision.saga))
    await work.transaction.apply_funding(replace(funding, batches=started), now)
    return funding


async def fund_refunds(store):
    async with committer_of(store).unit_of_work() as work:
        funding = await funding_in(work, store.now)
    if funding and funding.shortfall:
        await store.sagas.void_for_refunds(funding, store.now)
    return funding


def committer_of(store):
    bus = AsyncMock(publish=AsyncMock(return_value=None))
    return Committer(store.sagas, bus, lambda: store.now, RULES, Random(0))


async def apply_signals(store):
    """As the coordinator does."""
    await apply_due_signals(committer_of(store))


async def waiting_signals(store):
    signals = await store.sagas.take_signals(store.now, store.now, 100)
    return [(signal.saga_id, signal.kind) for signal in signals]


async def states(store, *ids):
    return [(await store.get(id)).state for id in ids]
