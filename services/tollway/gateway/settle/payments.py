"""Verifies payments, and accepts each one once."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    nullcontext,
)
from datetime import datetime
from functools import cached_property, partial
from hashlib import sha256
from typing import Final, TypeVar

from msgspec import Struct
from msgspec.structs import replace
from opentelemetry import trace

from tollway.bus.announcer import Announcer
from tollway.bus.connection import Bus
from tollway.chains.ports import EXACT, UPTO, Offer, Refusal, Terms, WalletAsker
from tollway.clock import Clock
from tollway.config.settings import Settings
from tollway.gateway.protocols import orders, x402
from tollway.gateway.settle.admission import (
    admit,
    check_repeat,
    final_refusal,
    is_direct,
    refusal_after_zero,
)
from tollway.gateway.settle.allowances import Allowances
from tollway.gateway.settle.in_hand import InHand
from tollway.gateway.settle.kinds import Kinds
from tollway.gateway.settle.limits import Limiter
from tollway.gateway.settle.named_addresses import check_named, count_outdated
from tollway.gateway.settle.own_faults import OwnFaults
from tollway.gateway.settle.pacing import MAX_WAIT_SECONDS, Company, Pacer, Turn
from tollway.gateway.settle.routes import Routes
from tollway.gateway.settle.screening import PaymentScreening
from tollway.gateway.settle.solvency import Solvency
from tollway.gateway.settle.success_claims import PullPending, SuccessClaims
from tollway.gateway.settle.treasuries import Treasuries
from tollway.gateway.settle.writer import SettlementWriter
from tollway.gateway.web.overload import Backlog, FairLimit
from tollway.gateway.web.shares import Shares
from tollway.loops import Batcher, Outage
from tollway.messages.calls import Payment
from tollway.messages.envelopes import ACCEPTED_SUBJECT
from tollway.operations.addresses import Addresses, NetworkAddresses
from tollway.operations.controls import Controls
from tollway.operations.errors import ApiError, busy
from tollway.operations.filters import TOP_UP
from tollway.operations.networks import Chains
from tollway.runtime.chain_checks import ChainChecks
from tollway.runtime.clocks import Clocks
from tollway.runtime.telemetry import traceparent_of
from tollway.saga.merchants import Merchant
from tollway.saga.pooling import PoolRoute
from tollway.saga.records import Settlement, settlement_id
from tollway.screening.sources import Sources
from tollway.store import challenges, settlements, zero_charges
from tollway.store.database import Database
from tollway.store.zero_charges import ZeroCharge

RETRY_SECONDS: Final = 0.25
# For each network, so that a slow node holds up no other.
MAX_CHECKS_AT_ONCE: Final = 256

_T = TypeVar("_T")


class ChallengeTicket(Struct, frozen=True):
    """The challenge that identifies a keyless buyer. Its signature cannot: the chain shows it."""

    secret: str
    expires_at: datetime


class ParsedPayment(Struct, frozen=True, kw_only=True, dict=True):
    """A well-formed payment, not yet checked on its chain, and the merchant that it is for."""

    offer: Offer
    terms: Terms
    merchant: Merchant
    protocol: str
    ticket: ChallengeTicket | None = None
    # From `settlements.new_caller`, for a call that will say whether it wrote its success out.
    caller: str = ""
    order: orders.Order = orders.Order()

    @cached_property
    def id(self) -> str:
        return settlement_id(self.offer.payment)

    @property
    def holder(self) -> str:
        """Whose share it takes. Keyless buyers cannot use up their merchant's."""
        return self.merchant.id + "/public" * (self.ticket is not None)


