"""The forms that pause and resume a network or a merchant."""

from functools import partial
from typing import Final

from aiohttp import web

from tollway.gateway.console.control_forms import reason_of, shown_in, way_back
from tollway.gateway.console.forms import Form
from tollway.gateway.console.names import name_of
from tollway.gateway.console.outcomes import Outcome
from tollway.gateway.console.request import PageRequest
from tollway.operations.controls import Why, pause_kind
from tollway.store import controls, merchants
from tollway.store.controls import Kind


async def _ask(template: str, request: PageRequest) -> web.Response:
    database, (kind, name) = request.gateway.database, _named(request)
    subject = await request.gateway.controls.subject(kind, name)
    merchant = await merchants.get(database, subject) if kind is Kind.MERCHANT else None
    return request.render(
        f"controls/{template}",
        subject=subject,
        name=await name_of(request, subject),
        pause=await controls.get(database, kind, subject),
        merchant=merchant,
        network_pause=merchant and await controls.get(database, Kind.NETWORK, merchant.network),
        back=way_back(request, subject),
    )


async def _pause(request: PageRequest) -> Outcome:
    bar, reason = request.gateway.controls.bar, reason_of(request, Why).reason
    paused = await bar(*_named(request), request.sender, reason, shown=shown_in(request))
    name = await name_of(request, paused.subject)
    notice = f"{name} is paused. {paused.message or 'Its new payments are refused.'}"
    return Outcome(way_back(request, paused.subject), notice)


async def _resume(request: PageRequest) -> Outcome:
    lift = request.gateway.controls.lift
    subject = (await lift(*_named(request), request.sender, shown=shown_in(request))).subject
    name = await name_of(request, subject)
    return Outcome(way_back(request, subject), f"{name} is no longer paused.")


def _named(request: PageRequest) -> tuple[Kind, str]:
    name = request.path("subject")
    return pause_kind(name.lower()), name


PAUSE: Final = Form(partial(_ask, "pause"), _pause)
RESUME: Final = Form(partial(_ask, "resume"), _resume)
