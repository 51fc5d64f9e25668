"""The sender's journal, on PostgreSQL."""

from collections import defaultdict
from collections.abc import AsyncIterator, Container, Mapping, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from datetime import datetime, timedelta
from typing import Final

import asyncpg
import msgspec
from msgspec.structs import replace

from tollway.chains.network import Network
from tollway.chains.ports import Attempt, Signed, SignerState
from tollway.chains.sender.attempts import (
    IS_HELD,
    Effect,
    EffectRequest,
    End,
    Ending,
    JournalChanged,
    SlotTaken,
    VoidAttemptLanded,
    replacements,
    why_effect_blocks,
    why_saga_blocks,
)
from tollway.messages.calls import Proof
from tollway.messages.steps import Step, effect_key
from tollway.saga.channels.calls import is_refund_key
from tollway.saga.records import is_payout_id, is_refund_id
from tollway.store import doubts, held, holds, refunds, sagas, signing_rights, treasuries
from tollway.store.channels import calls
from tollway.store.database import Connection, Database, Queryable, as_columns, column
from tollway.store.held import NO_DENY_LIST, HoldRules
from tollway.store.journal import AdminEntry

MAX_TEND_PAUSE: Final = timedelta(seconds=30)
MAX_COUNTED_ATTEMPTS: Final = 100
UNFOUNDED_REFUND: Final = "its payment does not allow this refund"

decode_attempt: Final = msgspec.msgpack.Decoder(Attempt).decode
# The database epoch in which this task last read effects. Rounds share a store, but not a task.
_READ_IN_EPOCH: Final = ContextVar("read_in_epoch", default="")


