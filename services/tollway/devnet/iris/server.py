"""Iris's HTTP routes, and one of our own that steers it."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Final

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from tollway.chains.cctp import FAST, STANDARD
from tollway.chains.ports import Unavailable
from tollway.devnet.iris.attestations import Attestations, Burn
from tollway.devnet.iris.behaviour import Behaviour, RateLimit
from tollway.devnet.iris.replies import describe
from tollway.saga.fees import MIN_FEE_SCALE

NOT_FOUND: Final = {"error": "Message not found for provided parameters"}
FAST_ALLOWANCE_USDC: Final = 10_000_000.0


class IrisServer:
    def __init__(self, attestations: Attestations) -> None:
        self._attestations = attestations
        self._limit = RateLimit()

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._admit])
        app.router.add_get(r"/v2/messages/{domain:\d+}", self._messages)
        app.router.add_post("/v2/reattest/{nonce}", self._reattest)
        app.router.add_get(r"/v2/burn/USDC/fees/{source:\d+}/{destination:\d+}", self._fees)
        app.router.add_get("/v2/fastBurn/USDC/allowance", self._allowance)
        app.router.add_get("/control", self._show)
        app.router.add_patch("/control", self._change)
        return app

    @web.middleware
    async def _admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path != "/control":
            behaviour = self._attestations.behaviour
            if not self._limit.admits(time.monotonic(), behaviour):
                return web.Response(status=429, text="Too Many Requests")
            if behaviour.outage_status:
                return web.Response(status=behaviour.outage_status, text="Unavailable")
        return await handler(request)

    async def _messages(self, request: web.Request) -> web.Response:
        domain, query = int(request.match_info["domain"]), request.query
        if not (query.get("transactionHash") or query.get("nonce")):
            return _json({"error": "Either transactionHash or nonce is required"}, 400)
        named = self._by_nonce(query.get("nonce", ""))
        tx_hash = query.get("transactionHash") or (named.tx_hash if named else None)
        if not tx_hash or domain not in self._attestations.sources:
            return _json(NOT_FOUND, 404)
        burns = await self._attestations.burns_in(domain, tx_hash)
        messages = [describe(burn) for burn in burns if not named or burn.nonce == named.nonce]
        if not messages:
            return _json(NOT_FOUND, 404)
        return _json({"messages": messages, "sourceTxHash": burns[0].tx_hash})

    async def _reattest(self, request: web.Request) -> web.Response:
        nonce = request.match_info["nonce"]
        if (burn := self._by_nonce(nonce)) is None:
            return _json(NOT_FOUND, 404)
        if not self._attestations.reattest(burn):
            refusal = "Cannot re-attest requested message."
            return _json({"message": refusal, "error": "Message is already finalized."}, 400)
        message = "Re-attestation successfully requested for nonce."
        return _json({"message": message, "nonce": nonce})

    async def _fees(self, request: web.Request) -> web.Response:
        ends = {int(request.match_info[end]) for end in ("source", "destination")}
        if len(ends & self._attestations.sources.keys()) < 2:
            return _json({"error": "Invalid source/destination domain id"}, 400)
        least = 0.0
        with suppress(Unavailable):
            parts = await self._attestations.min_fee_parts(int(request.match_info["source"]))
            least = parts * 10_000 / MIN_FEE_SCALE
        fees = {FAST: max(self._attestations.behaviour.fast_fee_bps, least), STANDARD: least}
        return _json([{"finalityThreshold": t, "minimumFee": fee} for t, fee in fees.items()])

    async def _allowance(self, _: web.Request) -> web.Response:
        return _json({"allowance": FAST_ALLOWANCE_USDC, "lastUpdated": datetime.now(UTC)})

    async def _show(self, _: web.Request) -> web.Response:
        counts = {
            "requests": self._limit.requests,
            "refused": self._limit.refused,
            "peakPerSecond": self._limit.peak_per_second,
        }
        return _json(msgspec.to_builtins(self._attestations.behaviour) | counts)

    async def _change(self, request: web.Request) -> web.Response:
        try:
            changes = msgspec.json.decode(await request.read(), type=dict[str, Any])
            merged = msgspec.to_builtins(self._attestations.behaviour) | changes
            self._attestations.behaviour = msgspec.convert(merged, Behaviour)
        except msgspec.DecodeError as error:
            return _json({"error": str(error)}, 400)
        return await self._show(request)

    def _by_nonce(self, text: str) -> Burn | None:
        is_nonce = re.fullmatch("0x[0-9a-fA-F]{64}", text)
        return self._attestations.recall(bytes.fromhex(text[2:])) if is_nonce else None


def _json(body: object, status: int = 200) -> web.Response:
    return web.json_response(body=msgspec.json.encode(body), status=status)
