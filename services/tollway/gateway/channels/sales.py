"""Whether a seller may serve against a channel: all that would bar a payment bars a voucher too."""

from msgspec.structs import replace

from tollway.chains.ports import Offer, Refusal
from tollway.clock import Clock
from tollway.config.settings import Settings
from tollway.gateway.settle.named_addresses import check_named
from tollway.gateway.settle.payments import Payments
from tollway.gateway.settle.screening import PaymentScreening
from tollway.gateway.settle.treasuries import Treasuries
from tollway.messages.calls import Payment
from tollway.operations.controls import Controls
from tollway.operations.networks import Chains
from tollway.saga.channels.crediting import NewClaim, gas_fee, settlement_of
from tollway.saga.channels.records import Channel
from tollway.saga.merchants import Merchant


class Sales:
    def __init__(
        self,
        settings: Settings,
        chains: Chains,
        controls: Controls,
        payments: Payments,
        treasuries: Treasuries,
        screening: PaymentScreening,
        clock: Clock,
    ) -> None:
        self._treasuries = treasuries
        self._screening = screening
        self._charges_gas = settings.fees.channel_gas
        self._chains = chains
        self._controls = controls
        self._payments = payments
        self._clock = clock

    async def check(self, channel: Channel, merchant: Merchant, price: int, deposit: int) -> None:
        """Raises `Refusal`. `deposit` is 0 for a mere voucher."""
        payments, network, sale = self._payments, channel.network, _payment(channel, price)
        if merchant.suspended:
            raise Refusal("merchant_suspended", "the operator has suspended this merchant")
        await self.check_parties(channel, merchant)
        standing = await check_named(payments.addresses, Offer(sale, True), merchant)
        if channel.direct and (network, sale.pay_to) != (merchant.network, merchant.wallet):
            raise Refusal(
                "invalid_payment_requirements", "payTo is no longer the merchant's wallet"
            )
        route = await payments.routes.between(network, merchant.network, merchant)
        claim = NewClaim(payment=sale, merchant=merchant, direct=channel.direct)
        would_be = settlement_of(claim, route, self._clock(), charges_gas=False)
        # We never hear of the sales that a deposit pays for, so it must fit the caps as a whole.
        await payments.limiter.check(would_be, volume=max(price, deposit))
        if not channel.direct:
            if channel.state.unclaimed + deposit > route.limit:
                detail = f"this route carries at most {route.limit} at once"
                raise Refusal("amount_above_limit", detail)
            if self._charges_gas and 0 < deposit <= (fee := gas_fee(route.tariff, 1)):
                raise Refusal("amount_below_fees", f"a deposit must be above its fee, {fee}")
            await self._treasuries.check(network)
            whole = replace(sale, amount=channel.state.unclaimed + deposit)
            await payments.routes.check_delivery(whole, merchant, route)
        if deposit:
            await self._chains.check_source(network, standing.gas)
        await self._check_hook(channel, merchant)

    async def check_parties(self, channel: Channel, merchant: Merchant) -> None:
        """Raises `Refusal` for a pause, the deny list or the screening list."""
        for party in _parties(channel):
            await self._controls.check(party, merchant)
            self._screening.check_list(party, merchant)

    async def check_refund(self, channel: Channel, merchant: Merchant) -> None:
        """Raises `Refusal` if we would send the payer no money. It can still withdraw."""
        await self.check_parties(channel, merchant)
        await self._check_hook(channel, merchant)

    async def _check_hook(self, channel: Channel, merchant: Merchant) -> None:
        for party in _parties(channel):
            await self._screening.check_hook(party, merchant)


def _parties(channel: Channel) -> list[Payment]:
    """Whoever funds a channel can name any payer, and sign the vouchers itself."""
    config, payment = channel.config, _payment(channel, 0)
    if config.payer_signs or config.payer_authorizer == config.payer:
        return [payment]
    return [payment, replace(payment, payer=config.payer_authorizer)]


def _payment(channel: Channel, amount: int) -> Payment:
    return Payment(
        network=channel.network,
        identity=channel.id,
        payer=channel.config.payer,
        pay_to=channel.config.receiver,
        amount=amount,
        authorization=b"",
    )
