"""Sends the deliveries that are due, with a few requests at a time for each endpoint."""

import asyncio
import logging
import random
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from http import HTTPStatus
from typing import Final

import prometheus_client
from msgspec.structs import replace

from tollway.clock import Clock
from tollway.config.keyring import Keyring
from tollway.config.webhooks import Webhooks
from tollway.loops import Batcher, log_failure, repeat
from tollway.recorder.webhooks.client import (
    EndpointReply,
    WebhookClient,
    open_client,
    signed_headers,
)
from tollway.recorder.webhooks.fanout import fan_out
from tollway.runtime.process import Process
from tollway.store import deliveries, endpoints, former_endpoints, webhook_secrets
from tollway.store.database import Database, is_empty
from tollway.store.deliveries import DeliveryStatus, DueDelivery, WebhookDelivery

log = logging.getLogger(__name__)

POLL_SECONDS: Final = 0.5
MAX_PER_ENDPOINT: Final = 16
# From this many requests on, only an endpoint without one gets one. That is twice what one
# merchant's endpoints can hold, and it takes hundreds of slow receivers to hold the rest.
CROWDED: Final = 512
MAX_REQUESTS: Final = 768
# A delivery whose replica died is sent again this long after its timeout.
LEASE_MARGIN_SECONDS: Final = 5
JITTER: Final = 0.2
PRUNE_SECONDS: Final = 600
COUNT_SECONDS: Final = 30
MAX_PRUNED: Final = 5000

ATTEMPTS: Final = prometheus_client.Counter(
    "tollway_webhook_attempts", "Webhook attempts, by the status that they left", ["status"]
)
UNREADABLE: Final = prometheus_client.Gauge(
    "tollway_webhook_secrets_unreadable", "Endpoints whose secret no configured key opens"
)


def after_attempt(
    delivery: WebhookDelivery,
    answer: EndpointReply,
    pauses: Sequence[float],
    now: datetime,
    chance: float,
) -> WebhookDelivery:
    if answer.status is not None and 200 <= answer.status < 300:
        return replace(delivery, status=DeliveryStatus.DELIVERED, due_at=None, result=answer.text)
    if delivery.attempts > len(pauses):
        return replace(delivery, status=DeliveryStatus.FAILED, due_at=None, result=answer.text)
    pause = timedelta(seconds=pauses[delivery.attempts - 1] * (1 + JITTER * chance))
    return replace(delivery, due_at=now + pause, result=answer.text)


class Dispatcher:
    def __init__(
        self, settings: Webhooks, database: Database, client: WebhookClient, clock: Clock
    ) -> None:
        self._settings = settings
        self._database = database
        self._client = client
        self._clock = clock
        self._keyring = Keyring(settings.encryption_keys)
        self._in_hand = Counter[str]()
        self._more = asyncio.Event()
        self._conclude = Batcher(self._conclude_all)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._tasks:
            self._tasks.create_task(repeat(self._fan_out, POLL_SECONDS))
            self._tasks.create_task(repeat(self._send_due, POLL_SECONDS, self._more))
            self._tasks.create_task(repeat(self._prune, PRUNE_SECONDS))
            self._tasks.create_task(repeat(self._count_unreadable, COUNT_SECONDS))

    async def _fan_out(self) -> bool:
        if await is_empty(self._database, "webhook_changes"):
            return False
        if made := await fan_out(self._database, self._clock()):
            self._more.set()
        return made

    async def _send_due(self) -> bool:
        if not await deliveries.has_pending(self._database):
            return False
        now, held = self._clock(), self._in_hand.total()
        crowded = held >= CROWDED
        limit = (MAX_REQUESTS if crowded else CROWDED) - held
        lease = timedelta(seconds=self._settings.timeout_seconds + LEASE_MARGIN_SECONDS)
        due = await deliveries.take_due(
            self._database,
            now,
            now + lease,
            self._in_hand,
            per_endpoint=1 if crowded else MAX_PER_ENDPOINT,
            limit=limit,
            key_ids=self._keyring.readable_ids,
        )
        for taken in due:
            self._in_hand[taken.endpoint.id] += 1
            self._tasks.create_task(self._send(taken))
        return 0 < limit == len(due)

    async def _send(self, taken: DueDelivery) -> None:
        endpoint, delivery = taken.endpoint, taken.delivery
        try:
            body, now = delivery.body.encode(), self._clock()
            secrets = [
                self._keyring.decrypt(s, endpoint.merchant_id) for s in endpoint.secrets(now)
            ]
            headers = signed_headers(delivery.event_id, body, secrets, now)
            answer = await self._client.post(endpoint.url, body, headers)
            if answer.status == HTTPStatus.GONE:
                await endpoints.disable(self._database, endpoint)
            pauses = self._settings.retry_seconds
            delivery = after_attempt(delivery, answer, pauses, self._clock(), random.random())
            ATTEMPTS.labels(delivery.status).inc()
            if delivery.status is DeliveryStatus.FAILED:
                log.warning("giving up %s to %s: %s", delivery.event_id, endpoint.id, answer.text)
            await self._conclude(delivery)
        except Exception as error:
            log_failure(f"sending {delivery.event_id} to {endpoint.id}", error)
        finally:
            self._in_hand -= Counter([endpoint.id])
            self._more.set()

    async def _conclude_all(self, attempted: list[WebhookDelivery]) -> list[WebhookDelivery]:
        await deliveries.conclude(self._database, attempted)
        return attempted

    async def _count_unreadable(self) -> None:
        key_ids = self._keyring.readable_ids
        UNREADABLE.set(
            count := await webhook_secrets.count_needing_other_keys(self._database, key_ids)
        )
        if count:
            log.error(
                "webhooks.encryptionKeys opens no secret of %d endpoints, so they wait", count
            )

    async def _prune(self) -> bool:
        before = self._clock() - timedelta(days=self._settings.keep_days)
        await former_endpoints.prune(self._database, before)
        return await deliveries.prune(self._database, before, MAX_PRUNED) == MAX_PRUNED


async def start(process: Process) -> None:
    settings = process.settings.webhooks
    client = await process.closing.enter_async_context(
        open_client(settings, process.settings.outbound)
    )
    process.spawn(Dispatcher(settings, process.database, client, process.clock).run())
