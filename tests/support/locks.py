"""Sees who waits for a connection's locks in PostgreSQL."""

from tests.support.world import until


async def is_blocking(fetch, connection):
    """`fetch` must use another connection: a transaction keeps its first view of the activity."""
    sql = "SELECT FROM pg_stat_activity WHERE $1 = ANY(pg_blocking_pids(pid))"
    return bool(await fetch(sql, connection.get_server_pid()))


async def blocks_another(database, connection):
    await until(lambda: is_blocking(database.fetch, connection), "a wait for its lock")
