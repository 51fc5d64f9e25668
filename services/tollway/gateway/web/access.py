"""Authenticates callers by their admin token or their merchant's API key."""

from functools import partial

from aiohttp import web

from tollway.cache import Recent
from tollway.config.approvers import admins_in
from tollway.config.secrets import reveal
from tollway.config.settings import AdminToken
from tollway.config.settings import Gateway as GatewaySettings
from tollway.loops import Batcher
from tollway.operations.api_keys import MERCHANT_FRESH_SECONDS
from tollway.operations.errors import ApiError, not_found
from tollway.operations.scopes import Scope, require
from tollway.saga.merchants import Merchant
from tollway.store import merchants
from tollway.store.database import Database
from tollway.store.merchants import KeyHolder


class Authenticator:
    def __init__(self, settings: GatewaySettings, database: Database) -> None:
        # By hash, so that the time a look-up takes says nothing about a token.
        self._admins = {merchants.key_hash(t): admin for t, admin in admins_of(settings).items()}
        # In batches, so that a flood of wrong keys takes one connection and not the pool.
        with_key = Batcher[bytes, KeyHolder | None](partial(merchants.key_holders, database))
        with_id = Batcher[str, Merchant | None](partial(merchants.with_ids, database))
        self._with_key = Recent(with_key, MERCHANT_FRESH_SECONDS)
        self._with_id = Recent(with_id, MERCHANT_FRESH_SECONDS)

    def forget(self) -> None:
        self._with_key.forget()
        self._with_id.forget()

    def admin(self, request: web.Request, *, writing: bool) -> AdminToken:
        admin = self._admins.get(merchants.key_hash(bearer(request)))
        if admin is None:
            raise _unauthorized("an admin token")
        if writing and admin.read_only:
            raise ApiError(403, "forbidden", "this token is read-only")
        return admin

    async def merchant(
        self, request: web.Request, *, keyless_allowed: bool, scope: Scope = Scope.ALL
    ) -> Merchant:
        named = request.match_info.get("merchantId", "").strip().lower()
        if key := bearer(request):
            holder = await self._with_key(merchants.key_hash(key))
            if holder and named in ("", holder.merchant.id):
                require(scope, holder.scopes)
                return holder.merchant
        elif named and keyless_allowed:
            merchant = await self._with_id(named)
            if merchant and merchant.keyless:
                return merchant
        raise _unauthorized("this merchant's API key")

    async def merchant_by_id(self, id: str) -> Merchant:
        """Returns the merchant that a public route names. It checks no key."""
        if (merchant := await self._with_id(id.strip().lower())) is None:
            raise not_found("merchant")
        return merchant


def admins_of(settings: GatewaySettings) -> dict[str, AdminToken]:
    """Returns the configured admins, by their secret tokens."""
    return {reveal(admin.token): admin for admin in admins_in(settings)}


def bearer(request: web.Request) -> str:
    scheme, _, token = request.headers.get("Authorization", "").strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _unauthorized(wanted: str) -> ApiError:
    message = f"expected {wanted} as `Authorization: Bearer`"
    return ApiError(401, "unauthorized", message, {"WWW-Authenticate": "Bearer"})
