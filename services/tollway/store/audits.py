"""What the audit reads, and its record of the rows that it has verified."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from typing import Final

from msgspec import Struct

from tollway.chains.tags import tagged
from tollway.messages.calls import Proof
from tollway.messages.steps import Step, effect_key
from tollway.saga.postings import Posting, StrayMovement, treasury_change
from tollway.saga.records import Saga
from tollway.store import sagas, treasuries
from tollway.store.database import Connection, Database, Queryable, as_columns, column, records
from tollway.store.rosters import TreasuryRow

FIRST_ID: Final = -(2**63)
LAST_ID: Final = 2**63 - 1
_CHAIN_STEPS: Final = (Step.PULL, Step.REFUND, Step.TRANSFER, Step.BURN, Step.MINT)


class LedgerRow(Struct, frozen=True, kw_only=True):
    """A row of the ledger, not yet validated: its fields may hold anything."""

    id: int
    digest: str
    audited: bool
    fields: dict[str, object]


class UnauditedRow(Struct, frozen=True, kw_only=True):
    """A ledger row that is new, changed or deleted since the audit last verified it."""

    id: int
    reference: str
    kind: str
    network: str
    audited: bool
    present: bool


class StoredProof(Struct, frozen=True, kw_only=True):
    network: str
    proof: Proof
    proven_at: datetime
    audited: bool
    # The change to the treasury's balance, if the history read so far has the proof's event.
    moved: int | None
    # By amount: the ids of the event's movements. A move between treasuries has two.
    movements: Mapping[int, str] = {}

    @property
    def inflow_id(self) -> str:
        return self.movements.get(self.proof.amount, self.proof.event_id)


class Evidence(Struct, frozen=True, kw_only=True):
    """One snapshot of all that the database holds about some ledger references."""

    sagas: Mapping[str, Saga]
    # Sagas of a later release, which this one cannot judge.
    unreadable: Collection[str]
    # Sagas that wait for the recorder.
    queued: Collection[str]
    strays: Mapping[str, StrayMovement]
    # By network, its first.
    treasuries: Mapping[str, TreasuryRow]
    later_treasuries: Sequence[TreasuryRow] = ()
    # By effect key.
    proofs: Mapping[str, StoredProof]
    # By reference and kind.
    rows: Mapping[str, Mapping[str, LedgerRow]]


class VerifiedPosting(Struct, frozen=True):
    row: LedgerRow
    posting: Posting
    # The movement that it books, if any.
    event_id: str | None


class AuditedBooks(Struct, frozen=True, kw_only=True):
    """One snapshot of a network's audited balances."""

    treasury: TreasuryRow | None
    later_treasuries: Sequence[TreasuryRow] = ()
    balances: Mapping[str, int]
    # The sum of the final movements whose postings are not audited yet.
    unbooked: int
    # By treasury, in lower case: what is claimed on channels, and not swept into it.
    unswept: Mapping[str, int] = {}


@asynccontextmanager
async def snapshot(database: Database) -> AsyncIterator[Connection]:
    async with (
        database.connection() as connection,
        connection.transaction(isolation="repeatable_read", readonly=True),
    ):
        yield connection


async def unaudited_effects(source: Queryable, after: str, limit: int) -> list[str]:
    sql = "SELECT effect_key FROM proofs WHERE NOT audited AND effect_key > $1 ORDER BY 1 LIMIT $2"
    return await column(source, sql, after, limit)


async def has_passed(source: Queryable, posting: Posting) -> bool:
    sql = "SELECT FROM audited_postings WHERE reference = $1 AND kind = $2"
    return bool(await source.fetch(sql, posting.reference, posting.kind))


async def newest_audited_id(source: Queryable) -> int:
    return int(await source.fetchval("SELECT coalesce(max(id), 0) FROM audited_postings"))


