"""Makes, shows and cancels refunds, for the operator and for the merchant that they belong to."""

import re
import secrets
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import Annotated, ClassVar, Final, Literal

from msgspec import UNSET, Meta, UnsetType
from opentelemetry import trace

from tollway.clock import Clock
from tollway.config.settings import Settings
from tollway.operations import journal
from tollway.operations.errors import ApiError, bad_request, not_found
from tollway.operations.filters import (
    Criteria,
    parse_choice,
    parse_external_id,
    parse_stage,
    selection_of,
)
from tollway.operations.hold_views import Held
from tollway.operations.holds import Holds
from tollway.operations.json_body import Json
from tollway.operations.lookups import find_merchant, find_settlement
from tollway.operations.paging import Extent, Limit, cursor_at, extent_of, split_page
from tollway.operations.parsing import atomic_units
from tollway.operations.stages import Stage
from tollway.operations.views import JournalLine, journal_lines
from tollway.runtime.telemetry import context_of, tracer
from tollway.saga import refunds as rules
from tollway.saga.changes import Change
from tollway.saga.records import Settlement, refund_id
from tollway.saga.refunds import Refund, RefundStatus
from tollway.saga.signals import SignalKind
from tollway.saga.table import VOIDABLE, State
from tollway.store import changes, refunds, sagas, search, signals
from tollway.store.database import Connection, Database
from tollway.store.refunds import RefundFilter, RefundWithTransfer

MAX_REASON_LENGTH: Final = 500
MAX_KEY_LENGTH: Final = 255


# A misspelt `amount` must not refund all.
class NewRefund(Json, forbid_unknown_fields=True):
    # In the payment's atomic units. Left out, it is all that has not been refunded.
    amount: str | int | UnsetType = UNSET
    reason: Annotated[str, Meta(max_length=MAX_REASON_LENGTH)] | None = None


class RefundQuery(Json, forbid_unknown_fields=True):
    verbatim: ClassVar = Criteria.verbatim

    status: str | None = None
    merchant_id: str | None = None
    settlement_id: str | None = None
    external_id: str | None = None
    network: str | None = None
    since: str | None = None
    until: str | None = None
    cursor: str | None = None
    limit: Limit = 100
    # Only "stuck": its transfer has failed, and has got no further since, retried or not.
    stage: str | None = None


class RefundView(Json, kw_only=True):
    """Amounts are in the atomic units of `network`, where the buyer paid."""

    refund_id: str
    settlement_id: str
    external_id: str | None = None
    merchant_id: str
    network: str
    payer: str
    amount: str
    # What the merchant pays besides. It is known once the refund is funded.
    fee: str | None = None
    reason: str | None = None
    status: RefundStatus
    # For its merchant to be owed enough, or for its payment to be final.
    waits_for: Literal["funds", "payment"] | None = None
    # Why its transfer last failed, or why Tollway cancelled it.
    detail: str | None = None
    # Its transfer had failed and was retried, and has got no further since. Left out otherwise.
    retrying: bool | None = None
    tx_hash: str | None = None
    created_at: datetime
    trace_id: str | None = None
    # Only operators see these.
    held: Held | None = None
    journal: list[JournalLine] | None = None


class RefundPage(Json):
    items: list[RefundView]
    next_cursor: str | None


