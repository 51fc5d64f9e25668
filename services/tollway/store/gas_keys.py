"""Which gas keys are retired, and the work that each still has."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Final, NamedTuple

from tollway.saga.table import AWAITING_INCLUSION
from tollway.store.database import Connection, Queryable, column

_ABANDONED: Final = "its gas key was abandoned"


class Retirement(NamedTuple):
    accepted_until: datetime
    # By the database's clock. Negative once the overlap has ended.
    seconds_left: float


async def lock(connection: Connection, network: str) -> None:
    """Makes changes take turns, so that two cannot retire a network's last two keys."""
    sql = "SELECT pg_advisory_xact_lock(hashtext('gas keys'), hashtext($1))"
    await connection.execute(sql, network)


async def retirements(source: Queryable) -> dict[tuple[str, str], Retirement]:
    """Returns the retired keys, by network and address."""
    sql = """SELECT network, address, accepted_until,
                    extract(epoch FROM accepted_until - now())::float
             FROM gas_keys WHERE accepted_until IS NOT NULL"""
    rows = await source.fetch(sql)
    return {(network, address): Retirement(until, left) for network, address, until, left in rows}


async def set_overlap(
    connection: Connection, network: str, address: str, overlap: timedelta | None
) -> datetime | None:
    """Retires a key and returns when its overlap ends. With None, the key is in use again."""
    sql = """INSERT INTO gas_keys (network, address, accepted_until)
             VALUES ($1, $2, now() + $3::interval)
             ON CONFLICT (network, address) DO UPDATE SET accepted_until = excluded.accepted_until
             RETURNING accepted_until"""
    until: datetime | None = await connection.fetchval(sql, network, address, overlap)
    return until


async def listed(source: Queryable, network: str) -> list[str]:
    sql = "SELECT address FROM gas_keys WHERE network = $1 AND is_listed"
    return sorted(await column(source, sql, network))


async def ever(source: Queryable, network: str) -> list[str]:
    """Returns every key that a recorder's settings have listed."""
    return sorted(await column(source, "SELECT address FROM gas_keys WHERE network = $1", network))


async def set_listed(connection: Connection, network: str, addresses: Collection[str]) -> None:
    sql = """WITH added AS (
                 INSERT INTO gas_keys (network, address) SELECT $1, unnest($2::text[])
                 ON CONFLICT DO NOTHING)
             UPDATE gas_keys SET is_listed = address = ANY($2) WHERE network = $1"""
    await connection.execute(sql, network, list(addresses))


async def busy_signers(source: Queryable, network: str) -> list[str]:
    """Returns the signers of transactions that can still land. Treasuries are signers too."""
    # Hops from signer to signer in the index, so that it reads one attempt of each.
    sql = """WITH RECURSIVE busy(address) AS (
                 SELECT min(signer) FROM attempts WHERE network = $1 AND ending IS NULL
                 UNION ALL
                 SELECT (SELECT min(signer) FROM attempts
                         WHERE network = $1 AND ending IS NULL AND signer > address)
                 FROM busy WHERE address IS NOT NULL)
             SELECT address FROM busy WHERE address IS NOT NULL"""
    return await column(source, sql, network)


async def open_attempts(
    source: Queryable, network: str, signers: Collection[str] | None = None
) -> dict[str, int]:
    """Returns how many attempts can still land, for each of these signers or else for all."""
    sql = """SELECT signer, count(*) FROM attempts
             WHERE network = $1 AND signer = ANY($2) AND ending IS NULL GROUP BY 1"""
    signers = await busy_signers(source, network) if signers is None else signers
    return dict(map(tuple, await source.fetch(sql, network, list(signers)))) if signers else {}


async def abandon(connection: Connection, network: str, address: str, now: datetime) -> list[str]:
    """Voids a gas key's open attempts, and returns their hashes."""
    sql = """UPDATE attempts SET ending = 'void', detail = $3, ended_at = $4
             WHERE network = $1 AND ending IS NULL AND tx_hash = ANY(array(
                 SELECT tx_hash FROM attempts
                 WHERE network = $1 AND signer = $2 AND ending IS NULL AND service <> 'burner'
                 ORDER BY tx_hash, place FOR NO KEY UPDATE))
             RETURNING tx_hash"""
    return sorted(set(await column(connection, sql, network, address, _ABANDONED, now)))


async def is_abandoned(source: Queryable, network: str, address: str) -> bool:
    sql = "SELECT FROM attempts WHERE network = $1 AND signer = $2 AND detail = $3 LIMIT 1"
    return bool(await source.fetch(sql, network, address, _ABANDONED))


async def unpulled_before(source: Queryable, network: str, moment: datetime) -> int:
    """Returns how many payments that were accepted before the moment are still to be pulled."""
    sql = """SELECT count(*) FROM settlements
             WHERE payout_id IS NULL AND state <> 'accruing' AND state = ANY($1)
               AND network = $2 AND created_at < $3"""
    return int(await source.fetchval(sql, list(AWAITING_INCLUSION), network, moment))
