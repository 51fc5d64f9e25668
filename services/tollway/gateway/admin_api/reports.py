"""The admin API for the monthly report."""

import asyncio
from typing import Final

from aiohttp import web

from tollway.gateway.context import ApiRequest
from tollway.gateway.web.downloads import download, format_of
from tollway.gateway.web.http import Access, Routes
from tollway.operations.errors import busy
from tollway.operations.json_body import Json
from tollway.operations.reports import closing, formats
from tollway.operations.reports.months import Month
from tollway.operations.reports.views import Report

routes = Routes("admin")

# Each keeps one of the pool's connections busy.
MAX_AT_ONCE: Final = 4

_making = asyncio.Semaphore(MAX_AT_ONCE)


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
    if _making.locked():
        raise busy("overloaded", f"{MAX_AT_ONCE} reports are being made; try again")
    async with _making:
        made = await closing.report(gateway.database, gateway.settings.networks, month)
    chunks = formats.as_csv(made) if format == "csv" else formats.as_json(made)
    return await download(call.request, f"report-{month}", format, chunks, call.reply_headers)
