"""Asks the operator's HTTP hook about one address. docs/screening.md has the contract."""

import asyncio
from contextlib import suppress
from datetime import datetime
from typing import Final

import aiohttp
import msgspec
from msgspec import Struct
from prometheus_client import Counter

from tollway.cache import Recent
from tollway.chains.address_forms import without_muxed_id
from tollway.clock import wall_clock
from tollway.config.screening import Screening
from tollway.config.secrets import ConfigError, reveal
from tollway.config.urls import reveal_url
from tollway.loops import Outage

MAX_REPLY_BYTES: Final = 64 * 1024
MAX_REASON_CHARACTERS: Final = 200

CALLS: Final = Counter("tollway_screening_hook_calls", "Calls to the screening hook", ["outcome"])


class HookFailed(Outage):
    """The hook gave no usable answer. The message quotes neither its URL nor its reply."""


class Party(Struct, frozen=True):
    """One end of a payment, and the body of a request to the hook."""

    network: str
    address: str


class Verdict(Struct, frozen=True):
    hit: bool


class Answer(Verdict, frozen=True):
    reason: str | None = None

    @property
    def described(self) -> str:
        return f"the hook flags it ({self.reason})" if self.reason else "the hook flags it"


class LastCall(Struct, frozen=True):
    at: datetime
    failure: str | None = None


class Hook:
    def __init__(self, url: str, settings: Screening, http: aiohttp.ClientSession) -> None:
        """Raises `ConfigError`."""
        self._url = reveal_url(url, "screening.hookUrl")
        self._headers = {"Content-Type": "application/json"} | _credentials(settings)
        self._timeout_seconds = settings.hook_timeout_seconds
        self._http = http
        self.last_call: LastCall | None = None
        self._places = asyncio.Semaphore(settings.hook_concurrency)
        self._recent = Recent(self._ask, settings.hook_cache_seconds)
        # So that the first failure counts as an increase.
        for outcome in ("clear", "hit", "failed"):
            CALLS.labels(outcome)

    async def ask(self, party: Party) -> Answer:
        """Returns the hook's recent answer. Raises `HookFailed`."""
        return await self._recent(Party(party.network, without_muxed_id(party.address)))

    async def _ask(self, party: Party) -> Answer:
        try:
            answer = _answer_in(await self._post(party))
        except HookFailed as failure:
            self.last_call = LastCall(wall_clock(), str(failure))
            CALLS.labels("failed").inc()
            raise
        self.last_call = LastCall(wall_clock())
        CALLS.labels("hit" if answer.hit else "clear").inc()
        return answer

    async def _post(self, party: Party) -> bytes:
        try:
            async with (
                asyncio.timeout(self._timeout_seconds),
                self._places,
                # A redirect would carry the token to another host.
                self._http.post(
                    self._url,
                    data=msgspec.json.encode(party),
                    headers=self._headers,
                    allow_redirects=False,
                ) as response,
            ):
                return await _body_of(response)
        except TimeoutError:
            raise HookFailed(f"it gave no answer in {self._timeout_seconds:g} s") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise HookFailed(f"it cannot be reached ({type(error).__name__})") from None


def _credentials(settings: Screening) -> dict[str, str]:
    if settings.hook_token is None:
        return {}
    try:
        token = reveal(settings.hook_token)
    except ConfigError as error:
        raise ConfigError(f"screening.hookToken: {error}") from None
    if not token.isprintable():
        raise ConfigError("screening.hookToken: expected a secret of one line")
    if settings.hook_header:
        return {settings.hook_header: token}
    return {"Authorization": f"Bearer {token}"}


async def _body_of(response: aiohttp.ClientResponse) -> bytes:
    if response.status != 200:
        raise HookFailed(f"it answered HTTP {response.status}")
    try:
        await response.content.readexactly(MAX_REPLY_BYTES + 1)
    except asyncio.IncompleteReadError as whole:
        return whole.partial
    raise HookFailed(f"its reply is longer than {MAX_REPLY_BYTES} bytes")


def _answer_in(body: bytes) -> Answer:
    try:
        answer = msgspec.json.decode(body, type=Answer)
    except (ValueError, RecursionError):
        # A failure can mean "allow", so a reason that cannot be read must not hide a hit.
        with suppress(ValueError, RecursionError):
            if msgspec.json.decode(body, type=Verdict).hit:
                return Answer(hit=True)
        raise HookFailed('its reply is not JSON with "hit" as true or false') from None
    # It goes into a hold's reason, which terminals and logs show.
    reason = (answer.reason or "")[:MAX_REASON_CHARACTERS]
    return Answer(answer.hit, "".join(c if c.isprintable() else " " for c in reason).strip())