class Payments:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        bus: Bus,
        chains: Chains,
        controls: Controls,
        clock: Clock,
        own_faults: OwnFaults | None = None,
        screening: Sources | None = None,
    ) -> None:
        self.claims = SuccessClaims(database, clock, settings.sagas.unclaimed_grace_seconds)
        self.limiter = Limiter(settings, database, clock)
        self.addresses = Addresses(settings, database, chains)
        self.kinds = Kinds(settings.networks, database, chains.verifiers)
        self._settings = settings
        self._database = database
        self._accepted = Announcer(bus, ACCEPTED_SUBJECT)
        self._chains = chains
        self._controls = controls
        self._clock = clock
        self._own_faults = own_faults or OwnFaults(ChainChecks(()), Clocks(database, clock))
        self._screening = PaymentScreening(settings.screening, screening or Sources())
        self._writer = SettlementWriter(database, self.limiter)
        self._backlog = Backlog(database, settings.limits.max_backlog)
        self._solvency = Solvency(database, chains.verifiers)
        self._allowances = Allowances(database, chains.verifiers)
        self._zero_charge = Batcher(partial(zero_charges.find, database))
        self._checks_at_once = {
            id: FairLimit(MAX_CHECKS_AT_ONCE, f"payments on {id}") for id in settings.networks
        }
        self._new_in_hand = Shares(settings.limits.max_requests)
        wait_seconds = min(MAX_WAIT_SECONDS, settings.gateway.settle_wait_seconds / 2)
        self._pacers = {
            id: Pacer(network.block_seconds, wait_seconds, network.gather_seconds)
            for id, network in settings.networks.items()
            if settings.limits.fair_shares
        }
        self._company = {id: Company(database, id, clock) for id in self._pacers}
        self._treasuries = Treasuries(settings, database, clock)
        self.routes = Routes(settings, database, chains, self.addresses)
        self._record_answer = Batcher(partial(challenges.record, database))
        self._settling = InHand()

    def parse(
        self,
        request: x402.PaymentRequest,
        merchant: Merchant,
        protocol: str,
        is_charge: bool = False,
    ) -> ParsedPayment:
        """Returns the request's payment, with no call to a chain. Raises `Refusal`."""
        network = x402.network_of(request, self._settings.networks, self._chains.schemes)
        terms = x402.terms_of(
            request.payment_requirements, request.payment_payload.extensions, is_charge
        )
        x402.check_merchant(terms, merchant.id)
        try:
            offer = self._chains.verifiers[network.id].parse(request.payment_payload.payload, terms)
        except Refusal:
            # Only here: a repeat still finds its settlement once its scheme is turned off.
            if terms.scheme != EXACT:
                self.kinds.require_turned_on(network.id, terms.scheme)
            raise
        if protocol == "mpp" and offer.kind != EXACT:
            raise Refusal("unsupported_payload_type", f"MPP has no payments by {offer.kind}")
        order = orders.order_of(request)
        return ParsedPayment(
            offer=offer, terms=terms, merchant=merchant, protocol=protocol, order=order
        )

    async def verify(self, presented: ParsedPayment) -> None:
        """Raises `Refusal` if the payment cannot settle, or `ApiError` if we are only busy."""
        payment = presented.offer.payment

        async def check() -> Settlement:
            with self._place(presented):
                return await self._check_new(presented)

        settlement, is_new = await self._find_or_check(presented, check)
        if is_new:
            accepted = await self._solvency.accepted(payment)
            await self._released_if_refused(presented, self._solvency.check(payment, accepted))
        if not is_new and (refusal := final_refusal(settlement)):
            raise refusal
        answer = _challenge_answer(presented)
        if is_new and answer and await challenges.has_rival(self._database, answer):
            raise _challenge_used()

    async def settle(
        self, presented: ParsedPayment, is_connected: Callable[[], bool]
    ) -> Settlement | Refusal | PullPending:
        """Returns the settlement if this call got its success. Raises only if it stored nothing."""
        deadline = asyncio.get_running_loop().time() + self._settings.gateway.settle_wait_seconds
        async with AsyncExitStack() as held:
            held.enter_context(self._settling.holding(presented.id))
            turn = Turn()

            async def check() -> Settlement:
                nonlocal turn
                held.enter_context(self._place(presented))
                turn = await held.enter_async_context(self._turn(presented))
                if turn.has_waited and not is_connected():
                    raise busy("overloaded", "the caller left while the payment waited")
                return await self._check_new(presented)

            async with asyncio.timeout_at(deadline):
                settlement, first = await self._find_or_check(presented, check)
            span = trace.get_current_span()
            span.set_attributes(settlement.labels)
            try:
                # The last try at the claim starts at the deadline.
                async with asyncio.timeout_at(deadline + 1):
                    if first:
                        settlement = replace(settlement, traceparent=traceparent_of(span))
                        accepting = self._accept(settlement, presented)
                        first = await self._released_if_refused(presented, accepting)
                    if first:
                        turn.stored(settlement.id)
                    outcome = await self.claims.claim(
                        settlement.id,
                        first=first,
                        deadline=deadline,
                        is_connected=is_connected,
                        caller=presented.caller,
                    )
            except TimeoutError:
                return PullPending()
            turn.has_landed = isinstance(outcome, Settlement)
            return outcome

    async def settle_for_nothing(self, parsed: ParsedPayment) -> None:
        """Makes a charge of zero final. Raises `Refusal` unless this call gets its success."""
        payment, merchant = parsed.offer.payment, parsed.merchant
        ours = ZeroCharge(
            merchant.id, settlements.claim_of(parsed.caller or settlements.new_caller())
        )
        async with asyncio.timeout(self._settings.gateway.settle_wait_seconds):
            if (known := await self._zero_charge(parsed.id)) is None:
                # A settlement has another amount, so this refuses it.
                await self._find_stored(parsed)
                with self._own_faults.named(payment.network, merchant.network), self._place(parsed):
                    await self._check_free(parsed)
                if await zero_charges.insert(self._database, parsed.id, ours):
                    return await self._allowances.release(payment)
                known = await self._zero_charge(parsed.id)
        if known is None:
            raise Refusal("payment_conflict", "it was already presented with another amount")
        if known != ours:
            raise refusal_after_zero(known, merchant, 0)
        return None

    async def left_behind(self, id: str) -> bool:
        """Waits until no write or call here has the payment. Returns whether it may be stored."""
        if await self._writer.stores_nothing(id):
            return False
        while id in self._settling:  # noqa: ASYNC110
            await asyncio.sleep(RETRY_SECONDS)
        return True

    def pulls_decided(self, announcement: bytes) -> None:
        self.claims.wake(announcement)
        for pacer in self._pacers.values():
            pacer.decided(announcement.decode(errors="replace").split())

    async def route(self, source: str, destination: str) -> PoolRoute:
        return await self.routes.between(source, destination)

    async def _released_if_refused(self, parsed: ParsedPayment, step: Awaitable[_T]) -> _T:
        try:
            return await step
        except (Refusal, ApiError):
            if parsed.offer.shares_allowance and not await self.claims.find(parsed.id):
                await self._allowances.release(parsed.offer.payment)
            raise

    def _place(self, parsed: ParsedPayment) -> AbstractContextManager[None]:
        if not self._new_in_hand.has_room(parsed.holder):
            raise busy("overloaded", "too many new payments are in hand; try again")
        return self._new_in_hand.holding(parsed.holder)

    def _turn(self, parsed: ParsedPayment) -> AbstractAsyncContextManager[Turn]:
        network = parsed.offer.payment.network
        if network not in self._pacers:
            return nullcontext(Turn())
        has_company = partial(self._company[network].has_others, parsed.merchant.id)
        return self._pacers[network].turn(parsed.holder, has_company)

    async def _find_or_check(
        self, parsed: ParsedPayment, check: Callable[[], Awaitable[Settlement]]
    ) -> tuple[Settlement, bool]:
        """Returns the payment's settlement, and whether it is yet to be stored."""
        if known := await self._find_stored(parsed):
            return known, False
        try:
            with self._own_faults.named(parsed.offer.payment.network, parsed.merchant.network):
                return await check(), True
        except (Refusal, ApiError):
            # A concurrent call may have had it accepted meanwhile, and even pulled.
            if known := await self._find_stored(parsed):
                return known, False
            raise

    async def _accept(self, settlement: Settlement, parsed: ParsedPayment) -> bool:
        """Returns whether this call made the row."""
        try:
            async with self._backlog.place(settlement.network, settlement.merchant_id):
                return await self._store(settlement, parsed)
        except ApiError:
            if await self._find_stored(parsed):
                return False
            raise

    async def _find_stored(self, parsed: ParsedPayment) -> Settlement | None:
        offer, terms = parsed.offer, parsed.terms
        if (known := await self.claims.find(parsed.id)) is None:
            if (
                offer.kind != EXACT
                and terms.amount
                and (zero := await self._zero_charge(parsed.id))
            ):
                raise refusal_after_zero(zero, parsed.merchant, terms.amount * terms.is_charge)
            return None
        if not (offer.signature_checked or await self._is_signed(parsed, known)):
            raise Refusal("invalid_payload", "the signature is not the one that was accepted")
        is_maximum = offer.kind == UPTO and not terms.is_charge
        if is_maximum and known.merchant_id == parsed.merchant.id:
            # The seller would serve again, and no other charge can be settled.
            detail = f"it was already presented with a charge of {known.amount}"
            raise final_refusal(known) or Refusal("payment_conflict", detail)
        check_repeat(known, offer.payment, parsed.merchant)
        # They need keys with different scopes, and only a sale's success serves a buyer.
        if (known.protocol == TOP_UP) != (parsed.protocol == TOP_UP):
            raise Refusal("payment_conflict", "one payment cannot be both a sale and a top-up")
        if parsed.ticket and _offer_digest(parsed) != known.offer_digest:
            detail = "it was first presented with another challenge, or through a seller"
            raise final_refusal(known) or Refusal("payment_in_progress", detail)
        orders.check_same(known.external_id, parsed.order)
        return known

    async def _is_signed(self, repeat: ParsedPayment, known: Settlement) -> bool:
        """For a smart wallet's payment. Once it is spent, no dry run gets to its signature."""
        offer, verifier = repeat.offer, self._chains.verifiers[known.network]
        if known.offer_digest.startswith(_authorization_digest(offer)):
            return True
        if offer.kind == EXACT or not isinstance(verifier, WalletAsker):
            return False
        async with self._checks_at_once[known.network].place(repeat.holder):
            return await verifier.wallet_accepts(offer.payment)

    async def _check_new(self, parsed: ParsedPayment) -> Settlement:
        payment, merchant = parsed.offer.payment, parsed.merchant
        network = payment.network
        if parsed.ticket and parsed.ticket.expires_at <= self._clock():
            raise Refusal("challenge_expired", "the challenge has expired")
        await self.kinds.require(network, parsed.offer.kind)
        await self._backlog.check(network, merchant.id)
        await self.limiter.meter(merchant.id, by_stranger=parsed.ticket is not None)
        await self._controls.check(payment, merchant)
        self._screening.check_list(payment, merchant)
        offer = await self._allowances.simplify(parsed.offer)
        percent = self._settings.networks[network].pull_cost_percent(offer.kind, offer.is_sponsored)
        route = await self.routes.between(network, merchant.network, merchant, percent)
        standing = await check_named(self.addresses, offer, merchant)
        treasury, is_metered = (
            _treasury(standing, payment),
            offer.kind == UPTO and parsed.terms.is_charge,
        )
        settlement = admit(
            payment, merchant, route, treasury, parsed.protocol, self._clock(), is_metered
        )
        await self.limiter.check(settlement)
        if not settlement.direct:
            await self._treasuries.check(network)
            await self.routes.check_delivery(payment, merchant, route)
        await self._chains.check_source(network, standing.gas)
        async with self._checks_at_once[network].place(parsed.holder):
            self._solvency.prefetch(payment)
            checked = await self._chains.verifiers[network].check(offer, parsed.terms)
        if settlement.direct:
            # No dry run shows that a wallet wants a memo.
            await self._chains.check_destination(merchant, payment.amount)
        # Last, so that only a payment that could be pulled costs a call to a vendor.
        await self._screening.check_hook(payment, merchant)
        # The chain may have taken seconds, and a pause holds from the moment that it is confirmed.
        await self._controls.check(payment, merchant)
        if offer.shares_allowance:
            await self._allowances.hold(checked, is_accepted=parsed.terms.is_charge)
        return replace(
            settlement,
            payment=checked,
            offer_digest=_offer_digest(parsed),
            external_id=parsed.order.external_id,
            resource_url=parsed.order.resource_url,
        )

    async def _check_free(self, parsed: ParsedPayment) -> None:
        """The checks of who may pay whom. Nothing is pulled, so funds and routes do not matter."""
        offer, merchant, payment = parsed.offer, parsed.merchant, parsed.offer.payment
        await self.kinds.require(payment.network, offer.kind)
        await self.limiter.meter(merchant.id)
        await self._controls.check(payment, merchant)
        self._screening.check_list(payment, merchant)
        standing = await check_named(self.addresses, offer, merchant)
        is_direct(payment, merchant, _treasury(standing, payment))
        if not offer.signature_checked:
            # Or anyone could end another's payment by naming its nonce.
            async with self._checks_at_once[payment.network].place(parsed.holder):
                await self._chains.verifiers[payment.network].check(offer, parsed.terms)

    async def _store(self, settlement: Settlement, parsed: ParsedPayment) -> bool:
        """Returns whether this call made the row. An outage may hide a commit, so it retries."""
        answer = _challenge_answer(parsed)
        ceiling = await self._solvency.ceiling(settlement.payment)
        while True:
            try:
                if answer and not await self._record_answer(answer):
                    if await self._find_stored(parsed):
                        return False
                    raise _challenge_used()
                if await self._writer.insert(settlement, ceiling):
                    break
                if await self._find_stored(parsed):
                    return False
                # Either its treasury has just stopped taking payments, or its ceiling was low.
                await check_named(self.addresses, parsed.offer, parsed.merchant, fresh=True)
            except Outage:
                await asyncio.sleep(RETRY_SECONDS)
            else:
                ceiling = await self._solvency.exact_ceiling(settlement.payment)
        count_outdated(self.addresses, parsed.offer)
        self._accepted.announce(settlement.id)
        return True


