"""The conditions of a list that is paged from its newest row."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct


class Selection(Struct, frozen=True, kw_only=True):
    """What payouts, refunds and channels can all be listed by."""

    merchant_id: str | None = None
    network: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    # Where the page before this one ended.
    before: tuple[datetime, str] | None = None

    def newest_first(
        self, limit: int, tests: Mapping[str, object], *conditions: str
    ) -> tuple[str, list[object]]:
        """Returns the clauses that follow FROM, and their arguments. See `where`."""
        own = {
            "merchant_id = {}": self.merchant_id,
            "network = {}": self.network,
            "created_at >= {}": self.since,
            "created_at < {}": self.until,
        }
        clause, arguments = where({**own, **tests}, self.before, *conditions)
        return f"WHERE {clause} ORDER BY created_at DESC, id DESC LIMIT {limit:d}", arguments


def where(
    tests: Mapping[str, object],
    before: tuple[datetime, str] | None,
    *conditions: str,
    table: str = "",
) -> tuple[str, list[object]]:
    """Joins the conditions, and the tests that have a value for their `{}`. Returns those too."""
    given = {test: value for test, value in tests.items() if value is not None}
    parts = [*(test.format(f"${number}") for number, test in enumerate(given, 1)), *conditions]
    if before:
        parts.append(f"({table}created_at, {table}id) < (${len(given) + 1}, ${len(given) + 2})")
    return " AND ".join(parts) or "true", [*given.values(), *(before or ())]