class SqlAttemptStore:
    def __init__(
        self,
        database: Database,
        network: Network,
        service: str,
        *,
        treasury: bool,
        tag: str = "",
        hold_rules: HoldRules = NO_DENY_LIST,
    ) -> None:
        self._database = database
        self._network = network.id
        self._patience = timedelta(seconds=network.resend_seconds)
        self._service = service
        self._treasury = treasury
        self._tag = tag
        self._settings = network
        self._hold_rules = hold_rules

    async def effects(self, keys: Sequence[str]) -> Mapping[str, Effect]:
        # One statement, so that a landed attempt is never seen without its proof.
        sql = """SELECT key, a.body, a.ending, p.tx_hash, p.event_id, p.amount, p.message,
                        (SELECT database_epoch())
                 FROM unnest($1::text[]) key
                 LEFT JOIN LATERAL (SELECT * FROM attempts WHERE effect_key = key OFFSET 0) a
                   ON true
                 LEFT JOIN LATERAL (SELECT * FROM proofs WHERE effect_key = key OFFSET 0) p
                   ON true
                 ORDER BY a.number"""
        rows = await self._database.fetch(sql, keys)
        attempts = defaultdict[str, list[Attempt]](list)
        ends = defaultdict[str, dict[str, End]](dict)
        proofs: dict[str, Proof] = {}
        for key, body, ending, tx_hash, event_id, amount, message, epoch in rows:
            _READ_IN_EPOCH.set(epoch)
            if body is not None:
                attempts[key].append(attempt := decode_attempt(body))
                if ending is not None:
                    ends[key][attempt.signed.tx_hash] = End(ending)
            if tx_hash is not None:
                proofs[key] = Proof(
                    tx_hash=tx_hash, event_id=event_id, amount=amount, message=message
                )
        return {k: Effect(attempts=attempts[k], ends=ends[k], proof=proofs.get(k)) for k in keys}

    async def lanes(self, signers: Sequence[str]) -> Mapping[str, SignerState]:
        sql = f"""SELECT key,
                     greatest(0,
                         (SELECT max(slot) + 1 FROM attempts WHERE network = $1
                            AND signer = key AND slot IS NOT NULL AND NOT replacement),
                         (SELECT opening_slot FROM {treasuries.ALL} t
                          WHERE network = $1 AND lower(address) = lower(key))),
                     (SELECT count(DISTINCT slot) FROM (
                          SELECT slot FROM attempts
                          WHERE network = $1 AND signer = key AND ending IS NULL
                          LIMIT {"ALL" if self._treasury else MAX_COUNTED_ATTEMPTS}) open),
                     EXISTS (SELECT FROM gas_keys
                             WHERE network = $1 AND address = key AND accepted_until IS NOT NULL)
                 FROM unnest($2::text[]) key"""
        rows = await self._database.fetch(sql, self._network, signers)
        return {signer: SignerState(*state) for signer, *state in rows}

    async def append(self, fresh: Sequence[tuple[EffectRequest, Attempt]]) -> Mapping[str, str]:
        try:
            async with self._writing() as connection:
                if refusals := await self._refusals(connection, fresh):
                    return refusals
                own = [replace(attempt, treasury=self._tag) for _, attempt in fresh]
                await self.insert(connection, own, replacement=False)
        except asyncpg.UniqueViolationError as error:
            raise SlotTaken from error
        return {}

    async def append_replacement(self, attempt: Attempt) -> bool:
        """No hold stops this: it was too late for the slot, and later slots wait behind it."""
        try:
            async with self._writing() as connection:
                # After a restore, what it replaces may be unknown here, or be in another slot.
                # A shared transaction of the effect may have been repriced in between.
                sql = """SELECT coalesce(treasury, '') FROM (
                             SELECT treasury, slot FROM attempts
                             WHERE effect_key = $1 AND members = 1 ORDER BY number DESC LIMIT 1) a
                         WHERE slot IS NOT DISTINCT FROM $3
                           AND $2 = (SELECT max(number) + 1 FROM attempts WHERE effect_key = $1)"""
                tag = await connection.fetchval(
                    sql, attempt.effect_key, attempt.number, attempt.signed.slot
                )
                if tag is None:
                    return False
                await self.insert(connection, [replace(attempt, treasury=tag)], replacement=True)
        except asyncpg.UniqueViolationError:
            return False
        return True

    async def first_member(self, tx_hash: str) -> Attempt | None:
        sql = "SELECT body FROM attempts WHERE tx_hash = $1 AND network = $2 AND place = 0"
        body = await self._database.fetchval(sql, tx_hash, self._network)
        return decode_attempt(body) if body else None

    async def replace_shared(self, tx_hash: str, signed: Signed, now: datetime) -> bool:
        sql = """SELECT body, last FROM attempts a, LATERAL (
                     SELECT max(number), max(number) FILTER (WHERE members > 1) FROM attempts
                     WHERE effect_key = a.effect_key) effect(last, last_shared)
                 WHERE tx_hash = $1 AND network = $2 AND number = last_shared ORDER BY place"""
        try:
            async with self._writing() as connection:
                if not (rows := await connection.fetch(sql, tx_hash, self._network)):
                    return False
                members = [decode_attempt(row["body"]) for row in rows]
                better = replacements(members, [row["last"] for row in rows], signed, now)
                await self.insert(connection, better, replacement=True)
        except asyncpg.UniqueViolationError:
            return False
        return True

    async def confirm(self, tx_hashes: Sequence[str]) -> set[str]:
        """A commit whose wait for the standby was cut short can be read, and still be lost.

        A row lock is written to the WAL, so its commit waits until the standby has all that came
        before. This kind of lock neither waits for an update of the row nor holds one up.
        """
        sql = "SELECT tx_hash FROM attempts WHERE tx_hash = ANY($2) AND network = $1 FOR KEY SHARE"
        return set(await column(self._database, sql, self._network, tx_hashes))

    async def conclude(
        self, endings: Sequence[Ending], proofs: Mapping[str, Proof], now: datetime
    ) -> set[str]:
        async with self._writing() as connection:
            refuted = self._treasury and await _refute_voids(connection, self._network, endings)
            if not refuted:
                return await conclude(connection, self._network, endings, proofs, now)
        raise VoidAttemptLanded(refuted[0])

    async def note_doubts(self, reasons: Mapping[str, str]) -> None:
        sql = """UPDATE attempts a SET doubt = new.doubt
                 FROM unnest($2::text[], $3::text[]) new(tx_hash, doubt)
                 WHERE a.network = $1 AND a.tx_hash = new.tx_hash AND a.ctid = ANY(array(
                     SELECT attempts.ctid FROM attempts
                     JOIN unnest($2, $3) n(tx_hash, reason) USING (tx_hash)
                     WHERE network = $1 AND ending IS NULL AND doubt IS DISTINCT FROM reason
                     FOR NO KEY UPDATE OF attempts SKIP LOCKED))"""
        texts = [reason.replace("\0", "") for reason in reasons.values()]
        await self._database.execute(sql, self._network, list(reasons), texts)

    async def neglected(self, now: datetime, limit: int) -> Sequence[EffectRequest]:
        """Returns requests for the open attempts that no sender has tended lately.

        Pullers and minters share gas keys, so each gets the other's too, and can fill its gaps.
        """
        sql = """UPDATE attempts SET tend_at = $3::timestamptz
                     + least(greatest(($3 - signed_at) / 4, $5::interval), $6::interval)
                 WHERE ctid = ANY(array(
                     SELECT ctid FROM attempts
                     WHERE network = $1 AND ending IS NULL AND tend_at <= $3
                       AND (service = 'burner') = $2 AND coalesce(treasury, '') = $7
                     ORDER BY tend_at LIMIT $4 FOR NO KEY UPDATE SKIP LOCKED))
                 RETURNING body"""
        rows = await self._database.fetch(
            sql,
            self._network,
            self._treasury,
            now,
            limit,
            self._patience,
            MAX_TEND_PAUSE,
            self._tag,
        )
        attempts = [decode_attempt(row["body"]) for row in rows]
        return [EffectRequest(key=a.effect_key, call=a.call, may_sign=False) for a in attempts]

    async def insert(
        self, target: Queryable, attempts: Sequence[Attempt], *, replacement: bool
    ) -> None:
        rows = [
            (a.signed.tx_hash, a.effect_key, a.number, a.signed.signer, a.signed.slot, a.signed_at)
            for a in attempts
        ]
        sql = """INSERT INTO attempts (tx_hash, effect_key, number, signer, slot, signed_at, body,
                                       treasury, place, members, tend_at, network, service,
                                       replacement, knows_holds)
                 SELECT new.*, signed_at + $8::interval, $9, $10, $11 OR place > 0, true
                 FROM unnest(
                     $1::text[], $2::text[], $3::int[], $4::text[], $5::bigint[], $6::timestamptz[],
                     $7::bytea[], $12::text[], $13::smallint[], $14::smallint[]
                 ) new(tx_hash, effect_key, number, signer, slot, signed_at, body, treasury, place,
                       members)
                 ORDER BY signer, slot, effect_key"""
        columns = [*as_columns(rows), [msgspec.msgpack.encode(attempt) for attempt in attempts]]
        tags = [attempt.treasury if self._treasury else None for attempt in attempts]
        shares = as_columns([(attempt.place, attempt.signed.members) for attempt in attempts])
        await target.execute(
            sql, *columns, self._patience, self._network, self._service, replacement, tags, *shares
        )

    @asynccontextmanager
    async def _writing(self) -> AsyncIterator[Connection]:
        async with self._database.transaction() as connection:
            yield connection
            # Asked last, when the transaction holds locks that keep a dump from being loaded.
            read_in = _READ_IN_EPOCH.get()
            if read_in and read_in != await connection.fetchval("SELECT database_epoch()"):
                raise JournalChanged

    async def _refusals(
        self, connection: Connection, fresh: Sequence[tuple[EffectRequest, Attempt]]
    ) -> dict[str, str]:
        if self._treasury:
            requests = [request for request, _ in fresh]
            if barred := await signing_rights.refusals(
                connection, self._settings, self._tag, requests
            ):
                return barred

        # These locks make a refund, void or cancel wait until the bytes are committed, or make the
        # bytes wait until it is. What follows is read after them, so it sees whichever came first.
        ids = [request.saga_id for request, _ in fresh if request.saga_id]
        states: dict[str, str] = {}
        for table, is_payout in (("payouts", True), ("settlements", False)):
            if wanted := [id for id in ids if is_payout_id(id) == is_payout]:
                sql = f"SELECT id, state FROM {table} WHERE id = ANY($1) ORDER BY id FOR SHARE"
                states |= {row["id"]: row["state"] for row in await connection.fetch(sql, wanted)}
        sql = """SELECT array(
                     SELECT CASE kind WHEN 'refund'
                         THEN (SELECT payout_id FROM settlements WHERE id = saga_id)
                         ELSE saga_id END
                     FROM signals WHERE kind <> 'retry'),
                     coalesce(array_agg(last_number ORDER BY n), '{}'),
                     coalesce(array_agg((landed OR proven) IS TRUE ORDER BY n), '{}')
                 FROM unnest($1::text[]) WITH ORDINALITY keys(k, n),
                 LATERAL (SELECT coalesce(max(number), 0), bool_or(ending = 'landed'),
                                 (SELECT true FROM proofs WHERE effect_key = k)
                          FROM attempts WHERE effect_key = k) effect(last_number, landed, proven)"""
        keys = [request.key for request, _ in fresh]
        [(stopped, numbers, landed)] = await connection.fetch(sql, keys)

        parts = list(filter(is_refund_id, ids))
        if parts and (unfounded := await refunds.unfounded(connection, parts)):
            return {effect_key(id, Step.TRANSFER): UNFOUNDED_REFUND for id in unfounded}

        on_hold: Container[str | None] = ()
        if self._treasury and ids:
            # Likewise a hold waits until the bytes are committed, or they wait until it is.
            await holds.lock_for_signing(connection)
            on_hold = await held.on(connection, ids, self._hold_rules)

        if channel_refunds := list(filter(is_refund_key, keys)):
            await holds.lock_for_signing(connection)
            deny_list = self._hold_rules.deny_list
            if stopped_keys := await calls.held(connection, channel_refunds, deny_list=deny_list):
                return dict.fromkeys(stopped_keys, IS_HELD)

        refusals = {}
        for (request, attempt), last_number, has_landed in zip(fresh, numbers, landed, strict=True):
            id = request.saga_id
            if why := why_effect_blocks(attempt, last_number, has_landed) or why_saga_blocks(
                request, states.get(id or ""), id in stopped, id in on_hold
            ):
                refusals[request.key] = why
        return refusals