async def unaudited_rows(
    source: Queryable, first: int, span: int
) -> tuple[list[UnauditedRow], int]:
    """Scans about `span` rows from id `first`. Returns the unaudited ones, and the last id."""
    sql = """SELECT least($3::bigint,
                 (SELECT id FROM ledger WHERE id >= $1 ORDER BY id OFFSET $2 LIMIT 1),
                 (SELECT id FROM audited_postings WHERE id >= $1 ORDER BY id OFFSET $2 LIMIT 1))"""
    last = await source.fetchval(sql, first, span, LAST_ID)
    sql = """SELECT json_build_object(
                 'id', id, 'reference', coalesce(a.reference, l.reference),
                 'kind', coalesce(a.kind, l.kind), 'network', coalesce(a.network, l.network),
                 'audited', a.digest IS NOT NULL, 'present', l.digest IS NOT NULL)
             FROM (SELECT id, reference, kind, network, posting_digest(ledger) AS digest
                   FROM ledger WHERE id BETWEEN $1 AND $2) l
             FULL JOIN (SELECT * FROM audited_postings WHERE id BETWEEN $1 AND $2) a USING (id)
             WHERE l.digest IS DISTINCT FROM a.digest"""
    return await records(source, UnauditedRow, sql, first, last), last


async def gas_mismatches(
    source: Queryable, after: str, span: int
) -> tuple[list[tuple[str, str]], str | None]:
    """Returns each (network, hash) whose gas row and attempt disagree, and the last hash read."""
    sql = """SELECT least(
                 (SELECT tx_hash FROM attempts WHERE tx_hash > $1 ORDER BY 1 OFFSET $2 LIMIT 1),
                 (SELECT tx_hash FROM gas_ledger WHERE tx_hash > $1 ORDER BY 1 OFFSET $2 LIMIT 1)
             )"""
    last = await source.fetchval(sql, after, span)
    within = "tx_hash > $1 AND tx_hash <= coalesce($2, chr(1114111))"
    sql = f"""SELECT DISTINCT network, tx_hash FROM (SELECT * FROM gas_ledger WHERE {within}) g
              FULL JOIN (SELECT tx_hash, network, place, effect_key, signer, cost FROM attempts
                         WHERE {within} AND cost <> 0) a USING (tx_hash, network, place)
              WHERE (g.cost, g.payer, g.step)
                    IS DISTINCT FROM (a.cost, a.signer, step_of(a.effect_key))"""
    rows = await source.fetch(sql, after, last)
    return [(network, tx_hash) for network, tx_hash in rows], last


async def evidence(database: Database, references: Collection[str]) -> Evidence:
    ids = list(references)
    async with snapshot(database) as connection:
        found = {saga.id: saga for saga in await sagas.load(connection, ids)}
        others = [id for id in ids if id not in found]
        unreadable = await sagas.existing(connection, others)
        sql = "SELECT array(SELECT saga_id FROM unrecorded WHERE saga_id = ANY($1))"
        queued = await connection.fetchval(sql, ids)
        sql = """SELECT row_to_json(m) FROM unnest($1::text[]) reference JOIN movements m
                   ON network = split_part(reference, '/', 1)
                  AND event_id = split_part(reference, '/', 2) COLLATE "C"
                 WHERE booked_as IS NOT NULL"""
        strays = await records(connection, StrayMovement, sql, others)
        opened = await treasuries.load_all(connection)
        sql = """SELECT * FROM proofs p, LATERAL (
                     SELECT array_agg(m.amount) AS amounts, array_agg(m.event_id) AS movement_ids
                     FROM unnest($2::text[]) ending
                     JOIN movements m ON m.network = p.network AND m.event_id = p.event_id || ending
                 ) moved WHERE effect_key = ANY($1)"""
        keys = [effect_key(id, step) for id in found for step in _CHAIN_STEPS]
        proofs = await connection.fetch(sql, keys, list({tagged("", row.tag) for row in opened}))
        sql = """SELECT json_build_object('id', id, 'digest', posting_digest(l), 'fields', l,
                     'audited', EXISTS (SELECT FROM audited_postings a WHERE a.id = l.id))
                 FROM ledger l WHERE reference = ANY($1)"""
        rows = await records(connection, LedgerRow, sql, ids)
    by_reference = defaultdict[str, dict[str, LedgerRow]](dict)
    for row in rows:
        by_reference[str(row.fields["reference"])][str(row.fields["kind"])] = row
    return Evidence(
        sagas=found,
        unreadable=unreadable,
        queued=set(queued),
        strays={stray.reference: stray for stray in strays},
        treasuries={row.network: row for row in opened if not row.tag},
        later_treasuries=[row for row in opened if row.tag],
        proofs={
            row["effect_key"]: StoredProof(
                network=row["network"],
                proof=Proof(**{name: row[name] for name in Proof.__struct_fields__}),
                proven_at=row["proven_at"],
                audited=row["audited"],
                moved=min(row["amounts"] or (), default=None),
                movements=dict(zip(row["amounts"] or (), row["movement_ids"] or (), strict=True)),
            )
            for row in proofs
        },
        rows=by_reference,
    )


