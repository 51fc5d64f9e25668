"""The conditions of a list that is paged from its newest row."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from tollway.store.database import Queryable

# The most rows that one page of the console reads for a filter that no index serves.
MAX_SEARCHED: Final = 20_000


class Selection(Struct, frozen=True, kw_only=True):
    """What payouts, refunds and channels can all be listed by."""

    merchant_id: str | None = None
    network: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    # Where the page before this one ended.
    before: tuple[datetime, str] | None = None
    # The oldest row to take.
    through: tuple[datetime, str] | None = None

    def newest_first(
        self, limit: int, tests: Mapping[str, object], *conditions: str
    ) -> tuple[str, list[object]]:
        """Returns the clauses that follow FROM, and their arguments. See `where`."""
        clause, arguments = self.matching(tests, *conditions)
        return f"WHERE {clause} ORDER BY created_at DESC, id DESC LIMIT {limit:d}", arguments

    def matching(self, tests: Mapping[str, object], *conditions: str) -> tuple[str, list[object]]:
        own = {
            "merchant_id = {}": self.merchant_id,
            "network = {}": self.network,
            "created_at >= {}": self.since,
            "created_at < {}": self.until,
        }
        return where({**own, **tests}, self.before, *conditions, through=self.through)


async def search_limit(
    source: Queryable, table: str, wanted: Selection
) -> tuple[datetime, str] | None:
    """Returns the last of the next `MAX_SEARCHED` rows on any network. None if there are fewer."""
    tests, arguments = replace(wanted, network=None).matching({})
    sql = f"""SELECT created_at, id FROM {table} WHERE {tests}
              ORDER BY created_at DESC, id DESC OFFSET {MAX_SEARCHED - 1} LIMIT 1"""
    return next(((at, id) for at, id in await source.fetch(sql, *arguments)), None)


def where(
    tests: Mapping[str, object],
    before: tuple[datetime, str] | None,
    *conditions: str,
    table: str = "",
    through: tuple[datetime, str] | None = None,
    after: Sequence[object] = (),
) -> tuple[str, list[object]]:
    """Joins the conditions, and the tests that have a value for their `{}`.

    Also returns those values, `after` the arguments that the statement already has.
    """
    parts, arguments = [], list(after)
    for test, value in tests.items():
        if value is not None:
            arguments.append(value)
            parts.append(test.format(f"${len(arguments)}"))
    parts += conditions
    for sign, row in (("<", before), (">=", through)):
        if row:
            arguments += row
            place = f"(${len(arguments) - 1}, ${len(arguments)})"
            parts.append(f"({table}created_at, {table}id) {sign} {place}")
    return " AND ".join(parts) or "true", arguments
