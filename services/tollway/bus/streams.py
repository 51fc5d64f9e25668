"""The streams and durable consumers, and making them again when they are lost."""

import asyncio
import logging
from typing import Final

from msgspec import Struct
from nats.js import JetStreamContext, api
from nats.js.errors import NotFoundError

from tollway.config.connections import Nats
from tollway.config.settings import Settings
from tollway.messages.envelopes import EVENTS_SUBJECT, command_subject
from tollway.messages.steps import Step

log = logging.getLogger(__name__)

COMMANDS_STREAM: Final = "TOLLWAY_COMMANDS"
EVENTS_STREAM: Final = "TOLLWAY_EVENTS"
_SUBJECTS: Final = {COMMANDS_STREAM: "tollway.commands.>", EVENTS_STREAM: EVENTS_SUBJECT}

# Past either limit a message is refused or dropped, and its saga's deadline issues it again.
MAX_MESSAGES: Final = 2_000_000
MAX_AGE_SECONDS: Final = 86_400
DEDUPE_SECONDS: Final = 120
# Unacknowledged messages, for all replicas of a consumer together.
MAX_UNACKED: Final = 50_000
# Time for a server that has just become leader to catch up, or to learn that it is leader no more.
LOOK_AGAIN_SECONDS: Final = 2
# A server that misses a deletion may not recover from it, so one that is away gets time to return.
MAX_LOOKS: Final = 30


class Queue(Struct, frozen=True):
    """A durable consumer with a literal filter, since work-queue filters may not overlap."""

    stream: str
    name: str
    subject: str


EVENTS_QUEUE: Final = Queue(EVENTS_STREAM, "coordinator", EVENTS_SUBJECT)


def command_queue(step: Step, network: str) -> Queue:
    return Queue(COMMANDS_STREAM, f"{step}_{network}", command_subject(step, network))


def all_queues(settings: Settings) -> list[Queue]:
    return [EVENTS_QUEUE, *(command_queue(s, n) for s in Step for n in settings.networks)]


async def ensure_streams(js: JetStreamContext, settings: Nats, *, update: bool = False) -> None:
    for name, subject in _SUBJECTS.items():
        config = api.StreamConfig(
            name=name,
            subjects=[subject],
            retention=api.RetentionPolicy.WORK_QUEUE,
            storage=api.StorageType.FILE,
            discard=api.DiscardPolicy.NEW,
            max_msgs=MAX_MESSAGES,
            max_age=MAX_AGE_SECONDS,
            duplicate_window=DEDUPE_SECONDS,
            num_replicas=settings.replicas,
        )
        try:
            await (js.update_stream(config) if update else js.stream_info(name))
        except NotFoundError:
            log.info("making the stream %s", name)
            await js.add_stream(config)


async def ensure_queue(js: JetStreamContext, settings: Nats, queue: Queue) -> None:
    try:
        info = await js.consumer_info(queue.stream, queue.name)
    except NotFoundError:
        await ensure_streams(js, settings)
    else:
        if await _stays_ahead(js, queue, info):
            # The stream lost its tail, and the consumer would wait for ever at its old place.
            log.warning("the consumer %s is ahead of its stream: making it again", queue.name)
            await js.delete_consumer(queue.stream, queue.name)
        elif info.config.ack_wait == settings.ack_wait_seconds:
            return
    await js.add_consumer(
        queue.stream,
        api.ConsumerConfig(
            durable_name=queue.name,
            filter_subject=queue.subject,
            ack_policy=api.AckPolicy.EXPLICIT,
            ack_wait=settings.ack_wait_seconds,
            max_ack_pending=MAX_UNACKED,
        ),
    )


async def _stays_ahead(js: JetStreamContext, queue: Queue, consumer: api.ConsumerInfo) -> bool:
    """Whether the consumer is ahead of its stream on repeated checks.

    One check may be stale, and a needless deletion can cost a cluster's consumers their quorum.
    """
    if not _is_ahead(consumer, await js.stream_info(queue.stream)):
        return False
    for _ in range(MAX_LOOKS):
        await asyncio.sleep(LOOK_AGAIN_SECONDS)
        # Another replica may have made it again. The stream is read last, since it only grows.
        consumer = await js.consumer_info(queue.stream, queue.name)
        stream = await js.stream_info(queue.stream)
        if not _is_ahead(consumer, stream):
            return False
        if _has_every_copy(stream):
            break
    return True


def _is_ahead(consumer: api.ConsumerInfo, stream: api.StreamInfo) -> bool:
    # While there is no leader any server answers, from its own copy.
    if any(info.cluster and not info.cluster.leader for info in (consumer, stream)):
        return False
    return consumer.delivered is not None and consumer.delivered.stream_seq > stream.state.last_seq


def _has_every_copy(stream: api.StreamInfo) -> bool:
    followers = stream.cluster.replicas if stream.cluster else None
    return all(follower.current and not follower.offline for follower in followers or ())