class Refunds:
    """All refunds, or only those of the merchant `owner`. Raises `ApiError`."""

    def __init__(
        self, settings: Settings, database: Database, clock: Clock, owner: str | None = None
    ) -> None:
        self._settings = settings
        self._database = database
        self._clock = clock
        self._owner = owner

    async def make(
        self,
        reference: str,
        new: NewRefund,
        key: str | None,
        sender: str,
        *,
        if_refunded: int | None = None,
    ) -> RefundView:
        """Returns the new refund, or the one that an equal request with this key made before.

        With `if_refunded`, a new one is made only while the payment's refunds come to that.
        """
        amount, reason = _amount_of(new), _reason_of(new)
        payment = await self._payment(reference)
        with tracer.start_as_current_span(
            "refund",
            context_of(payment.traceparent),
            links=[trace.Link(trace.get_current_span().get_span_context())],
            attributes=payment.labels,
        ) as span:
            async with self._database.transaction() as connection:
                id = await self._store(
                    connection, payment.id, amount, reason, key, sender, if_refunded
                )
            span.set_attribute("tollway.refund_id", id)
        return refund_view(await self._find(id))

    async def page(self, query: RefundQuery) -> RefundPage:
        found = await refunds.page(self._database, self._filter(query), query.limit + 1)
        page, cursor = split_page(
            found, query.limit, lambda last: cursor_at(last.refund.created_at, last.refund.id)
        )
        return RefundPage(items=await self._views(page), next_cursor=cursor)

    async def extent(self, query: RefundQuery) -> Extent:
        return await extent_of(partial(refunds.total, self._database), self._filter(query))

    async def of_payment(self, reference: str) -> RefundPage:
        id = (await self._payment(reference)).id
        return await self.page(RefundQuery(settlement_id=id, limit=rules.MAX_PER_PAYMENT))

    async def show(self, id: str) -> RefundView:
        [view] = await self._views([await self._find(id)])
        if self._owner is None:
            view.journal = journal_lines(None, await search.journal(self._database, view.refund_id))
        return view

    async def cancel(self, id: str, sender: str) -> RefundView:
        """When this returns, the refund will never be sent, though it may not show that yet."""
        refund, now = (await self._find(id)).refund, self._clock()
        async with self._database.transaction() as connection:
            if was_waiting := await refunds.cancel_waiting(connection, refund.id, now):
                await _note_cancel(connection, refund, sender, now)
        if not was_waiting and not (await self._find(id)).refund.cancelled_at:
            await self._cancel_transfer(refund.id, sender)
        return refund_view(await self._find(id))

    async def retry(self, id: str, sender: str) -> RefundView:
        found = await self._find(id)
        if found.transfer is None:
            raise ApiError(409, "retry_refused", f"it is {found.status}, and has no transfer")
        id, now = found.refund.id, self._clock()
        if refusal := await signals.send(self._database, id, SignalKind.RETRY, sender, now):
            raise ApiError(409, "retry_refused", refusal.reason)
        return refund_view(found)

    async def _store(
        self,
        connection: Connection,
        settlement_id: str,
        amount: int | None,
        reason: str,
        key: str | None,
        sender: str,
        if_refunded: int | None,
    ) -> str:
        # Under this lock no other refund of the payment is made, whole or in part.
        match await sagas.load(connection, [settlement_id], lock=True):
            case [Settlement() as payment]:
                pass
            case _:
                raise not_found("settlement")
        if key and (earlier := await refunds.with_key(connection, payment.merchant_id, key)):
            first = earlier.refund
            asked = (first.settlement_id, None if first.is_rest else first.amount, first.reason)
            if asked != (payment.id, amount, reason):
                raise _key_reused()
            return first.id

        if self._owner and payment.direct:
            merchant = await find_merchant(connection, self._owner)
            if (payment.network, payment.payment.pay_to) != (merchant.network, merchant.wallet):
                why = "it went straight to a wallet that the merchant has left: ask the operator"
                raise ApiError(409, "refund_refused", why)
        granted = await _allowed_amount(connection, payment, amount, if_refunded)
        now = self._clock()
        refund = Refund(
            # It covers the content, since a restored database forgets which keys were used.
            id=refund_id(payment.merchant_id, payment.id, granted, key or secrets.token_hex(16)),
            settlement_id=payment.id,
            merchant_id=payment.merchant_id,
            network=payment.network,
            amount=granted,
            is_rest=amount is None,
            reason=reason,
            idempotency_key=key,
            sender=sender,
            created_at=now,
        )
        if not await refunds.insert(connection, refund):
            raise _key_reused()
        after = {"settlementId": payment.id, "amount": str(granted), "reason": reason}
        detail = f"{granted} of {payment.id}"
        await journal.record(connection, refund.id, "refund_made", sender, now, detail, after=after)
        return refund.id

    async def _cancel_transfer(self, id: str, sender: str) -> None:
        async with self._database.transaction() as connection:
            # We hold its lock, and the burner signs nothing for it while a cancel waits.
            target = await signals.lock_target(connection, id)
            state = target.active.state
            if state is State.VOIDED:
                return
            if target.signed or state not in VOIDABLE:
                why = "its transfer is signed, and has landed or still can"
                raise ApiError(409, "cancel_refused", why)
            now = self._clock()
            await signals.put(connection, [id], SignalKind.CANCEL, sender, now, {id: state})

    async def _payment(self, reference: str) -> Settlement:
        return (await find_settlement(self._database, reference, self._owner)).settlement

    async def _find(self, id: str) -> RefundWithTransfer:
        id = id.strip().lower()
        found = await refunds.load(self._database, [id]) if id.isprintable() else []
        if not found or self._owner not in (None, found[0].refund.merchant_id):
            raise not_found("refund")
        return found[0]

    async def _views(self, found: Sequence[RefundWithTransfer]) -> list[RefundView]:
        views = list(map(refund_view, found))
        if self._owner is None:
            holds = Holds(self._settings, self._database, self._clock)
            held = await holds.of_refunds([each.refund for each in found])
            for view in views:
                view.held = held.get(view.refund_id)
        return views

    def _filter(self, query: RefundQuery) -> RefundFilter:
        status = parse_choice("status", query.status or None, tuple(RefundStatus))
        return RefundFilter(
            **selection_of(query, self._owner, self._settings.networks, self._clock(), "ref_"),
            status=RefundStatus(status) if status else None,
            settlement_id=query.settlement_id and query.settlement_id.lower(),
            external_id=parse_external_id(query.external_id),
            only_stuck=bool(parse_stage(query.stage, [Stage.STUCK])),
        )


