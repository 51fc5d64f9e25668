"""Lists resources once they have been paid for, without ever holding up a payment.

A schema is checked while its payment waits for the pull. So the reply can say that it was
rejected, whichever replica gives it and however seldom the resource sells.
"""

import asyncio
from base64 import b64encode
from datetime import datetime, timedelta
from hashlib import sha256
from time import thread_time
from typing import Any, Final, NoReturn

import msgspec
from cachetools import LRUCache, TTLCache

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
# A declaration that has not changed is written again this often.
REFRESH_SECONDS: Final = 60
# A schema that ran out of CPU time by bad luck gets another try after this long.
VERDICT_SECONDS: Final = 3600
# Resources in the queue. One that finds it full is listed at its next payment.
MAX_WAITING: Final = 256
# The pause after each resource, so that hostile schemas get a small share of one core.
REST_SECONDS: Final = 0.05
# A check ahead of the pull is not paid for yet, so it rests this many times the CPU that it took.
PREVIEW_REST_FACTOR: Final = 9


class Catalogue:
    def __init__(self, settings: Discovery, database: Database, clock: Clock) -> None:
        self._settings = settings
        self._database = database
        self._clock = clock
        self._opted_in = Recent[str, dict[str, datetime]](
            lambda id: listings.discoverable(database, [id]), OPT_IN_FRESH_SECONDS
        )
        # By the digest of a declaration's extension: why its schema fails, or "".
        self._faults: TTLCache[bytes, str] = TTLCache(MAX_ENTRIES, VERDICT_SECONDS)
        # By the digest of a merchant's declaration.
        self._listed: LRUCache[bytes, bool] = LRUCache(MAX_ENTRIES)
        self._queued: TTLCache[bytes, bool] = TTLCache(MAX_ENTRIES, REFRESH_SECONDS)
        self._previews = asyncio.Queue[Declaration](MAX_WAITING)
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

    def preview(self, request: PaymentRequest, network: str) -> None:
        """Starts to check the resource's schema, so that `offer` can tell how that ended."""
        try:
            declaration = bazaar.declaration_of(request, network)
            if _schema_digest(declaration) not in self._faults and not self._previews.full():
                self._previews.put_nowait(declaration)
        except Rejected:
            return
        except Exception as error:
            log_failure("reading a declaration", error)

    def offer(
        self, merchant_id: str, since: datetime, request: PaymentRequest, network: str
    ) -> str:
        """Queues the resource for listing. Returns the `EXTENSION-RESPONSES` header's value."""
        try:
            declaration = bazaar.declaration_of(request, network)
            if fault := self._faults.get(_schema_digest(declaration)):
                raise Rejected(fault)
            digest = sha256(msgspec.json.encode([merchant_id, since, declaration])).digest()
            if digest not in self._queued:
                self._waiting.put_nowait((digest, merchant_id, declaration))
                self._queued[digest] = True
            verdict = {"status": "success" if self._listed.get(digest) else "processing"}
        except Rejected as why:
            verdict = _rejection(why)
        except asyncio.QueueFull:
            verdict = _rejection("the catalogue is busy; a later payment will list it")
        return b64encode(msgspec.json.encode({"bazaar": verdict})).decode()

    async def run(self) -> NoReturn:
        previewing = asyncio.create_task(self._check_previews())
        try:
            while True:
                await self._list(*await self._waiting.get())
                await asyncio.sleep(REST_SECONDS)
        finally:
            previewing.cancel()

    async def find(
        self, wanted: dict[str, Any], limit: int, offset: int
    ) -> tuple[list[listings.ListingRow], int]:
        since = self._clock() - timedelta(seconds=self._settings.listing_seconds)
        async with self._searching:
            return await listings.find(self._database, wanted, since, limit, offset)

    async def _check_previews(self) -> NoReturn:
        while True:
            _, cpu_seconds = await self._check(await self._previews.get())
            await asyncio.sleep(cpu_seconds * PREVIEW_REST_FACTOR)

    async def _list(self, digest: bytes, merchant_id: str, declaration: Declaration) -> None:
        try:
            fault, _ = await self._check(declaration)
            if not fault:
                await self._put(merchant_id, declaration)
                self._listed[digest] = True
        except Exception as error:
            log_failure("listing a resource", error)
            self._queued.pop(digest, None)

    async def _check(self, declaration: Declaration) -> tuple[str, float]:
        """Returns why the schema fails, or "", and the CPU time that it took to find out."""
        digest, cpu_seconds = _schema_digest(declaration), 0.0
        if (fault := self._faults.get(digest)) is None:
            fault, cpu_seconds = await asyncio.to_thread(_timed_check, declaration)
            self._faults[digest] = fault
        return fault, cpu_seconds

    async def _put(self, merchant_id: str, declared: Declaration) -> None:
        accepts = {declared.network: declared.terms}
        row = listings.ListingRow(declared.listing, accepts, self._clock())
        most = self._settings.resources_per_merchant
        async with self._database.transaction() as connection:
            await listings.put(connection, merchant_id, declared.key, row, declared.words, most)


def _timed_check(declaration: Declaration) -> tuple[str, float]:
    started, fault = thread_time(), ""
    try:
        bazaar.check_schema(declaration)
    except Rejected as why:
        fault = str(why)
    return fault, thread_time() - started


def _schema_digest(declaration: Declaration) -> bytes:
    return sha256(msgspec.json.encode(declaration.listing.get("extensions"))).digest()


def _rejection(why: object) -> dict[str, str]:
    return {"status": "rejected", "rejectedReason": str(why)}
