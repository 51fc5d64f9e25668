"""Signing in with an admin token, and telling our own forms from another site's."""

import hmac
import secrets
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Final

from aiohttp import web

from tollway.clock import Clock
from tollway.config.settings import AdminToken, Settings
from tollway.gateway.web.access import admins_of
from tollway.operations.errors import ApiError
from tollway.store import sessions
from tollway.store.database import Database

COOKIE: Final = "tollway_session"


@dataclass(frozen=True)
class Session:
    admin: AdminToken
    mac: bytes
    # Every form that changes something carries it. Another site cannot read it.
    form_key: str
    # It comes from the cookie, so the database alone cannot read an outcome.
    outcome_key: bytes = field(default=b"", repr=False)
    # The admin's secret, by which an approval knows that two names are one token.
    token: str = field(default="", repr=False)

    def check_form(self, given: str) -> None:
        if not hmac.compare_digest(_bytes(given), _bytes(self.form_key)):
            raise ApiError(403, "forbidden", "this form is not from your session: open it again")


class Sessions:
    """The console's sessions. A cookie is random, so no browser ever keeps an admin token."""

    def __init__(self, settings: Settings, database: Database, clock: Clock) -> None:
        self._admins = admins_of(settings.gateway)
        self._lifetime = timedelta(seconds=settings.console.session_seconds)
        self._database = database
        self._clock = clock

    async def begin(self, token: str) -> str | None:
        """Starts a session and returns its cookie, or None for a wrong token."""
        token = token.strip()
        if not any(hmac.compare_digest(_bytes(token), _bytes(known)) for known in self._admins):
            return None
        cookie, now = secrets.token_urlsafe(32), self._clock()
        await sessions.begin(self._database, _mac(token, cookie), now, now + self._lifetime)
        return cookie

    async def of(self, request: web.Request) -> Session | None:
        if not (cookie := request.cookies.get(COOKIE)):
            return None
        tokens = {_mac(token, cookie): token for token in self._admins}
        if (mac := await sessions.live(self._database, tokens, self._clock())) is None:
            return None
        form_key, outcome_key = _mac(cookie, "form").hex(), _mac(cookie, "outcome")
        return Session(self._admins[tokens[mac]], mac, form_key, outcome_key, tokens[mac])

    async def end(self, session: Session) -> None:
        await sessions.end(self._database, session.mac)


def is_cross_site(request: web.Request) -> bool:
    """Whether a browser says that another site made the request."""
    # Browsers send Sec-Fetch-Site only over TLS or to loopback, and Origin with every POST.
    if site := request.headers.get("Sec-Fetch-Site"):
        return site != "same-origin"
    origin = request.headers.get("Origin")
    return origin is not None and origin.partition("://")[2].lower() != request.host.lower()


def _mac(key: str, message: str) -> bytes:
    return hmac.digest(_bytes(key), _bytes(message), "sha256")


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
