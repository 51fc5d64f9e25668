"""Pipelines publishes to JetStream. The client's own way costs a timer and a random id for each."""

import asyncio
from collections.abc import Iterable
from itertools import count
from typing import Final

import msgspec
import nats
from nats.aio.client import Client
from nats.aio.msg import Msg

from tollway.loops import Outage
from tollway.messages.envelopes import OutgoingMessage

REQUEST_TIMEOUT_SECONDS: Final = 3
NATS_ERRORS: Final = (nats.errors.Error, TimeoutError, OSError)


class BusAway(Outage):
    """NATS is unavailable. A publish that ends in this may still have been stored."""


class _Receipt(msgspec.Struct):
    seq: int = 0
    error: dict[str, object] | None = None


_read_receipt: Final = msgspec.json.Decoder(_Receipt).decode


class Publisher:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._inbox = client.new_inbox()
        self._numbers = count()
        self._loop = asyncio.get_running_loop()
        self._has_unsent = asyncio.Event()
        # Both are keyed by the subject on which JetStream's receipt will come.
        self._unsent: dict[str, OutgoingMessage] = {}
        self._unanswered: dict[str, asyncio.Future[None]] = {}

    def publish(self, letter: OutgoingMessage) -> asyncio.Future[None]:
        """Returns a future that is done once JetStream has the message, or fails as `BusAway`."""
        reply_to = f"{self._inbox}.{next(self._numbers)}"
        self._unsent[reply_to] = letter
        self._unanswered[reply_to] = stored = self._loop.create_future()
        self._has_unsent.set()
        return stored

    async def run(self) -> None:
        await self._client.subscribe(f"{self._inbox}.*", cb=self._on_receipt)
        while await self._has_unsent.wait():
            self._has_unsent.clear()
            burst, self._unsent = self._unsent, {}
            self._loop.call_later(REQUEST_TIMEOUT_SECONDS, self._fail, list(burst), "no answer")
            for reply_to, message in burst.items():
                await self._send(message, reply_to)

    async def _send(self, message: OutgoingMessage, reply_to: str) -> None:
        if not self._client.is_connected:
            return self._fail([reply_to], "not connected")
        headers = {"Nats-Msg-Id": message.message_id}
        if message.traceparent:
            headers["traceparent"] = message.traceparent
        try:
            await self._client.publish(message.subject, message.body, reply_to, headers)
        except NATS_ERRORS as error:
            self._fail([reply_to], repr(error))

    async def _on_receipt(self, message: Msg) -> None:
        receipt = _read_receipt(message.data or b"{}")
        if receipt.error or not receipt.seq:
            self._fail([message.subject], str(receipt.error or "no stream took it"))
        elif (stored := self._unanswered.pop(message.subject, None)) and not stored.done():
            stored.set_result(None)

    def _fail(self, reply_subjects: Iterable[str], why: str) -> None:
        for reply_to in reply_subjects:
            if (stored := self._unanswered.pop(reply_to, None)) and not stored.done():
                stored.set_exception(BusAway(f"NATS: {why}"))
