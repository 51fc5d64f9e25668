"""A numbered part of a list that is small enough to count."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from tollway.store.database import Queryable, records

_T = TypeVar("_T")


@dataclass(frozen=True)
class Slice(Generic[_T]):
    items: list[_T]
    # How many come before these, and how many there are in all.
    offset: int
    total: int


async def slice_of(
    source: Queryable,
    kind: type[_T],
    rows: str,
    order: str,
    offset: int,
    limit: int,
    *arguments: object,
) -> Slice[_T]:
    """Counts and pages the query `rows`. Past the end of a list that has shrunk, gives its last."""
    sql = f"""SELECT row_to_json(t) FROM (
                  SELECT * FROM ({rows}) t ORDER BY {order} OFFSET {offset:d} LIMIT {limit:d}) t"""
    items = await records(source, kind, sql, *arguments)
    # A page that is not full ends the list, which spares a search its second reading.
    if len(items) < limit and (items or not offset):
        return Slice(items, offset, offset + len(items))
    total = int(await source.fetchval(f"SELECT count(*) FROM ({rows}) t", *arguments))
    if items:
        return Slice(items, offset, total)
    last = max(min(total, offset) - 1, 0) // limit * limit
    return await slice_of(source, kind, rows, order, last, limit, *arguments)
