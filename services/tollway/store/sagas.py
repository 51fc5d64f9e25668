"""Reads and locks sagas, and commits decisions about them.

Rows are always locked payouts first, then settlements, each in order of id.
"""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Final

from tollway.messages.steps import effect_key
from tollway.saga.engine import Decision
from tollway.saga.records import SAGA_VERSION, Entry, Payout, Saga, Settlement, is_payout_id
from tollway.saga.table import State
from tollway.store.database import Connection, Queryable, as_json, column, insert_records, records

_TABLES: Final[dict[type[Saga], str]] = {Payout: "payouts", Settlement: "settlements"}

_PROGRESS: Final = (
    "state",
    "phase",
    "due_at",
    "attempt",
    "attempt_started_at",
    "delivery",
    "silences",
    "reason",
    "reason_code",
)
# The results of steps. They are never cleared, and some are large, so only changes are sent.
_FINDINGS: Final[dict[type[Saga], tuple[str, ...]]] = {
    Payout: (
        *("departure", "departed_at", "attested", "arrival"),
        *("lost_at", "included", "version", "retried"),
    ),
    Settlement: ("pull_tx", "pulled_at", "refund_tx", "payout_id", "retried"),
}


async def load(
    source: Queryable, ids: Collection[str], *, lock: bool = False, resting: bool = True
) -> list[Saga]:
    """Returns the sagas with these ids, payouts first, except those of a later release.

    `resting=False` also leaves out settlements in a pool or payout. No result or timer changes
    them, and a large batch may hold their locks for long.
    """
    awake = "" if resting else f"AND state NOT IN ('{State.ACCRUING}', '{State.IN_PAYOUT}')"
    sagas: list[Saga] = []
    for kind, table in _TABLES.items():
        if wanted := [id for id in ids if is_payout_id(id) == (kind is Payout)]:
            sql = f"""SELECT row_to_json(t) FROM {table} t WHERE id = ANY($1) AND version <= $2
                      {awake} ORDER BY id {"FOR NO KEY UPDATE" if lock else ""}"""
            sagas += await records(source, kind, sql, wanted, SAGA_VERSION)
    return sagas


async def existing(source: Queryable, ids: Collection[str]) -> set[str]:
    sql = """SELECT id FROM payouts WHERE id = ANY($1)
             UNION ALL SELECT id FROM settlements WHERE id = ANY($1)"""
    return set(await column(source, sql, list(ids)))


async def due(source: Queryable, now: datetime, limit: int) -> list[str]:
    # If the planner saw the time or the limit as a parameter, it would plan anew at each call.
    oldest = f"""WHERE due_at <= (SELECT $1::timestamptz) AND version <= {SAGA_VERSION}
                 ORDER BY due_at LIMIT {limit:d}"""
    sql = f"(SELECT id FROM payouts {oldest}) UNION ALL (SELECT id FROM settlements {oldest})"
    return await column(source, sql, now)


async def signed(connection: Connection, sagas: Sequence[Saga]) -> set[str]:
    """Returns the ids of the sagas whose current step has landed or can land. Lock them first."""
    ids = {effect_key(saga.id, saga.step): saga.id for saga in sagas if saga.step}
    if not ids:
        return set()
    # A void attempt that halts its treasury has landed.
    sql = """SELECT effect_key FROM attempts
             WHERE effect_key = ANY($1) AND (ending IS NULL OR ending = 'landed'
                 OR (network, tx_hash) IN (SELECT network, tx_hash FROM halts
                                           WHERE accounted_at IS NULL))
             UNION ALL SELECT effect_key FROM proofs WHERE effect_key = ANY($1)"""
    return {ids[key] for key in await column(connection, sql, list(ids))}


async def insert(connection: Queryable, kind: type[Saga], sagas: Sequence[Saga]) -> set[str]:
    """Stores the sagas that do not exist yet, and returns their ids."""
    table = _TABLES[kind]
    sql = f"""INSERT INTO {table}
              SELECT * FROM json_populate_recordset(NULL::{table}, $1) ORDER BY id
              ON CONFLICT (id) DO NOTHING RETURNING id"""
    return set(await column(connection, sql, as_json(sagas)))


async def update(connection: Connection, decisions: Sequence[Decision]) -> None:
    """Writes the columns that decisions change. Takes at most one decision for each saga."""
    for kind, findings in _FINDINGS.items():
        changed = [d for d in decisions if d.changed and isinstance(d.saga, kind)]
        if not changed:
            continue
        table, news = _TABLES[kind], [_news(decision, findings) for decision in changed]
        assignments = [f"{column} = new.{column}" for column in _PROGRESS]
        # The gateway cancels pulls, and its role may not name these columns.
        if any(name in row for row in news for name in findings):
            assignments += [f"{name} = coalesce(new.{name}, t.{name})" for name in findings]
        sql = f"""UPDATE {table} t SET {", ".join(assignments)}
                  FROM json_populate_recordset(NULL::{table}, $1) new
                  WHERE t.id = new.id AND t.id = ANY($2)"""
        await connection.execute(sql, as_json(news), [decision.saga.id for decision in changed])


def _news(decision: Decision, findings: Sequence[str]) -> dict[str, object]:
    saga, before = decision.saga, decision.before
    found = [name for name in findings if getattr(saga, name) is not getattr(before, name)]
    return {name: getattr(saga, name) for name in ("id", *_PROGRESS, *found)}


async def write_journal(connection: Queryable, entries: Sequence[Entry]) -> None:
    await insert_records(connection, "journal", entries)
