"""Records in the journal what an operator or a merchant did."""

import re
from datetime import datetime
from typing import Final

import msgspec
from msgspec.structs import replace

from tollway.store import journal
from tollway.store.controls import Bar
from tollway.store.database import Connection
from tollway.store.holds import Hold
from tollway.store.journal import AdminEntry

REASON_REPLACED: Final = "The new reason replaces the old one."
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


async def record_new_reason(connection: Connection, old: Bar | Hold, asked: Bar | Hold) -> None:
    """Records that a repeat gave a pause, a denial or a hold another reason."""
    sender, at, reason = asked.sender, asked.since, asked.reason
    new = replace(old, reason=reason)
    await record(
        connection, old.subject, "reason_changed", sender, at, reason, before=old, after=new
    )
