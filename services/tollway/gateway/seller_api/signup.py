"""The routes that 402md's sellers know: /register, /discover and /.well-known/x402.json."""

from typing import Any, Final

import msgspec

from tollway.gateway.context import ApiRequest
from tollway.gateway.protocols.x402 import SCHEME
from tollway.gateway.web.http import Access, Routes
from tollway.operations.errors import ApiError
from tollway.operations.json_body import Json
from tollway.operations.merchants import MerchantView, NewMerchant, public_url
from tollway.store.limits import Bucket

routes = Routes("seller")

# What version 2 SDKs sign for by default.
TIMEOUT_SECONDS: Final = 300


class Signup(Json):
    wallet: str
    network: str


class Registered(Json):
    merchant_id: str
    wallet: str
    network: str
    facilitator_addresses: dict[str, str]
    code_snippet: str
    facilitator_url: str
    # Shown once.
    api_key: str


class DiscoverQuery(Json):
    merchant_id: str


class AcceptedNetwork(Json):
    network: str
    pay_to: str
    asset: str
    max_timeout_seconds: int
    extra: dict[str, Any]
    bridge: bool


class FeeNotes(Json):
    platform: str
    gas_allowance: str
    same_chain: str


class TimingNotes(Json):
    standard: str
    note: str


class Discovered(Json):
    merchant_id: str
    accepted_networks: list[AcceptedNetwork]
    seller_network: str
    fees: FeeNotes
    estimated_settlement: TimingNotes
    gas_free: bool


class Facilitator(Json):
    name: str
    url: str
    networks: list[str]
    bridge_provider: str
    cross_chain: bool


class WellKnown(Json):
    version: str
    facilitator: Facilitator


@routes("POST", "/register", Access.PUBLIC, status=201, body=Signup, refusals=(403, 429))
async def register(call: ApiRequest) -> Registered:
    """Registers a merchant, if the operator lets anyone do so."""
    gateway, settings = call.gateway, call.gateway.settings.discovery
    if not settings.self_registration:
        raise ApiError(403, "registration_closed", "only the operator registers merchants here")
    signup, per_hour = await call.body(Signup), settings.registrations_per_hour
    await gateway.payments.limiter.take(Bucket("/register", per_hour / 3600, per_hour))
    new = NewMerchant(wallet=signup.wallet, network=signup.network)
    view = await gateway.merchants.add(new, "self-registration")
    return msgspec.convert(msgspec.to_builtins(view) | {"codeSnippet": _snippet(view)}, Registered)


@routes("GET", "/discover", Access.PUBLIC, query=DiscoverQuery, refusals=(404,))
async def discover(call: ApiRequest) -> Discovered:
    """What a merchant's payment requirements hold on each network."""
    gateway = call.gateway
    merchant = await gateway.authenticator.merchant_by_id(call.query(DiscoverQuery).merchant_id)
    accepted = []
    for id, network in gateway.settings.networks.items():
        standing = await gateway.payments.addresses.recent(id)
        if standing.treasury is None:
            continue
        supported = gateway.chains.verifier_of(standing.network).supported_extra()
        accepted.append(
            AcceptedNetwork(
                network=id,
                pay_to=standing.treasury,
                asset=network.usdc,
                max_timeout_seconds=TIMEOUT_SECONDS,
                extra={"merchantId": merchant.id, **supported, **network.token_extra},
                bridge=id != merchant.network,
            )
        )
    return Discovered(
        merchant_id=merchant.id,
        accepted_networks=accepted,
        seller_network=merchant.network,
        fees=FeeNotes(
            platform=f"{gateway.settings.fees.platform_bps / 100:g}%",
            gas_allowance="GET /bridge/fees quotes each route",
            same_chain="nothing when payTo is the merchant's own wallet",
        ),
        estimated_settlement=TimingNotes(
            standard="once the buyer's chain is final and, across chains, Circle has attested",
            note="GET /bridge/status/{id} follows a payment",
        ),
        gas_free=True,
    )


@routes("GET", "/.well-known/x402.json", Access.PUBLIC)
async def well_known(call: ApiRequest) -> WellKnown:
    """This facilitator's name, address and networks."""
    settings = call.gateway.settings
    return WellKnown(
        version="2",
        facilitator=Facilitator(
            name=settings.discovery.name,
            url=public_url(settings),
            networks=list(settings.networks),
            bridge_provider="circle-cctp-v2",
            cross_chain=len(settings.networks) > 1,
        ),
    )


def _snippet(view: MerchantView) -> str:
    accepts = [
        {"scheme": SCHEME, "network": network, "payTo": pay_to, "price": "$0.01"}
        for network, pay_to in view.facilitator_addresses.items()
    ]
    return (
        f"// Facilitator: {view.facilitator_url}, with your key as `Authorization: Bearer`\n"
        f"const accepts = {msgspec.json.format(msgspec.json.encode(accepts).decode())};"
    )
