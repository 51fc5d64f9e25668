"""Which claimed money has reached its treasury, and what waits for the rest.

A sweep is one transfer for all channels, and names none. So it pays for the oldest claims first.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import Final

from tollway.chains.network import Network
from tollway.chains.tags import tagged
from tollway.saga.channels.following import LONGEST_PAUSE
from tollway.saga.postings import BookedAs
from tollway.saga.table import AWAITING_DEPTH, State
from tollway.store import movements
from tollway.store.database import Connection, Database, Queryable, column
from tollway.store.rosters import Standing, TreasuryRow
from tollway.store.states import listed

# A claim that no payout has needed by then is swept all the same.
LONGEST_UNSWEPT: Final = timedelta(days=1)

# The claims `c` whose money has not reached the treasury `r`, with their settlements `s`.
_UNSWEPT: Final = """channel_receivers r, LATERAL (
        SELECT * FROM channel_claims
        WHERE (network, receiver) = (r.network, r.receiver) AND position > r.swept OFFSET 0) c,
    LATERAL (SELECT * FROM settlements WHERE id = c.settlement_id OFFSET 0) s
    WHERE r.claimed > r.swept"""
_STANDING: Final = """SELECT FROM treasury_standings t
    WHERE (t.network, lower(t.address)) = (r.network, r.receiver)"""
_RESTING: Final = listed(AWAITING_DEPTH | {State.ACCRUING, State.REPULLING, State.PULL_REVERSED})


async def waiting(source: Queryable, saga_ids: Sequence[str]) -> list[bool]:
    """Returns, for each payout or refund, whether some of its money is still to be swept.

    Nothing waits for a treasury that is leaked or given up: that money is the operator's loss.
    """
    sql = f"""SELECT unnest(ARRAY[s.id, s.payout_id] || array(
                  SELECT id FROM payouts p WHERE s.withheld > 0 AND id = ANY($1)
                    AND from_reserve > 0 AND (merchant_id, network) = (s.merchant_id, s.network)))
              FROM {_UNSWEPT} AND (s.withheld > 0 OR ARRAY[s.id, s.payout_id]::text[] && $1)
                AND NOT EXISTS ({_STANDING} AND (
                    standing = '{Standing.LEAKED}' OR closed_at IS NOT NULL AND remaining <> ''))"""
    found = set(await column(source, sql, saga_ids))
    return [id in found for id in saga_ids]


async def needed(source: Queryable, network: str) -> list[str]:
    """Returns, in lower case, the treasuries that need their claimed money now."""
    sql = f"""SELECT DISTINCT r.receiver FROM {_UNSWEPT} AND r.network = $1
                AND (s.state NOT IN ({_RESTING}) OR s.withheld > 0
                     OR c.found_at < now() - $2::interval
                     OR EXISTS ({_STANDING} AND standing = '{Standing.RETIRING}'))"""
    return await column(source, sql, network, LONGEST_UNSWEPT)


async def is_under_way(source: Queryable, network: str, receiver: str) -> bool:
    sql = """SELECT FROM channel_calls WHERE network = $1 AND due_at IS NOT NULL
               AND task->>'type' = 'sweep' AND lower(task->>'receiver') = $2 LIMIT 1"""
    return bool(await source.fetch(sql, network, receiver))


async def book(database: Database, network: Network, treasury: TreasuryRow, contract: str) -> None:
    """Books what the channel contract has sent the treasury, as far as final claims explain it.

    The rest is a deposit, but only once every claim that could have come before it is credited.
    """
    sql = f"""SELECT event_id, amount, NOT EXISTS (
                  SELECT FROM channels WHERE network = $1
                    AND lower(config->>'receiver') = lower($4)
                    AND credited_until <= extract(epoch FROM m.seen_at))
              FROM movements m WHERE {movements.UNPROVEN} AND amount > 0
                AND lower(counterparty) = lower($2) AND split_part(event_id, ':@', 2) = $3
              ORDER BY seen_at, event_id"""
    arguments = (network.id, contract, treasury.tag, treasury.address)
    if not await database.fetch(sql, *arguments):
        return
    is_in_doubt = False
    async with movements.booking(database) as connection:
        # Read before the claims, so that those of a channel that is up to date are all counted.
        for event_id, amount, is_all_credited in await connection.fetch(sql, *arguments):
            covered, swept = await _cover(connection, network.id, treasury.address, amount)
            if covered == amount:
                await movements.book_as(connection, network, event_id, BookedAs.SWEPT)
                continue
            if covered:
                part = tagged(f"{event_id.partition(':@')[0]}:swept:{swept}", treasury.tag)
                await _split(connection, network.id, event_id, part, covered)
                await movements.book_as(connection, network, part, BookedAs.SWEPT)
            if is_all_credited:
                await movements.book_as(connection, network, event_id, BookedAs.DEPOSIT)
            is_in_doubt |= not is_all_credited
    if is_in_doubt:
        await _read_all_soon(database, network.id, treasury.address)


async def _read_all_soon(target: Queryable, network: str, receiver: str) -> None:
    """An empty channel is read once a day, and a restore may have forgotten that it was in use."""
    sql = """UPDATE channels SET due_at = now() WHERE id = ANY(array(
                 SELECT id FROM channels WHERE network = $1 AND due_at > now() AND NOT is_open
                   AND lower(config->>'receiver') = lower($2) AND read_at < now() - $3::interval
                 FOR NO KEY UPDATE SKIP LOCKED))"""
    await target.execute(sql, network, receiver, LONGEST_PAUSE)


async def _cover(
    connection: Connection, network: str, receiver: str, amount: int
) -> tuple[int, int]:
    """Sets up to `amount` against unswept claims. Returns how much, and all that is now swept."""
    sql = """UPDATE channel_receivers r SET swept = least(r.claimed, r.swept + $3)
             FROM channel_receivers old
             WHERE (r.network, r.receiver) = ($1, lower($2))
               AND (old.network, old.receiver) = (r.network, r.receiver)
             RETURNING r.swept - old.swept, r.swept"""
    row = await connection.fetchrow(sql, network, receiver, amount)
    return (row[0], row[1]) if row else (0, 0)


async def _split(
    connection: Connection, network: str, event_id: str, part_id: str, amount: int
) -> None:
    sql = """WITH rest AS (
                 UPDATE movements SET amount = amount - $4 WHERE (network, event_id) = ($1, $2)
                 RETURNING *)
             INSERT INTO movements (network, event_id, tx_hash, amount, counterparty, seen_at)
             SELECT network, $3, tx_hash, $4, counterparty, seen_at FROM rest"""
    await connection.execute(sql, network, event_id, part_id, amount)
