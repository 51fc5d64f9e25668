"""Paused networks and merchants, and denied addresses."""

from datetime import datetime
from enum import StrEnum, auto
from typing import Final

from msgspec import Struct

from tollway.saga.merchants import Merchant
from tollway.store.database import Connection, Queryable, column, record_or_none, records
from tollway.store.slices import Slice, slice_of


class Kind(StrEnum):
    NETWORK = auto()
    MERCHANT = auto()
    ADDRESS = auto()


_PAUSED: Final = f"'{Kind.MERCHANT}', '{Kind.NETWORK}'"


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


async def get(source: Queryable, kind: Kind, subject: str, *, lock: bool = False) -> Bar | None:
    sql = "SELECT row_to_json(b) FROM bars b WHERE kind = $1 AND subject = $2"
    return await record_or_none(source, Bar, sql + " FOR UPDATE" * lock, kind, subject)


async def set_reason(connection: Connection, bar: Bar) -> None:
    sql = "UPDATE bars SET reason = $3 WHERE kind = $1 AND subject = $2"
    await connection.execute(sql, bar.kind, bar.subject, bar.reason)


async def load(source: Queryable) -> list[Bar]:
    return await records(source, Bar, "SELECT row_to_json(b) FROM bars b ORDER BY kind, subject")


async def pauses(source: Queryable) -> list[Bar]:
    sql = f"SELECT row_to_json(b) FROM bars b WHERE kind IN ({_PAUSED}) ORDER BY kind, subject"
    return await records(source, Bar, sql)


async def subjects(source: Queryable, kind: Kind) -> list[str]:
    return await column(source, "SELECT subject FROM bars WHERE kind = $1", kind)


async def paused(source: Queryable, offset: int, limit: int) -> Slice[Bar]:
    """Networks first, and then the newest."""
    rows = f"SELECT * FROM bars WHERE kind IN ({_PAUSED})"
    return await slice_of(source, Bar, rows, "kind DESC, id DESC", offset, limit)


async def denied(source: Queryable, text: str, offset: int, limit: int) -> Slice[Bar]:
    """Newest first. The text is a part of the address or the reason, or the whole sender."""
    rows = f"""SELECT * FROM bars WHERE kind = '{Kind.ADDRESS}' AND ($1 = '' OR sender = $1
                   OR strpos(lower(reason), lower($1)) > 0 OR strpos(lower(subject), lower($1)) > 0)
            """
    return await slice_of(source, Bar, rows, "id DESC", offset, limit, text)


async def merchants_paid_to(source: Queryable, address: str, limit: int) -> Slice[Merchant]:
    rows = "SELECT * FROM merchants WHERE wallet = $1"
    return await slice_of(source, Merchant, rows, "name, id", 0, limit, address)


async def fingerprint(source: Queryable) -> str:
    """Returns a text that changes with the table, so a long deny list is read only if it has."""
    return str(await source.fetchval("SELECT concat(count(*), '/', sum(id)) FROM bars"))
