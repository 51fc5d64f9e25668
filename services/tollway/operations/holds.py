"""Holds: they stop money that has not left its treasury."""

from tollway.operations import journal
from tollway.store import holds
from tollway.store.database import Connection
from tollway.store.holds import Hold


async def place(connection: Connection, hold: Hold) -> bool:
    """Stores and journals a hold, and returns whether it is new. The coordinator does the rest.

    Nothing is signed on any network until the caller's transaction ends, so it must end at once,
    and lock no saga after this.
    """
    if is_new := await holds.put(connection, hold):
        await journal.record(
            connection, hold.subject, "held", hold.sender, hold.since, hold.reason, after=hold
        )
    return is_new
