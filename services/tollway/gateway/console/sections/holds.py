"""The forms that hold money and release it."""

from functools import partial
from typing import Final

from aiohttp import web

from tollway.gateway.console.control_forms import reason_of, shown_in, stopped, way_back
from tollway.gateway.console.forms import Form
from tollway.gateway.console.names import merchant_names, name_of
from tollway.gateway.console.outcomes import Outcome
from tollway.gateway.console.request import PageRequest
from tollway.operations.errors import ApiError
from tollway.operations.holds import NewHold, Release
from tollway.operations.json_body import Json
from tollway.store.holds import Cause


class _Which(Json):
    cause: Cause | None = None


async def _ask(template: str, request: PageRequest) -> web.Response:
    preview = await request.gateway.hold_review.preview(request.path("subject"))
    return request.render(
        f"controls/{template}",
        preview=preview,
        cause=request.query(_Which).cause,
        name=await name_of(request, preview.subject),
        names=await merchant_names(request, (hold.subject for hold in preview.others)),
        back=way_back(request, preview.subject),
    )


async def _hold(request: PageRequest) -> Outcome:
    holds, asked = request.gateway.holds, request.path("subject")
    kind, subject = await holds.subject(holds.kind_of(asked), asked)
    name, back = await name_of(request, subject), way_back(request, subject)
    new = reason_of(request, NewHold)
    try:
        reply = await holds.hold(kind, subject, new, request.sender, shown=shown_in(request))
    except ApiError as error:
        if error.problem.error != "too_late_if_it_lands":
            raise
        # The hold stands all the same, so this is an outcome and no refusal.
        return Outcome(back, f"{name}: {error.problem.message}", "bad")
    return stopped(request, back, f"{name}: {reply.message}", reply.too_late)


async def _release(request: PageRequest) -> Outcome:
    holds, asked = request.gateway.holds, request.path("subject")
    release = Release(reason=reason_of(request, Release).reason, cause=request.query(_Which).cause)
    kind, shown = holds.kind_of(asked), shown_in(request)
    reply = await holds.release(kind, asked, release, request.sender, shown=shown)
    notice = f"{await name_of(request, reply.subject)}: {reply.message}"
    is_free = reply.released and not reply.held
    return Outcome(way_back(request, reply.subject), notice, "good" if is_free else "warn")


HOLD: Final = Form(partial(_ask, "hold"), _hold)
RELEASE: Final = Form(partial(_ask, "release"), _release)
