"""Gives each command to the treasury that must sign it, and each attempt to the one that did."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from functools import partial
from typing import Any, Final, cast

from tollway.burner.treasury import TreasuryWorker
from tollway.cache import Shared
from tollway.chains.network import Network
from tollway.chains.ports import (
    Attempt,
    Chain,
    Depth,
    Mined,
    Refusal,
    Signed,
    TransactionStatus,
    Unseen,
)
from tollway.loops import Batcher, Outage
from tollway.messages.calls import Burn, Call, Transfer
from tollway.messages.envelopes import Command
from tollway.messages.outcomes import Failed, Outcome, Waiting
from tollway.messages.steps import Step
from tollway.saga.records import Payout, is_payout_id
from tollway.store import funds, signing_rights, treasuries
from tollway.store.database import Database
from tollway.store.rosters import Roster, listed_as

# These answers only save work. The transaction that stores the bytes decides.
FRESH_SECONDS: Final = 1
NO_SIGNER_YET: Final = "the treasury's signer has not answered yet"
_NOT_YET: Final = "awaits_treasury"


class Router:
    """One network's treasuries in one burner."""

    def __init__(self, database: Database, network: Network) -> None:
        self._database = database
        self.network = network
        # By tag. One is missing until its signer has answered.
        self.workers: dict[str, TreasuryWorker] = {}
        # Since the last heartbeat. A watcher's round may see it, so no command need report it.
        self.has_landed = False
        self._roster = Shared(partial(treasuries.roster, database, network))
        self._spendable = Shared(self._read_spendable)
        self._pinned = Batcher(self._read_pinned)

    async def roster(self) -> Roster:
        return await self._roster.get(FRESH_SECONDS)

    async def current(self) -> Network:
        """The settings of the treasury that pays, or of `treasury` while there is none."""
        if not self.network.other_treasuries:
            return self.network
        return self.network.with_treasury((await self.roster()).advertised or self.network.treasury)

    def routed(self, tag: str, chain: Chain[Any]) -> Chain[Any]:
        return cast(Chain[Any], _Routed(self, tag, chain))

    async def perform(self, command: Command) -> AsyncIterator[Outcome]:
        try:
            worker = await self._worker_for(command)
        except Outage as error:
            yield Failed(str(error))
            return
        if worker is None:
            yield Waiting(self.network.treasury_watch_seconds, NO_SIGNER_YET)
            return
        async for outcome in worker.sender.perform(command):
            if isinstance(outcome, Failed) and outcome.code == _NOT_YET:
                yield Waiting(self.network.treasury_watch_seconds, outcome.reason)
            else:
                yield outcome

    async def _worker_for(self, command: Command) -> TreasuryWorker | None:
        """Returns None while the treasury's signer has not answered."""
        tag = next(iter(self.workers), "")
        if self.network.other_treasuries:
            roster, transfer = await self.roster(), None
            if command.step is Step.TRANSFER:
                transfer = await self._pinned(command.saga_id)
            # Without a current treasury, any worker can follow what is signed already.
            if address := transfer.treasury if transfer else roster.advertised:
                if not listed_as(self.network, address):
                    raise Outage(f"this burner's settings lack {address}, which must send it")
                tag = roster.tag_of(address)
        return self.workers.get(tag)

    async def check_turn(self, tag: str, effect_key: str, amount: int) -> None:
        """Raises `Refusal` while a payment of the amount must wait for a replacement to go on."""
        if not self.network.other_treasuries or not (roster := await self.roster()).being_emptied:
            return
        saga_id = effect_key.partition(":")[0]
        if is_payout_id(saga_id) and await self._pinned(saga_id):
            return
        is_current = roster.current is not None and roster.current.tag == tag
        if not is_current or amount > await self._spendable.get(FRESH_SECONDS):
            raise Refusal(_NOT_YET, signing_rights.AWAITS_FUNDS, can_heal=True)

    async def _read_spendable(self) -> int:
        current = (await self.roster()).current
        return (await funds.of(self._database, current)).spendable if current else 0

    async def _read_pinned(self, ids: Sequence[str]) -> list[Payout | None]:
        found = await signing_rights.pinned(self._database, ids)
        return [found.get(id) for id in ids]


class _Routed:
    """One treasury's `Chain`, which leaves another's attempts to that one's adapter."""

    def __init__(self, router: Router, tag: str, chain: Chain[Any]) -> None:
        self._router = router
        self._tag = tag
        self._chain = chain

    async def prepare(self, effect_key: str, call: Call) -> Any:
        if isinstance(call, Transfer | Burn):
            await self._router.check_turn(self._tag, effect_key, call.amount)
        return await self._chain.prepare(effect_key, call)

    async def observe(self, attempts: Sequence[Attempt]) -> Mapping[str, TransactionStatus]:
        """Those of a treasury that this burner does not have stay `Unseen`."""
        workers, by_tag = self._router.workers, defaultdict[str, list[Attempt]](list)
        statuses: dict[str, TransactionStatus] = {a.signed.tx_hash: Unseen() for a in attempts}
        for attempt in attempts:
            by_tag[attempt.treasury].append(attempt)
        asked = (workers[tag].chain.observe(own) for tag, own in by_tag.items() if tag in workers)
        for answer in await asyncio.gather(*asked):
            statuses |= answer
        self._router.has_landed |= any(_has_paid(a, statuses[a.signed.tx_hash]) for a in attempts)
        return statuses

    async def replace(self, attempt: Attempt) -> Signed | None:
        worker = self._router.workers.get(attempt.treasury)
        return await worker.chain.replace(attempt) if worker else None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._chain, name)


def _has_paid(attempt: Attempt, status: TransactionStatus) -> bool:
    has_landed = isinstance(status, Mined) and status.depth is Depth.FINAL and bool(status.proof)
    return has_landed and isinstance(attempt.call, Transfer | Burn)