async def load(source: Queryable, network: str, tx_hash: str) -> Attempt:
    """Returns the attempt with this hash. Of a shared transaction, the first that is open."""
    sql = """SELECT body FROM attempts WHERE tx_hash = $1 AND network = $2
             ORDER BY ending IS NOT NULL, place LIMIT 1"""
    return decode_attempt(await source.fetchval(sql, tx_hash, network))


async def declare_void(
    database: Database, doubt: doubts.Doubt, reason: str, sender: str, now: datetime
) -> bool:
    """Ends a transaction on an operator's word. Returns False if it is known to be in a block."""
    detail = f"{sender} declared it void: {reason}"
    async with database.transaction() as connection:
        sql = """SELECT place, effect_key, ending FROM attempts WHERE tx_hash = $1 AND network = $2
                 ORDER BY place FOR NO KEY UPDATE"""
        members = await connection.fetch(sql, doubt.tx_hash, doubt.network)
        if any(ending in (End.LANDED, End.MISSED) for _, _, ending in members):
            return False
        endings = [Ending(doubt.tx_hash, End.VOID, detail, place=row["place"]) for row in members]
        if not endings or not await _end(connection, doubt.network, endings, now):
            return False
        entries = [
            AdminEntry(
                saga_id=doubt.network if key.startswith("upkeep:") else key.partition(":")[0],
                at=now,
                event="declared_void",
                detail=reason,
                tx_hash=doubt.tx_hash,
                sender=sender,
                before={"doubt": doubt.reason},
                after={"ending": End.VOID},
            )
            for _, key, _ in members
        ]
        await sagas.write_journal(connection, entries)
    return True


