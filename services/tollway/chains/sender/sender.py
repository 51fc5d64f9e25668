"""Holds commands while their effects get under way, and tells the coordinator what happened."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, Final

from msgspec.structs import replace

from tollway.chains.network import Network
from tollway.chains.ports import Chain, Depth, Finality, PullSharer
from tollway.chains.sender.attempts import IS_HELD, AttemptStore, EffectRequest
from tollway.chains.sender.gathering import Gathering
from tollway.chains.sender.judge import Confirming
from tollway.chains.sender.rounds import Pending, RoundResult, Rounds, Unknown, Unused
from tollway.chains.sender.submitter import Unsigned
from tollway.chains.sender.waits import WaitStore
from tollway.chains.sender.watcher import Watcher
from tollway.clock import Clock
from tollway.loops import repeat
from tollway.messages.calls import Upkeep
from tollway.messages.envelopes import Attest, Command, Record
from tollway.messages.outcomes import Failed, Included, Outcome, Outdated, Reorganised, Waiting
from tollway.messages.steps import Step

MAX_NEW_PER_ROUND: Final = 250
MAX_NEGLECTED_PER_ROUND: Final = 1000
# Where no watcher follows it, a wait for depth is short, so that a reorganised pull is sent again.
MAX_DEPTH_WAIT_SECONDS: Final = 30
# How often the database is asked for waits: each second, by default.
WATCHES_PER_RESEND: Final = 5
WATCH_SECONDS: Final = 10
PAUSE_AFTER_OUTAGE_SECONDS: Final = 1
# A coordinator that sees the hold too waits for its release instead.
HELD_SECONDS: Final = 2


class _Job:
    """One request that is held for a while, with the result of its last round."""

    def __init__(self, request: EffectRequest, seconds: float) -> None:
        self.request = request
        self.result: RoundResult = Unknown("the chain has not answered yet")
        self.changed = asyncio.Event()
        self.held = True
        self._has_timed_out = False
        self._loop = asyncio.get_running_loop()
        self._deadline = self._loop.time() + seconds
        self._timer = self._loop.call_at(self._deadline, self._time_out)

    @property
    def seconds_left(self) -> float:
        return 0 if self._has_timed_out else max(self._deadline - self._loop.time(), 0)

    @property
    def needs_rounds(self) -> bool:
        return self.held and _final_outcome(self.result, float("inf")) is None

    async def next_result(self) -> RoundResult:
        """Waits for a round, or for the time to be up."""
        await self.changed.wait()
        self.changed.clear()
        return self.result

    def release(self) -> None:
        self._timer.cancel()
        self.held = False

    def _time_out(self) -> None:
        self._has_timed_out = True
        self.changed.set()


class Sender:
    def __init__(
        self,
        network: Network,
        chain: Chain[Any],
        store: AttemptStore,
        clock: Clock,
        *,
        signs_remotely: bool = False,
        tag: str = "",
        watching: tuple[Finality, WaitStore] | None = None,
    ) -> None:
        """`tag` keeps one treasury's upkeep apart from another's.

        Without `watching`, each effect that waits for finality is asked about again and again.
        """
        self._tag = tag
        self._network = network
        self._chain = chain
        self._store = store
        self._clock = clock
        self._rounds = Rounds(
            network.id,
            chain,
            store,
            clock,
            network.resend_seconds,
            signs_remotely=signs_remotely,
            tag=tag,
        )
        self._watcher = Watcher(network, *watching, self._rounds, clock) if watching else None
        # New jobs have a loop of their own, so they never wait for a block.
        self._new: list[_Job] = []
        self._followed: list[_Job] = []
        self._has_new = asyncio.Event()
        self._has_followed = asyncio.Event()
        self._sharer = chain if isinstance(chain, PullSharer) else None
        enough = self._sharer.pulls_per_transaction if self._sharer else 1
        self._gathering = Gathering(enough, network.block_seconds, _awaits_block)

    async def run(self) -> None:
        with closing(self._rounds):
            async with asyncio.TaskGroup() as loops:
                loops.create_task(self._start_new())
                loops.create_task(self._start_gathered())
                loops.create_task(repeat(self._follow, PAUSE_AFTER_OUTAGE_SECONDS))
                loops.create_task(repeat(self._follow_neglected, self._network.resend_seconds / 2))
                if self._watcher:
                    seconds = self._network.resend_seconds / WATCHES_PER_RESEND
                    loops.create_task(repeat(self._watcher.follow, seconds))

    async def perform(self, command: Command) -> AsyncIterator[Outcome]:
        """Yields the command's outcome. It may first yield `Included` or `Reorganised`."""
        if isinstance(command.task, Attest | Record):
            raise ValueError(f"{command.step} is not a step on a chain")
        request = EffectRequest.for_step(
            command.saga_id, command.step, command.task, may_sign=not command.watch_only
        )
        included, included_in = command.included, command.included_in
        may_share = request.may_sign and not included and self._can_share(request)
        with self._holding(request, command.hold_seconds, gathers=may_share) as job:
            while True:
                result = await job.next_result()
                if command.step is Step.PULL and (news := _inclusion_news(result, included)):
                    included = not included
                    yield news
                elif included_in is not None and (news := _payout_news(result, included_in)):
                    included_in = news.tx_hash if isinstance(news, Included) else ""
                    yield news
                if outcome := _final_outcome(result, job.seconds_left):
                    break
        if isinstance(outcome, Waiting) and self._watcher:
            outcome = replace(outcome, is_watched=await self._watcher.take_over(request, result))
        yield outcome

    async def send(self, request: EffectRequest, seconds: float) -> RoundResult:
        """For an effect of no saga. Returns once it is at `answerDepth`, has failed or is late."""
        with self._holding(request, seconds) as job:
            while _is_undecided(result := await job.next_result()) and job.seconds_left:
                pass
            return result

    async def look_at(self, request: EffectRequest) -> RoundResult:
        """Runs one round for an effect, and signs nothing new for it."""
        return (await self._rounds.run([replace(request, may_sign=False)]))[request.key]

    async def do_upkeep(self, upkeeps: Sequence[Upkeep]) -> Mapping[str, RoundResult]:
        """Runs one round for the upkeep. `_follow_neglected` sees its attempts to their end."""
        requests = [
            EffectRequest.for_upkeep(self._network.id, upkeep, self._tag) for upkeep in upkeeps
        ]
        return await self._rounds.run(requests) if requests else {}

    def _can_share(self, request: EffectRequest) -> bool:
        return self._sharer is not None and self._sharer.can_share(request.call)

    @contextmanager
    def _holding(
        self, request: EffectRequest, seconds: float, *, gathers: bool = False
    ) -> Iterator[_Job]:
        job = _Job(request, seconds)
        if gathers:
            self._gathering.add(job)
        else:
            self._new.append(job)
            self._has_new.set()
        try:
            yield job
        finally:
            job.release()

    async def _start_new(self) -> None:
        while await self._has_new.wait():
            jobs, self._new = self._new[:MAX_NEW_PER_ROUND], self._new[MAX_NEW_PER_ROUND:]
            if not self._new:
                self._has_new.clear()
            await self._start(jobs)

    async def _start_gathered(self) -> None:
        while jobs := await self._gathering.take(MAX_NEW_PER_ROUND):
            await self._start(jobs)

    async def _start(self, jobs: Sequence[_Job]) -> None:
        await self._advance(jobs)
        self._followed += jobs
        self._has_followed.set()

    async def _follow(self) -> bool:
        self._followed = [job for job in self._followed if job.needs_rounds]
        if not self._followed:
            self._has_followed.clear()
            await self._has_followed.wait()
        await self._chain.next_block()
        await self._advance(self._followed)
        return True

    async def _follow_neglected(self) -> bool:
        """Runs a round for attempts that no command holds: one left unsent blocks later slots."""
        requests = await self._store.neglected(self._clock(), MAX_NEGLECTED_PER_ROUND)
        if requests:
            results = await self._rounds.run(requests)
            if self._watcher:
                await self._watcher.take_over_all(requests, results)
        return len(requests) == MAX_NEGLECTED_PER_ROUND

    async def _advance(self, jobs: Sequence[_Job]) -> None:
        jobs = [job for job in jobs if job.needs_rounds]
        if not jobs:
            return
        results = await self._rounds.run([job.request for job in jobs])
        for job in jobs:
            job.result = results[job.request.key]
            job.changed.set()