def refund_view(found: RefundWithTransfer) -> RefundView:
    refund, transfer = found.refund, found.transfer
    view = RefundView(
        refund_id=refund.id,
        settlement_id=refund.settlement_id,
        external_id=found.external_id,
        merchant_id=refund.merchant_id,
        network=refund.network,
        payer=found.payer,
        amount=str(refund.amount),
        reason=refund.reason or None,
        status=found.status,
        detail=refund.cancel_reason or None,
        created_at=refund.created_at,
        trace_id=found.traceparent[3:35] or None,
    )
    if found.status is RefundStatus.WAITING and (refund.short_at or not found.is_pulled):
        view.waits_for = "funds" if refund.short_at else "payment"
    if transfer and found.status is not RefundStatus.CANCELLED:
        view.fee, view.detail = str(transfer.payout_fee), transfer.reason or None
        view.retrying = transfer.is_retrying or None
        view.tx_hash = transfer.departure.tx_hash if transfer.departure else None
    return view


async def _allowed_amount(
    connection: Connection, payment: Settlement, amount: int | None, if_refunded: int | None
) -> int:
    """Returns the amount, or else all that is left. Lock the payment first."""
    if why := rules.why_refused(payment):
        raise ApiError(409, "refund_refused", why)
    if await signals.is_waiting(connection, payment.id, SignalKind.REFUND):
        raise ApiError(409, "refund_refused", "a refund of the whole payment is under way")
    tally = await refunds.tally(connection, payment.id)
    if if_refunded not in (None, tally.amount):
        why = "its refunds have changed since this form was opened: look at them first"
        raise ApiError(409, "refund_refused", why)
    granted = payment.amount - tally.amount if amount is None else amount
    if why := rules.why_too_much(payment, tally.amount, granted):
        raise ApiError(409, "refund_too_large", why)
    if tally.count >= rules.MAX_PER_PAYMENT:
        raise ApiError(409, "too_many_refunds", f"a payment has at most {rules.MAX_PER_PAYMENT}")
    waiting = await refunds.count_waiting(connection, payment.merchant_id, payment.network)
    if waiting >= rules.MAX_WAITING:
        why = f"{waiting} of the merchant's refunds wait on this network: top its reserve up"
        raise ApiError(409, "too_many_refunds", why)
    return granted


async def _note_cancel(connection: Connection, refund: Refund, sender: str, now: datetime) -> None:
    before, after = ({"status": each} for each in (RefundStatus.WAITING, RefundStatus.CANCELLED))
    await journal.record(
        connection, refund.id, "cancelled", sender, now, before=before, after=after
    )
    change = Change(
        saga_id=refund.id, merchant_id=refund.merchant_id, state=State.VOIDED, reason="", at=now
    )
    await changes.put(connection, [change])


def checked_key(text: str | None) -> str | None:
    """Returns an idempotency key as a header could carry it, or None if it is blank."""
    key = (text or "").strip()
    if len(key) > MAX_KEY_LENGTH or not (key.isascii() and key.isprintable()):
        raise bad_request(f"key: expected up to {MAX_KEY_LENGTH} ASCII characters")
    return key or None


def _amount_of(new: NewRefund) -> int | None:
    try:
        return None if new.amount is UNSET else atomic_units(new.amount)
    except ValueError as error:
        raise bad_request(f"amount: {error}") from None


def _reason_of(new: NewRefund) -> str:
    reason = " ".join((new.reason or "").split())
    if re.search("[\0-\x1f\ud800-\udfff]", reason):
        raise bad_request("reason: expected text with no control characters")
    return reason


def _key_reused() -> ApiError:
    why = "this Idempotency-Key has made a refund with another payment, amount or reason"
    return ApiError(409, "idempotency_key_reused", why)
