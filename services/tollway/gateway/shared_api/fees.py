"""Quotes a route, for sellers and admins alike."""

from msgspec import field

from tollway.chains.ports import EXACT, PERMIT2, UPTO, Refusal
from tollway.gateway.context import ApiRequest
from tollway.operations.errors import ApiError, bad_request
from tollway.operations.json_body import Json
from tollway.operations.lookups import find_network
from tollway.operations.parsing import atomic_units
from tollway.operations.quotes import FeeQuote, fee_quote
from tollway.saga.merchants import Merchant


class FeeQuery(Json):
    source: str = field(name="from")
    # Left out, it is the merchant's network.
    destination: str = field(name="to", default="")
    amount: str = ""
    # A word of the setting `schemes`, and whether the buyer brings a permit. Both cost more gas.
    scheme: str = "exact"
    sponsored: bool = False


async def quote_for(call: ApiRequest, query: FeeQuery, merchant: Merchant | None) -> FeeQuote:
    networks = call.gateway.settings.networks
    source = find_network("from", query.source, networks)
    if not (named := query.destination or (merchant and merchant.network)):
        raise bad_request("to: expected a network, or a merchant's key")
    destination = find_network("to", named, networks)
    try:
        amount = atomic_units(query.amount)
    except ValueError as error:
        raise bad_request(f"amount: {error}") from None
    payments, kind = call.gateway.payments, query.scheme.strip().lower()
    if kind != EXACT and kind not in source.kinds:
        raise bad_request(f"scheme: expected one of {', '.join(source.kinds)}")
    if query.sponsored and kind not in (PERMIT2, UPTO):
        raise bad_request(f"sponsored: only for the schemes {PERMIT2} and {UPTO}")
    percent = source.pull_cost_percent(kind, query.sponsored)
    try:
        route = await payments.routes.between(source.id, destination.id, merchant, percent)
    except Refusal as refusal:
        raise ApiError(400, refusal.code, refusal.detail) from None
    return fee_quote(route, amount, merchant, is_metered=kind == UPTO)
