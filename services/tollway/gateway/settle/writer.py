"""Stores the settlements that `Payments` accepts. It is the gateway's only way to make one."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeAlias

from tollway.chains.ports import Refusal
from tollway.gateway.settle.in_hand import InHand
from tollway.gateway.settle.limits import Cap, DailyVolume, Limiter
from tollway.loops import Batcher
from tollway.saga.records import Settlement
from tollway.store import limits, payers, sagas
from tollway.store.database import Database
from tollway.store.payers import NewSettlement

_Insert: TypeAlias = Callable[[Sequence[NewSettlement]], Awaitable[Sequence[bool | Refusal]]]


class SettlementWriter:
    def __init__(self, database: Database, limiter: Limiter) -> None:
        self._database = database
        self._limiter = limiter
        # A payment under no cap takes one statement, and does not wait for the caps' lock.
        self._uncapped = Batcher(partial(self._write, partial(payers.accept, database)))
        self._capped = Batcher(partial(self._write, self._insert_within_caps))
        self._awaited = InHand()
        # A write goes on when its caller gives up. Each ends with the ids that it did not store.
        self._writes: dict[asyncio.Future[set[str]], Sequence[NewSettlement]] = {}

    async def insert(self, settlement: Settlement, ceiling: int | None) -> bool:
        """Returns whether this call made the row. Raises `Refusal` if a cap has no room for it.

        No row is made that would take the total accepted from its payer past `ceiling`.
        """
        batcher = self._capped if self._limiter.shares(settlement) else self._uncapped
        with self._awaited.holding(settlement.id):
            verdict = await batcher(NewSettlement(settlement, ceiling))
        if isinstance(verdict, Refusal):
            raise verdict
        return verdict

    async def stores_nothing(self, id: str) -> bool:
        """Waits for the settlement's writes. Returns True if there were some, and none made it."""
        writes = [w for w, batch in self._writes.items() if any(s.id == id for s, _ in batch)]
        if writes:
            await asyncio.wait(writes)
        return bool(writes) and all(id in write.result() for write in writes)

    async def _write(
        self, insert: _Insert, batch: Sequence[NewSettlement]
    ) -> Sequence[bool | Refusal]:
        write: asyncio.Future[set[str]] = asyncio.Future()
        self._writes[write], not_stored = batch, set[str]()
        try:
            verdicts = await insert(batch)
            ids = [settlement.id for settlement, _ in batch]
            stored = {id for id, verdict in zip(ids, verdicts, strict=True) if verdict is True}
            not_stored = set(ids) - stored
            return verdicts
        finally:
            del self._writes[write]
            write.set_result(not_stored)

    async def _insert_within_caps(self, covered: Sequence[NewSettlement]) -> list[bool | Refusal]:
        batch = [settlement for settlement, _ in covered]
        shares = [self._limiter.shares(settlement) for settlement in batch]
        verdicts: list[bool | Refusal] = []
        async with self._database.transaction() as connection:
            await limits.lock(connection)
            known = await sagas.existing(connection, [settlement.id for settlement in batch])
            used = {cap: await cap.used(connection) for cap in set[Cap]().union(*shares)}
            for settlement, its_shares in zip(batch, shares, strict=True):
                merchant = settlement.merchant_id
                # Its caller may have run out of time while we waited for the lock.
                if settlement.id in known or settlement.id not in self._awaited:
                    verdicts.append(False)
                elif full := [
                    c for c, n in its_shares.items() if not c.admits(used[c], merchant, n)
                ]:
                    verdicts.append(full[0].refusal())
                else:
                    for cap, share in its_shares.items():
                        used[cap][merchant] += share
                    known.add(settlement.id)
                    verdicts.append(True)
            fitting = [place for place, verdict in enumerate(verdicts) if verdict is True]
            new = await payers.insert(connection, [covered[place] for place in fitting])
            # Its payer may be short, or it was accepted meanwhile for a merchant under no limit.
            for place in fitting:
                if batch[place].id not in new:
                    verdicts[place] = False
                    for cap, share in shares[place].items():
                        used[cap][batch[place].merchant_id] -= share
            for cap, held in used.items():
                if isinstance(cap, DailyVolume):
                    await limits.set_volume(connection, cap.merchant_id, cap.day, held.total())
        return verdicts
