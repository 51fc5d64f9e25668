"""The forms at /{action}/{subject}, whose subject may be of several kinds."""

from enum import StrEnum, auto
from typing import Final

from aiohttp import web

from tollway.gateway.console.forms import Form
from tollway.gateway.console.request import PageRequest
from tollway.gateway.console.sections import holds, parked, pauses, signals
from tollway.operations.errors import not_found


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
_FORMS: Final = {
    Action.RETRY: signals.RETRY,
    Action.REFUND: signals.REFUND,
    Action.CANCEL: signals.CANCEL,
    Action.REPLAY: parked.REPLAY,
    Action.PAUSE: pauses.PAUSE,
    Action.RESUME: pauses.RESUME,
    Action.HOLD: holds.HOLD,
    Action.RELEASE: holds.RELEASE,
}


async def confirm(request: PageRequest) -> web.StreamResponse:
    return await _form_of(request).show(request)


async def perform(request: PageRequest) -> web.StreamResponse:
    return await _form_of(request).submit(request)


def _form_of(request: PageRequest) -> Form:
    if not request.path("subject").replace("_", "").replace(":", "").replace("-", "").isalnum():
        raise not_found("page")
    return _FORMS[Action(request.path("action"))]
