"""The list of merchants, and each one's money, terms and journal."""

from typing import Final

from aiohttp import web

from tollway.gateway.console.paging import PAGE_SIZE, CursorQuery
from tollway.gateway.console.request import Page, PageRequest
from tollway.gateway.console.sections.merchants.tabs import merchant_of, render_tab
from tollway.operations.journal_search import JournalQuery
from tollway.operations.merchant_terms import policy_view
from tollway.operations.owed.explanation import explain, total
from tollway.operations.owed.reader import position_of
from tollway.operations.quotes import price_list
from tollway.operations.refunds import RefundQuery
from tollway.operations.restrictions import restrictions_of
from tollway.saga.fees import SUM_DECIMALS
from tollway.store import payouts, search, wallet_changes
from tollway.store.owed import Place, parts
from tollway.store.payouts import PayoutFilter
from tollway.store.search import Filter

RECENT: Final = 5
REFRESH_SECONDS: Final = 10


class MerchantQuery(CursorQuery):
    q: str = ""


async def merchant_list(request: PageRequest) -> web.Response:
    gateway, query = request.gateway, request.query(MerchantQuery)
    found = await gateway.merchants.search.find(query.q, PAGE_SIZE, query.cursor)
    ids = [merchant.id for merchant in found.merchants]
    unpaid = await parts(gateway.database, ids)
    return request.render(
        "merchants/list",
        found=found,
        owed={id: total(part for part in unpaid if part.merchant_id == id) for id in ids},
        decimals=SUM_DECIMALS,
        stuck={part.merchant_id for part in unpaid if part.place is Place.STUCK},
        partly_held={part.merchant_id for part in unpaid if part.is_held},
        restrictions=await restrictions_of(gateway.database, gateway.settings, found.merchants),
    )


async def overview(request: PageRequest) -> web.Response:
    gateway, merchant = request.gateway, await merchant_of(request)
    database, settings = gateway.database, gateway.settings
    refunds = await gateway.refunds().page(RefundQuery(merchant_id=merchant.id, limit=RECENT))
    return await render_tab(
        request,
        "overview",
        merchant,
        owed=explain(await position_of(database, settings, merchant, gateway.clock())),
        wallet_change=await wallet_changes.of_merchant(database, merchant.id),
        policy=policy_view(merchant.policy),
        settlements=await search.page(database, Filter(merchant_id=merchant.id), RECENT),
        payouts=await payouts.page(database, PayoutFilter(merchant_id=merchant.id), RECENT),
        refunds=refunds.items,
        refresh=REFRESH_SECONDS,
    )


async def terms(request: PageRequest) -> web.Response:
    gateway, merchant = request.gateway, await merchant_of(request)
    prices, served = await price_list(gateway.database, gateway.settings), gateway.settings.networks
    sources = served if merchant.network in served else ()
    return await render_tab(
        request,
        "terms",
        merchant,
        view=await gateway.merchants.show(merchant.id),
        routes=[(id, prices.route(id, merchant.network, merchant)) for id in sources],
        follows_cost=gateway.settings.fees.follow_cost,
    )


async def journal(request: PageRequest) -> web.Response:
    gateway, merchant = request.gateway, await merchant_of(request)
    query = JournalQuery(
        subject=merchant.id, cursor=request.query(CursorQuery).cursor, limit=PAGE_SIZE
    )
    page = await gateway.journal.page(query)
    return await render_tab(request, "journal", merchant, page=page)


PAGES: Final[dict[str, Page]] = {
    "/merchants": merchant_list,
    "/merchants/{id}": overview,
    "/merchants/{id}/terms": terms,
    "/merchants/{id}/journal": journal,
}