async def _refute_voids(
    connection: Connection, network: str, endings: Sequence[Ending]
) -> list[str]:
    """Marks and returns the void attempts that have landed. A trigger then halts the treasury."""
    if not (landed := [ending.tx_hash for ending in endings if ending.end is End.LANDED]):
        return []
    # Locked first, so that none can be declared void between this look and its ending.
    sql = """SELECT FROM attempts WHERE tx_hash = ANY($2) AND network = $1
             ORDER BY tx_hash FOR NO KEY UPDATE"""
    await connection.execute(sql, network, [ending.tx_hash for ending in endings])
    sql = """UPDATE attempts a SET seen_final = true
             WHERE tx_hash = ANY($2) AND network = $1 AND ending = 'void'
               AND effect_key NOT LIKE 'upkeep:%' AND NOT slot_has_other(a)
             RETURNING tx_hash"""
    return await column(connection, sql, network, landed)


async def _end(
    connection: Connection, network: str, endings: Sequence[Ending], now: datetime
) -> int:
    """Ends attempts, and returns how many. One that is known to be in a block is not voided."""
    rows = [
        (e.tx_hash, e.end, e.detail.replace("\0", ""), e.cost, e.opened_for, e.place)
        for e in endings
    ]
    sql = """UPDATE attempts a SET ending = new.ending, detail = new.detail, cost = new.cost,
                                   opened_for = new.opened_for, ended_at = $8
             FROM unnest($1::text[], $2::text[], $3::text[], $4::numeric[], $5::text[],
                         $6::smallint[]) new(tx_hash, ending, detail, cost, opened_for, place)
             WHERE a.network = $7 AND a.tx_hash = new.tx_hash AND a.place = new.place
               AND a.tx_hash = ANY(array(SELECT DISTINCT tx_hash FROM (
                   SELECT tx_hash FROM attempts WHERE tx_hash = ANY($1) AND network = $7
                     AND ending IS DISTINCT FROM 'landed'
                   ORDER BY tx_hash, place FOR NO KEY UPDATE) locked))
               AND a.ending IS DISTINCT FROM 'landed'
               AND (new.ending <> 'void' OR NOT a.seen_final OR slot_has_other(a))
             RETURNING a.tx_hash"""
    return len(await connection.fetch(sql, *as_columns(rows), network, now))


async def conclude(
    connection: Connection,
    network: str,
    endings: Sequence[Ending],
    proofs: Mapping[str, Proof],
    now: datetime,
) -> set[str]:
    voids = [ending for ending in endings if ending.end is End.VOID]
    if endings and await _end(connection, network, endings, now) < len(endings) and voids:
        # One that was seen in a block can be void only once its fee bump has ended.
        await _end(connection, network, voids, now)
    if not proofs:
        return set()
    claims = [(k, p.event_id, p.tx_hash, p.amount, p.message) for k, p in sorted(proofs.items())]
    sql = """INSERT INTO proofs (effect_key, event_id, tx_hash, amount, message, network, proven_at)
             SELECT *, $6, $7
             FROM unnest($1::text[], $2::text[], $3::text[], $4::bigint[], $5::bytea[])
             ON CONFLICT DO NOTHING RETURNING effect_key"""
    inserted = await column(connection, sql, *as_columns(claims), network, now)
    if rest := proofs.keys() - set(inserted):
        sql = "SELECT effect_key FROM proofs WHERE effect_key = ANY($1)"
        rest -= set(await column(connection, sql, list(rest)))
    return rest
