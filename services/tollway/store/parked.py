"""Messages that could not be handled, kept for an operator."""

from datetime import datetime

from msgspec import Struct

from tollway.messages.envelopes import OutgoingMessage
from tollway.store.database import Queryable
from tollway.store.slices import Slice, slice_of


class Parked(Struct, frozen=True, kw_only=True, rename="camel"):
    id: int
    parked_at: datetime
    service: str
    reason: str
    subject: str
    message_id: str
    body: bytes
    traceparent: str
    replayed_at: datetime | None


class ParkedSummary(Struct, frozen=True, kw_only=True):
    """A parked message without its body, which can be large."""

    id: int
    parked_at: datetime
    service: str
    reason: str
    subject: str


async def park(target: Queryable, service: str, message: OutgoingMessage, reason: str) -> None:
    texts = (reason, message.subject, message.message_id, message.traceparent)
    sql = """INSERT INTO parked (service, body, reason, subject, message_id, traceparent)
             VALUES ($1, $2, $3, $4, $5, $6)"""
    await target.execute(sql, service, message.body, *(text.replace("\0", "") for text in texts))


async def waiting(source: Queryable, limit: int) -> list[Parked]:
    sql = "SELECT * FROM parked WHERE replayed_at IS NULL ORDER BY id DESC LIMIT $1"
    return [Parked(**row) for row in map(dict, await source.fetch(sql, limit))]


async def summaries(source: Queryable, offset: int, limit: int) -> Slice[ParkedSummary]:
    """Returns those that wait, newest first."""
    rows = (
        f"SELECT {', '.join(ParkedSummary.__struct_fields__)} FROM parked WHERE replayed_at IS NULL"
    )
    return await slice_of(source, ParkedSummary, rows, "id DESC", offset, limit)


async def count_waiting(source: Queryable) -> int:
    return int(await source.fetchval("SELECT count(*) FROM parked WHERE replayed_at IS NULL"))


async def get(source: Queryable, id: int) -> Parked | None:
    rows = await source.fetch("SELECT * FROM parked WHERE id = $1", id)
    return Parked(**dict(rows[0])) if rows else None


async def mark_replayed(target: Queryable, id: int) -> None:
    await target.execute("UPDATE parked SET replayed_at = now() WHERE id = $1", id)


async def delete(target: Queryable, id: int) -> None:
    await target.execute("DELETE FROM parked WHERE id = $1", id)
