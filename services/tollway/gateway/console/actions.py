"""What an operator can change. Each is a page that asks, and a form that acts."""

from enum import StrEnum, auto
from typing import Final, TypeVar

import msgspec
from aiohttp import web

from tollway.gateway.console.rendering import url
from tollway.gateway.console.request import PageRequest, redirect
from tollway.operations import parked
from tollway.operations.controls import Why, pause_kind
from tollway.operations.errors import ApiError, bad_request, not_found
from tollway.operations.holds import NewHold, Release
from tollway.saga import signals
from tollway.saga.records import is_payout_id

_T = TypeVar("_T")


class Action(StrEnum):
    RETRY = auto()
    REFUND = auto()
    CANCEL = auto()
    REPLAY = auto()
    PAUSE = auto()
    RESUME = auto()
    HOLD = auto()
    RELEASE = auto()


PATH: Final = f"/{{action:{'|'.join(Action)}}}/{{subject}}"
SIGNALS: Final = (Action.RETRY, Action.REFUND, Action.CANCEL)


async def confirm(request: PageRequest) -> web.Response:
    action, subject, _ = _authorized(request)
    found = None
    if action in SIGNALS and not is_payout_id(subject):
        found = await request.gateway.settlements.find(subject)
    back = url(_page_of(action, subject))
    return request.render("confirm", action=action, subject=subject, found=found, back=back)


async def perform(request: PageRequest) -> web.Response:
    action, subject, sender = _authorized(request)
    gateway, kind = request.gateway, pause_kind(subject)
    if action in SIGNALS:
        await gateway.settlements.signal(subject, signals.SignalKind(action), sender)
    elif action is Action.REPLAY:
        await parked.replay(gateway.database, gateway.bus, subject, sender, gateway.clock())
    elif action is Action.PAUSE:
        await gateway.controls.bar(kind, subject, sender, (await _form(request, Why)).reason)
    elif action is Action.RESUME:
        await gateway.controls.lift(kind, subject, sender)
    elif action is Action.HOLD:
        new = await _form(request, NewHold)
        reply = await gateway.holds.hold(gateway.holds.kind_of(subject), subject, new, sender)
        return request.render("hold", reply=reply, back=url(_page_of(action, subject)))
    elif action is Action.RELEASE:
        release = await _form(request, Release, cause=request.http.query.get("cause"))
        holds = gateway.holds
        reply = await holds.release(holds.kind_of(subject), subject, release, sender)
        return request.render("hold", reply=reply, back=url(_page_of(action, subject)))
    else:
        raise not_found("page")
    return redirect(url(_page_of(action, subject), done=action))


def _authorized(request: PageRequest) -> tuple[Action, str, str]:
    """Returns the action, its subject and the admin's name. A read-only admin gets a 403."""
    if request.session is None or request.session.admin.read_only:
        raise ApiError(403, "forbidden", "this token is read-only")
    path = request.http.match_info
    if not path["subject"].replace("_", "").replace(":", "").replace("-", "").isalnum():
        raise not_found("page")
    return Action(path["action"]), path["subject"], request.session.admin.name


def _page_of(action: Action, subject: str) -> str:
    if action in SIGNALS or subject.startswith(("stl_", "pay_")):
        return f"/{'payouts' if is_payout_id(subject) else 'settlements'}/{subject}"
    return "/parked" if action is Action.REPLAY else "/controls"


async def _form(request: PageRequest, kind: type[_T], **others: str | None) -> _T:
    try:
        return msgspec.convert({"reason": (await request.field("reason")).strip(), **others}, kind)
    except msgspec.ValidationError as error:
        wrong = "$.reason" in str(error) and "reason: expected one line of at most 500 characters"
        raise bad_request(wrong or str(error)) from None
