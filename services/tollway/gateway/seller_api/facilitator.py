"""/supported, /verify and /settle. A refused payment is HTTP 200, as every stock seller expects."""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from typing import Final

from aiohttp import web
from msgspec.structs import replace
from opentelemetry import trace
from prometheus_client import Counter

from tollway.chains.channel_ports import QUANTITY_FIELDS
from tollway.chains.channel_ports import SCHEME as CHANNELS
from tollway.chains.ports import EXACT, GAS_SPONSORING, PERMIT2, UPTO, Refusal
from tollway.gateway.context import ApiRequest
from tollway.gateway.protocols import idempotency, x402
from tollway.gateway.protocols.x402 import Kind, PaymentRequest, SettleReply, Supported, VerifyReply
from tollway.gateway.seller_api import channel_payments
from tollway.gateway.seller_api.replies import ReplyOutcome, send, send_success
from tollway.gateway.settle import overdue
from tollway.gateway.settle.own_faults import NodesAway
from tollway.gateway.settle.payments import ParsedPayment
from tollway.gateway.settle.success_claims import PullPending
from tollway.gateway.web.http import Access, Routes
from tollway.loops import log_failure
from tollway.operations.addresses import NetworkAddresses
from tollway.operations.errors import ApiError, busy
from tollway.operations.scopes import Scope
from tollway.runtime.telemetry import context_of, tracer
from tollway.store import settlements

routes = Routes("seller")

PREFIXES: Final = ("", "/m/{merchantId}", "/m/{merchantId}/mpp")
HASH_LOOKUP_SECONDS: Final = overdue.ANSWER_SECONDS
# After these the pull may still land.
UNDECIDED: Final = ("settlement_pending", "unexpected_settle_error")
EXTENSION_HEADER: Final = "EXTENSION-RESPONSES"

ANSWERS: Final = Counter("tollway_payment_answers", "Answers to sellers", ["route", "reason"])


@routes("GET", "/supported", Access.FACILITATOR, under=PREFIXES[1:], scope=Scope.PAYMENTS)
# What a facilitator supports is no secret, and tools ask for it without a key.
@routes("GET", "/supported", Access.PUBLIC)
async def supported(call: ApiRequest) -> Supported:
    """The networks that buyers can pay on, whether or not their chains are up."""
    kinds: list[Kind] = []
    signers: dict[str, list[str]] = {}
    payments, networks = call.gateway.payments, call.gateway.settings.networks
    standings, offers = await asyncio.gather(
        payments.addresses.last_known(), asyncio.gather(*map(payments.kinds.on_offer, networks))
    )
    for id, on_offer in zip(networks, offers, strict=True):
        standing = standings[id]
        kinds += _kinds(call, standing, on_offer)
        if CHANNELS in on_offer:
            kinds += await channel_payments.kinds(call, id)
        family = signers.setdefault(f"{id.partition(':')[0]}:*", [])
        family += [address for address in standing.gas if address not in family]
    takes_permits = any(on_offer & {PERMIT2, UPTO} for on_offer in offers)
    extensions = ["bazaar", GAS_SPONSORING] if takes_permits else ["bazaar"]
    return Supported(kinds=kinds, extensions=extensions, signers=signers)


def _kinds(
    call: ApiRequest, standing: NetworkAddresses, on_offer: Collection[str]
) -> Iterator[Kind]:
    """Permit2 is no kind of its own in x402, and the SDKs have only `exact` in version 1."""
    network = standing.network
    if EXACT in on_offer:
        extra = dict(call.gateway.chains.verifier_of(network).supported_extra()) or None
        for version, name in ((2, network.id), (1, network.x402_v1_name)):
            if name:
                yield Kind(x402_version=version, scheme=EXACT, network=name, extra=extra)
    elif PERMIT2 in on_offer:
        extra = {"assetTransferMethod": PERMIT2}
        yield Kind(x402_version=2, scheme=EXACT, network=network.id, extra=extra)
    if UPTO in on_offer:
        extra = {"facilitatorAddress": standing.gas[0]}
        yield Kind(x402_version=2, scheme=UPTO, network=network.id, extra=extra)


@routes(
    "POST",
    "/verify",
    Access.FACILITATOR,
    under=PREFIXES,
    body=PaymentRequest,
    refusals=(429,),
    scope=Scope.PAYMENTS,
)
async def verify(call: ApiRequest) -> VerifyReply:
    """Says whether the payment could be pulled and delivered now. It reserves no money."""
    body, payer, extra = await call.request.read(), "", None
    with span_of(call, "verify"):
        try:
            if channel_payments.is_for_channel(request := x402.read_request(body)):
                asked = channel_payments.parse(call, request, _protocol(call))
                payer = channel_payments.payer_of(asked) or ""
                extra = await channel_payments.verify(call, asked)
            else:
                parsed = _parse(call, request)
                payer = parsed.offer.payment.payer
                await call.gateway.payments.verify(parsed)
        except Refusal as refused:
            refusal = refused
        except Exception as error:
            refusal = _unexpected(call, "verify", error)
        else:
            ANSWERS.labels("verify", "valid").inc()
            return VerifyReply(is_valid=True, payer=payer, extra=extra)
    ANSWERS.labels("verify", refusal.code).inc()
    return VerifyReply(
        is_valid=False, payer=payer, invalid_reason=refusal.code, invalid_message=refusal.detail
    )


