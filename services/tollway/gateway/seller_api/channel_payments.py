"""/verify and /settle for `batch-settlement`, in the replies that the stock SDKs read."""

import asyncio
from contextlib import suppress
from typing import Any

from tollway.chains.channel_ports import SCHEME, RefundRequest, VoucherRequest
from tollway.chains.ports import Refusal
from tollway.gateway.channels.requests import ChannelRequests, Done, Presented
from tollway.gateway.context import ApiRequest
from tollway.gateway.protocols import x402
from tollway.gateway.protocols.x402 import Kind, PaymentRequest
from tollway.gateway.web.access import bearer
from tollway.loops import Outage
from tollway.operations.errors import ApiError
from tollway.operations.scopes import Scope
from tollway.saga.channels.contract import ChannelState


async def kinds(call: ApiRequest, network: str) -> list[Kind]:
    """Only a merchant has an authorizer. A stock seller sends its key to the bare route too."""
    merchant, channels = call.authenticated, call.gateway.channels
    if channels is None:
        return []
    if merchant is None and bearer(call.request):
        with suppress(ApiError, Outage):
            merchant = await call.gateway.authenticator.merchant(
                call.request, keyless_allowed=False, scope=Scope.PAYMENTS
            )
    if merchant is None:
        return [Kind(x402_version=2, scheme=SCHEME, network=network)]
    if (authorizer := await channels.owners.advertised(network, merchant.id)) is None:
        return []
    extra = {"receiverAuthorizer": authorizer}
    return [Kind(x402_version=2, scheme=SCHEME, network=network, extra=extra)]


def is_for_channel(request: PaymentRequest) -> bool:
    return request.payment_requirements.scheme.strip().lower() == SCHEME


def parse(call: ApiRequest, request: PaymentRequest, protocol: str) -> Presented:
    """Raises `Refusal`."""
    gateway, required = call.gateway, request.payment_requirements
    networks = gateway.settings.networks
    network = x402.network_of(request, networks, dict.fromkeys(networks, (SCHEME,)))
    if protocol == "mpp":
        raise Refusal("unsupported_payload_type", f"MPP has no payments by {SCHEME}")
    if (contract := _requests(call).contracts.get(network.id)) is None:
        detail = f'networks."{network.id}" needs "{SCHEME}" in schemes, and authorizerKeys'
        raise Refusal("unsupported_scheme", detail)
    terms = x402.terms_of(required)
    x402.check_merchant(terms, call.merchant.id)
    return Presented(
        request=contract.parse(request.payment_payload.payload, terms),
        terms=terms,
        network=network.id,
        merchant=call.merchant,
    )


def payer_of(asked: Presented) -> str | None:
    request = asked.request
    return request.row.config.payer if isinstance(request, VoucherRequest | RefundRequest) else None


async def verify(call: ApiRequest, asked: Presented) -> dict[str, Any]:
    """Returns the reply's `extra`. Raises `Refusal`."""
    channel = await _requests(call).verify(asked)
    return _on_the_wire(channel.id, channel.state)


async def settle(call: ApiRequest, asked: Presented, caller: str) -> Done:
    """Raises `Refusal`."""
    try:
        async with asyncio.timeout(call.gateway.settings.gateway.settle_wait_seconds):
            return await _requests(call).settle(asked, caller, call.is_connected)
    except TimeoutError:
        raise Refusal("settlement_pending", "it is not in a block yet; ask again") from None


def extra_of(done: Done) -> dict[str, Any]:
    extra: dict[str, Any] = {}
    for id, state in done.states.items():
        extra["channelState"] = _on_the_wire(id, state)
    if done.lost:
        extra["unclaimable"] = {id: str(amount) for id, amount in done.lost.items()}
    return extra


async def give_back(call: ApiRequest, done: Done, caller: str) -> None:
    if done.call:
        await _requests(call).give_back(done.call, caller)


def _requests(call: ApiRequest) -> ChannelRequests:
    if call.gateway.channels is None:
        raise Refusal("unsupported_scheme", "this gateway serves no channels")
    return call.gateway.channels


def _on_the_wire(id: str, state: ChannelState) -> dict[str, Any]:
    return {
        "channelId": id,
        "balance": str(state.balance),
        "totalClaimed": str(state.claimed),
        "withdrawRequestedAt": state.withdrawal_started,
        "refundNonce": str(state.refund_nonce),
    }
