"""Paused networks and merchants, and denied addresses."""

from datetime import datetime
from enum import StrEnum, auto

from msgspec import Struct

from tollway.store.database import Connection, Queryable, record_or_none, records


class Kind(StrEnum):
    NETWORK = auto()
    MERCHANT = auto()
    ADDRESS = auto()


class Bar(Struct, frozen=True, kw_only=True):
    kind: Kind
    subject: str
    reason: str
    sender: str
    since: datetime


async def put(connection: Connection, bar: Bar) -> bool:
    """Stores a pause or a denied address. Returns whether it is new."""
    sql = """INSERT INTO bars (kind, subject, reason, sender, since) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT DO NOTHING RETURNING true"""
    return bool(
        await connection.fetchval(sql, bar.kind, bar.subject, bar.reason, bar.sender, bar.since)
    )


async def lift(connection: Connection, kind: Kind, subject: str) -> bool:
    """Removes a pause or a denied address. Returns whether it was there."""
    sql = "DELETE FROM bars WHERE kind = $1 AND subject = $2 RETURNING true"
    return bool(await connection.fetchval(sql, kind, subject))


async def get(source: Queryable, kind: Kind, subject: str) -> Bar | None:
    sql = "SELECT row_to_json(b) FROM bars b WHERE kind = $1 AND subject = $2"
    return await record_or_none(source, Bar, sql, kind, subject)


async def load(source: Queryable) -> list[Bar]:
    return await records(source, Bar, "SELECT row_to_json(b) FROM bars b ORDER BY kind, subject")


async def fingerprint(source: Queryable) -> str:
    """Returns a text that changes with the table, so a long deny list is read only if it has."""
    return str(await source.fetchval("SELECT concat(count(*), '/', sum(id)) FROM bars"))
