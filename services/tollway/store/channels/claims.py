"""Final claims, on their way to becoming settlements."""

from collections.abc import Sequence

from tollway.saga.channels.crediting import NewClaim
from tollway.saga.channels.records import Channel, FinalClaim
from tollway.saga.records import Saga
from tollway.store import limits
from tollway.store.database import Connection, Queryable, as_json, insert_records, records


async def add(connection: Connection, channel: Channel, claim: FinalClaim) -> None:
    """Stores a claim once, in line behind the others to its treasury. Lock its channel first."""
    sql = """WITH new AS (
                 SELECT * FROM json_populate_recordset(NULL::channel_claims, $1) new
                 WHERE NOT EXISTS (SELECT FROM channel_claims
                                   WHERE settlement_id = new.settlement_id)
             ), line AS (
                 INSERT INTO channel_receivers AS r (network, receiver, claimed)
                 SELECT $2, lower($3), $4 FROM new WHERE NOT $5
                 ON CONFLICT (network, receiver) DO UPDATE SET claimed = r.claimed + $4
                 RETURNING claimed
             )
             INSERT INTO channel_claims
                 (settlement_id, channel_id, payment, tx_hash, network, receiver, position, calls)
             SELECT settlement_id, channel_id, payment, tx_hash, $2, lower($3),
                    (SELECT claimed FROM line),
                    (SELECT unbilled_calls FROM channels WHERE id = channel_id)
             FROM new"""
    place = (channel.network, channel.config.receiver)
    await connection.execute(sql, as_json([claim]), *place, claim.payment.amount, channel.direct)
    await connection.execute("UPDATE channels SET unbilled_calls = 0 WHERE id = $1", channel.id)


async def has_new(source: Queryable) -> bool:
    return bool(await source.fetch("SELECT FROM channel_claims WHERE NOT is_settlement LIMIT 1"))


async def lock_new(connection: Connection, networks: Sequence[str], limit: int) -> list[NewClaim]:
    """Locks claims that have no settlement yet, where both of their networks are served."""
    sql = """SELECT json_build_object(
                 'payment', payment, 'tx_hash', tx_hash, 'calls', calls, 'merchant', m,
                 'direct', direct, 'traceparent', traceparent)
             FROM channel_claims claim JOIN channels c ON c.id = channel_id
             JOIN merchants m ON m.id = c.merchant_id
             WHERE NOT is_settlement AND ARRAY[claim.network, m.network] <@ $1::text[]
             ORDER BY found_at LIMIT $2 FOR NO KEY UPDATE OF claim SKIP LOCKED"""
    return await records(connection, NewClaim, sql, networks, limit)


async def credit(connection: Connection, settlements: Sequence[Saga]) -> None:
    """Stores the claims' settlements, and counts them towards their merchants' daily volumes."""
    await limits.lock(connection)
    await insert_records(connection, "settlements", settlements)
    sql = """WITH done AS (
                 UPDATE channel_claims SET is_settlement = true WHERE settlement_id = ANY($1)
             )
             UPDATE daily_volumes v SET volume = volume + (
                 SELECT coalesce(sum(amount * 10::numeric ^ ($3 - decimals)), 0) FROM settlements
                 WHERE id = ANY($1) AND merchant_id = v.merchant_id)
             WHERE merchant_id = ANY($2)"""
    ids, merchants = [s.id for s in settlements], [s.merchant_id for s in settlements]
    await connection.execute(sql, ids, merchants, limits.VOLUME_DECIMALS)
