"""The holds that stand, and the lock that orders them against signing."""

from collections.abc import Collection
from datetime import datetime
from enum import StrEnum, auto
from typing import Final

from msgspec import Struct

from tollway.store.database import Connection, Queryable, record_or_none, records
from tollway.store.slices import Slice, slice_of

_LOCK: Final = 0x686F6C64  # The trigger `refuse_held` has the same number.


class Kind(StrEnum):
    MERCHANT = auto()
    NETWORK = auto()
    SETTLEMENT = auto()
    # One that belongs to no merchant, such as a withdrawal. Others are held through their members.
    PAYOUT = auto()
    # An entry of the deny list, which has a table of its own.
    ADDRESS = auto()


class Cause(StrEnum):
    OPERATOR = auto()
    SCREENING = auto()

    @classmethod
    def _missing_(cls, value: object) -> "Cause | None":
        return cls.__members__.get(str(value).strip().upper())


class Hold(Struct, frozen=True, kw_only=True):
    kind: Kind
    subject: str
    cause: Cause
    # For operators only: it may name a sanctions list.
    reason: str
    sender: str
    since: datetime


class Tally(Struct, frozen=True, kw_only=True):
    kind: Kind
    cause: Cause
    count: int
    # When the oldest was placed.
    since: datetime


async def lock_for_signing(connection: Connection) -> None:
    """Keeps new holds back until the transaction ends. Take it after any saga's row lock."""
    await connection.execute("SELECT pg_advisory_xact_lock_shared($1)", _LOCK)


async def lock_against_signing(connection: Connection) -> None:
    """Waits for the attempts that are being stored, and keeps others back until the commit.

    So an attempt is either visible to this transaction, or checked against its hold.
    """
    await connection.execute("SELECT pg_advisory_xact_lock($1)", _LOCK)


async def put(connection: Connection, hold: Hold) -> bool:
    """Stores a hold. Returns False if its subject is already held for that cause."""
    await lock_against_signing(connection)
    sql = """INSERT INTO holds (kind, subject, cause, reason, sender, since)
             VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING RETURNING true"""
    fields = (hold.kind, hold.subject, hold.cause, hold.reason, hold.sender, hold.since)
    return bool(await connection.fetchval(sql, *fields))


async def lock(connection: Connection, subject: str, cause: Cause) -> Hold | None:
    sql = "SELECT row_to_json(h) FROM holds h WHERE subject = $1 AND cause = $2 FOR UPDATE"
    return await record_or_none(connection, Hold, sql, subject, cause)


async def set_reason(connection: Connection, hold: Hold) -> None:
    sql = "UPDATE holds SET reason = $3 WHERE subject = $1 AND cause = $2"
    await connection.execute(sql, hold.subject, hold.cause, hold.reason)


async def remove(connection: Connection, subject: str, cause: Cause | None) -> list[Hold]:
    """Removes and returns a subject's holds: all of them, if no cause is given."""
    sql = """DELETE FROM holds h WHERE subject = $1 AND cause = coalesce($2, cause)
             RETURNING row_to_json(h)"""
    return await records(connection, Hold, sql, subject, cause)


async def of_subject(source: Queryable, subject: str) -> list[Hold]:
    sql = "SELECT row_to_json(h) FROM holds h WHERE subject = $1 ORDER BY since"
    return await records(source, Hold, sql, subject)


async def of_subjects(source: Queryable, subjects: Collection[str]) -> list[Hold]:
    sql = "SELECT row_to_json(h) FROM holds h WHERE subject = ANY($1) ORDER BY since"
    return await records(source, Hold, sql, list(subjects))


async def oldest(source: Queryable, limit: int) -> list[Hold]:
    sql = "SELECT row_to_json(h) FROM holds h ORDER BY since, subject LIMIT $1"
    return await records(source, Hold, sql, limit)


async def page(source: Queryable, denied: Collection[str], offset: int, limit: int) -> Slice[Hold]:
    """Returns the holds, with those entries of the deny list among them, oldest first."""
    rows = f"""SELECT kind, subject, cause, reason, sender, since FROM holds
               UNION ALL SELECT kind, subject, '{Cause.OPERATOR}', reason, sender, since FROM bars
               WHERE kind = '{Kind.ADDRESS}' AND subject = ANY($1)"""
    return await slice_of(source, Hold, rows, "since, subject, cause", offset, limit, list(denied))


async def denials(source: Queryable, addresses: Collection[str]) -> dict[str, Hold]:
    """Returns those of the addresses that are on the deny list, each with its entry as a hold."""
    sql = f"""SELECT to_jsonb(b) || '{{"cause": "{Cause.OPERATOR}"}}' FROM bars b
              WHERE kind = '{Kind.ADDRESS}' AND subject = ANY($1)"""
    return {hold.subject: hold for hold in await records(source, Hold, sql, list(addresses))}


async def tallies(source: Queryable) -> list[Tally]:
    sql = """SELECT row_to_json(t) FROM (
                 SELECT kind, cause, count(*), min(since) AS since FROM holds GROUP BY 1, 2) t"""
    return await records(source, Tally, sql)
