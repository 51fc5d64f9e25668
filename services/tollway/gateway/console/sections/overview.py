"""The first page."""

from typing import Final

from aiohttp import web

from tollway.gateway.console.request import Page, PageRequest
from tollway.gateway.console.sections.health import health_of
from tollway.gateway.console.sections.plots import plotted
from tollway.operations import figures

OVERVIEW_REFRESH_SECONDS: Final = 15


async def overview(request: PageRequest) -> web.Response:
    database = request.gateway.database
    return request.render(
        "overview/page",
        refresh=OVERVIEW_REFRESH_SECONDS,
        plots=await plotted(request),
        health=await health_of(request),
        money=await figures.money(database, request.gateway.clock()),
    )


PAGES: Final[dict[str, Page]] = {
    "/": overview,
}
