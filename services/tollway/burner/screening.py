"""Screens the payers and the wallet of a payout or a refund, just before the treasury signs."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Any, Final, cast

from cachetools import TTLCache

from tollway.burner.hits import AccrualWatch, Match, hold_new, list_matches
from tollway.cache import Shared
from tollway.chains.address_forms import account_of
from tollway.chains.network import Network
from tollway.chains.ports import Chain, Unavailable
from tollway.clock import Clock
from tollway.config.settings import Settings
from tollway.loops import Batcher, log_failure, repeat
from tollway.messages.calls import Burn, Call, Transfer
from tollway.runtime.process import Process
from tollway.screening.formats import Contents
from tollway.screening.hook import Answer, Hook, HookFailed, Party
from tollway.screening.sources import LOOK_SECONDS, Sources, open_sources
from tollway.store import screening
from tollway.store.database import Database
from tollway.store.holds import Kind
from tollway.store.screening import Exposure, Source

# A round waits for all its effects, so a screening that takes longer serves a later round.
PATIENCE_SECONDS: Final = 0.5
# How long what was learned for a saga counts after its last try. It spans a step's slow retry.
PROGRESS_LASTS_SECONDS: Final = 300
# And after how long a new try starts from nothing, however often the saga is tried.
MAX_PROGRESS_SECONDS: Final = 3600
MAX_WAITING_SAGAS: Final = 100_000
# Buyers can read why a step waits, so a hit and a slow hook look the same.
NOT_CLEARED: Final = "its checks before signing are not complete"

Wrap = Callable[[Network, Chain[Any]], Chain[Any]]


@dataclass
class _Progress:
    """What is known of one saga. A large batch is not asked about anew after one failed call."""

    clear: set[Party] = field(default_factory=set)
    began: float = field(default_factory=monotonic)
    task: asyncio.Task[bool] | None = None
    # The list as it was when the task began.
    contents: Contents | None = None


class PayoutScreening:
    def __init__(
        self, settings: Settings, sources: Sources, database: Database, clock: Clock
    ) -> None:
        self._options = settings.screening
        self._listed = sources.listed
        self._hook = sources.hook
        self._database = database
        self._clock = clock
        self._treasuries = {
            (network.id, account_of(address))
            for network in settings.networks.values()
            for address in network.treasury_addresses
        }
        self._exposures = Batcher(partial(screening.exposures_of, database))
        self._refresh = Shared(sources.listed.refresh) if sources.listed else None
        # Calls queue here, since a wait inside the hook would count as its failure.
        self._hook_places = asyncio.Semaphore(self._options.hook_concurrency)
        self._progress: TTLCache[str, _Progress] = TTLCache(
            MAX_WAITING_SAGAS, PROGRESS_LASTS_SECONDS
        )
        self._is_prompt = True

    def guarding(self, inner: Wrap) -> Wrap:
        """Returns a wrapper of chains that screens before `inner` checks anything."""
        if not self._options.is_on:
            return inner
        return lambda network, chain: cast(Chain[Any], _Screened(self, inner(network, chain)))

    async def check(self, saga_id: str) -> None:
        """Raises `Unavailable` until every address is clear, or is a hit that was held before.

        Whether that hold still stands is for the transaction that stores the signed bytes.
        """
        if self._refresh:
            await self._refresh.get()
        contents = self._listed.contents if self._listed else None
        progress = self._progress_of(saga_id)
        task = progress.task
        if task is None or (task.done() and progress.contents is not contents):
            task = progress.task = asyncio.create_task(self._try(saga_id, progress.clear))
            progress.contents = contents
        if self._is_prompt and not task.done():
            await asyncio.wait([task], timeout=PATIENCE_SECONDS)
        if not task.done():
            self._is_prompt = False
            raise Unavailable(NOT_CLEARED)
        progress.task = None
        if not task.result() or progress.contents is not contents:
            raise Unavailable(NOT_CLEARED)
        self._progress.pop(saga_id, None)

    def _progress_of(self, saga_id: str) -> _Progress:
        progress = self._progress.get(saga_id)
        # One that is under way is kept, or a batch that takes longer would never be cleared.
        if progress is None or (
            progress.task is None and monotonic() - progress.began > MAX_PROGRESS_SECONDS
        ):
            progress = _Progress()
        self._progress[saga_id] = progress
        return progress

    async def _try(self, saga_id: str, clear: set[Party]) -> bool:
        began = monotonic()
        try:
            return await self._screen(saga_id, clear)
        except Exception as error:
            log_failure(f"screening {saga_id}", error)
            return False
        finally:
            self._is_prompt = monotonic() - began < PATIENCE_SECONDS

    async def _screen(self, saga_id: str, clear: set[Party]) -> bool:
        if not (exposures := await self._exposures(saga_id)):
            raise Unavailable("the journal does not know it")
        # A move to another treasury must not wait for a vendor: the old key may have leaked.
        exposures = [
            each
            for each in exposures
            if each.kind is not Kind.PAYOUT
            or (each.network, account_of(each.address)) not in self._treasuries
        ]
        matches = await list_matches(self._listed, exposures) if self._listed else []
        is_answered = True
        if self._hook:
            flagged, is_answered = await self._hook_matches(self._hook, exposures, clear)
            matches += flagged
        return not await hold_new(self._database, matches, self._clock) and is_answered

    async def _hook_matches(
        self, hook: Hook, exposures: list[Exposure], clear: set[Party]
    ) -> tuple[list[Match], bool]:
        """Returns the hits, and whether the money may go on the answers that came."""
        parties = [Party(exposure.network, exposure.address) for exposure in exposures]
        unasked = set(parties) - clear
        flagged: dict[Party, Answer] = {}
        failures: list[HookFailed] = []
        must_answer = self._options.hook_failure_after_pull == "wait"

        async def ask(queue: Iterator[Party]) -> None:
            for party in queue:
                try:
                    async with self._hook_places:
                        answer = await hook.ask(party)
                except HookFailed as failure:
                    failures.append(failure)
                    if must_answer:
                        return
                else:
                    if answer.hit:
                        flagged[party] = answer
                    else:
                        clear.add(party)

        queue, workers = iter(unasked), min(len(unasked), self._options.hook_concurrency)
        await asyncio.gather(*(ask(queue) for _ in range(workers)))
        if failures:
            log_failure("asking the screening hook", failures[0])
        matches = [
            Match(exposure, Source.HOOK, flagged[party].described)
            for exposure, party in zip(exposures, parties, strict=True)
            if party in flagged
        ]
        return matches, not (failures and must_answer)


async def start_screening(process: Process) -> PayoutScreening:
    sources = await open_sources(process)
    if sources.listed:
        for network in process.networks:
            watch = AccrualWatch(process.database, network.id, sources.listed, process.clock)
            process.spawn(repeat(watch.look, LOOK_SECONDS))
    return PayoutScreening(process.settings, sources, process.database, process.clock)


class _Screened:
    """A `Chain` whose `prepare` screens first. What is already signed is not held up."""

    def __init__(self, screening: PayoutScreening, chain: Chain[Any]) -> None:
        self._screening = screening
        self._chain = chain

    async def prepare(self, effect_key: str, call: Call) -> Any:
        if isinstance(call, Transfer | Burn):
            await self._screening.check(effect_key.partition(":")[0])
        return await self._chain.prepare(effect_key, call)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._chain, name)
