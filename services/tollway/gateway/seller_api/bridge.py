"""A settlement's progress and a route's price. Neither needs a key."""

from msgspec import field

from tollway.chains.ports import Refusal
from tollway.gateway.context import ApiRequest
from tollway.gateway.web.http import Access, Routes
from tollway.operations.errors import ApiError, bad_request
from tollway.operations.json_body import Json
from tollway.operations.lookups import find_network
from tollway.operations.parsing import atomic_units
from tollway.operations.views import StatusView, status_view

routes = Routes("seller")


class FeeQuery(Json):
    source: str = field(name="from")
    destination: str = field(name="to")
    amount: str


class FeeQuote(Json):
    """In the source's atomic units, but `sellerReceives` in the destination's."""

    platform_fee: str
    gas_allowance: str
    total_deduction: str
    minimum_amount: str
    seller_receives: str
    # The parts of the allowance. A batch pays `payoutFee` once, and `pullFee` for each member.
    pull_fee: str
    payout_fee: str
    bridge_fee: str


@routes("GET", "/bridge/status/{id}", Access.PUBLIC)
async def status(call: ApiRequest) -> StatusView:
    """A settlement, by its id or any hash that its pull was sent under."""
    return status_view(await call.gateway.settlements.find(call.path("id")))


@routes("GET", "/bridge/fees", Access.PUBLIC, query=FeeQuery)
async def fees(call: ApiRequest) -> FeeQuote:
    """What is deducted from a payment that gets a payout of its own."""
    query, networks = call.query(FeeQuery), call.gateway.settings.networks
    source = find_network("from", query.source, networks)
    destination = find_network("to", query.destination, networks)
    try:
        amount = atomic_units(query.amount)
    except ValueError as error:
        raise bad_request(f"amount: {error}") from None
    try:
        tariff = (await call.gateway.payments.route(source.id, destination.id)).tariff
    except Refusal as refusal:
        raise ApiError(400, refusal.code, refusal.detail) from None
    quote = tariff.quote(amount)
    return FeeQuote(
        platform_fee=str(quote.platform_fee),
        gas_allowance=str(quote.gas_allowance),
        total_deduction=str(quote.platform_fee + quote.gas_allowance),
        minimum_amount=str(tariff.minimum_amount()),
        seller_receives=str(quote.seller_receives),
        pull_fee=str(quote.pull_fee),
        payout_fee=str(quote.payout_fee),
        bridge_fee=str(quote.bridge_fee),
    )
