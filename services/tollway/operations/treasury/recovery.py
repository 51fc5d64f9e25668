"""Makes the payouts that no pool does, and decides what an outflow is charged to. Pure."""

from collections.abc import Sequence
from datetime import datetime
from itertools import accumulate
from typing import Final

from msgspec.structs import replace

from tollway.chains.network import Network
from tollway.chains.ports import Movement
from tollway.messages.calls import Transfer
from tollway.saga.channels.crediting import gas_fee
from tollway.saga.fees import Tariff, share
from tollway.saga.merchants import Merchant
from tollway.saga.pooling import Accrual, Batch, PoolRoute, top_up, without_rent
from tollway.saga.postings import BookedAs, StrayMovement
from tollway.saga.records import CHANNEL_CLAIM, PLAIN_VERSION, RESERVE_VERSION, Payout, payout_id

# The most deposits and refunds whose gas a claim is taken to have paid for before a restore.
MAX_FORGOTTEN_CALLS: Final = 20


def paid_accruals(
    merchant: Merchant, accruals: Sequence[Accrual], amount: int, route: PoolRoute, deposits: int
) -> list[Accrual]:
    """Returns the payments that a payout of this amount most likely carried.

    `deposits` are the unattributed ones, which hold the pull of any payment that the journal lost.
    """
    members = _at_their_fees(merchant, accruals, amount, route, deposits)
    return _with_repriced_claim(members, accruals, amount, route.tariff)


def _with_repriced_claim(
    members: list[Accrual], accruals: Sequence[Accrual], amount: int, tariff: Tariff
) -> list[Accrual]:
    """Adds a claim that explains the rest of the amount, if its fee was somewhat higher then.

    A claim that a restore forgot is priced anew, and without the calls that were forgotten too.
    """
    if not (lost := lost_part(members, amount)):
        return members
    taken = {member.settlement_id for member in members}
    claims = [accrual for accrual in accruals if accrual.protocol == CHANNEL_CLAIM]
    priced_anew = 1 + sum(claim.settlement_id in taken for claim in claims)
    most = lost + tariff.payout_fee + priced_anew * gas_fee(tariff, MAX_FORGOTTEN_CALLS)
    fitting = [c for c in claims if c.settlement_id not in taken and lost <= c.net <= most]
    return [*members, min(fitting, key=lambda claim: claim.net)] if fitting else members


def _at_their_fees(
    merchant: Merchant, accruals: Sequence[Accrual], amount: int, route: PoolRoute, deposits: int
) -> list[Accrual]:
    tariff, batch = route.tariff, covered_accruals(accruals, amount, route)
    if merchant.policy is not None:
        return batch
    # Without a policy, each quoted payment has a payout of its own.
    quoted = [accrual for accrual in accruals if accrual.payout_fee is not None]
    in_reach = [a for a in quoted if _as_quoted(a, tariff) <= amount <= a.net + a.fee]
    for accrual in in_reach:
        forms = (accrual, without_rent(accrual, tariff))
        if any(amount in (_as_quoted(a, tariff), _as_topped_up(a, tariff)) for a in forms):
            return [accrual]
    if sum(member.net for member in batch) >= amount + tariff.payout_fee:
        # It adds up to the unit, so it is a batch, perhaps under a policy that was lost.
        return batch
    for accrual in in_reach if tariff.bridged else ():
        # Circle's minimum may have changed again since it was topped up.
        if deposits < amount or _as_topped_up(accrual, tariff) > _as_quoted(accrual, tariff):
            return [accrual]
    return covered_accruals([a for a in accruals if a.payout_fee is None], amount, route)


def _as_quoted(accrual: Accrual, tariff: Tariff) -> int:
    left = accrual.net - (accrual.payout_fee or 0)
    return left - tariff.dust(left)


def _as_topped_up(accrual: Accrual, tariff: Tariff) -> int:
    amount = _as_quoted(accrual, tariff)
    return amount + top_up(accrual, amount, tariff)


def _sole_quoted(members: Sequence[Accrual], amount: int) -> Accrual | None:
    """Returns the only member, if it has a quote and our fees on it can make up the amount."""
    match members:
        case [only] if only.payout_fee is not None and amount <= only.net + only.fee:
            return only
    return None


