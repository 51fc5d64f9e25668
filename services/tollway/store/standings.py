"""Changes what treasuries are used for."""

from datetime import timedelta
from typing import Final

from tollway.chains.network import Network
from tollway.store import treasuries
from tollway.store.database import Connection, Queryable
from tollway.store.rosters import Roster, Standing, TreasuryRow

# The trigger `refuse_released_burner` takes it too.
_LOCK: Final = "hashtext('standings'), hashtext($1)"


async def lock(connection: Connection, network: Network, *, shared: bool = False) -> Roster:
    """Returns a roster whose standings hold until the commit. Take it before any row lock.

    A burner shares it while it stores signed bytes, so none are stored under an older standing.
    """
    function = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
    await connection.execute(f"SELECT {function}({_LOCK})", network.id)
    return await treasuries.roster(connection, network)


async def put(
    connection: Connection, row: TreasuryRow, standing: Standing, overlap: timedelta | None = None
) -> None:
    """Gives a treasury a standing, under `lock`. A replaced one is accepted for `overlap`."""
    sql = """INSERT INTO treasury_standings (network, address, standing, accepted_until)
             VALUES ($1, $2, $3, now() + $4::interval)
             ON CONFLICT (network, address) DO UPDATE SET standing = $3, since = now(),
                 accepted_until = excluded.accepted_until, closed_at = NULL,
                 remaining = DEFAULT"""
    if standing is not Standing.CURRENT:
        overlap = overlap or timedelta()
    await connection.execute(sql, row.network, row.address, standing, overlap)


async def note_remaining(target: Queryable, row: TreasuryRow, remaining: str) -> None:
    """Stores why a replaced treasury cannot close yet."""
    sql = """UPDATE treasury_standings SET remaining = $3
             WHERE network = $1 AND address = $2 AND closed_at IS NULL"""
    await target.execute(sql, row.network, row.address, remaining)


async def close(connection: Connection, row: TreasuryRow, given_up: str = "") -> None:
    """Closes a replaced treasury, under `lock`."""
    sql = """UPDATE treasury_standings SET closed_at = now(), remaining = $3
             WHERE network = $1 AND address = $2"""
    await connection.execute(sql, row.network, row.address, given_up)
