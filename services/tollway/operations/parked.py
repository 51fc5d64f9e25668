"""What an operator does with parked messages, for the admin API and the command line alike."""

import secrets
from datetime import datetime
from typing import Any, Final

import msgspec

from tollway.bus.connection import Bus
from tollway.messages.envelopes import OutgoingMessage
from tollway.operations import journal
from tollway.operations.errors import not_found
from tollway.operations.json_body import Json
from tollway.store import parked
from tollway.store.database import Database
from tollway.store.parked import Parked

MAX_LISTED: Final = 1000


class ParkedPage(Json):
    items: list[Parked]


class Inspected(Json):
    message: Parked
    # The body, if it is MessagePack that JSON can show.
    content: Any = None


async def waiting(database: Database) -> ParkedPage:
    return ParkedPage(items=await parked.waiting(database, MAX_LISTED))


async def inspect(database: Database, id: str) -> Inspected:
    message = await parked.get(database, int(id)) if id.isdecimal() and len(id) < 19 else None
    if message is None:
        raise not_found("parked message")
    try:
        content = msgspec.json.decode(msgspec.json.encode(msgspec.msgpack.decode(message.body)))
    except (ValueError, TypeError, RecursionError):
        content = None
    return Inspected(message=message, content=content)


async def replay(database: Database, bus: Bus, id: str, sender: str, now: datetime) -> Inspected:
    """Publishes a parked message again. That is safe, since no message has an effect twice."""
    message = (await inspect(database, id)).message
    await bus.publish(
        OutgoingMessage(
            subject=message.subject,
            message_id=f"replay:{message.id}:{secrets.token_hex(4)}",
            body=message.body,
            traceparent=message.traceparent,
        )
    )
    async with database.transaction() as connection:
        await parked.mark_replayed(connection, message.id)
        before = _summary(message)
        after = before | {"replayedAt": now}
        subject = f"parked:{message.id}"
        await journal.record(
            connection, subject, "replayed", sender, now, before=before, after=after
        )
    return await inspect(database, id)


async def discard(database: Database, id: str, sender: str, now: datetime) -> Inspected:
    """Deletes a parked message. No work is lost, since a step's deadline issues it again."""
    inspected = await inspect(database, id)
    message, subject = inspected.message, f"parked:{inspected.message.id}"
    async with database.transaction() as connection:
        await parked.delete(connection, message.id)
        await journal.record(
            connection, subject, "discarded", sender, now, message.reason, before=_summary(message)
        )
    return inspected


def _summary(message: Parked) -> dict[str, object]:
    """Without the body, which may hold a buyer's signature."""
    return {
        "subject": message.subject,
        "messageId": message.message_id,
        "replayedAt": message.replayed_at,
    }
