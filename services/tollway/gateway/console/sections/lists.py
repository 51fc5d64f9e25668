"""The lists of settlements, payouts, refunds and a payout's members."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable
from functools import wraps
from typing import Final

from aiohttp import web

from tollway.gateway.console.names import merchant_names
from tollway.gateway.console.rendering import url
from tollway.gateway.console.request import Page, PageRequest, redirect
from tollway.messages.steps import Step
from tollway.operations.errors import ApiError, bad_request
from tollway.operations.filters import ERRORS, PROTOCOLS, Query
from tollway.operations.payouts import MemberQuery, PayoutQuery, states_by_status
from tollway.operations.refunds import RefundQuery
from tollway.saga.refunds import RefundStatus
from tollway.saga.table import VOIDABLE, Status
from tollway.store import payouts
from tollway.store.listing import MAX_SEARCHED

MAX_SORTED_MEMBERS: Final = 2000

_Rows = Callable[[PageRequest], Awaitable[dict[str, object]]]


def _listing(template: str, **choices: Iterable[str]) -> Callable[[_Rows], Page]:
    """Makes a page of what `rows` finds. A bad filter shows with the form, as it was typed."""

    def page_of(rows: _Rows) -> Page:
        @wraps(rows)
        async def page(request: PageRequest) -> web.Response:
            try:
                if id := await _named_merchant(request):
                    path = request.http.path.removeprefix(url(""))
                    return redirect(url(path, request.http.query, merchantId=id))
                if id := await _large_payout(request):
                    return redirect(url(f"/payouts/{id}/members"))
                return request.render(template, 200, **await rows(request), **choices)
            except ApiError as error:
                return request.render(template, 400, problem=error.problem.message, **choices)

        return page

    return page_of


@_listing("lists/settlements", statuses=Status, steps=Step, errors=ERRORS, protocols=PROTOCOLS)
async def settlements(request: PageRequest) -> dict[str, object]:
    query, operations = request.query(Query), request.gateway.settlements
    # Side by side, since each may have to pass all the pulls that wait for finality.
    extent, (found, cursor) = await asyncio.gather(
        operations.extent(query), operations.search(query, query.limit, may_stop_short=True)
    )
    if extent.total.is_exact and cursor and len(found) < query.limit:
        # It stopped short in a list that is quickly read to its end.
        found, cursor = await operations.search(query, query.limit)
    return {
        "found": found,
        "cursor": cursor,
        "extent": extent,
        "searched": MAX_SEARCHED if cursor and len(found) < query.limit else None,
        "names": await _names(request, (each.settlement.merchant_id for each in found)),
    }


@_listing("lists/payouts", statuses=list(states_by_status()))
async def payout_list(request: PageRequest) -> dict[str, object]:
    query, operations = request.query(PayoutQuery), request.gateway.payouts()
    extent = await operations.extent(query)
    found, cursor = await operations.search(query, may_stop_short=not extent.total.is_exact)
    return {
        "found": found,
        "cursor": cursor,
        "extent": extent,
        "searched": MAX_SEARCHED if cursor and len(found) < query.limit else None,
        "names": await _names(request, (each.merchant_id for each in found)),
    }


@_listing("lists/refunds", statuses=RefundStatus)
async def refund_list(request: PageRequest) -> dict[str, object]:
    query, operations = request.query(RefundQuery), request.gateway.refunds()
    page = await operations.page(query)
    return {
        "found": page.items,
        "cursor": page.next_cursor,
        "extent": await operations.extent(query),
        "searched": None,
        "names": await _names(request, (each.merchant_id for each in page.items)),
    }


async def member_list(request: PageRequest) -> web.Response:
    query, operations = request.query(MemberQuery), request.gateway.payouts()
    payout = await operations.find(request.path("id"))
    page = await operations.members(payout.id, query)
    return request.render(
        "lists/members",
        payout=payout,
        found=page.items,
        cursor=page.next_cursor,
        extent=await operations.members_extent(payout, query),
        names=await _names(request, [payout.merchant_id]),
        is_in_treasury=payout.state in VOIDABLE,
    )


async def _named_merchant(request: PageRequest) -> str | None:
    """Returns the id of the merchant that the filter names in some other way than by its id."""
    text = request.http.query.get("merchantId", "").strip()
    if re.fullmatch(r"(?i)(mer_\w+)?", text):
        return None
    return (await request.gateway.merchants.search.find_one(text)).id


async def _large_payout(request: PageRequest) -> str | None:
    """Returns the payout that the filter names, if its members are too many to sort by time."""
    asked = {name: text.strip() for name, text in request.http.query.items() if text.strip()}
    database, payout = request.gateway.database, None
    if "payoutId" in asked:
        payout = await payouts.get(database, asked["payoutId"].lower())
    elif "txHash" in asked:
        payout = await payouts.sent_in(database, asked["txHash"])
    if payout is None or payout.members <= MAX_SORTED_MEMBERS:
        return None
    if len(asked) > 1:
        raise bad_request("that payout has too many settlements to filter: give it alone")
    return payout.id


async def _names(request: PageRequest, ids: Iterable[str | None]) -> dict[str, str]:
    asked = request.http.query.get("merchantId", "").strip().lower()
    return await merchant_names(request, [*ids, asked])


PAGES: Final[dict[str, Page]] = {
    "/settlements": settlements,
    "/payouts": payout_list,
    "/payouts/{id}/members": member_list,
    "/refunds": refund_list,
}
