"""The administrative journal: the entries that name who sent them."""

from typing import Any

from tollway.saga.records import Entry
from tollway.store.database import Connection, insert_records


class AdminEntry(Entry, frozen=True, kw_only=True):
    # What was changed, as JSON. None where there was nothing, or nothing is left.
    before: Any = None
    after: Any = None


async def append(connection: Connection, entry: AdminEntry) -> None:
    await insert_records(connection, "journal", [entry])
