"""Where merchants want their webhooks."""

from collections.abc import Collection
from datetime import datetime

from msgspec import Struct

from tollway.saga.changes import EventType
from tollway.store.database import Connection, Queryable, record_or_none, records, upsert


class Endpoint(Struct, frozen=True, kw_only=True):
    id: str
    merchant_id: str
    url: str
    types: list[EventType]
    # Kept apart, since a release cannot read their names. None if a release saved the endpoint.
    refund_types: list[EventType] | None = None
    channel_types: list[EventType] | None = None
    enabled: bool = True
    # As stored: `config/keyring.py` opens them.
    secret: str
    old_secret: str | None = None
    old_secret_until: datetime | None = None
    created_at: datetime

    @property
    def all_types(self) -> list[EventType]:
        """Of events that are newer than the endpoint, it gets those like the ones that it chose."""
        of_refunds, of_channels = self.refund_types, self.channel_types
        if of_refunds is None and EventType.REFUNDED in self.types:
            of_refunds = [kind for kind in EventType if kind.is_of_refund]
        if of_channels is None and EventType.FAILED in self.types:
            of_channels = [kind for kind in EventType if kind.is_of_channel]
        return [*self.types, *(of_refunds or ()), *(of_channels or ())]

    def secrets(self, now: datetime) -> list[str]:
        if self.old_secret and self.old_secret_until and now < self.old_secret_until:
            return [self.secret, self.old_secret]
        return [self.secret]

    def __repr__(self) -> str:
        """Keeps the secrets out of logs, and the URL, which may hold one too."""
        return f"Endpoint({self.id})"


async def of_merchants(source: Queryable, merchant_ids: Collection[str]) -> list[Endpoint]:
    sql = """SELECT row_to_json(e) FROM webhook_endpoints e WHERE merchant_id = ANY($1)
             AND kept_until IS NULL ORDER BY created_at, id"""
    return await records(source, Endpoint, sql, list(merchant_ids))


async def get(
    source: Queryable, merchant_id: str, id: str, *, lock: bool = False
) -> Endpoint | None:
    sql = f"""SELECT row_to_json(e) FROM webhook_endpoints e WHERE merchant_id = $1 AND id = $2
              AND kept_until IS NULL {"FOR UPDATE" * lock}"""
    return await record_or_none(source, Endpoint, sql, merchant_id, id)


async def save(connection: Connection, endpoint: Endpoint) -> None:
    await upsert(connection, "webhook_endpoints", endpoint)


async def remove(connection: Connection, id: str) -> None:
    await connection.execute("DELETE FROM webhook_endpoints WHERE id = $1", id)


async def disable(source: Queryable, endpoint: Endpoint) -> None:
    """Disables the endpoint, unless it has been given another URL meanwhile."""
    sql = "UPDATE webhook_endpoints SET enabled = false WHERE id = $1 AND url = $2"
    await source.execute(sql, endpoint.id, endpoint.url)
