"""The events that a change gives rise to. Pure."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from hashlib import sha256

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tollway.saga.changes import Change, EventType
from tollway.saga.channels.records import Channel, Withdrawal
from tollway.saga.records import Payout, Settlement
from tollway.saga.refunds import RefundStatus, status_in
from tollway.saga.table import RESUMABLE, TRAITS, State, Status
from tollway.store.members import Member
from tollway.store.refunds import RefundWithTransfer


class _Data(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    merchant_id: str
    buyer_network: str
    seller_network: str
    # The payout was made before the pull was final.
    advanced: bool | None = None
    transfer_tx_hash: str | None = None
    burn_tx_hash: str | None = None
    mint_tx_hash: str | None = None


class SettlementData(_Data, frozen=True, kw_only=True):
    settlement_id: str
    status: Status
    protocol: str
    payer: str
    amount: str
    external_id: str | None = None
    resource_url: str | None = None
    fee: str | None = None
    withheld: str | None = None
    payout_id: str | None = None
    pull_tx_hash: str | None = None
    refund_tx_hash: str | None = None
    error: str | None = None
    failed_step: str | None = None
    resumable: bool | None = None
    reason: str | None = None
    channel_id: str | None = None


class PayoutData(_Data, frozen=True, kw_only=True):
    payout_id: str
    wallet: str
    members: int
    gross: str
    member_fees: str
    payout_fee: str
    amount: str
    seller_received: str
    withheld: str | None = None
    from_reserve: str | None = None


class RefundData(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    merchant_id: str
    refund_id: str
    settlement_id: str
    external_id: str | None = None
    status: RefundStatus
    network: str
    payer: str
    amount: str
    fee: str | None = None
    reason: str | None = None
    detail: str | None = None
    tx_hash: str | None = None


class WithdrawalData(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    merchant_id: str
    channel_id: str
    network: str
    payer: str
    amount: str
    started_at: datetime
    ends_at: datetime
    # These are as the channel stood when the event was made.
    balance: str
    claimed: str
    best_voucher: str | None = None


class Event(Struct, frozen=True, kw_only=True):
    id: str
    type: EventType
    timestamp: datetime
    data: SettlementData | PayoutData | RefundData | WithdrawalData


def settlement_event(change: Change, settlement: Settlement) -> Event:
    kind = change.settlement_event
    data = SettlementData(
        merchant_id=change.merchant_id,
        buyer_network=settlement.network,
        seller_network=settlement.seller_network,
        settlement_id=settlement.id,
        status=TRAITS[change.state].status,
        protocol=settlement.protocol,
        payer=settlement.payment.payer,
        amount=str(settlement.amount),
        external_id=settlement.external_id,
        resource_url=settlement.resource_url,
        fee=str(settlement.fee) if kind is EventType.SETTLED else None,
        advanced=True if settlement.advance_id else None,
        payout_id=settlement.advance_id,
        pull_tx_hash=settlement.pull_tx,
        refund_tx_hash=settlement.refund_tx if kind is EventType.REFUNDED else None,
    )
    return _about_settlement(change, data)


def member_events(change: Change, payout: Payout, members: Sequence[Member]) -> Iterator[Event]:
    settled = change.settlement_event is EventType.SETTLED
    hashes = _hashes(payout) if settled else {}
    for member in members:
        data = SettlementData(
            merchant_id=change.merchant_id,
            buyer_network=payout.network,
            seller_network=payout.seller_network,
            settlement_id=member.settlement_id,
            status=TRAITS[change.state].status,
            protocol=member.protocol,
            payer=member.payer,
            amount=str(member.amount),
            external_id=member.external_id,
            resource_url=member.resource_url,
            withheld=str(member.withheld) if member.withheld else None,
            fee=str(member.fee + member.fee_share) if settled else None,
            advanced=payout.advanced,
            payout_id=payout.id,
            pull_tx_hash=member.pull_tx,
            **hashes,  # type: ignore[arg-type]
        )
        yield _about_settlement(change, data)


def payout_event(change: Change, payout: Payout) -> Event:
    data = PayoutData(
        merchant_id=change.merchant_id,
        buyer_network=payout.network,
        seller_network=payout.seller_network,
        payout_id=payout.id,
        advanced=payout.advanced,
        wallet=payout.wallet,
        members=payout.members,
        gross=str(payout.gross),
        member_fees=str(payout.member_fees),
        payout_fee=str(payout.payout_fee),
        amount=str(payout.amount),
        seller_received=str(payout.arrival.amount if payout.arrival else payout.amount),
        withheld=str(payout.withheld) if payout.withheld else None,
        from_reserve=str(payout.from_reserve) if payout.from_reserve else None,
        **_hashes(payout),
    )
    return Event(id=_id(change, payout.id), type=EventType.PAID_OUT, timestamp=change.at, data=data)


def refund_event(change: Change, found: RefundWithTransfer) -> Event:
    refund, kind = found.refund, change.refund_event
    sent = found.transfer if kind is EventType.REFUND_SUCCEEDED else None
    data = RefundData(
        merchant_id=change.merchant_id,
        refund_id=refund.id,
        settlement_id=refund.settlement_id,
        external_id=found.external_id,
        status=RefundStatus.WAITING if change.state is State.NEW else status_in(change.state),
        network=refund.network,
        payer=found.payer,
        amount=str(refund.amount),
        fee=str(sent.payout_fee) if sent else None,
        reason=refund.reason or None,
        detail=change.reason or None,
        tx_hash=sent.departure.tx_hash if sent and sent.departure else None,
    )
    return Event(id=_id(change, refund.id), type=kind, timestamp=change.at, data=data)


def withdrawal_event(change: Change, channel: Channel) -> Event:
    withdrawal = msgspec.json.decode(change.reason, type=Withdrawal)
    data = WithdrawalData(
        merchant_id=change.merchant_id,
        channel_id=channel.id,
        network=channel.network,
        payer=channel.config.payer,
        amount=str(withdrawal.amount),
        started_at=withdrawal.started_at,
        ends_at=withdrawal.ends_at,
        balance=str(channel.state.balance),
        claimed=str(channel.state.claimed),
        best_voucher=str(channel.voucher.ceiling) if channel.voucher else None,
    )
    id = _id(change, str(int(withdrawal.started_at.timestamp())))
    return Event(id=id, type=EventType.WITHDRAWAL_STARTED, timestamp=change.at, data=data)


def _about_settlement(change: Change, data: SettlementData) -> Event:
    if change.settlement_event is EventType.FAILED:
        data = replace(
            data,
            error=change.state.upper(),
            failed_step=TRAITS[change.state].step,
            resumable=change.state in RESUMABLE,
            reason=change.reason or None,
        )
    id = _id(change, data.settlement_id)
    return Event(id=id, type=change.settlement_event, timestamp=change.at, data=data)


def _hashes(payout: Payout) -> dict[str, str]:
    left_by = "burn_tx_hash" if payout.bridged else "transfer_tx_hash"
    proofs = {left_by: payout.departure, "mint_tx_hash": payout.arrival}
    return {name: proof.tx_hash for name, proof in proofs.items() if proof}


def _id(change: Change, subject: str) -> str:
    """An event's id, which is the same whenever and by whichever replica it is made."""
    return "evt_" + sha256(f"{change.saga_id} {change.state} {subject}".encode()).hexdigest()[:32]
