"""Judges payments and wallets for the gateway."""

from collections.abc import Mapping
from math import ceil
from typing import Any, Final

from msgspec.structs import replace
from stellar_sdk import xdr

from tollway.chains.cctp import forwarded_target
from tollway.chains.ports import MAX_STRANGERS_PULL_SECONDS, Offer, Refusal, Terms
from tollway.chains.stellar import addresses, calls, errors, events, transactions
from tollway.chains.stellar.node import Node, Simulation, Span, Transaction
from tollway.chains.stellar.observer import Observer
from tollway.chains.stellar.payment import Authorization, parse, refuse
from tollway.chains.stellar.settings import StellarNetwork
from tollway.clock import Clock
from tollway.messages.calls import MintTarget, Payment

# The specification's allowance for a buyer whose node is ahead of ours.
SKEW_LEDGERS: Final = 2
# The most that is added to it when our node's latest ledger is visibly old.
MAX_LAG_LEDGERS: Final = 6
# How long a payment that is one ledger early waits for that ledger.
EARLY_WAIT_SECONDS: Final = 2


class StellarVerifier:
    def __init__(self, network: StellarNetwork, node: Node, clock: Clock) -> None:
        self._network = network
        self._node = node
        self._clock = clock
        self._observer = Observer(network, node)

    def supported_extra(self) -> Mapping[str, Any]:
        return {"areFeesSponsored": True}

    def address(self, text: str) -> str:
        return addresses.canonical(text)

    def wallet(self, text: str) -> str:
        network, wallet = self._network, addresses.canonical(text)
        holder = addresses.base(wallet)
        if holder in addresses.ours(network):
            raise ValueError("this is one of the facilitator's own accounts")
        if holder == network.usdc_issuer:
            raise ValueError("this is USDC's issuer, and paying it destroys the money")
        cctp = (network.forwarder, network.token_messenger, network.message_transmitter)
        if holder in (network.usdc, *cctp):
            raise ValueError("this is a contract of USDC or CCTP, where a payout would be lost")
        return wallet

    def mint_target(self, wallet: str) -> MintTarget:
        return forwarded_target(addresses.forwarder(self._network), self.wallet(wallet))

    def parse(self, payload: Mapping[str, Any], terms: Terms) -> Offer:
        return parse(self._network, payload, terms)

    async def check(self, offer: Offer, terms: Terms) -> Payment:
        payment = offer.payment
        simulation = await self._node.simulate(calls.pull(payment))
        anchor = simulation.latest_ledger
        await self._check_expiration(Authorization.behind(payment).expiration, anchor, terms)
        if not simulation.error:
            _check_simulation(self._network, simulation, payment)
        elif submitted := await self._submitted_by_another(payment, simulation):
            anchor = submitted.ledger
        else:
            raise refuse("simulation_failed", errors.refusal(simulation.error).detail)
        return replace(payment, anchor=anchor, checked_at=self._clock())

    async def _check_expiration(self, expiration: int, latest: int, terms: Terms) -> None:
        # It would simulate in the latest ledger, but can only land in a later one.
        if expiration <= latest:
            raise refuse("simulation_failed", f"the authorization expired at ledger {expiration}")
        allowed = ceil(terms.max_timeout_seconds / self._network.expiry_ledger_seconds)
        needed = expiration - allowed - SKEW_LEDGERS
        if needed <= latest:
            return
        span = await self._node.span()
        if needed == self._network_ledger(span) + 1:
            patience = min(EARLY_WAIT_SECONDS, 2 * self._network.block_seconds)
            span = await self._node.span_after(span.latest_ledger, patience)
        if needed > self._network_ledger(span):
            raise Refusal(
                "invalid_exact_stellar_signature_expiration_too_far",
                f"the authorization may last {allowed} ledgers, not {expiration - latest}",
            )

    def _network_ledger(self, span: Span) -> int:
        """Where the network must be by now, if our node lags."""
        age = self._clock().timestamp() - span.latest_ledger_close_time
        lag = int(age / self._network.expiry_ledger_seconds)
        return span.latest_ledger + min(max(lag, 0), MAX_LAG_LEDGERS)

    async def _submitted_by_another(
        self, payment: Payment, failed: Simulation
    ) -> Transaction | None:
        is_spent = errors.host_error(failed.error) == errors.NONCE_USED
        if not is_spent or payment.pay_to != self._network.treasury:
            return None
        found = await self._observer.find_pull(payment)
        if not isinstance(found, Transaction):
            return None
        age_ledgers = failed.latest_ledger - found.ledger
        if age_ledgers * self._network.block_seconds > MAX_STRANGERS_PULL_SECONDS:
            return None
        signed = transactions.inner_of(xdr.TransactionEnvelope.from_xdr(found.envelope))
        source = signed and addresses.of_source(signed.tx.source_account)
        return None if source in addresses.ours(self._network) else found

    async def room(self, wallet: str) -> int:
        holder = addresses.base(wallet)
        if addresses.is_contract(holder):
            return calls.MAX_AMOUNT
        line, _ = await self._node.trustline(holder)
        if line is None:
            raise Refusal("no_trustline", f"{holder} has no USDC trustline", can_heal=True)
        if not line.flags.uint32 & xdr.TrustLineFlags.AUTHORIZED_FLAG:
            detail = f"the issuer has frozen the USDC trustline of {holder}"
            raise Refusal("trustline_not_authorized", detail, can_heal=True)
        on_order = line.ext.v1.liabilities.buying.int64 if line.ext.v1 else 0
        room = line.limit.int64 - line.balance.int64 - on_order
        if room <= 0:
            raise Refusal(
                "trustline_full", f"the USDC trustline of {holder} is full", can_heal=True
            )
        return room


def _check_simulation(network: StellarNetwork, simulation: Simulation, payment: Payment) -> None:
    fee = simulation.resources.resource_fee.int64
    if fee > network.max_pull_fee_stroops:
        detail = f"the pull would cost {fee} stroops; the limit is {network.max_pull_fee_stroops}"
        raise refuse("fee_exceeds_maximum", detail)
    diagnostics = [xdr.DiagnosticEvent.from_xdr(text) for text in simulation.events or ()]
    emitted = [d.event for d in diagnostics if d.event.type == xdr.ContractEventType.CONTRACT]
    if not emitted:
        raise refuse("no_transfer_events", "the call would transfer nothing")
    if len(emitted) > 1:
        raise refuse("multiple_transfers", "the call would do more than one transfer")
    if events.contract_of(emitted[0]) != network.usdc:
        raise refuse("event_wrong_asset", "the call would not move USDC")
    moves = calls.usdc_moves(network, [events.Event.decode(emitted[0])])
    if not moves or moves[0].kind != "transfer":
        raise refuse("event_not_transfer", "the call would not be a transfer")
    if moves[0].sender != payment.payer:
        raise refuse("event_wrong_from", "the transfer would not come from the payer")
    if not moves[0].reaches(payment.pay_to):
        raise refuse("event_wrong_to", "the transfer would not go to payTo")
    if moves[0].amount != payment.amount:
        raise refuse("event_wrong_amount", "the transfer would be of another amount")
