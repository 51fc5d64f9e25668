"""Payouts and their members, for the operator and for the merchant that they belong to."""

import re
from collections import defaultdict
from datetime import datetime
from functools import partial
from typing import Final

from msgspec.structs import replace

from tollway.clock import Clock
from tollway.config.settings import Settings
from tollway.operations.errors import bad_request, not_found
from tollway.operations.filters import parse_stage, selection_of
from tollway.operations.hold_views import Held
from tollway.operations.json_body import Json
from tollway.operations.paging import (
    Extent,
    Limit,
    bad_cursor,
    cursor_after,
    cursor_at,
    extent_of,
    split_page,
)
from tollway.operations.stages import Stage
from tollway.operations.views import JournalLine, delivery_of, journal_lines, trace_id
from tollway.saga.fees import rescale
from tollway.saga.records import Payout
from tollway.saga.table import CROSS_CHAIN, RESUMABLE, SAME_CHAIN, TRAITS, State
from tollway.store import members, payouts, search
from tollway.store.database import Database
from tollway.store.payouts import PayoutFilter
from tollway.store.totals import Total

STAGES: Final = (Stage.STUCK, Stage.MOVING, Stage.CLOSED)


class PayoutQuery(Json, forbid_unknown_fields=True):
    status: str | None = None
    merchant_id: str | None = None
    # The one that the money leaves.
    network: str | None = None
    since: str | None = None
    until: str | None = None
    cursor: str | None = None
    limit: Limit = 100
    # stuck, moving or closed. What was retried is stuck until it gets further.
    stage: str | None = None


class MemberQuery(Json, forbid_unknown_fields=True):
    cursor: str | None = None
    limit: Limit = 100


class PayoutView(Json, kw_only=True):
    """In buyerNetwork's units:

    gross + dustIn + fromReserve = memberFees + payoutFee + amount + dustOut + withheld
    """

    payout_id: str
    # A settlement's, or "voided".
    status: str
    # Left out when the operator withdraws its fees.
    merchant_id: str | None = None
    buyer_network: str
    seller_network: str
    wallet: str
    created_at: datetime
    members: int
    gross: str
    member_fees: str
    payout_fee: str
    dust_in: str
    dust_out: str
    # What its members gave to refunds and the reserve, and what the reserve gives back. Not if 0.
    withheld: str | None = None
    from_reserve: str | None = None
    amount: str
    # Left out unless it was made before its payment's pull was final.
    advanced: bool | None = None
    # In the units of the seller's network.
    seller_received: str | None = None
    transfer_tx_hash: str | None = None
    burn_tx_hash: str | None = None
    mint_tx_hash: str | None = None
    delivery_tx_hash: str | None = None
    delivered_at: datetime | None = None
    error: str | None = None
    reason: str | None = None
    # Its step had failed and was retried, and has got no further since. Left out otherwise.
    retrying: bool | None = None
    trace_id: str | None = None
    # Only operators see it.
    held: Held | None = None
    journal: list[JournalLine] | None = None


class PayoutPage(Json):
    items: list[PayoutView]
    next_cursor: str | None


class MemberView(Json, kw_only=True):
    settlement_id: str
    external_id: str | None = None
    payer: str
    pull_tx_hash: str
    amount: str
    # Its part of the payout's `memberFees`, and of its `payoutFee`.
    fee: str
    payout_fee_share: str
    withheld: str | None = None
    net: str
    trace_id: str | None = None


class MemberPage(Json):
    items: list[MemberView]
    next_cursor: str | None


