"""What the gateway writes about a payment: that it was accepted, and who got its success."""

from collections.abc import Sequence
from datetime import datetime

from tollway.messages.steps import Step, effect_key
from tollway.saga.records import Settlement
from tollway.saga.table import CLAIMABLE, Trigger
from tollway.store import sagas
from tollway.store.database import Database, records


async def find(database: Database, ids: Sequence[str]) -> list[Settlement | None]:
    found = await records(
        database, Settlement, "SELECT row_to_json(s) FROM settlements s WHERE id = ANY($1)", ids
    )
    by_id = {settlement.id: settlement for settlement in found}
    return [by_id.get(id) for id in ids]


async def accept(database: Database, settlements: Sequence[Settlement]) -> list[bool]:
    """True for each that made its row. Of several with one id, the first does."""
    firsts = {settlement.id: settlement for settlement in reversed(settlements)}
    new = await sagas.insert(database, Settlement, list(firsts.values()))
    return [s.id in new and firsts[s.id] is s for s in settlements]


async def claim(
    database: Database, claims: Sequence[tuple[str, str]], now: datetime
) -> list[Settlement | None]:
    """Takes pairs of settlement and caller, and gives the rows as they are afterwards.

    One that is to be refunded is not claimed, or its buyer would have both goods and money.
    """
    firsts = dict(reversed(claims))
    won = await records(
        database,
        Settlement,
        """UPDATE settlements s
           SET claim = new.claim, due_at = CASE state WHEN 'unclaimed' THEN $3 ELSE due_at END
           FROM unnest($1::text[], $2::text[]) new(id, claim)
           WHERE s.id = new.id AND s.id = ANY(array(
               SELECT id FROM settlements WHERE id = ANY($1) AND claim IS NULL AND state = ANY($4)
                 AND id NOT IN (SELECT saga_id FROM signals WHERE kind = 'refund')
               ORDER BY id FOR NO KEY UPDATE))
           RETURNING row_to_json(s)""",
        *(list(firsts), list(firsts.values()), now, list(CLAIMABLE)),
    )
    rows: dict[str, Settlement | None] = {settlement.id: settlement for settlement in won}
    if rest := [id for id in firsts if id not in rows]:
        rows |= zip(rest, await find(database, rest), strict=True)
    return [rows[id] for id, _ in claims]


async def give_back(
    database: Database, settlement_id: str, caller: str, grace_ends_at: datetime
) -> None:
    """Undoes a claim and what followed from it, unless a payout has already taken the money."""
    await database.execute(
        """WITH undone AS (
               UPDATE settlements
               SET claim = NULL, state = CASE state WHEN 'accruing' THEN 'unclaimed' ELSE state END,
                   due_at = CASE WHEN state IN ('unclaimed', 'accruing') THEN $3 ELSE due_at END
               WHERE id = $1 AND claim = $2 RETURNING id, state)
           INSERT INTO journal (saga_id, at, event, state, attempt, detail)
           SELECT id, now(), $4, state, 0, 'its caller left before it was told' FROM undone""",
        *(settlement_id, caller, grace_ends_at, Trigger.CLAIM_RETURNED),
    )


async def newest_pull_hash(database: Database, settlement_id: str) -> str | None:
    tx_hash: str | None = await database.fetchval(
        "SELECT tx_hash FROM attempts WHERE effect_key = $1 ORDER BY number DESC LIMIT 1",
        effect_key(settlement_id, Step.PULL),
    )
    return tx_hash


async def challenge_secret(database: Database) -> bytes:
    return bytes(await database.fetchval("SELECT secret FROM challenge_secret"))
