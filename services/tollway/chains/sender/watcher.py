"""Follows the blocks that effects wait in, at a cost that does not grow with the effects.

One sender on each network looks for all: how far is the chain final, and do the awaited blocks
still stand? A look only wakes. Each woken effect goes through an ordinary round, which alone
decides what the chain has proven, so a node that answers wrongly here costs time and nothing else.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Final

from tollway.chains.network import Network
from tollway.chains.ports import BlockId, Depth, Finality
from tollway.chains.sender.attempts import EffectRequest
from tollway.chains.sender.judge import Confirming
from tollway.chains.sender.rounds import RoundResult, Rounds, Unknown
from tollway.chains.sender.waits import Wait, WaitStore, Watch
from tollway.clock import Clock
from tollway.loops import Batcher, Outage, log_failure

# A reorganised pull must be sent again while its authorization lasts.
MAX_LOOK_PAUSE_SECONDS: Final = 30
# The older a block, the less often it is abandoned, so the pause is this part of its wait.
LOOK_PAUSE_PART: Final = 0.2
TAKEOVER_SECONDS: Final = 3
# A backend that has not seen a reorganisation yet will have by then.
ASK_AGAIN_AFTER: Final = timedelta(seconds=30)
MAX_NEW_BLOCKS_PER_LOOK: Final = 100
MAX_WOKEN_PER_ROUND: Final = 1000


def is_look_due(watch: Watch, now: datetime, block_seconds: float, *, place: int) -> bool:
    """`place` is how many others may look before this process does."""
    if watch.looked_at is None:
        return True
    waited = (watch.looked_at - watch.newest_since).total_seconds()
    pause = min(max(waited * LOOK_PAUSE_PART, block_seconds), MAX_LOOK_PAUSE_SECONDS)
    # A process whose clock ran ahead must not put off the others' looks.
    elapsed = abs((now - watch.looked_at).total_seconds())
    return elapsed >= pause + place * TAKEOVER_SECONDS


def wait_of(request: EffectRequest, result: RoundResult) -> Wait | None:
    """The wait of an effect that needs nothing more than finality."""
    if isinstance(result, Confirming) and result.depth >= Depth.ANSWER and result.block_hash:
        return Wait(request, BlockId(result.height, result.block_hash), result.proof.tx_hash)
    return None


class Watcher:
    def __init__(
        self, network: Network, finality: Finality, store: WaitStore, rounds: Rounds, clock: Clock
    ) -> None:
        self._network = network
        self._finality = finality
        self._store = store
        self._rounds = rounds
        self._clock = clock
        self._start = Batcher(self._start_all)
        self._looked_at: datetime | None = None
        self._has_failed = False
        # Awaited blocks that were seen standing. While the newest stands, so do the others.
        self._standing: set[BlockId] = set()
        # By height: when to ask again about a block on whose word those below were not asked about.
        self._ask_again_at: dict[int, datetime] = {}

    async def take_over(self, request: EffectRequest, result: RoundResult) -> bool:
        """Returns whether the effect now waits here, and needs no more commands."""
        if (wait := wait_of(request, result)) is None:
            return False
        try:
            return await self._start(wait)
        except Outage as error:
            log_failure(f"storing the wait of {request.key}", error)
            return False

    async def take_over_all(
        self, requests: Sequence[EffectRequest], results: Mapping[str, RoundResult]
    ) -> None:
        if waits := [wait for each in requests if (wait := wait_of(each, results[each.key]))]:
            await self._start_all(waits)

    async def follow(self) -> bool:
        """Looks if that is due, and runs a round for what is woken. Returns whether more is."""
        if (watch := await self._store.watch()) is None:
            return False
        now = self._clock()
        is_due = is_look_due(watch, now, self._network.block_seconds, place=self._place(watch))
        if is_due and await self._store.take_turn(watch, now):
            self._looked_at, self._has_failed = now, True
            try:
                await self._look(now)
                self._has_failed = False
            except Outage as error:
                log_failure(f"looking at the awaited blocks of {self._network.id}", error)
        return await self._finish_woken() == MAX_WOKEN_PER_ROUND

    def _place(self, watch: Watch) -> int:
        """Whoever made the last look knows the blocks and goes first, or last if it failed."""
        if watch.looked_at != self._looked_at:
            return 1
        return 2 if self._has_failed else 0

    async def _start_all(self, waits: list[Wait]) -> list[bool]:
        await self._store.start(waits, self._clock())
        return [True] * len(waits)

    async def _look(self, now: datetime) -> None:
        final = await self._finality.final_height()
        awaited = await self._store.blocks_above(final)
        doubted: set[BlockId] = set()
        try:
            standing = await self._check(awaited, doubted, now)
        except Outage:
            # Under a rate limit a long check may never end, so what it has found must count.
            await self._store.note(final, doubted)
            raise
        await self._store.note(final, doubted)
        self._standing = (self._standing | standing) - doubted

    async def _check(
        self, awaited: Sequence[BlockId], doubted: set[BlockId], now: datetime
    ) -> set[BlockId]:
        """Adds to `doubted` as it goes, and returns the blocks that it saw standing."""
        self._standing &= set(awaited)
        new = [block for block in awaited if block not in self._standing][:MAX_NEW_BLOCKS_PER_LOOK]
        known = [block for block in awaited if block in self._standing]
        later = {height: at for height, at in self._ask_again_at.items() if at > now}
        due = self._ask_again_at.keys() - later.keys()
        walks = [known, *([b for b in known if b.height <= height] for height in sorted(due))]
        asked = list(dict.fromkeys(new + [walk[0] for walk in walks if walk]))
        standing = await self._finality.standing(asked) if asked else set()
        doubted |= set(asked) - standing
        # A reorganisation is followed down to the first block that it has left in place.
        for walk in walks:
            for block in walk:
                if block in doubted:
                    continue
                if block in standing or await self._finality.standing([block]):
                    if walk is known or block != walk[0]:
                        later.setdefault(block.height, now + ASK_AGAIN_AFTER)
                    break
                doubted.add(block)
        self._ask_again_at = later
        return standing

    async def _finish_woken(self) -> int:
        requests = await self._store.take_woken(self._clock(), MAX_WOKEN_PER_ROUND)
        if not requests:
            return 0
        results = await self._rounds.run(requests)
        await self.take_over_all(requests, results)
        if over := [each.key for each in requests if _is_over(each, results[each.key])]:
            await self._store.end(over, self._clock())
        return len(requests)


def _is_over(request: EffectRequest, result: RoundResult) -> bool:
    return not isinstance(result, Unknown) and wait_of(request, result) is None
