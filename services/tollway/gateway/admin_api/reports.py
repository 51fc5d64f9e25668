"""The admin API for the monthly report, and for any merchant's balance and statement."""

from aiohttp import web

from tollway.gateway.context import ApiRequest
from tollway.gateway.shared_api.statements import send_statement
from tollway.gateway.web.downloads import download, format_of
from tollway.gateway.web.http import Access, Routes
from tollway.operations.json_body import Json
from tollway.operations.lookups import find_merchant
from tollway.operations.reports import closing, formats
from tollway.operations.reports.months import Month
from tollway.operations.reports.turns import free_turn
from tollway.operations.reports.views import Report
from tollway.operations.statements import Balance, Period, Statement, outlook

routes = Routes("admin")


class ReportQuery(Json, forbid_unknown_fields=True):
    # In UTC, such as 2026-11.
    month: str
    # json or csv.
    format: str | None = None


@routes("GET", "/report", Access.ADMIN_READ, query=ReportQuery)
async def report(call: ApiRequest) -> Report | web.StreamResponse:
    """A month's figures by merchant and network. Once it is closed, they never change."""
    query, gateway = call.query(ReportQuery), call.gateway
    month, format = Month.parse(query.month), format_of(call.request, query.format)
    async with free_turn():
        made = await closing.report(gateway.database, gateway.settings.networks, month)
    chunks = formats.as_csv(made) if format == "csv" else formats.as_json(made)
    return await download(call.request, f"report-{month}", format, chunks, call.reply_headers)


@routes("GET", "/merchants/{id}/balance", Access.ADMIN_READ)
async def merchant_balance(call: ApiRequest) -> Balance:
    """As the seller API gives it, except that the next payout allows for holds."""
    gateway = call.gateway
    merchant = await find_merchant(gateway.database, call.path("id"))
    return await outlook(gateway.database, gateway.settings, merchant, with_holds=True)


@routes("GET", "/merchants/{id}/statement", Access.ADMIN_READ, query=Period)
async def merchant_statement(call: ApiRequest) -> Statement | web.StreamResponse:
    """As the seller API gives it."""
    merchant = await find_merchant(call.gateway.database, call.path("id"))
    return await send_statement(call, merchant.id)
