"""Keeps a busy merchant's payments in the gateway, where a quiet merchant's can pass them."""

import asyncio
import math
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Final, NamedTuple

from msgspec.structs import replace

from tollway.cache import Recent
from tollway.clock import Clock
from tollway.gateway.settle.pace import Pace, Round
from tollway.operations.errors import ApiError, busy
from tollway.store import limits
from tollway.store.database import Database

# A merchant with fewer payments under way on a replica, and none waiting, does not wait.
FREE_PAYMENTS: Final = 4
MAX_WAIT_SECONDS: Final = 10
# A pull stops counting after both of these, since the news of its end can be lost.
FORGET_SECONDS: Final = 30
FORGET_ROUNDS: Final = 8
# The quickest pull is remembered for between one and two such periods.
BASE_PERIOD_SECONDS: Final = 600
TICK_SECONDS: Final = 0.02

# A merchant is alone on a network when no other has been paid there for this long.
COMPANY_WINDOW: Final = timedelta(minutes=15)
COMPANY_FRESH_SECONDS: Final = 1
# A settlement is dated before its check on the chain, and stored after it.
STORING_TIME: Final = timedelta(seconds=5)


class Company:
    """Which merchants have been paid on a network of late, through any replica."""

    def __init__(self, database: Database, network: str, clock: Clock) -> None:
        self._database = database
        self._clock = clock
        self._network = network
        self._last_paid: dict[str, datetime] = {}
        self._read_at: datetime | None = None
        self._merchants = Recent(self._read, COMPANY_FRESH_SECONDS)

    async def has_others(self, merchant_id: str) -> bool:
        return any(other != merchant_id for other in await self._merchants(self._network))

    async def _read(self, network: str) -> list[str]:
        now = self._clock()
        oldest = now - COMPANY_WINDOW
        since = max(oldest, self._read_at - STORING_TIME) if self._read_at else oldest
        paid = self._last_paid | await limits.last_paid(self._database, network, since)
        self._last_paid, self._read_at = {m: at for m, at in paid.items() if at > oldest}, now
        return list(self._last_paid)


class _Pull(NamedTuple):
    holder: str
    stored_at: float


@dataclass
class Turn:
    """One payment's leave to go on. Its taker says how far it got."""

    has_waited: bool = False
    # To be called with the settlement's id.
    stored: Callable[[str], None] = lambda _: None
    has_landed: bool = False


