"""Lists resources once they have been paid for, without ever holding up a payment."""

import asyncio
from base64 import b64encode
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Any, Final, NoReturn

import msgspec
from cachetools import TTLCache

from tollway.cache import MAX_ENTRIES, Recent
from tollway.clock import Clock
from tollway.config.settings import Discovery
from tollway.gateway.protocols import bazaar
from tollway.gateway.protocols.bazaar import Declaration, Rejected
from tollway.gateway.protocols.x402 import PaymentRequest
from tollway.gateway.web.overload import ConcurrencyLimit
from tollway.loops import Outage, log_failure
from tollway.store import listings
from tollway.store.database import Database

OPT_IN_FRESH_SECONDS: Final = 0.25
# A declaration that has not changed is checked and written again this often.
REFRESH_SECONDS: Final = 60
# Resources in the queue. One that finds it full is listed at its next payment.
MAX_WAITING: Final = 256
# The pause after each resource, so that hostile schemas get a small share of one core.
REST_SECONDS: Final = 0.05


class Catalogue:
    def __init__(self, settings: Discovery, database: Database, clock: Clock) -> None:
        self._settings = settings
        self._database = database
        self._clock = clock
        self._opted_in = Recent[str, dict[str, datetime]](
            lambda id: listings.discoverable(database, [id]), OPT_IN_FRESH_SECONDS
        )
        self._verdicts: TTLCache[bytes, dict[str, str]] = TTLCache(MAX_ENTRIES, REFRESH_SECONDS)
        self._waiting = asyncio.Queue[tuple[bytes, str, Declaration]](MAX_WAITING)
        # One at a time: anyone may search, and payments need the other database connections.
        self._searching = ConcurrencyLimit(1, "searches")

    async def opted_in(self, merchant_id: str, request: PaymentRequest) -> datetime | None:
        """Returns when the merchant opted in, if it has and the request declares a resource."""
        try:
            if bazaar.is_declared(request):
                return (await self._opted_in(merchant_id)).get(merchant_id)
        except Outage as outage:
            log_failure("reading the catalogue", outage)
        return None

    def offer(
        self, merchant_id: str, since: datetime, request: PaymentRequest, network: str
    ) -> str:
        """Queues the resource for listing. Returns the `EXTENSION-RESPONSES` header's value."""
        try:
            declaration = bazaar.declaration_of(request, network)
            digest = sha256(msgspec.json.encode([merchant_id, since, declaration])).digest()
            if (verdict := self._verdicts.get(digest)) is None:
                self._waiting.put_nowait((digest, merchant_id, declaration))
                verdict = self._verdicts[digest] = {"status": "processing"}
        except Rejected as why:
            verdict = _rejection(why)
        except asyncio.QueueFull:
            verdict = _rejection("the catalogue is busy; a later payment will list it")
        return b64encode(msgspec.json.encode({"bazaar": verdict})).decode()

    async def run(self) -> NoReturn:
        while True:
            digest, merchant_id, declaration = await self._waiting.get()
            try:
                await asyncio.to_thread(bazaar.check_schema, declaration)
                await self._put(merchant_id, declaration)
                self._verdicts[digest] = {"status": "success"}
            except Rejected as why:
                self._verdicts[digest] = _rejection(why)
            except Exception as error:
                log_failure("listing a resource", error)
                self._verdicts.pop(digest, None)
            await asyncio.sleep(REST_SECONDS)

    async def find(
        self, wanted: dict[str, Any], limit: int, offset: int
    ) -> tuple[list[listings.ListingRow], int]:
        since = self._clock() - timedelta(seconds=self._settings.listing_seconds)
        async with self._searching:
            return await listings.find(self._database, wanted, since, limit, offset)

    async def _put(self, merchant_id: str, declared: Declaration) -> None:
        accepts = {declared.network: declared.terms}
        row = listings.ListingRow(declared.listing, accepts, self._clock())
        most = self._settings.resources_per_merchant
        async with self._database.transaction() as connection:
            await listings.put(connection, merchant_id, declared.key, row, declared.words, most)


def _rejection(why: object) -> dict[str, str]:
    return {"status": "rejected", "rejectedReason": str(why)}
