"""The forms that retry, refund and cancel."""

from functools import partial

from aiohttp import web

from tollway.gateway.console.forms import Form
from tollway.gateway.console.outcomes import Outcome
from tollway.gateway.console.rendering import url
from tollway.gateway.console.request import PageRequest
from tollway.saga.records import is_payout_id
from tollway.saga.signals import SignalKind


async def _ask(kind: SignalKind, request: PageRequest) -> web.Response:
    subject = request.path("subject")
    found = None if is_payout_id(subject) else await request.gateway.settlements.find(subject)
    back = _page_of(subject)
    return request.render("confirm", action=kind, subject=subject, found=found, back=back)


async def _signal(kind: SignalKind, request: PageRequest) -> Outcome:
    sent = await request.gateway.settlements.signal(request.path("subject"), kind, request.sender)
    return Outcome(_page_of(sent.id), f"The request to {kind} {sent.id} is journaled.")


def _page_of(id: str) -> str:
    return url(f"/{'payouts' if is_payout_id(id) else 'settlements'}/{id}")


RETRY, REFUND, CANCEL = (
    Form(partial(_ask, kind), partial(_signal, kind))
    for kind in (SignalKind.RETRY, SignalKind.REFUND, SignalKind.CANCEL)
)