class Payouts:
    """Reads payouts: all of them, or only those of the merchant `owner`. Raises `ApiError`."""

    def __init__(
        self, settings: Settings, database: Database, clock: Clock, owner: str | None = None
    ) -> None:
        self._settings = settings
        self._database = database
        self._clock = clock
        self._owner = owner

    async def page(self, query: PayoutQuery) -> PayoutPage:
        found, cursor = await self.search(query)
        return PayoutPage(items=list(map(payout_view, found)), next_cursor=cursor)

    async def search(
        self, query: PayoutQuery, *, may_stop_short: bool = False
    ) -> tuple[list[Payout], str | None]:
        """Returns the matching payouts and the next page's cursor, as `Settlements.search` does."""
        wanted = self._filter(query)
        async with search.planned_afresh(self._database) as connection:
            end = await payouts.search_limit(connection, wanted) if may_stop_short else None
            found = await payouts.page(connection, replace(wanted, through=end), query.limit + 1)
        page, cursor = split_page(found, query.limit, cursor_after)
        return page, cursor or (cursor_at(*end) if end else None)

    async def extent(self, query: PayoutQuery) -> Extent:
        return await extent_of(partial(payouts.total, self._database), self._filter(query))

    async def show(self, id: str) -> PayoutView:
        view = payout_view(payout := await self.find(id))
        if self._owner is None:
            view.journal = journal_lines(payout, await search.journal(self._database, payout.id))
        return view

    async def members(self, id: str, query: MemberQuery) -> MemberPage:
        if query.cursor and not re.fullmatch(r"stl_[0-9a-f]+", query.cursor):
            raise bad_cursor()
        start = ((await self.find(id)).id, query.cursor or "")
        [found] = await members.pages(self._database, [start], query.limit + 1)
        page, cursor = split_page(found, query.limit, lambda last: last.settlement_id)
        items = [
            MemberView(
                settlement_id=member.settlement_id,
                external_id=member.external_id,
                payer=member.payer,
                pull_tx_hash=member.pull_tx,
                amount=str(member.amount),
                fee=str(member.fee),
                payout_fee_share=str(member.fee_share),
                withheld=str(member.withheld) if member.withheld else None,
                net=str(member.amount - member.fee - member.fee_share - member.withheld),
                trace_id=member.trace_id or None,
            )
            for member in page
        ]
        return MemberPage(items=items, next_cursor=cursor)

    async def members_extent(self, payout: Payout, query: MemberQuery) -> Extent:
        total = Total(payout.members, rescale(payout.gross, payout.decimals, Total.decimals))
        skipped = await members.count_through(self._database, payout.id, query.cursor or "")
        return Extent(total, skipped)

    async def find(self, id: str) -> Payout:
        payout = await payouts.get(self._database, id.strip().lower())
        if payout is None or self._owner not in (None, payout.merchant_id):
            raise not_found("payout")
        return payout

    def _filter(self, query: PayoutQuery) -> PayoutFilter:
        stage = parse_stage(query.stage, STAGES)
        states = set(_states(query.status) if query.status else stage.states if stage else ())
        if stage and not (states := states & stage.states):
            raise bad_request(f"stage: no payout that is {query.status} is {stage}")
        return PayoutFilter(
            **selection_of(query, self._owner, self._settings.networks, self._clock(), "pay_"),
            states=states,
            stuck=stage is Stage.STUCK if stage else None,
        )


def payout_view(payout: Payout) -> PayoutView:
    view = PayoutView(
        payout_id=payout.id,
        status=_status(payout.state),
        merchant_id=payout.merchant_id,
        buyer_network=payout.network,
        seller_network=payout.seller_network,
        wallet=payout.wallet,
        created_at=payout.created_at,
        members=payout.members,
        gross=str(payout.gross),
        member_fees=str(payout.member_fees),
        payout_fee=str(payout.payout_fee),
        dust_in=str(payout.dust_in),
        dust_out=str(payout.dust_out),
        withheld=str(payout.withheld) if payout.withheld else None,
        from_reserve=str(payout.from_reserve) if payout.from_reserve else None,
        amount=str(payout.amount),
        advanced=payout.advanced,
        error=payout.state.upper() if payout.state in RESUMABLE else None,
        reason=payout.reason or None,
        retrying=payout.is_retrying or None,
        trace_id=trace_id(payout),
    )
    if payout.departure and payout.bridged:
        view.burn_tx_hash = payout.departure.tx_hash
    elif payout.departure:
        view.transfer_tx_hash, view.seller_received = payout.departure.tx_hash, view.amount
    if payout.arrival:
        view.mint_tx_hash, view.seller_received = payout.arrival.tx_hash, str(payout.arrival.amount)
    view.delivery_tx_hash, view.delivered_at = delivery_of(payout)
    return view


def _status(state: State) -> str:
    return state if state is State.VOIDED else TRAITS[state].status


def states_by_status() -> dict[str, list[State]]:
    by_status = defaultdict[str, list[State]](list)
    for state in sorted({*SAME_CHAIN, *CROSS_CHAIN, State.SETTLED, State.VOIDED} - {State.NEW}):
        by_status[_status(state)].append(state)
    return dict(by_status)


def _states(status: str) -> list[State]:
    by_status = states_by_status()
    if status.lower() not in by_status:
        raise bad_request(f"status: expected one of {', '.join(by_status)}")
    return by_status[status.lower()]
