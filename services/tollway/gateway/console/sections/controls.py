"""The list of holds and pauses."""

from typing import Final

from aiohttp import web

from tollway.gateway.console.names import merchant_names
from tollway.gateway.console.paging import SHORT_PAGE_SIZE, Offset
from tollway.gateway.console.request import Page, PageRequest
from tollway.operations.json_body import Json
from tollway.store import holds
from tollway.store.controls import Kind, paused, subjects


class _Offsets(Json):
    holds: Offset = 0
    pauses: Offset = 0


async def controls(request: PageRequest) -> web.Response:
    gateway, offsets = request.gateway, request.query(_Offsets)
    database, networks = gateway.database, gateway.settings.networks
    held = await gateway.hold_review.page(offsets.holds, SHORT_PAGE_SIZE)
    pauses = await paused(database, offsets.pauses, SHORT_PAGE_SIZE)
    shown = [row.hold.subject for row in held.items] + [bar.subject for bar in pauses.items]
    return request.render(
        "controls/controls",
        holds=held,
        pauses=pauses,
        names=await merchant_names(request, shown),
        held_networks={hold.subject for hold in await holds.of_subjects(database, networks)},
        paused_networks=await subjects(database, Kind.NETWORK),
    )


PAGES: Final[dict[str, Page]] = {"/controls": controls}