async def remember(
    connection: Connection, passed: Sequence[VerifiedPosting], keys: Collection[str]
) -> None:
    """Notes rows and proofs as audited. A row that another audit passed first counts once."""
    await connection.execute(
        "UPDATE proofs SET audited = true WHERE effect_key = ANY($1) AND NOT audited", list(keys)
    )
    if not passed:
        return
    rows = [
        (p.row.id, p.row.digest, p.posting.reference, p.posting.kind, p.posting.network)
        for p in passed
    ]
    sql = """INSERT INTO audited_postings
             SELECT * FROM unnest($1::bigint[], $2::uuid[], $3::text[], $4::text[], $5::text[])
             ON CONFLICT DO NOTHING RETURNING id"""
    new = set(await column(connection, sql, *as_columns(rows)))
    balances, booked = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for each in passed:
        if each.row.id in new:
            posting = each.posting
            balances[posting.network, posting.source] -= posting.amount
            balances[posting.network, posting.destination] += posting.amount
            if each.event_id:
                booked[posting.network, each.event_id] += treasury_change(posting)
    sql = """INSERT INTO audited_balances AS b VALUES ($1, $2, $3)
             ON CONFLICT (network, account) DO UPDATE SET balance = b.balance + $3"""
    await connection.executemany(sql, [(*key, change) for key, change in balances.items()])
    sql = "UPDATE movements SET booked = booked + $3 WHERE network = $1 AND event_id = $2"
    await connection.executemany(sql, [(*key, change) for key, change in booked.items()])


async def audited_books(database: Database, network: str) -> AuditedBooks:
    async with snapshot(database) as connection:
        sql = "SELECT account, balance FROM audited_balances WHERE network = $1"
        balances = await connection.fetch(sql, network)
        sql = "SELECT sum(amount - booked) FROM movements WHERE network = $1 AND booked <> amount"
        unbooked = await connection.fetchval(sql, network)
        opened = [row for row in await treasuries.load_all(connection) if row.network == network]
        sql = "SELECT receiver, claimed - swept FROM channel_receivers WHERE network = $1"
        return AuditedBooks(
            unswept=dict(map(tuple, await connection.fetch(sql, network))),
            treasury=next((row for row in opened if not row.tag), None),
            later_treasuries=[row for row in opened if row.tag],
            balances={account: int(balance) for account, balance in balances},
            unbooked=int(unbooked or 0),
        )


async def claim_turn(source: Queryable, period: timedelta, sweep: timedelta) -> bool | None:
    """Claims the next audit. Returns None if none is due, else whether to read the whole ledger.

    That follows a difference too, or the next run would seem to have found it mended.
    """
    sql = """UPDATE audit_schedule SET claimed_at = now()
             WHERE claimed_at IS NULL OR claimed_at <= now() - $1::interval
             RETURNING swept_at IS NULL OR swept_at <= now() - $2::interval
                       OR report->'differences' @> '[{"inLedger": true}]'"""
    whole: bool | None = await source.fetchval(sql, period, sweep)
    return whole


async def store_report(source: Queryable, report: str, began: datetime, *, whole: bool) -> None:
    """Stores an audit's report, unless a run that began later has stored its own."""
    sql = """UPDATE audit_schedule SET report = $1, reported_at = $2,
                                       swept_at = CASE WHEN $3 THEN $2 ELSE swept_at END
             WHERE reported_at IS NULL OR reported_at <= $2"""
    await source.fetch(sql, report, began, whole)


async def last_report(source: Queryable) -> str | None:
    report: str | None = await source.fetchval("SELECT report FROM audit_schedule")
    return report
