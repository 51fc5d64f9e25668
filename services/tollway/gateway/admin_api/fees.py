"""The admin API for what a merchant is charged."""

from tollway.gateway.context import ApiRequest
from tollway.gateway.shared_api.fees import FeeQuery, quote_for
from tollway.gateway.web.http import Access, Routes
from tollway.operations.quotes import FeeQuote

routes = Routes("admin")


@routes("GET", "/merchants/{id}/fees", Access.ADMIN_READ, query=FeeQuery)
async def merchant_fees(call: ApiRequest) -> FeeQuote:
    """What is deducted from a payment to this merchant, at its prices and under its policy."""
    merchant = await call.gateway.merchants.get(call.path("id"))
    return await quote_for(call, call.query(FeeQuery), merchant)
