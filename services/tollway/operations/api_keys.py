"""Rotates and revokes merchants' API keys. Only a key's hash is kept."""

import asyncio
import secrets
from typing import Annotated, Final

from msgspec import Meta

from tollway.clock import Clock
from tollway.operations import journal
from tollway.operations.errors import not_found
from tollway.operations.json_body import Json
from tollway.operations.lookups import find_merchant
from tollway.store import merchants
from tollway.store.database import Connection, Database
from tollway.store.merchants import Key

# A change to a merchant or its keys reaches every replica within this time.
MERCHANT_FRESH_SECONDS: Final = 0.25
DEFAULT_OVERLAP_SECONDS: Final = 86400


class Rotation(Json):
    # How long the older keys still work.
    overlap_seconds: Annotated[int, Meta(ge=0, le=366 * 86400)] = DEFAULT_OVERLAP_SECONDS


class KeyList(Json, kw_only=True):
    """The keys that work, newest first."""

    items: list[Key]
    # The newest, shown once.
    api_key: str | None = None


def new_key() -> str:
    return f"twk_{secrets.token_urlsafe(32)}"


class ApiKeys:
    """Merchants' API keys. A change holds on every replica when it returns. Raises `ApiError`."""

    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock

    async def show(self, id: str) -> KeyList:
        async with self._database.transaction() as connection:
            id = (await find_merchant(connection, id, lock=True)).id
            return KeyList(items=await merchants.keys(connection, id))

    async def rotate(self, id: str, rotation: Rotation, sender: str) -> KeyList:
        api_key = new_key()
        async with self._database.transaction() as connection:
            id = (await find_merchant(connection, id, lock=True)).id
            before = await merchants.keys(connection, id)
            await merchants.expire_keys(connection, id, rotation.overlap_seconds)
            key_id = await merchants.add_key(connection, id, api_key)
            detail = f"{key_id}; older keys end within {rotation.overlap_seconds} s"
            items = await self._journal(connection, id, "key_rotated", sender, detail, before)
        await asyncio.sleep(MERCHANT_FRESH_SECONDS)
        return KeyList(items=items, api_key=api_key)

    async def revoke(self, id: str, key_id: str, sender: str) -> KeyList:
        key_id = key_id.strip().lower()
        async with self._database.transaction() as connection:
            id = (await find_merchant(connection, id, lock=True)).id
            before = await merchants.keys(connection, id)
            if not await merchants.remove_key(connection, id, key_id):
                raise not_found("key; expected a `keyId` from the merchant's list of keys")
            items = await self._journal(connection, id, "key_revoked", sender, key_id, before)
        await asyncio.sleep(MERCHANT_FRESH_SECONDS)
        return KeyList(items=items)

    async def _journal(
        self, connection: Connection, id: str, event: str, sender: str, detail: str, old: list[Key]
    ) -> list[Key]:
        """Returns the keys that work now."""
        new = await merchants.keys(connection, id)
        before, after = {"keys": old}, {"keys": new}
        await journal.record(
            connection, id, event, sender, self._clock(), detail, before=before, after=after
        )
        return new