@routes(
    "POST",
    "/settle",
    Access.FACILITATOR,
    under=PREFIXES,
    body=PaymentRequest,
    refusals=(429,),
    headers=(EXTENSION_HEADER, idempotency.HEADER),
    media="application/json",
    scope=Scope.PAYMENTS,
)
async def settle(call: ApiRequest) -> SettleReply | web.Response:
    """Verifies the payment, and waits for its pull. One payment gets one success."""
    body = await call.request.read()
    key = idempotency.read_key(call.request.headers.getall(idempotency.HEADER, ()))
    reply = SettleReply(success=False, transaction="", network="unknown")
    with span_of(call, "settle") as span:
        try:
            request = x402.read_request(body)
            reply.network = request.payment_requirements.network or reply.network
            if channel_payments.is_for_channel(request):
                return await _settle_channel(call, request, key, reply)
            outcome = await _settle(call, request, key, reply)
        except Refusal as refused:
            outcome = refused
        except Exception as error:
            outcome = _unexpected(call, "settle", error)
        span.set_attribute("tollway.tx_hash", reply.transaction)
    if isinstance(outcome, ParsedPayment):
        ANSWERS.labels("settle", "success").inc()
        reply.success = True
        if outcome.offer.kind == UPTO:
            reply.amount = str(outcome.terms.amount)
        return await send_success(call, outcome, reply) if outcome.terms.amount else reply
    ANSWERS.labels("settle", outcome.code).inc()
    if outcome.code in UNDECIDED and _protocol(call) == "mpp":
        raise busy(outcome.code, outcome.detail)
    reply.error_reason, reply.error_message = outcome.code, outcome.detail
    return reply


async def _settle(
    call: ApiRequest, request: PaymentRequest, key: str | None, reply: SettleReply
) -> ParsedPayment | Refusal:
    """Returns the payment if this call got its success, or else why not. Fills in `reply`."""
    parsed, catalogue = _parse(call, request, is_charge=True), call.gateway.catalogue
    caller, ignored = _caller(call, request, key, parsed.offer.quantity_fields)
    reply.payer, extra = parsed.offer.payment.payer, {"settlementId": parsed.id} | ignored
    parsed = replace(parsed, caller=caller)
    if not parsed.terms.amount:
        await call.gateway.payments.settle_for_nothing(parsed)
        # No settlement is made, so there is no id to give.
        reply.extra = ignored or None
        return parsed
    # Asked first: once the success is claimed, nothing may wait before the reply.
    if opted_in := await catalogue.opted_in(call.merchant.id, request):
        catalogue.preview(request, parsed.offer.payment.network)
    outcome = await call.gateway.payments.settle(parsed, call.is_connected)
    reply.extra = extra
    if isinstance(outcome, Refusal):
        return outcome
    if not isinstance(outcome, PullPending):
        reply.transaction = outcome.pull_tx or ""
        try:
            if opted_in:
                verdict = catalogue.offer(call.merchant.id, opted_in, request, outcome.network)
                call.reply_headers[EXTENSION_HEADER] = verdict
        except Exception as error:
            # The success is claimed, and a listing must not cost it.
            log_failure("offering a resource", error)
        return parsed
    late = await call.gateway.overdue.answer(parsed.id, is_connected=call.is_connected())
    reply.transaction = late.tx_hash
    return late.refusal


async def _settle_channel(
    call: ApiRequest, request: PaymentRequest, key: str | None, reply: SettleReply
) -> web.Response:
    """Returns the success, already sent. Raises `Refusal`."""
    asked = channel_payments.parse(call, request, _protocol(call))
    reply.payer = channel_payments.payer_of(asked)
    caller, ignored = _caller(call, request, key, QUANTITY_FIELDS)
    done = await channel_payments.settle(call, asked, caller)
    ANSWERS.labels("settle", "success").inc()
    reply.success, reply.transaction = True, (done.call and done.call.tx_hash) or ""
    reply.amount = None if done.amount is None else str(done.amount)
    reply.extra = channel_payments.extra_of(done) | ignored or None
    response, outcome = await send(call, reply)
    if outcome is ReplyOutcome.NOT_WRITTEN:
        await channel_payments.give_back(call, done, caller)
    return response


def _caller(
    call: ApiRequest, request: PaymentRequest, key: str | None, quantities: Collection[str]
) -> tuple[str, dict[str, str]]:
    """Returns this call's name, and what the reply's `extra` must say if its key is ignored."""
    if key and (why := idempotency.why_ignored(key, request.payment_payload, quantities)):
        return settlements.new_caller(), {"ignored": why}
    if key:
        call.reply_headers[idempotency.HEADER] = key
    return settlements.new_caller(key), {}


def _parse(call: ApiRequest, request: PaymentRequest, is_charge: bool = False) -> ParsedPayment:
    return call.gateway.payments.parse(request, call.merchant, _protocol(call), is_charge)


def _protocol(call: ApiRequest) -> str:
    return "mpp" if call.request.path.rpartition("/")[0].endswith("/mpp") else "x402"


def _unexpected(call: ApiRequest, route: str, error: Exception) -> Refusal:
    if isinstance(error, ApiError):
        raise error
    log_failure(route, error)
    cause = error if isinstance(error, NodesAway) else "a chain or the database did not answer"
    detail = f"{cause}; try again"
    if _protocol(call) == "mpp":
        # Any well-formed refusal makes an MPP buyer pay again, and this may be a repeat.
        raise busy(f"unexpected_{route}_error", detail)
    return Refusal(f"unexpected_{route}_error", detail)


def span_of(call: ApiRequest, name: str) -> AbstractContextManager[trace.Span]:
    parent = context_of(call.request.headers.get("traceparent", ""))
    return trace.use_span(tracer.start_span(name, parent, trace.SpanKind.SERVER), end_on_exit=True)
