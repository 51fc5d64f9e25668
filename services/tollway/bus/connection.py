"""Publishes to and reads from JetStream."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, Final

from nats.aio.client import Client
from nats.aio.msg import Msg

from tollway.bus.access import connect_options, refusal_in
from tollway.bus.fetcher import Fetcher
from tollway.bus.publisher import NATS_ERRORS, REQUEST_TIMEOUT_SECONDS, BusAway, Publisher
from tollway.bus.streams import Queue, all_queues, ensure_queue, ensure_streams
from tollway.config.connections import Nats
from tollway.config.secrets import ConfigError
from tollway.config.settings import Settings
from tollway.messages.envelopes import OutgoingMessage

log = logging.getLogger(__name__)

IDLE_FETCH_SECONDS: Final = 5
# A fetch of many only asks for what is known to wait.
BACKLOG_FETCH_SECONDS: Final = 0.02
RECONNECT_SECONDS: Final = 0.5
PING_SECONDS: Final = 5


class Delivery:
    """A message that JetStream has delivered, and that is not acknowledged yet."""

    def __init__(self, message: Msg) -> None:
        headers = message.headers or {}
        self.letter = OutgoingMessage(
            subject=message.subject,
            message_id=headers.get("Nats-Msg-Id", ""),
            body=message.data,
            traceparent=headers.get("traceparent", ""),
        )
        # How often it was delivered, and how many wait behind it. `message.metadata` parses more.
        tokens = message.reply.split(".")
        count, _, _, _, backlog = tokens[4:] if len(tokens) == 9 else tokens[6:11]
        self.count, self.backlog = int(count), int(backlog)
        self._message = message

    # These ignore errors: a lost acknowledgement only makes JetStream deliver the message again.

    async def finish(self) -> None:
        with suppress(*NATS_ERRORS):
            await self._message.ack()

    async def heartbeat(self) -> None:
        with suppress(*NATS_ERRORS):
            await self._message.in_progress()

    async def hand_back(self) -> None:
        with suppress(*NATS_ERRORS):
            await self._message.nak()


class Inbox:
    def __init__(self, bus: "Bus", queue: Queue) -> None:
        self._bus = bus
        self._queue = queue
        self._fetcher = bus.fetcher(queue)
        # A lost stream can look like an idle one, so silence is a reason to check too.
        self._in_doubt = True

    async def take(self, most: int) -> list[Delivery]:
        """Returns up to `most` messages. Waits a few seconds for the first, and not for more."""
        fetch = self._fetcher.fetch
        try:
            if self._in_doubt:
                await ensure_queue(self._bus.js, self._bus.settings, self._queue)
            self._in_doubt = True
            # One at a time, so that a replica that freezes while it waits holds up only one.
            deliveries = [Delivery(message) for message in await fetch(1, IDLE_FETCH_SECONDS)]
        except NATS_ERRORS as error:
            raise BusAway(f"NATS: {error!r}") from error
        if not deliveries:
            await asyncio.sleep(BACKLOG_FETCH_SECONDS)  # A server may refuse each request at once.
            return []
        self._in_doubt = False
        if more := min(deliveries[0].backlog, most - 1):
            with suppress(*NATS_ERRORS):
                deliveries += map(
                    Delivery, await fetch(more, BACKLOG_FETCH_SECONDS, only_stored=True)
                )
        return deliveries

    async def close(self) -> None:
        """Unsubscribes, or an abandoned fetch would take one more message from other replicas."""
        with suppress(*NATS_ERRORS):
            await self._fetcher.close()


class Bus:
    def __init__(self, client: Client, publisher: Publisher, settings: Nats) -> None:
        self.publish = publisher.publish
        self.js = client.jetstream(timeout=REQUEST_TIMEOUT_SECONDS)
        self.settings = settings
        self._client = client
        self._fetchers: list[Fetcher] = []

    @property
    def is_connected(self) -> bool:
        return self._client.is_connected

    async def announce(self, subject: str, body: bytes) -> None:
        """Publishes on core NATS: current listeners get it at most once, and nothing stores it."""
        if self.is_connected:
            with suppress(*NATS_ERRORS):
                await self._client.publish(subject, body)

    async def listen(
        self, subject: str, on_body: Callable[[bytes], None], *, group: str = ""
    ) -> None:
        """Of the listeners in one `group`, only one gets each announcement."""

        async def on_message(message: Msg) -> None:
            on_body(message.data)

        await self._client.subscribe(subject, group, cb=on_message)

    def inbox(self, queue: Queue) -> Inbox:
        return Inbox(self, queue)

    def fetcher(self, queue: Queue) -> Fetcher:
        self._fetchers.append(fetcher := Fetcher(self._client, queue))
        return fetcher

    def give_up_fetches(self) -> None:
        for fetcher in self._fetchers:
            fetcher.give_up()

    async def migrate(self, settings: Settings) -> None:
        try:
            await ensure_streams(self.js, self.settings, update=True)
            for queue in all_queues(settings):
                await ensure_queue(self.js, self.settings, queue)
        except NATS_ERRORS as error:
            mend = "check nats.replicas, and that the login in nats.urls may use JetStream"
            raise BusAway(f"NATS: {error!r}: {mend}") from error


@asynccontextmanager
async def open_bus(
    settings: Nats,
    name: str,
    *,
    within_seconds: float | None = None,
    on_closed: Callable[[], Awaitable[None]] | None = None,
) -> AsyncIterator[Bus]:
    """Waits for a first connection, and reconnects for ever. `on_closed` means that it gave up.

    Raises `ConfigError` if the settings cannot be read, or the servers refuse them at first.
    """
    bus: Bus | None = None

    async def on_reconnected() -> None:
        if bus:
            bus.give_up_fetches()

    callbacks = {"closed_cb": on_closed, "reconnected_cb": on_reconnected}
    *others, last = (options | callbacks for options in connect_options(settings))
    connect = partial(_connect, name, within_seconds)
    for options in others:
        with suppress(ConfigError):
            client = await connect(options)
            break
    else:
        client = await connect(last)
    publisher = Publisher(client)
    publishing = asyncio.create_task(publisher.run())
    try:
        yield (bus := Bus(client, publisher, settings))
    finally:
        publishing.cancel()
        with suppress(*NATS_ERRORS):
            await client.close()


async def _connect(name: str, within_seconds: float | None, options: dict[str, Any]) -> Client:
    refused: asyncio.Future[str] = asyncio.get_running_loop().create_future()
    refusals = 0

    async def on_error(error: Exception) -> None:
        nonlocal refusals
        why = refusal_in(error)
        if why is None or connecting.done():
            log.warning("NATS: %s", why or type(error).__name__)
        # The client tries the servers in turn, so by now each has had its chance.
        elif (refusals := refusals + 1) == len(options["servers"]):
            refused.set_result(why)

    client = Client()
    connecting = asyncio.create_task(
        client.connect(
            **options,
            name=f"tollway-{name}",
            max_reconnect_attempts=-1,
            reconnect_time_wait=RECONNECT_SECONDS,  # type: ignore[arg-type]
            ping_interval=PING_SECONDS,
            error_cb=on_error,
        )
    )
    outcomes: list[asyncio.Future[Any]] = [connecting, refused]
    try:
        await asyncio.wait(outcomes, timeout=within_seconds, return_when=asyncio.FIRST_COMPLETED)
        if connecting.done():
            connecting.result()
            return client
        if refused.done():
            raise ConfigError(refused.result())
        raise BusAway(f"NATS: no server answered in {within_seconds} s: check nats.urls")
    finally:
        # A cancellation is lost if it comes just as a try fails, and the client would try for ever.
        while connecting.cancel():
            await asyncio.wait([connecting], timeout=RECONNECT_SECONDS)
