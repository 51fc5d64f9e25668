"""The coordinator's store, on PostgreSQL."""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import datetime

from tollway.chains.network import Network
from tollway.chains.ports import BurnTerms
from tollway.messages.envelopes import OutgoingMessage
from tollway.saga.advances import AdvanceNews, Exposure
from tollway.saga.changes import change_of
from tollway.saga.channels.crediting import NewClaim
from tollway.saga.costs import StepCosts
from tollway.saga.engine import Decision
from tollway.saga.pooling import Batch, Pool, PoolSummary
from tollway.saga.records import Saga
from tollway.saga.reserves import Funding, Need, Reserve
from tollway.saga.signals import Signal, Target
from tollway.store import (
    advances,
    burn_terms,
    changes,
    held,
    outbox,
    pools,
    prices,
    reserves,
    sagas,
    signals,
)
from tollway.store.channels import claims
from tollway.store.database import Connection, Database
from tollway.store.held import NO_DENY_LIST, HoldRules


class SqlTransaction:
    def __init__(self, connection: Connection, hold_rules: HoldRules = NO_DENY_LIST) -> None:
        self._connection = connection
        self._hold_rules = hold_rules
        self._targets: list[str] = []

    async def lock(self, ids: Collection[str]) -> list[Saga]:
        return await sagas.load(self._connection, ids, lock=True, resting=False)

    async def signed(self, locked: Sequence[Saga]) -> set[str]:
        return await sagas.signed(self._connection, locked)

    async def held(self, locked: Sequence[Saga]) -> set[str]:
        found = await held.on(self._connection, [saga.id for saga in locked], self._hold_rules)
        return found.keys() - await self.signed([saga for saga in locked if saga.id in found])

    async def lock_target(self, saga_id: str) -> Target:
        self._targets.append(saga_id)
        return await signals.lock_target(self._connection, saga_id)

    async def remove_signal(self, signal: Signal) -> bool:
        return await signals.remove(self._connection, signal)

    async def lock_pools(self, keys: Collection[tuple[str, str]], limit: int) -> list[Pool]:
        return await pools.lock(self._connection, keys, limit)

    async def add_batches(self, batches: Sequence[Batch]) -> None:
        await pools.add(self._connection, batches)

    async def lock_advanceable(self, network: str, ids: Collection[str]) -> list[Pool]:
        return await advances.lock_payable(self._connection, network, ids, self._hold_rules)

    async def lock_exposure(self, network: Network) -> Exposure | None:
        return await advances.lock_exposure(self._connection, network)

    async def add_advances(self, pools: Sequence[Pool], batches: Sequence[Batch]) -> None:
        await advances.add(self._connection, pools, batches)

    async def note_advances(self, news: AdvanceNews, now: datetime) -> None:
        await advances.note(self._connection, news, now)

    async def lock_reserve(self, merchant_id: str, network: str) -> Reserve | None:
        return await reserves.lock(self._connection, merchant_id, network)

    async def apply_funding(self, funding: Funding, now: datetime) -> None:
        await reserves.apply(self._connection, funding, now)

    async def lock_new_claims(self, networks: Sequence[str], limit: int) -> list[NewClaim]:
        return await claims.lock_new(self._connection, networks, limit)

    async def add_claims(self, settlements: Sequence[Saga]) -> None:
        await claims.credit(self._connection, settlements)

    async def release_members(self, payout_id: str) -> None:
        await pools.start_release(self._connection, payout_id, first=self._targets)

    async def update(self, decisions: Sequence[Decision]) -> None:
        await sagas.update(self._connection, decisions)
        if moved := [decision.saga.id for decision in decisions if decision.needs_recording]:
            sql = "INSERT INTO unrecorded (saga_id) SELECT unnest($1::text[])"
            await self._connection.execute(sql, moved)

    async def journal(
        self,
        decisions: Sequence[Decision],
        messages: Mapping[str, OutgoingMessage],
        sweep_at: datetime,
    ) -> None:
        entries = [entry for decision in decisions for entry in decision.entries]
        await sagas.write_journal(self._connection, entries)
        await outbox.put(self._connection, messages, sweep_at)
        await changes.put(self._connection, list(filter(None, map(change_of, decisions))))


class SqlSagaStore:
    def __init__(self, database: Database, hold_rules: HoldRules = NO_DENY_LIST) -> None:
        self._database = database
        self._hold_rules = hold_rules

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[SqlTransaction]:
        async with self._database.transaction() as connection:
            yield SqlTransaction(connection, self._hold_rules)

    async def existing(self, ids: Collection[str]) -> set[str]:
        return await sagas.existing(self._database, ids)

    async def due(self, now: datetime, limit: int) -> list[str]:
        return await sagas.due(self._database, now, limit)

    async def take_signals(self, now: datetime, again_at: datetime, limit: int) -> list[Signal]:
        return await signals.take_due(self._database, now, again_at, limit)

    async def finish_releases(self) -> None:
        while await pools.release_more(self._database):
            pass

    async def pool_summaries(self, *, batching: bool) -> list[PoolSummary]:
        deny_list = self._hold_rules.deny_list
        return await pools.summaries(self._database, batching=batching, deny_list=deny_list)

    async def take_advance_candidates(self, now: datetime, limit: int) -> dict[str, list[str]]:
        return await advances.take_candidates(self._database, now, limit)

    async def reserve_needs(self) -> list[Need]:
        return await reserves.needs(self._database)

    async def void_for_refunds(self, funding: Funding, now: datetime) -> None:
        await reserves.void_payouts(self._database, funding, now)

    async def has_new_claims(self) -> bool:
        return await claims.has_new(self._database)

    async def bridge_rates(self) -> Mapping[tuple[str, str], int]:
        return await pools.bridge_rates(self._database)

    async def burn_terms(self) -> Mapping[str, BurnTerms]:
        return await burn_terms.load(self._database)

    async def step_costs(self) -> Mapping[str, StepCosts]:
        return await prices.fresh_costs(self._database)

    async def void_outdated(self, now: datetime) -> None:
        await burn_terms.void_outdated(self._database, now)

    async def review_holds(self, now: datetime) -> None:
        await held.wake_released(self._database, self._hold_rules, now)
        await held.void_batches(self._database, now)

    async def take_unpublished(
        self, now: datetime, again_at: datetime, limit: int
    ) -> dict[str, OutgoingMessage]:
        return await outbox.take_overdue(self._database, now, again_at, limit)

    async def forget_published(self, published: Sequence[tuple[str, str]]) -> None:
        await outbox.forget(self._database, published)
