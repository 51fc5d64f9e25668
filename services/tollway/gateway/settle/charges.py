"""Hosted MPP charges on Stellar: makes challenges, and turns their answers into payments."""

import hmac
import re
import secrets
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Final
from urllib.parse import urlsplit

from msgspec import Meta, Struct
from msgspec.structs import replace

from tollway.cache import Recent
from tollway.chains.families import family_of
from tollway.chains.network import Network
from tollway.chains.ports import Refusal, Terms
from tollway.clock import Clock
from tollway.config.settings import Settings
from tollway.gateway.protocols import mpp
from tollway.gateway.protocols.orders import Order
from tollway.gateway.settle.payments import ChallengeTicket, ParsedPayment
from tollway.operations.addresses import Addresses
from tollway.operations.errors import bad_request, busy, not_found
from tollway.operations.json_body import Json
from tollway.operations.merchants import public_url
from tollway.operations.networks import Chains
from tollway.operations.parsing import MAX_EXTERNAL_ID_CHARACTERS
from tollway.saga.fees import MAX_AMOUNT
from tollway.saga.merchants import Merchant
from tollway.store import settlements
from tollway.store.database import Database

CHALLENGE_SECONDS: Final = 300
SECRET_FRESH_SECONDS: Final = 60

Note = Annotated[str, Meta(max_length=200)]


class Price(Json):
    # In USDC, such as 0.01.
    amount: str
    description: Note | None = None
    external_id: Annotated[str, Meta(max_length=MAX_EXTERNAL_ID_CHARACTERS)] | None = None


class Charge(Struct, frozen=True, kw_only=True):
    merchant: Merchant
    network: Network
    terms: Terms
    # A fresh one, for a caller who has yet to pay.
    challenge: mpp.Challenge
    key: bytes
    order: Order = Order()


class Charges:
    def __init__(
        self, settings: Settings, database: Database, chains: Chains, clock: Clock
    ) -> None:
        self._networks = settings.networks
        self._realm = urlsplit(public_url(settings)).hostname or "tollway"
        self._database = database
        self._chains = chains
        self._addresses = Addresses(settings, database, chains)
        self._clock = clock
        self._secret = Recent(settlements.challenge_secret, SECRET_FRESH_SECONDS)

    @property
    def network(self) -> Network:
        for id, network in self._networks.items():
            if family_of(id).hosted_mpp_method == mpp.METHOD:
                return network
        raise not_found("network: hosted charges need Stellar, which is not served")

    async def recipient(self) -> str:
        id = self.network.id
        if (treasury := (await self._addresses.recent(id)).treasury) is None:
            raise busy("treasury_unavailable", f"the treasury on {id} is being replaced")
        return treasury

    async def open(self, merchant: Merchant, price: Price) -> Charge:
        network = self.network
        # Never the merchant's own wallet: with no fee deducted, strangers could spend our gas.
        terms = Terms(
            asset=network.usdc,
            pay_to=await self.recipient(),
            amount=_units(price.amount, network.decimals),
            max_timeout_seconds=CHALLENGE_SECONDS,
        )
        details = {"network": network.id, "feePayer": True, "credentialTypes": ["transaction"]}
        request = {
            "amount": str(terms.amount),
            "currency": terms.asset,
            "recipient": terms.pay_to,
            "description": price.description,
            "externalId": price.external_id,
            "methodDetails": details,
        }
        key = hmac.digest(await self._secret(self._database), merchant.id.encode(), "sha256")
        challenge = mpp.Challenge(
            realm=self._realm,
            request=mpp.encode({name: value for name, value in request.items() if value}),
            expires=mpp.timestamp(self._clock() + timedelta(seconds=CHALLENGE_SECONDS)),
        ).signed(key, secrets.token_urlsafe(12))
        return Charge(
            merchant=merchant,
            network=network,
            terms=terms,
            challenge=challenge,
            key=key,
            order=Order(external_id=price.external_id),
        )

    def parse(self, charge: Charge, authorization: str) -> ParsedPayment:
        """Returns the payment in the buyer's `Authorization` header. Raises `Refusal`."""
        credential, network = mpp.read_credential(authorization), charge.network.id
        # The treasury may have been replaced since. It is judged as any payment's `payTo` is.
        pay_to = mpp.recipient_of(credential.challenge) or charge.terms.pay_to
        terms = replace(charge.terms, pay_to=pay_to)
        asked = mpp.with_recipient(charge.challenge, pay_to)
        expires_at = mpp.check_echo(credential.challenge, asked, charge.key)
        offer = self._chains.verifiers[network].parse(credential.payload, terms)
        if credential.source not in (None, f"did:pkh:{network}:{offer.payment.payer}"):
            raise Refusal("malformed_credential", "source is not the payer")
        return ParsedPayment(
            offer=offer,
            terms=terms,
            merchant=charge.merchant,
            protocol="mpp",
            ticket=ChallengeTicket(credential.challenge.id, expires_at),
            order=charge.order,
        )


def _units(text: str, decimals: int) -> int:
    if re.fullmatch(r"[0-9]{1,13}(\.[0-9]{0,14})?|\.[0-9]{1,14}", text):
        units = Decimal(text).scaleb(decimals)
        if units == int(units) and 0 < units <= MAX_AMOUNT:
            return int(units)
    raise bad_request(f"amount: expected USDC above zero with at most {decimals} decimals, as 0.01")
