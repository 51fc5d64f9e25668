"""Makes the payouts that no pool does, and decides what an outflow is charged to. Pure."""

from collections.abc import Sequence
from datetime import datetime

from tollway.chains.network import Network
from tollway.chains.ports import Movement
from tollway.messages.calls import Transfer
from tollway.saga.fees import share
from tollway.saga.merchants import Merchant
from tollway.saga.pooling import Accrual, Batch, PoolRoute
from tollway.saga.postings import BookedAs, StrayMovement
from tollway.saga.records import Payout, payout_id


def covered_accruals(accruals: Sequence[Accrual], amount: int, route: PoolRoute) -> list[Accrual]:
    """Returns the oldest payments that a payout of this amount can have carried."""
    room = amount + route.tariff.payout_fee + route.tariff.grain - 1
    members = []
    for accrual in accruals:
        if accrual.net <= room:
            members.append(accrual)
            room -= accrual.net
    return members


def lost_part(members: Sequence[Accrual], amount: int) -> int:
    """Returns the part of the amount that came from payments that the journal no longer has."""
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
    kept = max(sum(nets) - amount, 0)
    payout_fee = min(kept, tariff.payout_fee)
    payout = Payout(
        id=payout_id(merchant.id, network, sequence, tx_hash),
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
        gross=sum(member.amount for member in members) + lost_part(members, amount),
        member_fees=sum(member.fee for member in members),
        payout_fee=payout_fee,
        dust_out=kept - payout_fee,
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
