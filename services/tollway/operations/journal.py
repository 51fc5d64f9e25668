"""Records in the journal what an operator or a merchant did."""

import re
from datetime import datetime
from typing import Final

import msgspec

from tollway.store import journal
from tollway.store.database import Connection
from tollway.store.journal import AdminEntry

# An API key or a webhook secret that someone pasted into a name or a reason.
_SECRET: Final = re.compile(r"(twk_|whsec_)[\w+/=-]{32,}", re.ASCII)


async def record(
    connection: Connection,
    subject: str,
    event: str,
    sender: str,
    at: datetime,
    detail: str = "",
    *,
    before: object = None,
    after: object = None,
) -> None:
    """Writes one entry. Call it in the transaction that makes the change.

    `before` and `after` are dicts or structs with camelCase keys, and amounts as strings. An entry
    can never be removed, so they must hold no secret.
    """
    entry = AdminEntry(
        saga_id=subject,
        at=at,
        event=event,
        sender=sender,
        detail=detail,
        before=before,
        after=after,
    )
    text = _SECRET.sub(r"\1[hidden]", msgspec.json.encode(entry).decode())
    await journal.append(connection, msgspec.json.decode(text, type=AdminEntry))