def _awaits_block(job: _Job) -> bool:
    return job.held and isinstance(job.result, Pending) and not job.result.has_missed


def _is_undecided(result: RoundResult) -> bool:
    match result:
        case Confirming(_, depth):
            return depth < Depth.ANSWER
        case Pending(reason, has_missed):
            return not has_missed and reason != IS_HELD
    return isinstance(result, Unsigned | Unknown)


def _inclusion_news(result: RoundResult, included: bool) -> Included | Reorganised | None:
    match result:
        case Confirming(proof, depth) if depth >= Depth.ANSWER and not included:
            return Included(proof.tx_hash)
        case Pending() | Unsigned() | Failed() if included:
            return Reorganised()
    return None


def _payout_news(result: RoundResult, included_in: str) -> Included | Reorganised | None:
    """Also tells of a fee bump that has taken the place of the hash that was last seen."""
    match result:
        case Confirming(proof, depth) if depth >= Depth.ANSWER and proof.tx_hash != included_in:
            return Included(proof.tx_hash, proof)
        case Pending() | Unsigned() | Failed() | Outdated() if included_in:
            return Reorganised()
    return None


def _final_outcome(result: RoundResult, seconds_left: float) -> Outcome | None:
    """The outcome that ends the command now, or None to keep holding it."""
    match result:
        case Confirming(_, depth, final_in):
            out_of_reach = depth >= Depth.ANSWER and final_in > seconds_left
            if out_of_reach or not seconds_left:
                return Waiting(min(final_in, MAX_DEPTH_WAIT_SECONDS) if out_of_reach else 0)
            return None
        case Pending(reason) if reason == IS_HELD:
            return Waiting(HELD_SECONDS)
        case Pending(reason):
            return None if seconds_left else Waiting(0, reason, stalled=True)
        case Unsigned(reason):
            # Not stalled, so it spends no attempt: a pull is tried for as long as it is valid.
            return None if seconds_left else Waiting(0, reason)
        case Unknown(reason):
            return None if seconds_left else Failed(reason)
        case Unused(age_seconds):
            # An authorization may be valid for years, so an old one is looked at less often.
            return Waiting(max(WATCH_SECONDS, age_seconds / 20))
    return result
