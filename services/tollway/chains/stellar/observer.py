"""What became of our attempts, and of pulls and mints that anyone may have made."""

from collections.abc import Mapping, Sequence
from typing import Any, Final

import msgspec
from stellar_sdk import scval

from tollway.chains.ports import Attempt, Depth, Fate, Mined, Refusal, Unseen, Void
from tollway.chains.stellar import addresses, calls, cctp, entries
from tollway.chains.stellar.events import ANY, event_filter, pattern
from tollway.chains.stellar.node import Account, Node, Span, Transaction
from tollway.chains.stellar.payment import Authorization
from tollway.chains.stellar.settings import StellarNetwork
from tollway.messages.calls import Call, Mint, Payment, Pull

# A node searches this many ledgers per request, so one request finds a recent mint.
RECENT_LEDGERS: Final = 10_000


class Notes(msgspec.Struct, frozen=True, kw_only=True):
    """What is journaled beside a signed transaction."""

    sequence: int
    max_time: int
    # The latest ledger when it was signed: it can only be in a later one.
    signed_after: int
    bid: int

    def are_within(self, searched: Span) -> bool:
        """A node that has forgotten ledgers which may hold it proves nothing by not finding it."""
        return searched.oldest_ledger <= self.signed_after + 1


def judge_absence(notes: Notes, searched: Span, source: Account | None) -> Unseen | Void:
    """The fate of a transaction that is in none of the searched ledgers."""
    expired = searched.latest_ledger_close_time > notes.max_time
    thorough = notes.are_within(searched)
    if thorough and expired:
        return Void("its time bounds have passed")
    if source is None:
        return Unseen()
    spent = source.sequence >= notes.sequence
    if thorough and spent and source.ledger <= searched.latest_ledger:
        return Void("another transaction took its sequence number")
    if expired and not spent and source.ledger >= searched.latest_ledger:
        return Void("its time bounds have passed, and its sequence number is unspent")
    return Unseen()


class Observer:
    def __init__(self, network: StellarNetwork, node: Node) -> None:
        self._network = network
        self._node = node

    async def observe(self, attempts: Sequence[Attempt]) -> Mapping[str, Fate]:
        # The sources first: a sequence counts only if the search reaches the ledger that shows it.
        sources = await self._node.accounts(
            list({a.signed.signer for a in attempts if a.signed.notes})
        )
        hashes = [attempt.signed.tx_hash for attempt in attempts]
        fates: dict[str, Fate] = {}
        is_forgetful = False
        for attempt, seen in zip(attempts, await self._node.look_up(hashes), strict=True):
            signed = attempt.signed
            if isinstance(seen, Transaction):
                # Under its inner hash a node shows our own fee bump, which answers for itself.
                bumped = seen.hash != signed.tx_hash and seen.hash in hashes
                fates[signed.tx_hash] = Unseen() if bumped else self._mined(seen, attempt.call)
            elif signed.notes:
                notes = msgspec.convert(signed.notes, Notes)
                fates[signed.tx_hash] = judge_absence(notes, seen, sources.get(signed.signer))
                is_forgetful |= not notes.are_within(seen)
            else:
                fates[signed.tx_hash] = Unseen()
        if is_forgetful:
            self._node.move_on()
        return fates

    def _mined(self, transaction: Transaction, call: Call) -> Mined:
        return Mined(
            depth=Depth.FINAL,
            proof=calls.proof(self._network, transaction, call),
            failure=transaction.failure,
            cost=transaction.fee,
        )

    async def find(self, call: Call) -> Mined | Void | None:
        match call:
            case Pull(payment):
                found = await self.find_pull(payment)
            case Mint():
                found = await self._find_mint(call)
            case _:
                return None
        if isinstance(found, Transaction):
            return Mined(depth=Depth.FINAL, proof=calls.proof(self._network, found, call))
        return found

    async def find_pull(self, payment: Payment) -> Transaction | Void | None:
        authorization = Authorization.behind(payment)
        expiration = authorization.expiration
        used, ledger = await self._node.entry(
            entries.used_nonce(payment.payer, authorization.nonce)
        )
        # The ledger remembers a used nonce until the authorization that used it has expired.
        if used is None and ledger < expiration:
            return None
        oldest = (await self._node.span()).oldest_ledger
        first = payment.anchor or oldest
        if used and ledger <= expiration:
            first = used.last_modified_ledger_seq
        parties = map(scval.to_address, (payment.payer, addresses.base(payment.pay_to)))
        transfers = event_filter(
            self._network.usdc, pattern(scval.to_symbol("transfer"), *parties, ANY)
        )
        if found := await self._search(
            transfers, max(first, oldest), min(ledger, expiration), Pull(payment)
        ):
            return found
        if first < oldest:
            return None  # It may be in a ledger that the node has forgotten.
        if ledger >= expiration:
            return Void("the authorization has expired")
        if used and (used.live_until_ledger_seq or 0) >= expiration:
            return Void("the payer spent the authorization's nonce on another call")
        return None

    async def _find_mint(self, mint: Mint) -> Transaction | None:
        try:
            nonce = cctp.message_of(self._network, mint).nonce
        except Refusal:
            return None
        used = await self._node.simulate(calls.is_nonce_used(self._network, nonce))
        if not scval.from_bool(used.value):
            return None
        span, receipts = await self._node.span(), cctp.receipt_filter(self._network, nonce)
        recent = max(span.oldest_ledger, span.latest_ledger - RECENT_LEDGERS + 1)
        return await self._search(receipts, recent, span.latest_ledger, mint) or await self._search(
            receipts, span.oldest_ledger, recent - 1, mint
        )

    async def _search(
        self, events: Mapping[str, Any], first: int, last: int, call: Call
    ) -> Transaction | None:
        async for transaction in self._node.search([events], first, last):
            if calls.proof(self._network, transaction, call):
                return transaction
        return None
