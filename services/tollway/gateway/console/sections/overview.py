"""The first page."""

from typing import Final

import msgspec
from aiohttp import web

from tollway.gateway.console.request import Page, PageRequest
from tollway.gateway.console.sections.plots import plotted
from tollway.operations import figures
from tollway.store import audits, treasuries
from tollway.store.parked import count_waiting


async def overview(request: PageRequest) -> web.Response:
    database = request.gateway.database
    report = await audits.last_report(database)
    return request.render(
        "lists/overview",
        plots=await plotted(request),
        halted=[row for row in (await treasuries.load(database)).values() if row.unknown],
        paused=await request.gateway.controls.pauses(),
        holds=(await request.gateway.holds.standing()).total,
        parked=await count_waiting(database),
        audit_failed=report and not msgspec.json.decode(report)["ok"],
        money=await figures.money(database, request.gateway.clock()),
    )


PAGES: Final[dict[str, Page]] = {
    "/": overview,
}