def with_fee_then(
    route: PoolRoute, accruals: Sequence[Accrual], amount: int, most_fee: int
) -> PoolRoute:
    """Returns the route with the fee that a batch of this amount most likely paid.

    A fee that has moved since is known only by its bound. If today's leaves part of the amount
    unexplained, the oldest payments that do explain it were paid, and must not be paid again.
    """
    if sum(member.net for member in covered_accruals(accruals, amount, route)) >= amount:
        return route
    enough = (total for total in accumulate(a.net for a in accruals) if total >= amount)
    if not 0 < (fee := next(enough, amount) - amount) <= most_fee:
        return route
    return replace(route, tariff=replace(route.tariff, payout_fee=fee))


def covered_accruals(accruals: Sequence[Accrual], amount: int, route: PoolRoute) -> list[Accrual]:
    """Returns the oldest payments that a batch of this amount can have carried."""
    room = amount + route.tariff.payout_fee + route.tariff.grain - 1
    members = []
    for accrual in accruals:
        if accrual.net <= room:
            members.append(accrual)
            room -= accrual.net
    return members


def lost_part(members: Sequence[Accrual], amount: int) -> int:
    """Returns the part of the amount that came from payments that the journal no longer has."""
    if _sole_quoted(members, amount):
        return 0
    return max(amount - sum(member.net for member in members), 0)


def rebuild_payout(
    merchant: Merchant,
    network: str,
    route: PoolRoute,
    members: Sequence[Accrual],
    *,
    amount: int,
    tx_hash: str,
    sequence: int,
    now: datetime,
) -> Batch:
    tariff, nets = route.tariff, [member.net for member in members]
    lost = lost_part(members, amount)
    # Negative where our fees topped the burn up.
    kept = sum(nets) + lost - amount
    payout_fee = min(kept, tariff.payout_fee)
    if (only := _sole_quoted(members, amount)) and amount >= _as_quoted(only, tariff):
        dust = tariff.dust(only.net - (only.payout_fee or 0))
        payout_fee = max(kept - dust, -only.fee)
    withheld = sum(member.withheld for member in members)
    payout = Payout(
        id=payout_id(merchant.id, network, sequence, tx_hash),
        version=RESERVE_VERSION if withheld else PLAIN_VERSION,
        merchant_id=merchant.id,
        network=network,
        decimals=tariff.decimals,
        sequence=sequence,
        wallet=merchant.wallet,
        seller_network=merchant.network,
        seller_decimals=tariff.seller_decimals,
        seller_domain=route.seller_domain,
        target=merchant.target if tariff.bridged else None,
        members=len(members),
        gross=sum(member.amount for member in members) + lost,
        member_fees=sum(member.fee for member in members),
        payout_fee=payout_fee,
        dust_out=kept - payout_fee,
        withheld=withheld,
        amount=amount,
        created_at=now,
        due_at=now,
    )
    return Batch(payout, members, share(payout_fee, nets))


def withdrawal(network: Network, transfer: Transfer, sequence: int, now: datetime) -> Payout:
    return Payout(
        id=payout_id(None, network.id, sequence, transfer.recipient, transfer.amount),
        merchant_id=None,
        network=network.id,
        decimals=network.decimals,
        sequence=sequence,
        wallet=transfer.recipient,
        seller_network=network.id,
        seller_decimals=network.decimals,
        seller_domain=network.domain,
        gross=transfer.amount,
        amount=transfer.amount,
        created_at=now,
        due_at=now,
    )


def charge_outflow(
    network: str, outflow: Movement, amount: int, deposits: int, merchant_id: str | None = None
) -> StrayMovement:
    """Returns the outflow, charged to unattributed deposits first and then to the operator."""
    from_deposits = min(amount, max(deposits, 0))
    return StrayMovement(
        network=network,
        event_id=outflow.event_id,
        tx_hash=outflow.tx_hash,
        amount=outflow.amount,
        booked_as=BookedAs.RECOVERED if merchant_id else BookedAs.OPERATOR,
        merchant_id=merchant_id,
        from_deposits=from_deposits,
        from_operator=amount - from_deposits,
    )
