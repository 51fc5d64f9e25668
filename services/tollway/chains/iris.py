"""A client for Iris, Circle's attestation service."""

import math
from decimal import Decimal
from typing import Final, TypeVar

import aiohttp
import msgspec
from prometheus_client import Counter

from tollway.chains import cctp
from tollway.loops import Outage
from tollway.messages.outcomes import Attested

_T = TypeVar("_T")
# Circle's own SDK allows this much above the fee that was quoted.
FEE_HEADROOM: Final = Decimal("1.1")

REQUESTS: Final = Counter("tollway_iris_requests", "Requests to Iris, by status", ["status"])


class IrisAway(Outage):
    pass


class Throttled(IrisAway):
    """From now on Iris refuses every request for its penalty time."""


class _Message(msgspec.Struct, rename="camel"):
    status: str | None = None
    message: str | None = None
    attestation: str | None = None
    delay_reason: str | None = None


class _Messages(msgspec.Struct):
    messages: list[_Message] = []


class _Fee(msgspec.Struct, rename="camel"):
    finality_threshold: int
    # In basis points, with a fraction.
    minimum_fee: Decimal


class Answer(msgspec.Struct, frozen=True):
    ready: list[Attested] = []
    # Why a fast transfer is going standard.
    delay_reason: str = ""


class Iris:
    def __init__(self, http: aiohttp.ClientSession, url: str, timeout_seconds: float) -> None:
        self._http = http
        self._url = url
        self._timeout = aiohttp.ClientTimeout(total=timeout_seconds)

    async def messages(self, source_domain: int, tx_hash: str) -> Answer:
        path = f"/v2/messages/{source_domain}?transactionHash={tx_hash}"
        status, body = await self._ask("GET", path, expected=(200, 404))
        if status == 404:
            _read(body, dict)  # "Not yet" is JSON. An HTML 404 is a wrong URL.
            return Answer()
        messages = _read(body, _Messages).messages
        try:
            ready = [
                Attested(_from_hex(m.message), _from_hex(m.attestation))
                for m in messages
                if m.status == "complete"
                and m.message
                and m.attestation
                and m.attestation != "PENDING"
            ]
        except ValueError as error:
            raise IrisAway(f"Iris gave an attestation that is not hex: {error}") from None
        return Answer(ready, next((m.delay_reason for m in messages if m.delay_reason), ""))

    async def reattest(self, nonce: bytes) -> bool:
        """Asks for a new attestation. False if Iris refuses, as for a message that is final."""
        path = f"/v2/reattest/0x{nonce.hex()}"
        status, _ = await self._ask("POST", path, expected=(200, 400, 404))
        return status == 200

    async def fast_fee_ppm(self, source_domain: int, destination_domain: int) -> int:
        """The highest fee to offer for a fast transfer, in ppm. 0 where the route has none."""
        path = f"/v2/burn/USDC/fees/{source_domain}/{destination_domain}"
        _, body = await self._ask("GET", path, expected=(200,))
        fees = [f.minimum_fee for f in _read(body, list[_Fee]) if f.finality_threshold <= cctp.FAST]
        return math.ceil(max(fees, default=0) * 100 * FEE_HEADROOM)

    async def _ask(self, method: str, path: str, expected: tuple[int, ...]) -> tuple[int, bytes]:
        try:
            async with self._http.request(method, self._url + path, timeout=self._timeout) as reply:
                body = await reply.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            REQUESTS.labels("none").inc()
            raise IrisAway(f"Iris did not answer ({type(error).__name__})") from None
        REQUESTS.labels(reply.status).inc()
        if reply.status == 429:
            raise Throttled("Iris answered 429")
        if reply.status not in expected:
            raise IrisAway(f"Iris answered {reply.status}")
        return reply.status, body


def _read(body: bytes, kind: type[_T]) -> _T:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise IrisAway(
            f"Iris gave an answer that cannot be read; is iris.url right? {error}"
        ) from None


def _from_hex(text: str) -> bytes:
    return bytes.fromhex(text.removeprefix("0x"))
