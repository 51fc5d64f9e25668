"""Makes, rotates and revokes merchants' API keys. Only a key's hash is kept."""

import asyncio
import secrets
from typing import Annotated, Final

from msgspec import Meta

from tollway.clock import Clock
from tollway.operations import journal
from tollway.operations.errors import ApiError, bad_request, not_found
from tollway.operations.json_body import Json
from tollway.operations.lookups import find_merchant
from tollway.operations.scopes import Scope, parse_scopes
from tollway.store import merchants
from tollway.store.database import Connection, Database
from tollway.store.merchants import Key

# A change to a merchant or its keys reaches every replica within this time.
MERCHANT_FRESH_SECONDS: Final = 0.25
DEFAULT_OVERLAP_SECONDS: Final = 86400
# A key that replaces others is made whatever their number.
MAX_KEYS: Final = 200

Overlap = Annotated[int, Meta(ge=0, le=366 * 86400)]


class Rotation(Json):
    # How long the older full keys still work.
    overlap_seconds: Overlap = DEFAULT_OVERLAP_SECONDS


class NewKey(Json):
    """With neither `scopes` nor `replaces`, a full key that replaces the older full keys."""

    # How long what it replaces still works: a day, if left out.
    overlap_seconds: Overlap | None = None
    # If left out, those of the key that it replaces.
    scopes: list[str] | None = None
    # The id of the one key that it replaces.
    replaces: str | None = None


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

    async def make(self, id: str, new: NewKey, sender: str) -> KeyList:
        scopes = None if new.scopes is None else parse_scopes(new.scopes)
        overlap = DEFAULT_OVERLAP_SECONDS if new.overlap_seconds is None else new.overlap_seconds
        if new.replaces is not None:
            return await self._replace(id, new.replaces.strip().lower(), scopes, overlap, sender)
        if scopes is None:
            return await self.rotate(id, Rotation(overlap), sender)
        if new.overlap_seconds is not None:
            raise bad_request("overlapSeconds: a key with `scopes` ends only the one it `replaces`")
        return await self._add(id, scopes, sender)

    async def rotate(self, id: str, rotation: Rotation, sender: str) -> KeyList:
        """Replaces the full keys. The scoped ones stay as they are."""
        api_key = new_key()
        async with self._database.transaction() as connection:
            id = (await find_merchant(connection, id, lock=True)).id
            before = await merchants.keys(connection, id)
            await merchants.expire_keys(connection, id, rotation.overlap_seconds)
            key_id = await merchants.add_key(connection, id, api_key)
            detail = f"{key_id}; older full keys end within {rotation.overlap_seconds} s"
            items = await self._journal(connection, id, "key_rotated", sender, detail, before)
        await asyncio.sleep(MERCHANT_FRESH_SECONDS)
        return KeyList(items=items, api_key=api_key)

    async def revoke(self, id: str, key_id: str, sender: str) -> KeyList:
        key_id = key_id.strip().lower()
        async with self._database.transaction() as connection:
            id = (await find_merchant(connection, id, lock=True)).id
            before = await merchants.keys(connection, id)
            if not await merchants.remove_key(connection, id, key_id):
                raise _no_such_key()
            items = await self._journal(connection, id, "key_revoked", sender, key_id, before)
        await asyncio.sleep(MERCHANT_FRESH_SECONDS)
        return KeyList(items=items)

    async def _add(self, id: str, scopes: tuple[Scope, ...], sender: str) -> KeyList:
        api_key = new_key()
        async with self._database.transaction() as connection:
            id = (await find_merchant(connection, id, lock=True)).id
            if len(before := await merchants.keys(connection, id)) >= MAX_KEYS:
                message = f"a merchant may have {MAX_KEYS} keys: revoke one first"
                raise ApiError(409, "too_many_keys", message)
            key_id = await merchants.add_key(connection, id, api_key, scopes)
            detail = f"{key_id}: {', '.join(scopes)}"
            items = await self._journal(connection, id, "key_added", sender, detail, before)
        return KeyList(items=items, api_key=api_key)

    async def _replace(
        self, id: str, old_id: str, scopes: tuple[Scope, ...] | None, overlap: int, sender: str
    ) -> KeyList:
        api_key = new_key()
        async with self._database.transaction() as connection:
            id = (await find_merchant(connection, id, lock=True)).id
            before = await merchants.keys(connection, id)
            if (old := next((key for key in before if key.key_id == old_id), None)) is None:
                raise _no_such_key()
            await merchants.expire_key(connection, id, old_id, overlap)
            key_id = await merchants.add_key(connection, id, api_key, scopes or old.scopes)
            detail = f"{key_id}; {old_id} ends within {overlap} s"
            items = await self._journal(connection, id, "key_rotated", sender, detail, before)
        await asyncio.sleep(MERCHANT_FRESH_SECONDS)
        return KeyList(items=items, api_key=api_key)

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


def _no_such_key() -> ApiError:
    return not_found("key; expected a `keyId` from the merchant's list of keys")
