"""What the coordinator needs from outside. A simulation passes in its own."""

from collections.abc import Awaitable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from typing import Protocol

from tollway.chains.network import Network
from tollway.chains.ports import BurnTerms
from tollway.messages.envelopes import OutgoingMessage
from tollway.saga.advances import AdvanceNews, Exposure
from tollway.saga.channels.crediting import NewClaim
from tollway.saga.costs import StepCosts
from tollway.saga.engine import Decision
from tollway.saga.pooling import Batch, Pool, PoolSummary
from tollway.saga.records import Saga
from tollway.saga.reserves import Funding, Need, Reserve
from tollway.saga.signals import Signal, Target
from tollway.saga.wakeups import Wakeup


class Transaction(Protocol):
    async def lock(self, ids: Collection[str]) -> list[Saga]:
        """Locks and returns the sagas, except those in a pool, in a payout, or too new."""

    async def signed(self, locked: Sequence[Saga]) -> set[str]:
        """Returns the ids of the sagas whose current step has landed or can land."""

    async def held(self, locked: Sequence[Saga]) -> set[str]:
        """Returns the ids of the sagas that a hold stops, except those that are signed."""

    async def lock_target(self, saga_id: str) -> Target: ...

    async def remove_signal(self, signal: Signal) -> bool: ...

    async def lock_pools(self, keys: Collection[tuple[str, str]], limit: int) -> list[Pool]:
        """Locks pools by merchant and network. Each comes with up to `limit` payable accruals."""

    async def add_batches(self, batches: Sequence[Batch]) -> None:
        """Stores the payouts, and moves their members into them."""

    async def lock_advanceable(self, network: str, ids: Collection[str]) -> list[Pool]:
        """Locks, by merchant, those of the payments that may be advanced now."""

    async def lock_exposure(self, network: Network) -> Exposure | None:
        """Locks what the network has at risk. None while its treasury can back no advance."""

    async def add_advances(self, pools: Sequence[Pool], batches: Sequence[Batch]) -> None:
        """Stores the advances of these locked pools. Their other payments wait for finality."""

    async def note_advances(self, news: AdvanceNews, now: datetime) -> None: ...

    async def lock_reserve(self, merchant_id: str, network: str) -> Reserve | None:
        """Locks a merchant, with its waiting refunds and accruals. None if another has it."""

    async def apply_funding(self, funding: Funding, now: datetime) -> None: ...

    async def lock_new_claims(self, networks: Sequence[str], limit: int) -> list[NewClaim]:
        """Locks channels' final claims that have no settlement, between these networks."""

    async def add_claims(self, settlements: Sequence[Saga]) -> None:
        """Stores the settlements of locked claims."""

    async def release_members(self, payout_id: str) -> None: ...

    async def update(self, decisions: Sequence[Decision]) -> None: ...

    async def journal(
        self,
        decisions: Sequence[Decision],
        messages: Mapping[str, OutgoingMessage],
        sweep_at: datetime,
    ) -> None:
        """Writes the decisions' journal entries, and puts their commands into the outbox."""


class SagaStore(Protocol):
    def transaction(self) -> AbstractAsyncContextManager[Transaction]: ...

    async def existing(self, ids: Collection[str]) -> set[str]: ...

    async def due(self, now: datetime, limit: int) -> list[str]: ...

    async def take_signals(self, now: datetime, again_at: datetime, limit: int) -> list[Signal]: ...

    async def finish_releases(self) -> None:
        """Sends back to their pools the members that voided payouts still hold."""

    async def pool_summaries(self, *, batching: bool) -> list[PoolSummary]:
        """Returns the pools that are paid in batches, or else those that are paid at once.

        Held money is left out.
        """

    async def take_advance_candidates(self, now: datetime, limit: int) -> dict[str, list[str]]:
        """Returns the ids of lately included payments that are due for a look, by network."""

    async def reserve_needs(self) -> list[Need]:
        """Returns the reserves that may need work, except those of held merchants and networks."""

    async def void_for_refunds(self, funding: Funding, now: datetime) -> None:
        """Signals as many of the merchant's unsigned payouts as its short refunds need."""

    async def has_new_claims(self) -> bool: ...

    async def bridge_rates(self) -> Mapping[tuple[str, str], int]: ...

    async def burn_terms(self) -> Mapping[str, BurnTerms]: ...

    async def step_costs(self) -> Mapping[str, StepCosts]:
        """Returns the costs that are not stale, by network."""

    async def void_outdated(self, now: datetime) -> None:
        """Signals the payouts that have failed to burn, and would meet the terms if made again."""

    async def review_holds(self, now: datetime) -> None:
        """Makes released sagas due, and signals the batches that have a held member."""

    async def take_unpublished(
        self, now: datetime, again_at: datetime, limit: int
    ) -> dict[str, OutgoingMessage]: ...

    async def forget_published(self, published: Sequence[tuple[str, str]]) -> None: ...


class WakeupStore(Protocol):
    async def watched(self, keys: Sequence[str]) -> set[str]:
        """Returns the keys of the effects whose waits are stored."""

    async def oldest(self, limit: int) -> list[Wakeup]: ...

    async def forget(self, wakeups: Sequence[Wakeup]) -> None: ...


class MessagePublisher(Protocol):
    def publish(self, letter: OutgoingMessage) -> Awaitable[None]: ...

    async def announce(self, subject: str, body: bytes) -> None: ...
