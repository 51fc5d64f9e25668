"""Pulls messages from a JetStream consumer. The client's own way costs two tasks for each."""

import asyncio
from itertools import count
from typing import Final

import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from tollway.bus.streams import Queue
from tollway.loops import wait_for

# The server ends a request first, so that no message is sent when no one waits for it.
GRACE_SECONDS: Final = 0.1


class Fetcher:
    def __init__(self, client: Client, queue: Queue) -> None:
        self._client = client
        self._subject = f"$JS.API.CONSUMER.MSG.NEXT.{queue.stream}.{queue.name}"
        self._inbox = client.new_inbox()
        self._numbers = count()
        self._reply_to = ""
        self._subscription: Subscription | None = None
        # One that comes after its request was given up waits here for the next.
        self._arrived: list[Msg] = []
        self._wanted = 0
        self._has_ended = asyncio.Event()

    async def fetch(self, most: int, seconds: float, *, only_stored: bool = False) -> list[Msg]:
        """Returns once it has `most` messages, or the time is up, or the server ends the request.

        With `only_stored`, the server ends it when it has no more to send.
        """
        if not self._arrived:
            if self._subscription is None:
                self._subscription = await self._client.subscribe(
                    f"{self._inbox}.*", cb=self._on_reply
                )
            limit = {"no_wait": True} if only_stored else {"expires": int(seconds * 1e9)}
            request = msgspec.json.encode({"batch": most, **limit})
            self._wanted, self._reply_to = most, f"{self._inbox}.{next(self._numbers)}"
            self._has_ended.clear()
            await self._client.publish(self._subject, request, self._reply_to)
            await wait_for(self._has_ended, seconds + GRACE_SECONDS)
        taken, self._arrived = self._arrived[:most], self._arrived[most:]
        return taken

    def give_up(self) -> None:
        """Ends the wait for a request that the server has forgotten."""
        self._has_ended.set()

    async def close(self) -> None:
        if self._subscription is not None:
            await self._subscription.unsubscribe()
        for message in self._arrived:
            await message.nak()

    async def _on_reply(self, message: Msg) -> None:
        # Only a delivery can be acknowledged. Any other reply is a status that ends its request.
        if message.reply:
            self._arrived.append(message)
        if message.subject == self._reply_to or len(self._arrived) >= self._wanted:
            self._has_ended.set()
