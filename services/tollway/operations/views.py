"""A settlement as the APIs and the command line show it."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import asdict

from tollway.messages.steps import Step
from tollway.operations.hold_views import Held
from tollway.operations.json_body import Json
from tollway.saga.advances import AdvanceStatus, status_of
from tollway.saga.records import Entry, Payout, Saga, Settlement, is_refund_id
from tollway.saga.table import GOING_BACK, RESUMABLE, TRAITS, State, Status
from tollway.store.search import SettlementWithPayout, Transaction


class StatusView(Json, kw_only=True):
    """What anyone may see who has the id or the pull's hash."""

    settlement_id: str
    status: Status
    buyer_network: str
    seller_network: str
    protocol: str
    # Its word in the setting `schemes`. Left out for "exact".
    scheme: str | None = None
    amount: str
    payout_id: str | None = None
    # Left out unless its payout was made before its pull was final.
    advance: AdvanceStatus | None = None
    pull_tx_hash: str | None = None
    transfer_tx_hash: str | None = None
    burn_tx_hash: str | None = None
    attestation: str | None = None
    mint_tx_hash: str | None = None
    # The transfer or mint that paid the seller, while it is in a block, final or not.
    delivery_tx_hash: str | None = None
    delivered_at: datetime | None = None
    refund_tx_hash: str | None = None
    error: str | None = None
    failed_step: Step | None = None
    resumable: bool | None = None
    # Why the step last failed, or what it waits for.
    reason: str | None = None


class JournalLine(Json, kw_only=True):
    at: datetime
    saga_id: str
    event: str
    state: State | None = None
    step: Step | None = None
    attempt: int = 0
    detail: str = ""
    tx_hash: str | None = None
    sender: str | None = None


class TransactionLine(Json, kw_only=True):
    at: datetime
    step: Step
    network: str
    tx_hash: str
    # Counts what Tollway signed for the step. A transaction that someone else sent has none.
    number: int | None = None
    # pending, landed, missed (in a block, without the effect) or void (never in one).
    outcome: str
    detail: str = ""


class SettlementView(StatusView, kw_only=True):
    step: Step | None = None
    merchant_id: str
    external_id: str | None = None
    resource_url: str | None = None
    # If it is a claim.
    channel_id: str | None = None
    payer: str
    direct: bool
    claimed: bool
    # What has gone back to the payer or is to, in whole or in parts. Left out if 0.
    refunded_amount: str | None = None
    # Its success was claimed, but is not known to have been written out to the seller.
    reply_in_doubt: bool | None = None
    # Its step had failed and was retried, and has got no further since. Left out otherwise.
    retrying: bool | None = None
    created_at: datetime
    trace_id: str | None = None
    payout_trace_id: str | None = None
    # Only operators see it.
    held: Held | None = None
    journal: list[JournalLine] | None = None
    transactions: list[TransactionLine] | None = None


def status_view(found: SettlementWithPayout) -> StatusView:
    settlement, payout, saga = found.settlement, found.payout, found.active
    view = StatusView(
        settlement_id=settlement.id,
        status=TRAITS[saga.state].status,
        buyer_network=settlement.network,
        seller_network=settlement.seller_network,
        protocol=settlement.protocol,
        scheme=settlement.payment.kind or None,
        amount=str(settlement.amount),
        advance=status_of(settlement, payout),
        pull_tx_hash=settlement.pull_tx,
        refund_tx_hash=settlement.refund_tx,
        reason=saga.reason or None,
    )
    if payout is not None:
        view.payout_id = payout.id
        if payout.departure and payout.bridged:
            view.burn_tx_hash = payout.departure.tx_hash
        elif payout.departure:
            view.transfer_tx_hash = payout.departure.tx_hash
        if payout.attested:
            view.attestation = f"0x{payout.attested.attestation.hex()}"
        if payout.arrival:
            view.mint_tx_hash = payout.arrival.tx_hash
        view.delivery_tx_hash, view.delivered_at = delivery_of(payout)
    if view.status is Status.FAILED:
        view.error = saga.state.upper()
        view.failed_step = saga.step
        view.resumable = saga.state in RESUMABLE
    return view


def settlement_view(found: SettlementWithPayout) -> SettlementView:
    settlement = found.settlement
    refunded = settlement.amount if settlement.state in GOING_BACK else found.refunded
    return SettlementView(
        **asdict(status_view(found)),
        step=found.active.step,
        merchant_id=settlement.merchant_id,
        external_id=settlement.external_id,
        resource_url=settlement.resource_url,
        channel_id=found.channel_id,
        payer=settlement.payment.payer,
        direct=settlement.direct,
        claimed=settlement.claim is not None,
        refunded_amount=str(refunded) if refunded else None,
        reply_in_doubt=found.reply_in_doubt,
        retrying=found.active.is_retrying or None,
        created_at=settlement.created_at,
        trace_id=trace_id(settlement),
        payout_trace_id=trace_id(found.payout) if found.payout else None,
    )


def delivery_of(payout: Payout) -> tuple[str | None, datetime | None]:
    seen = payout.included
    if seen is None or payout.state is State.VOIDED:
        return None, None
    # A coordinator of an earlier release finishes a payout without a look at what was seen.
    final = payout.arrival if payout.bridged else payout.departure
    if final and final.tx_hash != seen.delivery_tx:
        return None, None
    return seen.delivery_tx, seen.delivered_at


def trace_id(saga: Saga) -> str | None:
    return saga.traceparent[3:35] or None


def journal_lines(saga: Saga | None, journal: Sequence[Entry]) -> list[JournalLine]:
    lines = [JournalLine(**asdict(entry)) for entry in journal]
    if isinstance(saga, Settlement):
        # The row itself records its acceptance, which saves every payment a write.
        lines.insert(0, JournalLine(at=saga.created_at, saga_id=saga.id, event="accepted"))
    return lines


def transaction_lines(transactions: Sequence[Transaction]) -> list[TransactionLine]:
    return [
        TransactionLine(
            at=each.at,
            step=_step_of(each.effect_key),
            network=each.network,
            tx_hash=each.tx_hash,
            number=each.number,
            outcome=each.ending or "pending",
            detail=each.detail,
        )
        for each in transactions
    ]


def _step_of(effect_key: str) -> Step:
    saga_id, _, step = effect_key.partition(":")
    return Step.REFUND if is_refund_id(saga_id) else Step(step)
