"""Pauses and holds."""

from functools import partial
from typing import Final

from aiohttp import web

from tollway.gateway.console.forms import Form
from tollway.gateway.console.outcomes import Detail, Outcome
from tollway.gateway.console.rendering import url
from tollway.gateway.console.request import Page, PageRequest
from tollway.operations.controls import Why, pause_kind
from tollway.operations.holds import HoldReply, NewHold, Release
from tollway.saga.records import is_payout_id
from tollway.store import treasuries


async def controls(request: PageRequest) -> web.Response:
    bars = await request.gateway.controls.pauses()
    return request.render(
        "controls/controls",
        holds=await request.gateway.holds.standing(),
        treasuries=await treasuries.load(request.gateway.database),
        paused={bar.subject: bar for bar in bars if bar.kind == "network"},
        merchants=[bar for bar in bars if bar.kind == "merchant"],
    )


async def _ask(action: str, request: PageRequest) -> web.Response:
    subject = request.path("subject")
    back = _page_of(subject)
    return request.render("confirm", action=action, subject=subject, found=None, back=back)


async def _pause(request: PageRequest) -> Outcome:
    subject, reason = request.path("subject"), request.form(Why).reason
    await request.gateway.controls.bar(pause_kind(subject), subject, request.sender, reason)
    return Outcome(_page_of(subject), f"New payments for {subject} are refused.")


async def _resume(request: PageRequest) -> Outcome:
    subject = request.path("subject")
    await request.gateway.controls.lift(pause_kind(subject), subject, request.sender)
    return Outcome(_page_of(subject), f"New payments for {subject} are accepted again.")


async def _hold(request: PageRequest) -> Outcome:
    holds, subject, new = request.gateway.holds, request.path("subject"), request.form(NewHold)
    return _told(request, await holds.hold(holds.kind_of(subject), subject, new, request.sender))


async def _release(request: PageRequest) -> Outcome:
    holds, subject = request.gateway.holds, request.path("subject")
    release = request.form(Release, cause=request.http.query.get("cause"))
    reply = await holds.release(holds.kind_of(subject), subject, release, request.sender)
    return _told(request, reply)


def _told(request: PageRequest, reply: HoldReply) -> Outcome:
    link = request.gateway.settings.console.transaction_link
    late = tuple(Detail(t.tx_hash, link(t.network, t.tx_hash)) for t in reply.too_late or ())
    return Outcome(_page_of(reply.subject), reply.message, "bad" if late else "good", late)


def _page_of(subject: str) -> str:
    if subject.startswith(("stl_", "pay_")):
        return url(f"/{'payouts' if is_payout_id(subject) else 'settlements'}/{subject}")
    return url("/controls")


PAUSE: Final = Form(partial(_ask, "pause"), _pause)
RESUME: Final = Form(partial(_ask, "resume"), _resume)
HOLD: Final = Form(partial(_ask, "hold"), _hold)
RELEASE: Final = Form(partial(_ask, "release"), _release)

PAGES: Final[dict[str, Page]] = {
    "/controls": controls,
}