class Pacer:
    """Starts one network's pulls at its `Pace`. Merchants that wait take turns."""

    def __init__(
        self,
        block_seconds: float,
        wait_seconds: float = MAX_WAIT_SECONDS,
        gather_seconds: float = 0,
    ) -> None:
        self._pace = Pace.first(block_seconds, gather_seconds)
        self._wait_seconds = wait_seconds
        self._loop = asyncio.get_running_loop()
        # Those being checked and stored, and those in `_pulls`.
        self._under_way = Counter[str]()
        self._pulls: dict[str, _Pull] = {}
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}
        self._ticking: asyncio.TimerHandle | None = None
        self._tokens, self._filled_at = self._pace.burst, self._loop.time()
        self._quickest_by_period: dict[int, float] = {}
        self._round_began, self._was_limited = self._loop.time(), False
        self._round_times: list[float] = []

    @asynccontextmanager
    async def turn(
        self, holder: str, has_company: Callable[[], Awaitable[bool]]
    ) -> AsyncIterator[Turn]:
        self._forget_old()
        if not self._under_way:
            self._end_round()
        is_busy = self._under_way[holder] >= FREE_PAYMENTS or holder in self._waiting
        if must_wait := is_busy and await has_company():
            await self._wait(holder)
        else:
            self._start(holder)
        pull: _Pull | None = None

        def stored(id: str) -> None:
            nonlocal pull
            pull = self._pulls[id] = _Pull(holder, self._loop.time())

        try:
            yield (turn := Turn(must_wait, stored))
        finally:
            if pull is None:
                self._give_back(holder)
        # Only these set the base: a pull that fails can be quicker than any that lands.
        if pull and turn.has_landed:
            self._note_landed(self._loop.time() - pull.stored_at)

    def decided(self, ids: Iterable[str]) -> None:
        """Takes the news that these pulls, of any network and replica, have landed or failed."""
        now = self._loop.time()
        ours = [pull for id in ids if (pull := self._pulls.pop(id, None))]
        if not ours:
            return
        if now - self._round_began >= self._pace.round_seconds:
            self._end_round()
        for holder, stored_at in ours:
            self._end(holder)
            self._round_times.append(now - stored_at)

    def _note_landed(self, seconds: float) -> None:
        period = int(self._loop.time() // BASE_PERIOD_SECONDS)
        if seconds < self._quickest_by_period.get(period, math.inf):
            kept = {p: s for p, s in self._quickest_by_period.items() if p == period - 1}
            self._quickest_by_period = kept | {period: seconds}
            self._pace = replace(self._pace, base_seconds=min(self._quickest_by_period.values()))

    async def _wait(self, holder: str) -> None:
        ahead = len(self._waiting.get(holder, ())) * len(self._waiting)
        if ahead > self._pace.per_second * self._wait_seconds:
            raise _too_many()
        granted = self._loop.create_future()
        self._waiting.setdefault(holder, deque()).append(granted)
        self._grant()
        self._was_limited |= not granted.done()
        try:
            async with asyncio.timeout(self._wait_seconds):
                await granted
        except BaseException as error:
            if not granted.cancelled():
                self._give_back(holder)
            elif granted in (queue := self._waiting.get(holder, deque())):
                queue.remove(granted)
                if not queue:
                    del self._waiting[holder]
            if isinstance(error, TimeoutError):
                raise _too_many() from None
            raise

    def _grant(self) -> None:
        self._fill()
        most = self._pace.most_under_way
        while self._tokens >= 1:
            holder = next((each for each in self._waiting if self._under_way[each] < most), None)
            if holder is None:
                break
            queue = self._waiting.pop(holder)
            if not (granted := queue.popleft()).done():
                granted.set_result(None)
                self._start(holder)
            if queue:
                self._waiting[holder] = queue
        if self._waiting and self._ticking is None:
            self._ticking = self._loop.call_later(TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        self._ticking, self._was_limited = None, True
        self._forget_old()
        self._grant()

    def _fill(self) -> None:
        now = self._loop.time()
        earned = (now - self._filled_at) * self._pace.per_second
        self._tokens, self._filled_at = min(self._tokens + earned, self._pace.burst), now

    def _start(self, holder: str) -> None:
        self._under_way[holder] += 1
        self._tokens = max(self._tokens - 1, 0)

    def _give_back(self, holder: str) -> None:
        self._tokens += 1
        self._end(holder)

    def _end(self, holder: str) -> None:
        self._under_way[holder] -= 1
        if not self._under_way[holder]:
            del self._under_way[holder]

    def _forget_old(self) -> None:
        oldest = self._loop.time() - max(FORGET_SECONDS, FORGET_ROUNDS * self._pace.round_seconds)
        while self._pulls and self._pulls[id := next(iter(self._pulls))].stored_at < oldest:
            self._end(self._pulls.pop(id).holder)

    def _end_round(self) -> None:
        now = self._loop.time()
        if times := self._round_times:
            last = Round(
                seconds=max(now - self._round_began, self._pace.block_seconds),
                pulls=len(times),
                quickest_seconds=min(times),
                mean_seconds=sum(times) / len(times),
                was_limited=self._was_limited,
                ended_idle=not self._under_way,
            )
            self._pace = self._pace.after(last)
        self._round_began, self._was_limited, self._round_times = now, False, []


def _too_many() -> ApiError:
    return busy("backlog_full", "too many of this merchant's payments await their pull")
