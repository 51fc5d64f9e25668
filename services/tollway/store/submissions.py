"""The forms that console sessions have sent, and their outcomes."""

from collections.abc import Collection
from typing import Final

from tollway.store.database import Queryable

# Shown on one page. Any more are shown on the next.
MAX_UNREAD: Final = 5


async def begin(target: Queryable, mac: bytes, digest: bytes) -> bool:
    """Returns whether this is the first time that the form is sent."""
    sql = """INSERT INTO console_submissions (mac, digest)
             SELECT mac, $2 FROM console_sessions WHERE mac = $1
             ON CONFLICT DO NOTHING RETURNING true"""
    return bool(await target.fetchval(sql, mac, digest))


async def forget(target: Queryable, mac: bytes, digest: bytes) -> None:
    sql = "DELETE FROM console_submissions WHERE mac = $1 AND digest = $2"
    await target.execute(sql, mac, digest)


async def finish(target: Queryable, mac: bytes, digest: bytes, outcome: bytes) -> None:
    sql = """UPDATE console_submissions SET outcome = $3, unread = true
             WHERE mac = $1 AND digest = $2"""
    await target.execute(sql, mac, digest, outcome)


async def repeat(target: Queryable, mac: bytes, digest: bytes) -> bytes | None:
    """Returns the outcome, if there is one by now, and has it shown again."""
    sql = """UPDATE console_submissions SET unread = true
             WHERE mac = $1 AND digest = $2 AND outcome IS NOT NULL RETURNING outcome"""
    outcome: bytes | None = await target.fetchval(sql, mac, digest)
    return outcome


async def unread(source: Queryable, mac: bytes) -> dict[bytes, bytes]:
    """Returns the outcomes that no page has shown, by digest, oldest first."""
    sql = """SELECT digest, outcome FROM console_submissions WHERE mac = $1 AND unread
             ORDER BY sent_at LIMIT $2"""
    return {row["digest"]: row["outcome"] for row in await source.fetch(sql, mac, MAX_UNREAD)}


async def mark_read(target: Queryable, mac: bytes, digests: Collection[bytes]) -> None:
    sql = "UPDATE console_submissions SET unread = false WHERE mac = $1 AND digest = ANY($2)"
    await target.execute(sql, mac, list(digests))
