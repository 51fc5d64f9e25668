"""Waits for finality on PostgreSQL: the senders' side, and the coordinator's."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import Final

import msgspec

from tollway.chains.network import Network
from tollway.chains.ports import BlockId
from tollway.chains.sender.attempts import EffectRequest
from tollway.chains.sender.waits import SHARE_GAS_KEYS, Wait, Watch, owner_of
from tollway.messages.calls import Call
from tollway.saga.wakeups import WATCHED_SECONDS, Wakeup
from tollway.store import proofs
from tollway.store.attempts import MAX_TEND_PAUSE
from tollway.store.database import Database, as_columns, column

MAX_RETRY_PAUSE: Final = timedelta(seconds=30)

# Hidden from the partial indexes. After a quiet time they look empty, and would be read whole.
_IS_OPEN: Final = "num_nulls(ending) = 1"

_decode_call: Final = msgspec.msgpack.Decoder(Call).decode


class SqlWaitStore:
    def __init__(self, database: Database, network: Network, service: str, tag: str = "") -> None:
        self._database = database
        self._network = network.id
        self._patience = timedelta(seconds=network.resend_seconds)
        self._service = service
        self._tag = tag

    async def start(self, waits: Sequence[Wait], now: datetime) -> None:
        rows = [
            (key, *wait.block, wait.tx_hash, msgspec.msgpack.encode(call), self._owner_of(call))
            for key, wait in sorted({wait.request.key: wait for wait in waits}.items())
            for call in [wait.request.call]
        ]
        # A slot's attempts end together, so its fee bumps wait too. If another transaction now has
        # the effect, those that waited before need tending again.
        sql = f"""WITH started AS (
                     INSERT INTO waits AS w (effect_key, height, block_hash, tx_hash, call,
                                             sender, network, since, retry_at)
                     SELECT *, $7, $8, $8 FROM unnest(
                         $1::text[], $2::bigint[], $3::text[], $4::text[], $5::bytea[], $6::text[])
                     ON CONFLICT (effect_key) DO UPDATE
                     SET height = excluded.height, block_hash = excluded.block_hash,
                         tx_hash = excluded.tx_hash, sender = excluded.sender,
                         since = CASE w.block_hash WHEN excluded.block_hash THEN w.since
                                                   ELSE excluded.since END
                     RETURNING effect_key, tx_hash),
                 waiting AS (
                     SELECT effect_key, signer, slot FROM attempts WHERE effect_key = ANY($1)
                       AND ((effect_key, tx_hash) IN (TABLE started)) IS TRUE)
                 UPDATE attempts
                 SET tend_at = CASE WHEN (effect_key, signer, slot) IN (TABLE waiting)
                                    THEN $9::timestamptz ELSE $8 END
                 WHERE effect_key = ANY(array(
                         SELECT effect_key FROM attempts
                         WHERE effect_key = ANY(array(SELECT effect_key FROM started))
                         ORDER BY tx_hash, place FOR NO KEY UPDATE))
                   AND {_IS_OPEN}
                   AND ((effect_key, signer, slot) IN (TABLE waiting) OR tend_at > $10)"""
        deadline = now + timedelta(seconds=WATCHED_SECONDS)
        await self._database.execute(
            sql, *as_columns(rows), self._network, now, deadline, now + MAX_TEND_PAUSE
        )

    async def watch(self) -> Watch | None:
        sql = """SELECT looked_at, since
                 FROM (SELECT network, since FROM waits WHERE network = $1
                       ORDER BY height DESC LIMIT 1) newest
                 LEFT JOIN watches USING (network)"""
        for looked_at, since in await self._database.fetch(sql, self._network):
            return Watch(looked_at=looked_at, newest_since=since)
        return None

    async def take_turn(self, seen: Watch, now: datetime) -> bool:
        sql = """INSERT INTO watches AS w (network, looked_at) VALUES ($1, $2)
                 ON CONFLICT (network) DO UPDATE SET looked_at = $2 WHERE w.looked_at = $3
                 RETURNING true"""
        return bool(await self._database.fetchval(sql, self._network, now, seen.looked_at))

    async def blocks_above(self, height: int) -> list[BlockId]:
        # One step in the index for each block, however many wait in it.
        sql = """WITH RECURSIVE blocks AS (
                     (SELECT height, block_hash FROM waits WHERE network = $1 AND height > $2
                      ORDER BY height, block_hash LIMIT 1)
                     UNION ALL
                     SELECT next.* FROM blocks, LATERAL (
                         SELECT height, block_hash FROM waits
                         WHERE network = $1
                           AND (height, block_hash) > (blocks.height, blocks.block_hash)
                         ORDER BY height, block_hash LIMIT 1) next)
                 SELECT * FROM blocks ORDER BY height DESC, block_hash"""
        return [BlockId(*row) for row in await self._database.fetch(sql, self._network, height)]

    async def note(self, final_height: int, doubted: Collection[BlockId]) -> None:
        sql = """WITH woken AS (
                     UPDATE waits SET height = 0, takes = 0 WHERE effect_key = ANY(array(
                         SELECT effect_key FROM waits
                         WHERE block_hash = ANY($4) AND effect_key = ANY(array(
                             SELECT effect_key FROM unnest($3::bigint[], $4::text[]) b(n, hash),
                             LATERAL (SELECT effect_key FROM waits WHERE network = $1
                                        AND height = n AND block_hash = hash OFFSET 0) w))
                         ORDER BY effect_key FOR NO KEY UPDATE)))
                 UPDATE watches SET final_height = $2 WHERE network = $1"""
        heights, hashes = [b.height for b in doubted], [b.hash for b in doubted]
        await self._database.execute(sql, self._network, final_height, heights, hashes)

    async def take_woken(self, now: datetime, limit: int) -> Sequence[EffectRequest]:
        sql = """UPDATE waits SET takes = takes + 1,
                     retry_at = $3::timestamptz + least($5::interval * (takes + 1), $6::interval)
                 WHERE effect_key = ANY(array(
                     SELECT effect_key FROM waits
                     WHERE network = $1 AND (sender = $2 OR height = 0 AND sender = ANY($7))
                       AND (takes = 0 OR retry_at <= $3)
                       AND height <= (SELECT final_height FROM watches WHERE network = $1)
                     ORDER BY height LIMIT $4 FOR NO KEY UPDATE SKIP LOCKED))
                 RETURNING effect_key, call"""
        sender = f"{self._service}:{self._tag}"
        peers = [f"{each}:" for each in SHARE_GAS_KEYS if self._service in SHARE_GAS_KEYS]
        rows = await self._database.fetch(
            sql, self._network, sender, now, limit, self._patience, MAX_RETRY_PAUSE, peers
        )
        return [EffectRequest(key=k, call=_decode_call(call), may_sign=False) for k, call in rows]

    async def end(self, keys: Sequence[str], now: datetime) -> None:
        # An attempt that is still open has lost its block, and later slots wait behind it.
        sql = f"""WITH ended AS (
                     DELETE FROM waits WHERE effect_key = ANY(array(
                         SELECT effect_key FROM waits WHERE effect_key = ANY($1)
                         ORDER BY effect_key FOR UPDATE))
                     RETURNING effect_key),
                 woken AS (INSERT INTO wakeups (effect_key) SELECT effect_key FROM ended)
                 UPDATE attempts SET tend_at = $2
                 WHERE effect_key = ANY(array(
                     SELECT effect_key FROM attempts
                     WHERE effect_key = ANY(array(SELECT effect_key FROM ended)) AND {_IS_OPEN}
                     ORDER BY tx_hash, place FOR NO KEY UPDATE))
                   AND {_IS_OPEN}"""
        await self._database.execute(sql, keys, now)

    def _owner_of(self, call: Call) -> str:
        return f"{owner_of(call, self._service)}:{self._tag}"


class SqlWakeups:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def watched(self, keys: Sequence[str]) -> set[str]:
        sql = "SELECT effect_key FROM waits WHERE effect_key = ANY($1)"
        return set(await column(self._database, sql, keys))

    async def oldest(self, limit: int) -> list[Wakeup]:
        sql = "SELECT id, effect_key FROM wakeups ORDER BY id LIMIT $1"
        if not (rows := await self._database.fetch(sql, limit)):
            return []
        found = await proofs.find(self._database, [key for _, key in rows])
        return [Wakeup(id, key, proof) for (id, key), proof in zip(rows, found, strict=True)]

    async def forget(self, wakeups: Sequence[Wakeup]) -> None:
        sql = """DELETE FROM wakeups WHERE id = ANY(array(
                     SELECT id FROM wakeups WHERE id = ANY($1) FOR UPDATE SKIP LOCKED))"""
        await self._database.execute(sql, [wakeup.id for wakeup in wakeups])
