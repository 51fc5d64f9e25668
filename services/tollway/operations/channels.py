"""Channels, for the operator and for the merchant that they belong to."""

import re
from datetime import datetime
from typing import Final, NamedTuple

from msgspec.structs import replace

from tollway.clock import Clock
from tollway.config.settings import Settings
from tollway.operations.errors import not_found
from tollway.operations.filters import parse_choice, parse_word, selection_of
from tollway.operations.json_body import Json
from tollway.operations.paging import Limit, cursor_at, split_page
from tollway.saga.channels.calls import CallStatus
from tollway.saga.channels.records import withdrawal_of
from tollway.store.channels import search
from tollway.store.channels.search import (
    CallSummary,
    ChannelFilter,
    ChannelStatus,
    ChannelSummary,
    ClaimSummary,
)
from tollway.store.database import Database

# Of a channel's calls, and of its claims.
MAX_SHOWN: Final = 50


class ChannelQuery(Json, forbid_unknown_fields=True):
    status: str | None = None
    merchant_id: str | None = None
    network: str | None = None
    payer: str | None = None
    since: str | None = None
    until: str | None = None
    cursor: str | None = None
    limit: Limit = 100


class WithdrawalView(Json, kw_only=True):
    amount: str
    started_at: datetime
    # From then on the buyer can take what is not claimed.
    ends_at: datetime


class ChannelCallView(Json, kw_only=True):
    call_id: str
    created_at: datetime
    # deposit, claim or refund.
    kind: str
    # Of a deposit or a refund.
    amount: str | None = None
    status: CallStatus
    # Left out if someone else did the work.
    tx_hash: str | None = None
    # Why it last failed.
    reason: str | None = None


class ClaimView(Json, kw_only=True):
    # Left out for the moment that it takes to make it.
    settlement_id: str | None = None
    credited_at: datetime
    amount: str
    unswept: str
    tx_hash: str


class ChannelView(Json, kw_only=True):
    """Amounts are in the atomic units of `network`, and as of `readAt`."""

    channel_id: str
    status: ChannelStatus
    merchant_id: str
    network: str
    payer: str
    payer_authorizer: str
    receiver: str
    receiver_authorizer: str
    # Its receiver is the merchant's own wallet.
    direct: bool
    withdraw_delay_seconds: int
    # Deposits, less refunds and withdrawals. Claims do not lower it.
    balance: str
    claimed: str
    # The part of `claimed` that is final and accounted for.
    credited: str
    # The part of `credited` that has yet to reach the treasury.
    unswept: str
    # The highest total that the buyer is known to have signed. Its seller may hold a higher one.
    best_voucher: str | None = None
    withdrawal: WithdrawalView | None = None
    created_at: datetime
    read_at: datetime | None = None
    # The newest of each, when one channel is shown.
    calls: list[ChannelCallView] | None = None
    claims: list[ClaimView] | None = None


class ChannelPage(Json):
    items: list[ChannelView]
    next_cursor: str | None


class Count(NamedTuple):
    number: int
    # If not, there may be more.
    is_exact: bool


class Channels:
    """Reads channels: all of them, or only those of the merchant `owner`. Raises `ApiError`."""

    def __init__(
        self, settings: Settings, database: Database, clock: Clock, owner: str | None = None
    ) -> None:
        self._settings = settings
        self._database = database
        self._clock = clock
        self._owner = owner

    async def page(self, query: ChannelQuery) -> ChannelPage:
        found = await search.page(self._database, self._filter(query), query.limit + 1)
        page, cursor = split_page(
            found, query.limit, lambda last: cursor_at(last.created_at, last.id)
        )
        return ChannelPage(items=list(map(_channel_view, page)), next_cursor=cursor)

    async def counts(self, query: ChannelQuery, most: int) -> dict[ChannelStatus | None, Count]:
        """Counts all, and each status, among the `most` newest. The query's status is left out."""
        wanted = replace(self._filter(query), status=None, before=None)
        found = await search.count(self._database, wanted, most)
        is_exact = found.total() < most
        counts: dict[ChannelStatus | None, Count] = {None: Count(found.total(), is_exact)}
        counts |= {status: Count(found[status], is_exact) for status in ChannelStatus}
        if not is_exact:
            # An old one matters as much, and these have an index of their own.
            urgent = replace(wanted, status=ChannelStatus.WITHDRAWING)
            number = (await search.count(self._database, urgent, most)).total()
            counts[ChannelStatus.WITHDRAWING] = Count(number, number < most)
        return counts

    async def show(self, id: str) -> ChannelView:
        return await self.detail(await self.find(id))

    async def detail(self, channel: ChannelSummary) -> ChannelView:
        view = _channel_view(channel)
        calls = await search.newest_calls(self._database, channel, MAX_SHOWN)
        claims = await search.newest_claims(self._database, channel.id, MAX_SHOWN)
        view.calls, view.claims = list(map(_call_view, calls)), list(map(_claim_view, claims))
        return view

    async def find(self, id: str) -> ChannelSummary:
        digits = re.fullmatch(r"(?:0x)?([0-9a-f]{64})", id.strip().lower())
        channel = await search.get(self._database, f"0x{digits[1]}") if digits else None
        if channel is None or self._owner not in (None, channel.merchant_id):
            raise not_found("channel")
        return channel

    def _filter(self, query: ChannelQuery) -> ChannelFilter:
        status = parse_choice("status", query.status or None, tuple(ChannelStatus))
        return ChannelFilter(
            **selection_of(query, self._owner, self._settings.networks, self._clock(), "0x"),
            status=ChannelStatus(status) if status else None,
            payer=parse_word("payer", query.payer or None),
        )


def _channel_view(channel: ChannelSummary) -> ChannelView:
    config, state = channel.config, channel.state
    view = ChannelView(
        channel_id=channel.id,
        status=channel.status,
        merchant_id=channel.merchant_id,
        network=channel.network,
        payer=config.payer,
        payer_authorizer=config.payer_authorizer,
        receiver=config.receiver,
        receiver_authorizer=config.receiver_authorizer,
        direct=channel.direct,
        withdraw_delay_seconds=config.withdraw_delay,
        balance=str(state.balance),
        claimed=str(state.claimed),
        credited=str(channel.credited),
        unswept=str(channel.unswept),
        best_voucher=None if channel.best_voucher is None else str(channel.best_voucher),
        created_at=channel.created_at,
        read_at=channel.read_at,
    )
    if begun := withdrawal_of(config, state):
        view.withdrawal = WithdrawalView(
            amount=str(begun.amount), started_at=begun.started_at, ends_at=begun.ends_at
        )
    return view


def _call_view(call: CallSummary) -> ChannelCallView:
    return ChannelCallView(
        call_id=call.id,
        created_at=call.created_at,
        kind=call.kind,
        amount=None if call.amount is None else str(call.amount),
        status=call.status,
        tx_hash=call.tx_hash,
        reason=call.reason or None,
    )


def _claim_view(claim: ClaimSummary) -> ClaimView:
    return ClaimView(
        settlement_id=claim.settlement_id,
        credited_at=claim.found_at,
        amount=str(claim.amount),
        unswept=str(claim.unswept),
        tx_hash=claim.tx_hash,
    )
