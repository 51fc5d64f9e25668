"""Unattributed deposits. They are disposed of in the CLI, so that no one token can take them."""

from typing import Final

from aiohttp import web

from tollway.gateway.console.paging import PAGE_SIZE
from tollway.gateway.console.request import PageRequest
from tollway.operations.json_body import Json
from tollway.operations.lookups import find_network
from tollway.operations.treasury.deposit_advice import SUMMARIES, advise
from tollway.operations.treasury.disposal import Paging, page_of
from tollway.store import deposits as stored

MAX_COUNTED: Final = 1000


class DepositQuery(Json, forbid_unknown_fields=True):
    network: str | None = None
    # Also those that are disposed of.
    all: bool = False
    cursor: str | None = None


async def deposits(request: PageRequest) -> web.Response:
    database, query = request.gateway.database, request.query(DepositQuery)
    networks, only_open = _networks(request, query), not query.all
    paging = Paging(cursor=query.cursor, limit=PAGE_SIZE)
    return request.render(
        "deposits/list",
        page=await page_of(database, networks, paging, only_open=only_open),
        count=await stored.count(database, networks, MAX_COUNTED + 1, only_open=only_open),
        most=MAX_COUNTED,
        only_open=only_open,
        summaries=SUMMARIES,
    )


async def deposit(request: PageRequest) -> web.Response:
    gateway, networks = request.gateway, _networks(request, request.query(DepositQuery))
    id, now = request.path("id"), gateway.clock()
    advice = await advise(gateway.database, gateway.settings, networks, id, now)
    return request.render("deposits/deposit", advice=advice, summaries=SUMMARIES)


def _networks(request: PageRequest, query: DepositQuery) -> list[str]:
    known = request.gateway.settings.networks
    return [find_network("network", query.network, known).id] if query.network else list(known)


PAGES: Final = {"/deposits": deposits, "/deposits/{id}": deposit}
