"""Judges payments and wallets for the gateway."""

import asyncio
from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any, Final

from msgspec.structs import replace
from stellar_sdk import scval, xdr

from tollway.chains.cctp import forwarded_target
from tollway.chains.ports import (
    MAX_STATE_AGE_SECONDS,
    MAX_STRANGERS_PULL_SECONDS,
    BurnTerms,
    Funds,
    Offer,
    Refusal,
    Terms,
    TokenBarred,
    Unavailable,
)
from tollway.chains.stellar import addresses, calls, dry_runs, entries, errors, transactions
from tollway.chains.stellar.node import MAX_KEYS, Node
from tollway.chains.stellar.observer import Observer
from tollway.chains.stellar.replies import LedgerSpan, Simulation, Transaction
from tollway.chains.stellar.schemes.exact import Authorization, parse, refuse
from tollway.chains.stellar.settings import StellarNetwork
from tollway.clock import Clock
from tollway.messages.calls import MintTarget, Payment

# The specification's allowance for a buyer whose node is ahead of ours.
SKEW_LEDGERS: Final = 2
# The most that is added to it when our node's latest ledger is visibly old.
MAX_LAG_LEDGERS: Final = 6
# How long a payment that is one ledger early waits for that ledger.
EARLY_WAIT_SECONDS: Final = 2

# SEP-29: the data entry with which an account, such as an exchange's, asks for a memo.
_MEMO_REQUIRED: Final = b"config.memo_required"


