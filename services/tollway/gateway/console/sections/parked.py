"""Messages that could not be handled."""

from typing import Final

import msgspec
from aiohttp import web

from tollway.gateway.console.forms import Form
from tollway.gateway.console.outcomes import Outcome
from tollway.gateway.console.rendering import url
from tollway.gateway.console.request import Page, PageRequest
from tollway.operations import parked


async def parked_list(request: PageRequest) -> web.Response:
    return request.render(
        "controls/parked", messages=(await parked.waiting(request.gateway.database)).items
    )


async def parked_message(request: PageRequest) -> web.Response:
    seen = await parked.inspect(request.gateway.database, request.http.match_info["id"])
    content = msgspec.json.format(msgspec.json.encode(seen.content).decode())
    body = repr(seen.message.body) if seen.content is None else content
    return request.render("controls/message", message=seen.message, body=body)


async def _ask_to_replay(request: PageRequest) -> web.Response:
    subject, back = request.path("subject"), url("/parked")
    return request.render("confirm", action="replay", subject=subject, found=None, back=back)


async def _replay(request: PageRequest) -> Outcome:
    gateway, id = request.gateway, request.path("subject")
    await parked.replay(gateway.database, gateway.bus, id, request.sender, gateway.clock())
    return Outcome(url("/parked"), f"Message {id} was sent again.")


REPLAY: Final = Form(_ask_to_replay, _replay)

PAGES: Final[dict[str, Page]] = {
    "/parked": parked_list,
    "/parked/{id}": parked_message,
}
