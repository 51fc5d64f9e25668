"""What became of our attempts, and of pulls and mints that anyone may have made.

`NOT_FOUND` proves nothing. An attempt is dead only by what its source account or a ledger shows.
"""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Final

import msgspec
from cachetools import TTLCache
from stellar_sdk import StrKey, scval

from tollway.chains.ports import (
    Attempt,
    Depth,
    Mined,
    Refusal,
    Signed,
    TransactionStatus,
    Unavailable,
    Unseen,
    Void,
)
from tollway.chains.stellar import calls, cctp, ledgers, transactions
from tollway.chains.stellar.node import Node
from tollway.chains.stellar.pulls import PullFinder
from tollway.chains.stellar.replies import Account, LedgerSpan, Transaction
from tollway.chains.stellar.settings import StellarNetwork
from tollway.messages.calls import Call, Mint, Payment, Pull

# A node searches this many ledgers per request, so one request finds a recent mint.
RECENT_LEDGERS: Final = 10_000
MAX_UNREADABLE_ATTEMPTS: Final = 10_000


class AttemptNotes(msgspec.Struct, frozen=True, kw_only=True):
    """What is stored in `Signed.notes`, to judge or reprice the transaction later."""

    sequence: int
    max_time: int
    # The latest ledger when it was signed: it can only be in a later one.
    signed_after: int
    bid: int

    def are_within(self, searched: LedgerSpan) -> bool:
        """Whether the node still holds the first ledger that could contain the transaction."""
        return searched.oldest_ledger <= self.signed_after + 1

    def have_expired(self, span: LedgerSpan) -> bool:
        return span.latest_ledger_close_time > self.max_time


def judge_absence(
    notes: AttemptNotes, searched: LedgerSpan, source: Account | None
) -> Unseen | Void:
    """`Void` if the source account proves that a missing transaction cannot land, else `Unseen`."""
    if source is None:
        return Unseen()
    if source.sequence < notes.sequence:
        if notes.have_expired(searched) and source.ledger >= searched.latest_ledger:
            return Void("its time bounds have passed, and its sequence number is unspent")
    elif source.unchanged_since and source.unchanged_since <= notes.signed_after:
        return Void("its sequence number was spent before it was signed")
    return Unseen()


def needs_ledgers(notes: AttemptNotes, searched: LedgerSpan, source: Account | None) -> bool:
    """Whether a missing transaction is overdue, and only whole ledgers can show how it ended."""
    if source is None:
        return notes.have_expired(searched)
    is_indexed = searched.latest_ledger >= (source.unchanged_since or source.ledger)
    return source.sequence >= notes.sequence and (is_indexed or notes.have_expired(searched))


