"""An x402 resource that a merchant pays to fill its reserve. The payment settles like a sale."""

from bisect import bisect_left

from aiohttp import web
from msgspec.structs import replace

from tollway.chains.network import Network
from tollway.chains.ports import Refusal
from tollway.gateway.context import ApiRequest
from tollway.gateway.protocols import x402
from tollway.gateway.protocols.orders import Order
from tollway.gateway.seller_api.facilitator import ANSWERS, span_of
from tollway.gateway.seller_api.replies import send_success
from tollway.gateway.seller_api.signup import TIMEOUT_SECONDS
from tollway.gateway.settle.success_claims import PullPending
from tollway.gateway.web.http import MERCHANT_PREFIXES, Access, Routes
from tollway.operations.errors import ApiError, bad_request, busy
from tollway.operations.filters import TOP_UP
from tollway.operations.json_body import Json
from tollway.operations.lookups import find_network
from tollway.operations.merchants import public_url
from tollway.operations.parsing import atomic_units
from tollway.operations.scopes import Scope
from tollway.saga.fees import MAX_AMOUNT, Tariff
from tollway.store import settlements

routes = Routes("seller")


class TopUpQuery(Json):
    # To pay, in the network's atomic units. Left out, what fills the reserve after the fees.
    amount: str | None = None


class ToppedUp(Json):
    settlement_id: str
    amount: str
    tx_hash: str


@routes(
    "POST",
    "/reserves/{network}/top-ups",
    Access.MERCHANT,
    under=MERCHANT_PREFIXES,
    scope=Scope.REFUND,
    query=TopUpQuery,
    strict=True,
    refusals=(402, 409),
    reads=((x402.SIGNATURE_HEADER, "The x402 version 2 payment that answers the 402."),),
    headers=(x402.RESPONSE_HEADER,),
    media="application/json",
)
async def top_up(call: ApiRequest) -> ToppedUp | web.Response:
    """Answers 402 with x402's terms. Their payment funds waiting refunds, and then the reserve."""
    network = find_network("network", call.path("network"), call.gateway.settings.networks)
    asked = _amount(call.query(TopUpQuery).amount)
    try:
        if signature := call.request.headers.get(x402.SIGNATURE_HEADER):
            with span_of(call, "top-up"):
                return await _settle(call, network, asked, x402.read_signature(signature))
        required = await _requirements(call, network, asked or await _price(call, network))
    except Refusal as refusal:
        ANSWERS.labels("top-up", refusal.code).inc()
        # With no new terms, which a client could answer with a second payment.
        raise ApiError(409, refusal.code, refusal.detail) from None
    message = f"pay {required.amount} with an x402 client"
    resource = {"url": public_url(call.gateway.settings) + call.request.rel_url.raw_path}
    terms = x402.PaymentRequired(
        x402_version=2, error=message, resource=resource, accepts=[required]
    )
    raise ApiError(402, "payment_required", message, {x402.REQUIRED_HEADER: x402.as_header(terms)})


async def _settle(
    call: ApiRequest, network: Network, asked: int | None, payload: x402.PaymentPayload
) -> web.Response:
    """Returns the success, already sent. Raises `Refusal`."""
    gateway = call.gateway
    # The shortfall may have changed since the 402, and the payer is the merchant itself.
    amount = asked or (payload.accepted and payload.accepted.amount)
    required = await _requirements(call, network, amount)
    request = x402.PaymentRequest(payment_payload=payload, payment_requirements=required)
    parsed = gateway.payments.parse(request, call.merchant, TOP_UP)
    parsed = replace(parsed, caller=settlements.new_caller(), order=Order())
    outcome = await gateway.payments.settle(parsed, call.is_connected)
    if isinstance(outcome, PullPending):
        late = await gateway.overdue.answer(parsed.id, is_connected=call.is_connected())
        if not late.is_final:
            raise busy("settlement_pending", "the pull may still land: send the same payment again")
        outcome = late.refusal
    if isinstance(outcome, Refusal):
        raise outcome

    ANSWERS.labels("top-up", "success").inc()
    tx_hash, payer = outcome.pull_tx or "", outcome.payment.payer
    receipt = x402.SettleReply(success=True, transaction=tx_hash, network=network.id, payer=payer)
    call.reply_headers[x402.RESPONSE_HEADER] = x402.as_header(receipt)
    return await send_success(call, parsed, ToppedUp(outcome.id, str(outcome.amount), tx_hash))


async def _requirements(call: ApiRequest, network: Network, amount: object) -> x402.Requirements:
    standing = await call.gateway.payments.addresses.recent(network.id)
    if standing.treasury is None:
        raise busy("treasury_unavailable", f"the treasury on {network.id} is being replaced")
    supported = call.gateway.chains.verifier_of(standing.network).supported_extra()
    return x402.Requirements(
        scheme=x402.SCHEME,
        network=network.id,
        asset=network.usdc,
        pay_to=standing.treasury,
        amount=str(amount),
        max_timeout_seconds=TIMEOUT_SECONDS,
        extra={**supported, **network.token_extra},
    )


async def _price(call: ApiRequest, network: Network) -> int:
    gateway, merchant = call.gateway, call.merchant
    reserves = await gateway.reserves.show(merchant.id)
    reserve = next(each for each in reserves.items if each.network == network.id)
    if not (shortfall := int(reserve.shortfall)):
        raise ApiError(409, "reserve_full", "nothing is lacking: raise the reserve's target first")
    route = await gateway.payments.routes.between(network.id, merchant.network, merchant)
    fees = gateway.settings.fees
    tariff = with_headroom(route.quoted_tariff, fees.margin_percent if fees.follow_cost else 0)
    return price_of(shortfall, tariff, is_batched=merchant.policy is not None)


def with_headroom(tariff: Tariff, percent: int) -> Tariff:
    """Fees that follow cost can rise between the 402 and its payment."""
    pull, payout = (fee * (100 + percent) // 100 for fee in (tariff.pull_fee, tariff.payout_fee))
    return replace(tariff, pull_fee=pull, payout_fee=payout)


def price_of(shortfall: int, tariff: Tariff, *, is_batched: bool) -> int:
    """Returns the smallest payment that is accepted, and leaves `shortfall` after its fees."""
    enough = bisect_left(range(MAX_AMOUNT), shortfall, key=lambda n: n - tariff.fee_per_payment(n))
    return enough if is_batched else max(enough, tariff.minimum_amount())


def _amount(text: str | None) -> int | None:
    try:
        return None if text is None else atomic_units(text)
    except ValueError as error:
        raise bad_request(f"amount: {error}") from None
