"""Records in the journal what an operator or a merchant did."""

from datetime import datetime

from tollway.saga.records import Entry
from tollway.store import sagas
from tollway.store.database import Connection


async def record(
    connection: Connection, subject: str, event: str, sender: str, at: datetime, detail: str = ""
) -> None:
    """Writes one entry. Call it in the transaction that makes the change."""
    entry = Entry(saga_id=subject, at=at, event=event, sender=sender, detail=detail)
    await sagas.write_journal(connection, [entry])
