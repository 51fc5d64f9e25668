"""What payments are screened against, and the hits that have held money."""

from typing import Final

from aiohttp import web

from tollway.gateway.console.names import merchant_names
from tollway.gateway.console.paging import SHORT_PAGE_SIZE, OffsetQuery
from tollway.gateway.console.request import Page, PageRequest
from tollway.screening.status import list_status
from tollway.store import holds
from tollway.store.holds import Cause
from tollway.store.screening import past_hits


async def screening(request: PageRequest) -> web.Response:
    gateway, options = request.gateway, request.gateway.settings.screening
    hits = await past_hits(gateway.database, request.query(OffsetQuery).offset, SHORT_PAGE_SIZE)
    standing = await holds.of_subjects(gateway.database, {hit.subject for hit in hits.items})
    held = {hold.subject: hold for hold in standing if hold.cause is Cause.SCREENING}
    return request.render(
        "controls/screening",
        options=options,
        listed=await list_status(options, gateway.screening.listed, gateway.clock()),
        hook=gateway.screening.hook,
        hits=hits,
        holds=held,
        kept=await gateway.hold_review.kept({subject: hold.kind for subject, hold in held.items()}),
        names=await merchant_names(request, (hit.subject for hit in hits.items)),
    )


PAGES: Final[dict[str, Page]] = {"/screening": screening}
