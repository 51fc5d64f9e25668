"""A hosted MPP charge for each merchant, paid on Stellar. The buyer's call needs no key."""

from http import HTTPStatus

from aiohttp import web
from msgspec.structs import replace

from tollway.chains.ports import Refusal
from tollway.gateway.context import ApiRequest
from tollway.gateway.protocols import mpp
from tollway.gateway.seller_api.facilitator import ANSWERS, span_of
from tollway.gateway.seller_api.replies import send_success
from tollway.gateway.settle.charges import Price
from tollway.gateway.settle.success_claims import PullPending
from tollway.gateway.web.http import Access, Routes, json_reply
from tollway.loops import Outage, log_failure
from tollway.operations.errors import ApiError, busy
from tollway.operations.json_body import Json
from tollway.store import settlements

routes = Routes("seller")


class ChargeMethod(Json):
    name: str
    intent: str
    recipient: str
    currency: str
    network: str


class ChargeConfig(Json):
    merchant_id: str
    protocol: str
    methods: list[ChargeMethod]


class Paid(Json):
    paid: bool
    merchant_id: str
    settlement_id: str


@routes("GET", "/merchants/{id}/mpp/config", Access.PUBLIC)
async def config(call: ApiRequest) -> ChargeConfig:
    """How a merchant's hosted charges are paid."""
    merchant = await call.gateway.authenticator.merchant_by_id(call.path("id"))
    network = call.gateway.charges.network
    method = ChargeMethod(
        name=mpp.METHOD,
        intent=mpp.INTENT,
        recipient=await call.gateway.charges.recipient(),
        currency=network.usdc,
        network=network.id,
    )
    return ChargeConfig(merchant_id=merchant.id, protocol="mpp", methods=[method])


async def charge(call: ApiRequest) -> Paid | web.Response:
    """Answers 402 with a challenge, and its credential with a receipt. One payment gets one."""
    try:
        with span_of(call, "charge"):
            return await _charge(call)
    except ApiError as refused:
        error = refused
    except (Outage, TimeoutError) as outage:
        log_failure("charge", outage)
        error = busy("unavailable", "a chain or the database did not answer; try again")
    # With no new challenge, since the buyer would answer that with a second payment.
    problem = mpp.PaymentProblem(
        type="about:blank",
        title=HTTPStatus(error.status).phrase,
        status=error.status,
        detail=error.problem.message,
        reason=error.problem.error,
    )
    return _reply(problem, dict(error.headers or {}))


for method in ("GET", "POST"):
    routes(
        method,
        "/merchants/{id}/mpp/charge",
        Access.PUBLIC,
        query=Price,
        refusals=(402, 409, 429),
        headers=("Payment-Receipt",),
        problem=mpp.PaymentProblem,
    )(charge)


async def _charge(call: ApiRequest) -> Paid | web.Response:
    gateway, price = call.gateway, call.query(Price)
    merchant = await gateway.authenticator.merchant_by_id(call.path("id"))
    asked = await gateway.charges.open(merchant, price)
    try:
        authorization = ", ".join(call.request.headers.getall("Authorization", ()))
        parsed = gateway.charges.parse(asked, authorization)
        # The buyer writes this request, so its Idempotency-Key does not count.
        parsed = replace(parsed, caller=settlements.new_caller())
        outcome = await gateway.payments.settle(parsed, call.is_connected)
    except Refusal as refusal:
        outcome = refusal
    if isinstance(outcome, PullPending):
        late = await gateway.overdue.answer(parsed.id, is_connected=call.is_connected())
        if not late.is_final:
            ANSWERS.labels("charge", "settlement_pending").inc()
            detail = "the pull may still land: send the same credential again"
            raise busy("settlement_pending", detail)
        outcome = late.refusal
    if isinstance(outcome, Refusal):
        ANSWERS.labels("charge", outcome.code).inc()
        if outcome.code == "payment_in_progress":
            raise ApiError(409, outcome.code, outcome.detail)
        problem = mpp.problem_of(outcome, asked.challenge)
        return _reply(problem, {"WWW-Authenticate": asked.challenge.header})

    ANSWERS.labels("charge", "success").inc()
    receipt = mpp.Receipt(
        status="success",
        method=mpp.METHOD,
        timestamp=mpp.timestamp(gateway.clock()),
        reference=outcome.pull_tx or "",
        external_id=price.external_id,
    )
    call.reply_headers.update({"Payment-Receipt": mpp.encode(receipt), "Cache-Control": "no-store"})
    paid = Paid(paid=True, merchant_id=merchant.id, settlement_id=outcome.id)
    return await send_success(call, parsed, paid)


def _reply(problem: mpp.PaymentProblem, headers: dict[str, str]) -> web.Response:
    response = json_reply(problem, problem.status, headers | {"Cache-Control": "no-store"})
    response.content_type = "application/problem+json"
    return response
