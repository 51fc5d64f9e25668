"""Messages that could not be handled."""

from functools import partial
from typing import Final

import msgspec
from aiohttp import web

from tollway.gateway.console.forms import Form
from tollway.gateway.console.outcomes import Outcome
from tollway.gateway.console.paging import SHORT_PAGE_SIZE, OffsetQuery
from tollway.gateway.console.rendering import url
from tollway.gateway.console.request import Page, PageRequest
from tollway.operations import parked
from tollway.store.parked import summaries

MAX_BODY_CHARACTERS: Final = 50_000


async def parked_list(request: PageRequest) -> web.Response:
    found = await summaries(
        request.gateway.database, request.query(OffsetQuery).offset, SHORT_PAGE_SIZE
    )
    return request.render("controls/parked", found=found)


async def parked_message(request: PageRequest) -> web.Response:
    seen = await parked.inspect(request.gateway.database, request.path("id"))
    content = msgspec.json.format(msgspec.json.encode(seen.content).decode())
    body = repr(seen.message.body) if seen.content is None else content
    return request.render(
        "controls/message",
        message=seen.message,
        body=body[:MAX_BODY_CHARACTERS],
        is_cut=len(body) > MAX_BODY_CHARACTERS,
    )


async def _ask(template: str, field: str, request: PageRequest) -> web.Response:
    message = (await parked.inspect(request.gateway.database, request.path(field))).message
    back = url(f"/parked/{message.id}")
    return request.render(f"controls/{template}", message=message, back=back)


async def _replay(request: PageRequest) -> Outcome:
    gateway, id = request.gateway, request.path("subject")
    await parked.replay(gateway.database, gateway.bus, id, request.sender, gateway.clock())
    notice = f"Message {id} was sent again. If it fails again, it is parked under a new number."
    return Outcome(url("/parked"), notice)


async def _discard(request: PageRequest) -> Outcome:
    gateway, id = request.gateway, request.path("id")
    await parked.discard(gateway.database, id, request.sender, gateway.clock())
    return Outcome(url("/parked"), f"Message {id} was discarded.")


REPLAY: Final = Form(partial(_ask, "replay", "subject"), _replay)

PAGES: Final[dict[str, Page]] = {"/parked": parked_list, "/parked/{id}": parked_message}
FORMS: Final = {"/parked/{id}/discard": Form(partial(_ask, "discard", "id"), _discard)}
