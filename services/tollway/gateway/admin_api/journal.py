"""The admin API for the journal of administrative changes."""

from aiohttp import web

from tollway.gateway.context import ApiRequest
from tollway.gateway.web.downloads import download
from tollway.gateway.web.http import Access, Routes
from tollway.operations.journal_search import (
    ExportQuery,
    JournalItem,
    JournalPage,
    JournalQuery,
)

routes = Routes("admin")


@routes("GET", "/journal", Access.ADMIN_READ, query=JournalQuery)
async def search_journal(call: ApiRequest) -> JournalPage:
    """The changes that match every filter, newest first."""
    return await call.gateway.journal.page(call.query(JournalQuery))


@routes("GET", "/journal/export", Access.ADMIN_READ, query=ExportQuery)
async def export_journal(call: ApiRequest) -> list[JournalItem] | web.StreamResponse:
    """All changes that match every filter, oldest first, as CSV or JSON."""
    export = call.gateway.journal.export(call.query(ExportQuery))
    return await download(call.request, "journal", export.format, export.chunks, call.reply_headers)
