"""A settlement's progress and a route's price. Only a merchant's own prices need a key."""

from contextlib import suppress

from msgspec.structs import asdict

from tollway.gateway.context import ApiRequest
from tollway.gateway.shared_api.fees import FeeQuery as FeeQuery
from tollway.gateway.shared_api.fees import quote_for
from tollway.gateway.web.access import bearer
from tollway.gateway.web.http import Access, Routes
from tollway.operations.errors import ApiError
from tollway.operations.lookups import find_any_settlement
from tollway.operations.quotes import FeeQuote as FeeQuote
from tollway.operations.scopes import Scope
from tollway.operations.views import StatusView, status_view
from tollway.saga.merchants import Merchant

routes = Routes("seller")


class PublicStatus(StatusView, kw_only=True):
    # All that share the hash, if several do. The other fields show one that has not ended, if any.
    settlement_ids: list[str] | None = None


@routes("GET", "/bridge/status/{id}", Access.PUBLIC)
async def status(call: ApiRequest) -> PublicStatus:
    """A settlement, by its id or any hash that its pull was sent under."""
    found = await find_any_settlement(call.gateway.database, call.path("id"))
    return PublicStatus(**asdict(status_view(found)), settlement_ids=list(found.sharing) or None)


@routes("GET", "/bridge/fees", Access.PUBLIC, query=FeeQuery)
async def fees(call: ApiRequest) -> FeeQuote:
    """What is deducted from a payment with a payout of its own. A key gets its merchant's quote."""
    return await quote_for(call, call.query(FeeQuery), await _key_holder(call))


@routes("GET", "/m/{merchantId}/bridge/fees", Access.MERCHANT, query=FeeQuery, scope=Scope.READ)
async def merchant_fees(call: ApiRequest) -> FeeQuote:
    """What is deducted from a payment to this merchant, at its prices and under its policy."""
    return await quote_for(call, call.query(FeeQuery), call.merchant)


async def _key_holder(call: ApiRequest) -> Merchant | None:
    """The merchant whose key came along, if that may take its payments or read its books."""
    for scope in (Scope.PAYMENTS, Scope.READ) if bearer(call.request) else ():
        # The route is public, so any other token gets the prices that anyone gets.
        with suppress(ApiError):
            authenticator = call.gateway.authenticator
            return await authenticator.merchant(call.request, keyless_allowed=False, scope=scope)
    return None
