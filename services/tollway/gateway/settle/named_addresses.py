"""Whether a new payment may name the treasury and the gas key that it does."""

from typing import Final

from prometheus_client import Counter

from tollway.chains.ports import FACILITATOR_MISMATCH, FEE_PAYER_NOT_MANAGED, UPTO, Offer, Refusal
from tollway.operations.addresses import Addresses, NetworkAddresses
from tollway.saga.merchants import Merchant
from tollway.store.rosters import listed_as

OUTDATED: Final = Counter(
    "tollway_payments_naming_old_address",
    "Accepted during the overlap of a replaced treasury or a retired gas key",
    ["network", "address"],
)


async def check_named(
    addresses: Addresses, offer: Offer, merchant: Merchant, *, fresh: bool = False
) -> NetworkAddresses:
    """Returns the network's addresses. Raises `Refusal` for one of ours that is not accepted."""
    network = offer.payment.network
    standing = await addresses.recent(network)
    if fresh or _refusal(standing, offer, merchant):
        # Another replica may already advertise what this one has yet to learn of.
        standing = await addresses.fresh(network)
    if refusal := _refusal(standing, offer, merchant):
        raise refusal
    return standing


def count_outdated(addresses: Addresses, offer: Offer) -> None:
    network, pay_to = offer.payment.network, offer.payment.pay_to
    if (standing := addresses.last.get(network)) is None:
        return
    if pay_to != standing.treasury and standing.roster.find(pay_to):
        OUTDATED.labels(network, pay_to).inc()
    if offer.gas_address in standing.retired_gas:
        OUTDATED.labels(network, offer.gas_address).inc()


def _refusal(standing: NetworkAddresses, offer: Offer, merchant: Merchant) -> Refusal | None:
    network, pay_to, roster = offer.payment.network, offer.payment.pay_to, standing.roster
    is_listed = offer.gas_address in standing.gas or offer.gas_address in standing.retired_gas
    if offer.kind == UPTO and not (is_listed and standing.accepts_gas_key(offer.gas_address)):
        what = "is retired" if is_listed else "is no gas key of ours"
        detail = f"{offer.gas_address} {what}: extra.facilitatorAddress must be {standing.gas[0]}"
        return Refusal(FACILITATOR_MISMATCH, detail)
    if not standing.accepts_gas_key(offer.gas_address):
        detail = f"{offer.gas_address} is retired: extra.feePayer must be {standing.gas[0]}"
        return Refusal(FEE_PAYER_NOT_MANAGED, detail)
    row = roster.find(pay_to)
    is_ours = row or listed_as(roster.network, pay_to)
    if not is_ours and (network, pay_to) == (merchant.network, merchant.wallet):
        return None
    if standing.treasury is None:
        return Refusal("treasury_unavailable", f"the treasury on {network} is being replaced")
    if is_ours and not standing.accepts_treasury(pay_to):
        what = "has been replaced" if row and row.is_replaced else "is not in use yet"
        detail = f"the treasury {pay_to} {what}: payTo must be {standing.treasury}"
        return Refusal("invalid_payment_requirements", detail)
    if row and row.unknown:
        return Refusal("treasury_unavailable", f"the treasury on {network} is halted")
    return None
