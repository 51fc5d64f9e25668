"""Counts and adds up a list, at a cost that does not grow with the list."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import ClassVar, Final

from msgspec import Struct

from tollway.saga.fees import SUM_DECIMALS
from tollway.saga.table import State
from tollway.store import search
from tollway.store.database import Database, Queryable, records
from tollway.store.search import Filter

# The most rows that a count reads, of each state that it asks for.
MAX_COUNTED: Final = 10_000


class Total(Struct, frozen=True):
    count: int = 0
    amount: int = 0
    oldest: datetime | None = None
    # If not, rows were left unread, and the count and the amount are lower bounds.
    is_exact: bool = True

    decimals: ClassVar = SUM_DECIMALS

    @classmethod
    def of(cls, parts: Iterable["Total"]) -> "Total":
        parts = list(parts)
        return cls(
            sum(part.count for part in parts),
            sum(part.amount for part in parts),
            min((part.oldest for part in parts if part.oldest), default=None),
            all(part.is_exact for part in parts),
        )


class Group(Total, frozen=True, kw_only=True):
    """Settlements on one route. `state` is None unless the filter names states."""

    state: State | None
    network: str
    seller_network: str


def reading(columns: str, matches: str, rows: str) -> str:
    """Returns a query for the totals, by `columns`, of those of the first rows that match.

    `rows` has no LIMIT, and gives `amount`, `decimals` and `created_at`.
    """
    return f"""SELECT {columns}, count(*) FILTER (WHERE {matches}) AS count,
                   coalesce(sum(amount) FILTER (WHERE {matches}), 0)
                       * (10 ^ ({SUM_DECIMALS} - decimals))::bigint AS amount,
                   min(created_at) FILTER (WHERE {matches}) AS oldest,
                   sum(count(*)) OVER () <= {MAX_COUNTED} AS is_exact
               FROM ({rows} LIMIT {MAX_COUNTED + 1}) s GROUP BY {columns}, decimals"""


async def of_rows(source: Queryable, rows: str, matches: str, arguments: Sequence[object]) -> Total:
    sql = f"SELECT row_to_json(t) FROM ({reading('network', matches, rows)}) t"
    return Total.of(await records(source, Total, sql, *arguments))


async def groups(database: Database, wanted: Filter) -> list[Group]:
    """Returns the matching settlements' totals by state and route. Some may count nothing."""
    async with search.planned_afresh(database) as connection:
        parts, unindexed, arguments = await search.sources(connection, wanted)
        if not parts:
            return []
        sql = " UNION ALL ".join(
            f"""SELECT row_to_json(t) FROM (
                    {reading("state, network, seller_network", unindexed, _rows(part))}) t"""
            for part in parts
        )
        return await records(connection, Group, sql, *arguments)


async def of_settlements(database: Database, wanted: Filter) -> Total:
    return Total.of(await groups(database, wanted))


def _rows(part: search.Source) -> str:
    state = f"'{part.state}'" if part.state else "NULL"
    order = "ORDER BY s.created_at DESC" if part.is_ordered else ""
    return f"""SELECT {state}::text AS state, s.network, s.seller_network, s.protocol, s.amount,
                      s.decimals, s.created_at FROM {part.clause} {order}"""