def _treasury(standing: NetworkAddresses, payment: Payment) -> str:
    """Returns the treasury that the payment may pay."""
    return payment.pay_to if standing.accepts_treasury(payment.pay_to) else standing.treasury or ""


def _challenge_answer(parsed: ParsedPayment) -> challenges.ChallengeAnswer | None:
    """Returns the MPP challenge that the payment answers, if any."""
    if parsed.ticket:
        challenge = parsed.ticket.secret
    elif parsed.protocol == "mpp" and parsed.offer.challenge_hash:
        challenge = parsed.offer.challenge_hash
    else:
        return None
    digest = sha256(challenge.encode()).hexdigest()[:32]
    return challenges.ChallengeAnswer(parsed.merchant.id, digest, parsed.id)


def _challenge_used() -> Refusal:
    return Refusal("invalid_challenge", "another payment has answered it")


def _authorization_digest(offer: Offer) -> str:
    return sha256(offer.signed or offer.payment.authorization).hexdigest()[:32]


def _offer_digest(parsed: ParsedPayment) -> str:
    """Returns the digest of the payment's authorization, followed by that of its ticket."""
    ticket = sha256(parsed.ticket.secret.encode()).hexdigest()[:32] if parsed.ticket else ""
    return _authorization_digest(parsed.offer) + ticket
