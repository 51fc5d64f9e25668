"""The journal of administrative changes."""

from typing import Final

from aiohttp import web

from tollway.gateway.console.names import merchant_names
from tollway.gateway.console.paging import PAGE_SIZE
from tollway.gateway.console.request import Page, PageRequest
from tollway.gateway.web.downloads import download
from tollway.operations.errors import ApiError
from tollway.operations.journal_search import ExportQuery, JournalQuery
from tollway.operations.paging import Limit
from tollway.store.totals import MAX_COUNTED


class _Query(JournalQuery):
    limit: Limit = PAGE_SIZE


async def journal(request: PageRequest) -> web.Response:
    try:
        query = request.query(_Query)
        # People write an action as the page shows it.
        query.action = query.action and "_".join(query.action.split())
        page = await request.gateway.journal.page(query)
    except ApiError as error:
        problem = error.problem.message
        return request.render("controls/journal", error.status, page=None, problem=problem)
    return request.render(
        "controls/journal",
        page=page,
        query=query,
        count=await request.gateway.journal.count(query, MAX_COUNTED + 1),
        most=MAX_COUNTED,
        names=await merchant_names(request, (item.subject for item in page.items)),
    )


async def export(request: PageRequest) -> web.StreamResponse:
    found = request.gateway.journal.export(request.query(ExportQuery))
    return await download(request.http, "journal", found.format, found.chunks, {})


PAGES: Final[dict[str, Page]] = {"/journal": journal, "/journal/export": export}
