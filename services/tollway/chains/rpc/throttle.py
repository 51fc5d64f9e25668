"""Keeps calls to one URL within its rates: one for all calls, and one for each method."""

import asyncio
import math
import random
from time import monotonic
from typing import Final

from msgspec import Struct

from tollway.chains.rpc.diagnosis import Trouble
from tollway.chains.rpc.errors import RpcError, Throttled
from tollway.chains.rpc.limits import WINDOW_SECONDS, StatedLimits
from tollway.chains.rpc.pacer import Pacer

PAUSE_AFTER_REFUSAL_SECONDS: Final = 0.2
MAX_RETRY_AFTER_SECONDS: Final = 600


class Urgency(Struct, frozen=True, kw_only=True):
    # How long a batch may go without any of its calls being answered.
    patience_seconds: float
    # Others that come up to this much later go first. So it is served last, but never starved.
    yields_seconds: float = 0


MONEY: Final = Urgency(patience_seconds=10)
HISTORY: Final = Urgency(patience_seconds=30, yields_seconds=3)


class Throttle:
    def __init__(self, stated: StatedLimits) -> None:
        self._stated = stated
        self._all = Pacer(stated.calls_per_second)
        self._by_method: dict[str, Pacer] = {}
        self._refused_at: dict[str, float] = {}
        self._paused_until = self._money_at = -math.inf
        # Since when every call has been refused.
        self._shut_since = math.inf
        self._reason = "its rate limit is used up"

    @property
    def is_limited(self) -> bool:
        return any(pacer.burst() < math.inf for pacer in (self._all, *self._by_method.values()))

    @property
    def limits(self) -> dict[str, float]:
        """The calls a second that are allowed now, by method, and under "" for all together."""
        now, pacers = monotonic(), {"": self._all} | self._by_method
        rates = {method: pacer.limit.per_second(now) for method, pacer in pacers.items()}
        return {method: rate for method, rate in rates.items() if rate < math.inf}

    def most_at_once(self, method: str) -> float:
        return min(self._all.burst(), self._pacer(method).burst())

    async def await_turn(self, method: str, calls: int, urgency: Urgency, deadline: float) -> None:
        """Raises `Throttled` if the turn does not come by the deadline."""
        now = monotonic()
        if max(now, self._paused_until) > deadline:
            raise Throttled(self._reason)
        rank = now + urgency.yields_seconds
        try:
            async with asyncio.timeout(deadline - now):
                while True:
                    if (pause := self._paused_until - monotonic()) > 0:
                        await asyncio.sleep(pause)
                    await self._pacer(method).take(calls, rank)
                    await self._all.take(calls, rank)
                    if self._paused_until <= monotonic():
                        return
        except TimeoutError:
            raise Throttled(self._reason) from None

    def pause(self, seconds: float, refusal: RpcError) -> None:
        until = monotonic() + min(seconds, MAX_RETRY_AFTER_SECONDS)
        self._paused_until = max(self._paused_until, until)
        self._reason = f"{refusal}; it asked for a pause of {seconds:.3g} s"

    def note(self, method: str, calls: int, refused: int, urgency: Urgency, sent_at: float) -> bool:
        """Learns from one request. Returns whether the method's rate fell."""
        now, own = monotonic(), self._pacer(method).limit
        for limit in (own, self._all.limit):
            limit.note(calls - refused, refused, now)
        if not urgency.yields_seconds:
            self._money_at = now
        self._shut_since = min(self._shut_since, now) if refused == calls else math.inf
        if not refused:
            return False
        self._refused_at[method] = now
        # A process that only reads history leaves most of a shared plan to the others.
        yields = now - self._money_at > WINDOW_SECONDS
        # While one method alone is refused, the limit may be its own, and the others go on.
        if sum(now - at < WINDOW_SECONDS for at in self._refused_at.values()) > 1:
            self._all.limit.cut(sent_at, now, yields=yields)
        return own.cut(sent_at, now, yields=yields)

    async def back_off(self, refusal: RpcError, urgency: Urgency) -> None:
        """Returns when refused calls may be asked again. Raises `Throttled` if that is in vain."""
        if self._paused_until <= monotonic():
            self._reason = str(refusal)
        is_shut = monotonic() - self._shut_since > urgency.patience_seconds
        if is_shut or refusal.kind is Trouble.QUOTA:
            raise Throttled(self._reason)
        await asyncio.sleep(PAUSE_AFTER_REFUSAL_SECONDS * random.uniform(0.5, 1.5))

    def _pacer(self, method: str) -> Pacer:
        if method not in self._by_method:
            stated = self._stated.method_calls_per_second.get(method.lower(), math.inf)
            self._by_method[method] = Pacer(stated)
        return self._by_method[method]
