"""A settlement as the APIs and the command line show it."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import asdict

from tollway.gateway.http import Json
from tollway.messages.steps import Step
from tollway.saga.records import Entry
from tollway.saga.table import RESUMABLE, TRAITS, State, Status
from tollway.store.search import Found


class StatusView(Json, kw_only=True):
    """What anyone may see who has the id or the pull's hash."""

    settlement_id: str
    status: Status
    buyer_network: str
    seller_network: str
    protocol: str
    amount: str
    payout_id: str | None = None
    pull_tx_hash: str | None = None
    transfer_tx_hash: str | None = None
    burn_tx_hash: str | None = None
    attestation: str | None = None
    mint_tx_hash: str | None = None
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


class SettlementView(StatusView, kw_only=True):
    merchant_id: str
    payer: str
    direct: bool
    claimed: bool
    created_at: datetime
    trace_id: str | None = None
    journal: list[JournalLine] | None = None


def status_view(found: Found) -> StatusView:
    settlement, payout, saga = found.settlement, found.payout, found.active
    view = StatusView(
        settlement_id=settlement.id,
        status=TRAITS[saga.state].status,
        buyer_network=settlement.network,
        seller_network=settlement.seller_network,
        protocol=settlement.protocol,
        amount=str(settlement.amount),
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
    if view.status is Status.FAILED:
        view.error = saga.state.upper()
        view.failed_step = saga.step
        view.resumable = saga.state in RESUMABLE
    return view


def settlement_view(found: Found, journal: Sequence[Entry] | None = None) -> SettlementView:
    settlement = found.settlement
    view = SettlementView(
        **asdict(status_view(found)),
        merchant_id=settlement.merchant_id,
        payer=settlement.payment.payer,
        direct=settlement.direct,
        claimed=settlement.claim is not None,
        created_at=settlement.created_at,
        trace_id=settlement.traceparent[3:35] or None,
    )
    if journal is not None:
        # The row itself records its acceptance, which saves every payment a write.
        accepted = JournalLine(at=settlement.created_at, saga_id=settlement.id, event="accepted")
        view.journal = [accepted, *(JournalLine(**asdict(entry)) for entry in journal)]
    return view
