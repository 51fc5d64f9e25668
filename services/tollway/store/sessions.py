"""Who is signed in to the console."""

from collections.abc import Collection
from datetime import datetime

from tollway.store.database import Queryable


async def begin(target: Queryable, mac: bytes, now: datetime, expires_at: datetime) -> None:
    await target.execute("DELETE FROM console_sessions WHERE expires_at <= $1", now)
    await target.execute("INSERT INTO console_sessions VALUES ($1, $2)", mac, expires_at)


async def live(source: Queryable, macs: Collection[bytes], now: datetime) -> bytes | None:
    sql = "SELECT mac FROM console_sessions WHERE mac = ANY($1) AND expires_at > $2"
    mac: bytes | None = await source.fetchval(sql, list(macs), now)
    return mac


async def end(target: Queryable, mac: bytes) -> None:
    await target.execute("DELETE FROM console_sessions WHERE mac = $1", mac)