class StellarVerifier:
    schemes = ("exact",)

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
        if holder in addresses.ours(network) or holder in map(str.upper, network.own_addresses):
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
            dry_runs.check_pull(self._network, simulation, payment)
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

    def _network_ledger(self, span: LedgerSpan) -> int:
        """The ledger that the network must have reached by now, even if our node lags."""
        age = self._clock().timestamp() - span.latest_ledger_close_time
        lag = int(age / self._network.expiry_ledger_seconds)
        return span.latest_ledger + min(max(lag, 0), MAX_LAG_LEDGERS)

    async def _submitted_by_another(
        self, payment: Payment, failed: Simulation
    ) -> Transaction | None:
        is_spent = errors.host_error(failed.error) == errors.NONCE_USED
        if not is_spent or payment.pay_to not in self._network.treasury_addresses:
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
        room, _ = await self._room(wallet)
        return room

    async def mint_room(self, wallet: str) -> int:
        network = self._network
        cctp = (addresses.forwarder(network), network.message_transmitter, network.token_messenger)
        room, room_ledger = await self._room(wallet)
        answers = await self._read(*(calls.without_auth(contract, "paused") for contract in cctp))
        if any(scval.from_bool(answer.value) for answer in answers):
            raise Refusal("paused", f"CCTP is paused on {network.id}", can_heal=True)
        await self._require_fresh(room_ledger, *(answer.latest_ledger for answer in answers))
        return room

    async def burn_terms(self) -> BurnTerms:
        network, messenger = self._network, self._network.token_messenger
        treasury, usdc = scval.to_address(network.treasury), scval.to_address(network.usdc)
        answers = await self._read(
            calls.without_auth(messenger, "paused"),
            calls.without_auth(network.message_transmitter, "paused"),
            calls.without_auth(messenger, "is_denylisted", treasury),
            calls.without_auth(messenger, "get_max_burn_amount_per_message", usdc),
            calls.without_auth(messenger, "get_min_fee", usdc),
        )
        line, line_ledger = await self._node.trustline(network.treasury)
        await self._require_fresh(line_ledger, *(answer.latest_ledger for answer in answers))
        *pauses, is_denylisted, limit, min_fee = (scval.to_native(each.value) for each in answers)
        if line and not entries.is_authorized(line):
            detail = f"Circle has frozen the treasury's trustline on {network.id}"
            raise TokenBarred("account_blacklisted", detail, can_heal=True)
        if any(pauses):
            raise Refusal("contract_paused", f"CCTP is paused on {network.id}", can_heal=True)
        if is_denylisted:
            detail = f"Circle has denylisted the treasury on {network.id}"
            raise Refusal("account_blacklisted", detail, can_heal=True)
        if not isinstance(limit, int) or limit < network.units_per_millionth:
            raise Refusal("cctp_refused", f"CCTP burns no USDC on {network.id}", can_heal=True)
        if not isinstance(min_fee, int):
            raise Unavailable("the node's answer for CCTP's minimum fee is no number")
        return BurnTerms(limit=limit - limit % network.units_per_millionth, min_fee_parts=min_fee)

    async def burns_to(self, domain: int) -> bool:
        question = "get_remote_token_messenger", scval.to_uint32(domain)
        [answer] = await self._read(calls.without_auth(self._network.token_messenger, *question))
        return answer.value.type != xdr.SCValType.SCV_VOID

    async def _read(self, *questions: transactions.Invocation) -> list[Simulation]:
        return await asyncio.gather(*map(self._read_one, questions))

    async def _read_one(self, question: transactions.Invocation) -> Simulation:
        answer = await self._node.simulate(question)
        # "None" is also what a contract says of an entry that the node failed to read.
        is_none = answer.value.type == xdr.SCValType.SCV_VOID
        return await self._node.simulate(question) if is_none else answer

    async def _require_fresh(self, *ledgers: int | None) -> None:
        """Each answer may come from another backend, so the oldest of their ledgers decides."""
        span = await self._node.newest_span()
        behind = max(0, span.latest_ledger - min(filter(None, ledgers)))
        age = self._clock().timestamp() - span.latest_ledger_close_time
        if age + behind * self._network.block_seconds > MAX_STATE_AGE_SECONDS:
            raise Unavailable(f"the node of {self._network.id} has fallen behind")

    async def _room(self, wallet: str) -> tuple[int, int | None]:
        """How much the wallet can receive, and the ledger at which that was read, if any."""
        holder = addresses.base(wallet)
        if addresses.is_contract(holder):
            return calls.MAX_AMOUNT, None
        keys = [entries.trustline(holder, entries.usdc_asset(self._network)), _memo_flag(holder)]
        (line, flag), ledger = await self._node.snapshot(keys)
        wish = flag.data.data if flag else None
        # An M address carries its own id, which does a memo's job.
        if wallet == holder and wish and wish.data_value.data_value == b"1":
            detail = f"{holder} requires a memo, which no payout can carry: use its M address"
            raise Refusal("memo_required", detail)
        return _room_in(line.data.trust_line if line else None, holder), ledger

    async def funds(self, payer: str, payments: Sequence[Payment] = ()) -> Funds:
        balance, ledger = await self._balance(payer)
        signed = [(payment.identity, Authorization.behind(payment)) for payment in payments]
        spent = {identity for identity, each in signed if each.expiration <= ledger}
        for start in range(0, len(signed), MAX_KEYS - 1):
            some = signed[start : start + MAX_KEYS - 1]
            keys = [entries.used_nonce(payer, each.nonce) for _, each in some]
            nonces, nonces_ledger = await self._node.snapshot(keys)
            if nonces_ledger < ledger:
                raise Unavailable(f"the node has not reached ledger {ledger}")
            for (identity, _), used in zip(some, nonces, strict=True):
                if used and used.last_modified_ledger_seq <= ledger:
                    spent.add(identity)
        return Funds(balance, frozenset(spent))

    async def _balance(self, payer: str) -> tuple[int, int]:
        """What the payer can spend, and the ledger at which that was read."""
        if addresses.is_contract(payer):
            question = calls.without_auth(self._network.usdc, "balance", scval.to_address(payer))
            answer = await self._node.simulate(question)
            return scval.from_int128(answer.value), answer.latest_ledger
        key = entries.trustline(payer, entries.usdc_asset(self._network))
        entry, ledger = await self._node.entry(key)
        if entry is None or (line := entry.data.trust_line) is None:
            raise Unavailable(f"the node does not show the USDC trustline of {payer}")
        on_offer = line.ext.v1.liabilities.selling.int64 if line.ext.v1 else 0
        # While a node commits a ledger, its entries can be ahead of the number that it gives.
        return line.balance.int64 - on_offer, max(ledger, entry.last_modified_ledger_seq)


def _memo_flag(account: str) -> xdr.LedgerKey:
    data = xdr.LedgerKeyData(addresses.to_account_id(account), xdr.String64(_MEMO_REQUIRED))
    return xdr.LedgerKey(xdr.LedgerEntryType.DATA, data=data)


def _room_in(line: xdr.TrustLineEntry | None, holder: str) -> int:
    if line is None:
        raise Refusal("no_trustline", f"{holder} has no USDC trustline", can_heal=True)
    if not entries.is_authorized(line):
        detail = f"the issuer has frozen the USDC trustline of {holder}"
        raise Refusal("trustline_not_authorized", detail, can_heal=True)
    on_order = line.ext.v1.liabilities.buying.int64 if line.ext.v1 else 0
    room = line.limit.int64 - line.balance.int64 - on_order
    if room <= 0:
        raise Refusal("trustline_full", f"the USDC trustline of {holder} is full", can_heal=True)
    return room
