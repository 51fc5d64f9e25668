"""Signs, commits and only then broadcasts. No service sends a transaction in any other way."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Final, cast

from cachetools import LRUCache
from msgspec import Struct
from msgspec.structs import replace

from tollway.chains.ports import Attempt, Chain, Refusal, Unavailable
from tollway.chains.sender.attempts import (
    AttemptStore,
    EffectRequest,
    ReplicatedStore,
    SharingStore,
    SlotTaken,
    held_at,
)
from tollway.clock import Clock
from tollway.loops import log_failure

# Replicas that share a key race for its next slot. A loser that is out of tries waits for a block.
SLOT_RACES: Final = 6
# The pause before a transaction that the node did not take is offered again.
REOFFER: Final = timedelta(seconds=0.5)
REMEMBERED_BROADCASTS: Final = 20_000
MAX_CONCURRENT_REPRICINGS: Final = 32

SENT: Final = "its transaction is not in a block yet"


class Drafted(Struct, frozen=True):
    """A request that passed its dry run, with what `Chain.prepare` returned for it."""

    order: EffectRequest
    draft: Any
    # Its place among the effect's attempts. The store gives each place out once.
    number: int


class Unsigned(Struct, frozen=True):
    """The effect waits for a remote signer, which is no fault of its own."""

    # A saga's reason is public, so the signer's words, which name keys and hosts, go to the log.
    reason: str = "it waits for a signer that is slow or away"


class Submitter:
    def __init__(
        self, chain: Chain[Any], store: AttemptStore, clock: Clock, resend_seconds: float
    ) -> None:
        self._chain = chain
        self._store = store
        self._clock = clock
        self._resend_after = timedelta(seconds=resend_seconds)
        self._signing_lock = asyncio.Lock()
        # By hash: when to send it again, and what the node said last time.
        self._broadcasts: LRUCache[str, tuple[datetime, str]] = LRUCache(REMEMBERED_BROADCASTS)

    async def send_fresh(self, drafts: Sequence[Drafted]) -> Mapping[str, str | Unsigned]:
        """Signs, stores and broadcasts the drafts. Returns, by key, what each now waits for."""
        waits = {drafted.order.key: "no key is free to sign it" for drafted in drafts}
        async with self._signing_lock:
            for _ in range(SLOT_RACES):
                try:
                    fresh = await self._sign(drafts)
                    blocked = await self._store.append(fresh) if fresh else {}
                except SlotTaken:
                    continue
                except Refusal as refusal:
                    return waits | {drafted.order.key: refusal.detail for drafted in drafts}
                if not blocked:
                    await self._broadcast([attempt for _, attempt in fresh])
                    return waits | {
                        request.key: self.news_of(attempt) for request, attempt in fresh
                    }
                waits |= blocked
                drafts = [drafted for drafted in drafts if drafted.order.key not in blocked]
        return waits

    def close(self) -> None:
        """Ends any work that has outlasted its round."""

    def lingers(self, attempt: Attempt) -> bool:
        return self._clock() - attempt.signed_at >= self._resend_after

    def news_of(self, attempt: Attempt) -> str:
        _, complaint = self._last_broadcast(attempt)
        return f"{SENT}: {complaint}" if complaint else SENT

    async def send_again(self, unsent: Sequence[tuple[Attempt, int]]) -> None:
        """Resends or reprices the attempts that are due. Each comes with its successor's number."""
        now = self._clock()
        each_once = {attempt.signed.tx_hash: (attempt, number) for attempt, number in unsent}
        due = [(a, number) for a, number in each_once.values() if self._last_broadcast(a)[0] <= now]
        lost = await self._not_stored([attempt.signed.tx_hash for attempt, _ in due])
        due = [(a, number) for a, number in due if a.signed.tx_hash not in lost]
        best: list[Attempt] = []
        for start in range(0, len(due), MAX_CONCURRENT_REPRICINGS):
            some = due[start : start + MAX_CONCURRENT_REPRICINGS]
            best += await asyncio.gather(*(self._best_for(*each) for each in some))
        await self._broadcast(best)

    async def _best_for(self, attempt: Attempt, number: int) -> Attempt:
        if attempt.place:
            first = await cast(SharingStore, self._store).first_member(attempt.signed.tx_hash)
            attempt = first or attempt
        return await self._repriced(attempt, number)

    async def _not_stored(self, tx_hashes: Sequence[str]) -> set[str]:
        """Waits until the others are safe from a failover, as all that this process sent are."""
        only_read = [tx_hash for tx_hash in tx_hashes if tx_hash not in self._broadcasts]
        if only_read and isinstance(self._store, ReplicatedStore):
            return set(only_read) - await self._store.confirm(only_read)
        return set()

    async def _repriced(self, attempt: Attempt, number: int) -> Attempt:
        if not self.lingers(attempt):
            return attempt
        try:
            signed = await self._chain.replace(attempt)
        except Exception as error:
            # The old bytes may be all that is needed, and the slots after theirs wait for them.
            log_failure(f"repricing {attempt.effect_key}", error)
            return attempt
        if signed is None:
            return attempt
        if attempt.is_shared:
            store, now = cast(SharingStore, self._store), self._clock()
            is_stored = await store.replace_shared(attempt.signed.tx_hash, signed, now)
            return replace(attempt, signed=signed, signed_at=now) if is_stored else attempt
        better = Attempt(
            effect_key=attempt.effect_key,
            number=number,
            call=attempt.call,
            signed=signed,
            signed_at=self._clock(),
        )
        return better if await self._store.append_replacement(better) else attempt

    async def _sign(self, drafts: Sequence[Drafted]) -> list[tuple[EffectRequest, Attempt]]:
        if not drafts:
            return []
        states = await self._store.lanes(self._chain.signers)
        try:
            transactions = await self._chain.sign([drafted.draft for drafted in drafts], states)
        except Refusal:
            # The slot that the chain showed as used may be one that another replica just stored.
            if await self._store.lanes(self._chain.signers) != states:
                raise SlotTaken from None
            raise
        now, places, fresh = self._clock(), Counter[str](), []
        for drafted, signed in zip(drafts, transactions, strict=True):
            if signed is None:
                continue
            place = places[signed.tx_hash]
            places[signed.tx_hash] += signed.members > 1
            attempt = Attempt(
                effect_key=drafted.order.key,
                number=drafted.number,
                call=drafted.order.call,
                signed=held_at(place, signed),
                signed_at=now,
                place=place,
            )
            fresh.append((drafted.order, attempt))
        return fresh

    async def _broadcast(self, attempts: Sequence[Attempt]) -> None:
        attempts = [attempt for attempt in attempts if not attempt.place]
        transactions = sorted((a.signed for a in attempts), key=lambda signed: signed.slot or 0)
        if not transactions:
            return
        try:
            complaints = await self._chain.broadcast(transactions)
        except Unavailable as error:
            complaints = {signed.tx_hash: str(error) for signed in transactions}
        now = self._clock()
        for attempt in attempts:
            complaint = complaints.get(attempt.signed.tx_hash, "")
            # A young transaction is often refused only because it overtook another replica's.
            hurry = complaint and not self.lingers(attempt)
            again_at = now + (REOFFER if hurry else self._resend_after)
            self._broadcasts[attempt.signed.tx_hash] = (again_at, complaint)

    def _last_broadcast(self, attempt: Attempt) -> tuple[datetime, str]:
        unknown = (attempt.signed_at + self._resend_after, "")
        return self._broadcasts.get(attempt.signed.tx_hash, unknown)
