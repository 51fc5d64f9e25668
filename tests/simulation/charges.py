"""Permit2 and `upto`, as far as they differ from other payments above the adapter."""

from msgspec.structs import replace

from tests.simulation.ledger import kind_of
from tollway.chains.ports import PERMIT2, UPTO, Refusal
from tollway.gateway.settle import admission
from tollway.saga.records import settlement_id
from tollway.store.zero_charges import ZeroCharge

BY_PERMIT2 = "buyer: pays by Permit2"
CHARGES_ANEW = "seller: repeats with another charge"
SHARE_OF_UPTO = 0.7
PULL_PERCENT = 120
# Below the fee for a pull, and below those for a payout across chains.
SMALL_CHARGES = (1, 400, 2000)


def as_signed(sim, ledger, payment):
    """The amount of an `upto` payment is its maximum."""
    if ledger.family != "evm" or not sim.strikes(BY_PERMIT2):
        return payment
    kind = UPTO if sim.random.random() < SHARE_OF_UPTO else PERMIT2
    return replace(payment, identity=f"permit2:{kind}:{payment.identity}")


def as_charged(sim, payment):
    if kind_of(payment) != UPTO:
        return payment
    charge = sim.random.choice((0, 0, *SMALL_CHARGES, payment.amount // 2, payment.amount))
    return replace(payment, amount=min(charge, payment.amount))


def as_repeated(sim, signed, charged):
    is_anew = kind_of(signed) == UPTO and sim.strikes(CHARGES_ANEW)
    return as_charged(sim, signed) if is_anew else charged


async def settle_for_nothing(store, payment, merchant, claim):
    """As the gateway does."""
    id, ours = settlement_id(payment), ZeroCharge(merchant.id, claim)
    if known := await store.find(id):
        admission.check_repeat(known, payment, merchant)
    if not await store.insert_zero_charge(id, ours):
        if (zero := await store.find_zero_charge(id)) is None:
            raise Refusal("payment_conflict", "it was already presented with another amount")
        if zero != ours:
            raise admission.refusal_after_zero(zero, merchant, 0)
    store.sim.checks.served_for_nothing(id, claim)
