"""Stores every webhook secret anew, under another key or under none."""

from datetime import datetime
from typing import Final

from cryptography.exceptions import InvalidTag

from tollway.config.keyring import Keyring
from tollway.operations import journal
from tollway.operations.json_body import Json
from tollway.store import webhook_secrets
from tollway.store.database import Database
from tollway.store.webhook_secrets import StoredSecrets

ENDPOINTS_PER_TRANSACTION: Final = 500


class Rewritten(Json):
    endpoints: int
    # The ids of those that no configured key opens. They are left as they are.
    unreadable: list[str]


async def rewrite(
    database: Database, source: Keyring, target: Keyring, sender: str, now: datetime
) -> Rewritten:
    """Can be stopped and run again at any time, beside running services."""
    count, unreadable, after = 0, list[str](), ""
    while True:
        async with database.transaction() as connection:
            page = await webhook_secrets.lock_page(
                connection, target.current_id, after, ENDPOINTS_PER_TRANSACTION
            )
            if not page:
                return Rewritten(endpoints=count, unreadable=unreadable)
            rows = []
            for row in page:
                try:
                    rows.append(_under(target, source, row))
                except (KeyError, ValueError, InvalidTag):
                    unreadable.append(row.id)
            if rows:
                await webhook_secrets.save(connection, rows)
                change = {"endpoints": len(rows), "keyId": target.current_id or None}
                await journal.record(
                    connection, "webhooks", "webhook_secrets_rewritten", sender, now, after=change
                )
        count, after = count + len(rows), page[-1].id


def _under(target: Keyring, source: Keyring, row: StoredSecrets) -> StoredSecrets:
    def anew(stored: str) -> str:
        return target.encrypt(source.decrypt(stored, row.merchant_id), row.merchant_id)

    return row._replace(secret=anew(row.secret), old_secret=row.old_secret and anew(row.old_secret))
