"""What else decides where one saga's money goes, beyond its own row."""

from typing import Final

from msgspec import Struct

from tollway.saga.records import Saga
from tollway.saga.signals import SignalKind
from tollway.saga.table import State
from tollway.store import sagas
from tollway.store.database import Database, Queryable, records

# Of a voided payout's members, only so many are followed.
MAX_FOLLOWED: Final = 1000


class RelatedRows(Struct, frozen=True, kw_only=True):
    # Those that wait for the coordinator, of the settlement and of its payout.
    signals: list[SignalKind] = []
    # The settlement's part of its payout's fee.
    fee_share: int | None = None
    # How many other settlements have the same pull's transaction.
    sharing: int = 0
    # It stays out of payouts until its gateway says whether the seller was told.
    awaits_reply: bool = False


class FormerMembers(Struct, frozen=True, kw_only=True):
    """Some members of a voided payout that have gone the same way since."""

    # The payout that they are in now.
    payout_id: str | None
    state: State
    count: int


async def related_rows(
    source: Queryable, settlement_id: str | None, payout_id: str | None, pull_tx: str | None
) -> RelatedRows:
    sql = """SELECT json_build_object(
                 'signals', array(SELECT kind FROM signals WHERE saga_id IN ($1, $2)),
                 'fee_share', (SELECT fee_share FROM payout_members
                               WHERE settlement_id = $1 AND payout_id = $2),
                 'sharing', (SELECT count(*) FROM settlements WHERE pull_tx = $3 AND id <> $1),
                 'awaits_reply', EXISTS (SELECT FROM replies_in_doubt
                                         WHERE settlement_id = $1 AND held_since IS NOT NULL))"""
    return (await records(source, RelatedRows, sql, settlement_id, payout_id, pull_tx))[0]


async def is_signed(database: Database, saga: Saga) -> bool:
    """Whether its step has landed or can land. It takes no lock, so it is only for showing."""
    async with database.transaction() as connection:
        return bool(await sagas.signed(connection, [saga]))


async def former_members(source: Queryable, payout_id: str) -> list[FormerMembers]:
    sql = """SELECT row_to_json(t) FROM (
                 SELECT s.payout_id, s.state, count(*) FROM (
                     SELECT settlement_id FROM payout_members WHERE payout_id = $1
                     ORDER BY settlement_id LIMIT $2
                 ) m, LATERAL (
                     SELECT nullif(coalesce(payout_id, advance_id), $1) AS payout_id, state
                     FROM settlements WHERE id = m.settlement_id OFFSET 0) s
                 GROUP BY 1, 2 ORDER BY 3 DESC, 1) t"""
    return await records(source, FormerMembers, sql, payout_id, MAX_FOLLOWED)