class Observer:
    def __init__(self, network: StellarNetwork, node: Node) -> None:
        self._network = network
        self._node = node
        self._pulls = PullFinder(network, node)
        self._unreadable: TTLCache[str, Unseen] = TTLCache(
            MAX_UNREADABLE_ATTEMPTS, ledgers.UNREADABLE_SECONDS
        )

    async def observe(self, attempts: Sequence[Attempt]) -> Mapping[str, TransactionStatus]:
        hashes = [attempt.signed.tx_hash for attempt in attempts]
        replies = await self._node.look_up(hashes)
        # A transaction and its fee bumps share what the source signed, and so have one status.
        inner_hashes = [self._inner_hash(attempt.signed) for attempt in attempts]
        known: dict[str, Transaction | Unseen | Void] = {
            inner: reply
            for inner, reply in zip(inner_hashes, replies, strict=True)
            if isinstance(reply, Transaction)
        }
        known |= await self._explain(
            {
                inner: (attempt.signed, reply)
                for inner, attempt, reply in zip(inner_hashes, attempts, replies, strict=True)
                if inner not in known and attempt.signed.notes and isinstance(reply, LedgerSpan)
            }
        )
        shared = _shared_slots(attempts, inner_hashes)
        statuses: dict[str, TransactionStatus] = {}
        for tx_hash, inner, attempt in zip(hashes, inner_hashes, attempts, strict=True):
            found = known.get(inner, Unseen())
            if isinstance(found, Transaction) and found.failure and _slot(attempt) in shared:
                # As a failure in a ledger it would end the others of its slot, which may yet land.
                statuses[tx_hash] = Void(found.failure)
            elif isinstance(found, Transaction):
                # Only one of them answers for it: for choice, the one that the ledger lists.
                answering = next(h for h in (found.hash, inner, tx_hash) if h in hashes)
                is_this = answering == tx_hash
                statuses[tx_hash] = self._mined(found, attempt.call) if is_this else Unseen()
            else:
                statuses[tx_hash] = found
        return statuses

    def _inner_hash(self, signed: Signed) -> str:
        return transactions.inner_hash(signed.raw, self._network.passphrase) or signed.tx_hash

    async def _explain(
        self, missing: Mapping[str, tuple[Signed, LedgerSpan]]
    ) -> dict[str, Transaction | Unseen | Void]:
        """The statuses of transactions that were not found, by their inner hashes."""
        try:
            sources = await self._node.accounts(list({s.signer for s, _ in missing.values()}))
        except Unavailable as error:
            # The news of those that were found must not be lost with it.
            return {
                inner: Unseen(f"its source account cannot be read: {error}")
                for inner, (signed, span) in missing.items()
                if msgspec.convert(signed.notes, AttemptNotes).have_expired(span)
            }
        statuses = await asyncio.gather(
            *(
                self._explain_one(inner, signed, span, sources.get(signed.signer))
                for inner, (signed, span) in missing.items()
            )
        )
        return dict(zip(missing, statuses, strict=True))

    async def _explain_one(
        self, inner_hash: str, signed: Signed, span: LedgerSpan, source: Account | None
    ) -> Transaction | Unseen | Void:
        notes = msgspec.convert(signed.notes, AttemptNotes)
        status = judge_absence(notes, span, source)
        if isinstance(status, Void) or not needs_ledgers(notes, span, source):
            return status
        if unreadable := self._unreadable.get(inner_hash):
            return unreadable
        try:
            found = await self._read_ledgers(signed.signer, notes, span, source)
        except Unavailable as error:
            status = Unseen(_doubt(signed.signer, notes, str(error)))
            if isinstance(error, ledgers.TooManyTransactions):
                self._unreadable[inner_hash] = status
        else:
            if isinstance(found, Transaction) and inner_hash not in (found.inner_hash, found.hash):
                return Void(f"{found.hash} took its sequence number")
            if found:
                return found
            status = Unseen(_doubt(signed.signer, notes, "it lists none after the time bounds"))
        return status if notes.have_expired(span) else Unseen()

    async def _read_ledgers(
        self, signer: str, notes: AttemptNotes, span: LedgerSpan, source: Account | None
    ) -> Transaction | Void | None:
        """The transaction that took the sequence number; `Void` if none did; None if unknown."""
        wanted = StrKey.decode_ed25519_public_key(signer), notes.sequence
        if source and source.sequence == notes.sequence and source.unchanged_since:
            async for listed in ledgers.within(self._node, source.unchanged_since):
                if transactions.source_and_sequence(listed.envelope) == wanted:
                    return self._node.decode(listed)
        if notes.have_expired(span):
            async for listed in ledgers.starting_at(self._node, notes.signed_after + 1):
                if transactions.source_and_sequence(listed.envelope) == wanted:
                    return self._node.decode(listed)
                if listed.close_time > notes.max_time:
                    return Void("the ledgers within its time bounds hold only other transactions")
        return None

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
        return await self._pulls.find(payment)

    async def _find_mint(self, mint: Mint) -> Transaction | None:
        try:
            nonce = cctp.message_of(self._network, mint).nonce
        except Refusal:
            return None
        used = await self._node.simulate(calls.is_nonce_used(self._network, nonce))
        if not scval.from_bool(used.value):
            return None
        self._node.has_closed(used.latest_ledger)
        span = await self._node.span(may_be_stale=False)
        receipts = cctp.receipt_filter(self._network, nonce)
        recent = max(span.oldest_ledger, span.latest_ledger - RECENT_LEDGERS + 1)
        for first, last in ((recent, span.latest_ledger), (span.oldest_ledger, recent - 1)):
            async for transaction in self._node.search([receipts], first, last):
                if calls.proof(self._network, transaction, mint):
                    return transaction
        raise Unavailable("the message has been delivered, and the node does not show by whom")


def _slot(attempt: Attempt) -> tuple[str, int | None]:
    return attempt.signed.signer, attempt.signed.slot


def _shared_slots(
    attempts: Sequence[Attempt], inner_hashes: Sequence[str]
) -> set[tuple[str, int | None]]:
    """The slots that hold different transactions, since a restored database gave them out again."""
    signed = set(zip(map(_slot, attempts), inner_hashes, strict=True))
    return {slot for slot, count in Counter(slot for slot, _ in signed).items() if count > 1}


def _doubt(signer: str, notes: AttemptNotes, cause: str) -> str:
    return (
        f"no node shows which transaction took sequence number {notes.sequence} of {signer} "
        f"after ledger {notes.signed_after} ({cause})"
    )
