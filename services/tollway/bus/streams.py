"""The streams and durable consumers, and making them again when they are lost."""

import logging
from typing import Final

from msgspec import Struct
from nats.js import JetStreamContext, api
from nats.js.errors import NotFoundError

from tollway.config.settings import Nats, Settings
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
# For all replicas of a consumer together.
MAX_UNACKED: Final = 50_000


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
        last = (await js.stream_info(queue.stream)).state.last_seq
        if info.delivered and info.delivered.stream_seq > last:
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
