"""One URL: splits and repeats calls until they fit the limits that it has shown."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Mapping, Sequence
from time import monotonic
from typing import Any, Final, TypeVar
from weakref import WeakKeyDictionary

import aiohttp
from cachetools import LRUCache
from msgspec import Struct
from prometheus_client import Counter

from tollway.chains.ports import Unavailable
from tollway.chains.rpc import wire
from tollway.chains.rpc.condition import NodeCondition, Streak, provider_name
from tollway.chains.rpc.diagnosis import Trouble
from tollway.chains.rpc.errors import RpcError
from tollway.chains.rpc.limits import SizeLimit, StatedLimits
from tollway.chains.rpc.throttle import Throttle, Urgency
from tollway.chains.rpc.wire import Request

CALLS = Counter("tollway_rpc_calls", "JSON-RPC calls made", ["network", "method"])
REFUSALS = Counter("tollway_rpc_refusals", "Calls that a node refused", ["network", "kind"])

# Where batches are smaller than this, several go side by side.
CALLS_AT_ONCE: Final = 16
# A node that gave a result this recently is up, and takes our key.
RECENT_SECONDS: Final = 30
REMEMBERED_ERRORS: Final = 256

_THROTTLES: Final = (Trouble.RATE, Trouble.QUOTA)
# These say what is wrong with the call itself, whichever batch it came in.
_ABOUT_THE_CALL: Final = (Trouble.REVERT, Trouble.PRUNED, Trouble.BEHIND)
_ABOUT_THE_PROVIDER: Final = (Trouble.OUTAGE, Trouble.DENIED)

_T = TypeVar("_T")
# By a call's place among those that were asked for: its result, or its `RpcError`.
_Outcomes = dict[int, Any]


class Channel(Struct, frozen=True):
    """How one client's requests travel."""

    http: aiohttp.ClientSession
    timeout: aiohttp.ClientTimeout
    urgency: Urgency


class Provider:
    """What a process knows of a URL. Each method has its own limits, as heavy ones do on a plan."""

    def __init__(self, network: str, url: str, stated: StatedLimits) -> None:
        self._network = network
        self._url = url
        self.throttle = Throttle(stated)
        self._batch_limits = defaultdict[str, SizeLimit](lambda: SizeLimit(stated.batch_size))
        self._page_limits: dict[tuple[str, int], SizeLimit] = {}
        self._stated = stated
        self._streak = Streak()
        self._answered_at = -math.inf
        self._failed_batches: set[str] = set()
        self._errors_seen_alone: LRUCache[tuple[str, int, str], bool] = LRUCache(REMEMBERED_ERRORS)

    def page_limit(self, method: str, most: int) -> SizeLimit:
        return self._page_limits.setdefault((method, most), SizeLimit(most))

    def condition(self, number: int) -> NodeCondition:
        now, streak = monotonic(), self._streak
        sizes = (limit.size(now) for limit in self._batch_limits.values())
        return NodeCondition(
            number=number,
            provider=provider_name(self._url),
            trouble=streak.trouble,
            asked_seconds_ago=None if streak.last_at is None else now - streak.last_at,
            same_for_seconds=0 if streak.last_at is None else now - streak.began_at,
            calls_per_second=self.throttle.limits,
            batch_size=min(sizes, default=self._stated.batch_size),
        )

    async def ask(
        self, channel: Channel, requests: Sequence[Request], *, together: bool = False
    ) -> list[Any]:
        """The results in order, with an `RpcError` in the place of each that the node refused.

        With `together` they come from one request, unless the plan takes no batch that large.
        """
        try:
            results = await self._ask(channel, requests, together)
        except Unavailable as error:
            self._streak.note(str(error) or "no answer", monotonic())
            raise
        is_down = all(isinstance(r, RpcError) and r.kind in _ABOUT_THE_PROVIDER for r in results)
        self._streak.note(str(results[0]) if results and is_down else "", monotonic())
        return results

    async def _ask(
        self, channel: Channel, requests: Sequence[Request], together: bool
    ) -> list[Any]:
        results: _Outcomes = {}
        pending, progress_at = list(range(len(requests))), monotonic()
        while pending:
            # The last, since a batch may start with a call that only tests the backend.
            method = requests[pending[-1]][0]
            size = self._batch_limits[method].size(monotonic())
            if not (all_or_none := together and size >= len(requests)):
                size = max(1, int(min(size, self.throttle.most_at_once(method))))
            some = pending[: max(size, CALLS_AT_ONCE // size * size)]
            batches = [{n: requests[n] for n in some[i:][:size]} for i in range(0, len(some), size)]
            deadline = progress_at + channel.urgency.patience_seconds
            for answers in await _all([self._send(channel, b, method, deadline) for b in batches]):
                if len(answers) >= (len(pending) if all_or_none else 1):
                    results |= answers
                    progress_at = monotonic()
            pending = [number for number in pending if number not in results]
        return [results[number] for number in range(len(requests))]

    async def post(self, channel: Channel, requests: Sequence[Request]) -> _Outcomes | RpcError:
        """One HTTP request, sent at once. Gives what `wire.outcomes` makes of its reply."""
        for method, _ in requests:
            CALLS.labels(self._network, method).inc()
        try:
            async with channel.http.post(
                self._url,
                data=wire.encode(requests),
                headers={"Content-Type": "application/json"},
                timeout=channel.timeout,
            ) as response:
                body = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            # Its text would name the URL.
            raise Unavailable(type(error).__name__) from error
        reply = wire.outcomes(self._url, response.status, body, len(requests))
        if errors := list(_errors(_spread(reply, len(requests))).values()):
            for refusal in errors:
                REFUSALS.labels(self._network, refusal.kind).inc()
            header = wire.retry_after_seconds(response.headers.get("Retry-After", ""), time.time())
            named = (each.retry_seconds or 0 for each in errors if each.kind in _THROTTLES)
            if seconds := max([header, *named]):
                self.throttle.pause(seconds, errors[0])
        return reply

    async def _send(
        self, channel: Channel, batch: Mapping[int, Request], method: str, deadline: float
    ) -> _Outcomes:
        """The outcomes that stand. The batch's other calls must be asked again."""
        await self.throttle.await_turn(method, len(batch), channel.urgency, deadline)
        sent_at, numbers, size_limit = monotonic(), list(batch), self._batch_limits[method]
        try:
            reply = await self.post(channel, list(batch.values()))
        except Unavailable as error:
            is_slow = isinstance(error.__cause__, TimeoutError) and len(batch) > 1
            if is_slow and self._is_up() and self._fails_again(method):
                size_limit.note_refusal(len(batch), None, monotonic())
            raise Unavailable(str(error)) from None
        is_whole = isinstance(reply, RpcError)
        if len(batch) > 1:
            if not (isinstance(reply, RpcError) and reply.kind is Trouble.OUTAGE):
                self._failed_batches.discard(method)
            elif not self._fails_again(method):
                return {}
        outcomes = {numbers[place]: each for place, each in _spread(reply, len(batch)).items()}
        errors = _errors(outcomes)
        if len(errors) < len(outcomes):
            self._answered_at = monotonic()

        throttled = {n: errors.pop(n) for n in list(errors) if errors[n].kind in _THROTTLES}
        rate_fell = self.throttle.note(method, len(batch), len(throttled), channel.urgency, sent_at)
        too_many: Mapping[int, RpcError] = {}
        if len(batch) == 1:
            for refusal in errors.values():
                self._judge_lone_error(method, refusal)
        else:
            too_many = errors if is_whole else await self._excess(channel, batch, errors, deadline)
            # Some plans say "too many requests" of every batch.
            if too_many or len(outcomes) < len(batch) or (is_whole and rate_fell):
                named = (each.limit for each in too_many.values() if each.kind is Trouble.BATCH)
                size_limit.note_refusal(len(batch), next(named, None), monotonic())
            elif not throttled:
                size_limit.note_pass(len(batch))
        if throttled:
            await self.throttle.back_off(next(iter(throttled.values())), channel.urgency)
        return {n: each for n, each in outcomes.items() if n not in throttled and n not in too_many}

    async def _excess(
        self,
        channel: Channel,
        batch: Mapping[int, Request],
        errors: Mapping[int, RpcError],
        deadline: float,
    ) -> Mapping[int, RpcError]:
        """The errors that only say that the batch was too large."""
        if named := {n: each for n, each in errors.items() if each.kind is Trouble.BATCH}:
            return named
        last = max(batch)
        method, error = batch[last][0], errors.get(last)
        if (
            not error
            or error.kind in _ABOUT_THE_CALL
            or _sort(method, error) in self._errors_seen_alone
        ):
            return {}
        # A limit in words that we do not know shows in that the last call passes alone.
        alone = await self._send(channel, {last: batch[last]}, method, deadline)
        if isinstance(again := alone.get(last), RpcError) and again.code == error.code:
            return {}
        return {n: each for n, each in errors.items() if each.code == error.code}

    def _judge_lone_error(self, method: str, error: RpcError) -> None:
        """Raises `Unavailable` if the error is about the provider, and not about this call."""
        self._errors_seen_alone[_sort(method, error)] = True
        match error.kind:
            case Trouble.DENIED:
                is_down = not (error.status == 403 and self._is_up())
            case Trouble.OUTAGE:
                is_down = error.status != 200 or not error.code
            case kind:
                is_down = kind is Trouble.OTHER and not error.code
        if is_down:
            self._batch_limits[method].forget()
            raise Unavailable(str(error))

    def _fails_again(self, method: str) -> bool:
        """Notes that a batch met an outage. Only a second in a row may be about its size."""
        is_again = method in self._failed_batches
        self._failed_batches.add(method)
        return is_again

    def _is_up(self) -> bool:
        return monotonic() - self._answered_at < RECENT_SECONDS


_PROVIDERS: Final = WeakKeyDictionary[aiohttp.ClientSession, dict[tuple[str, str], Provider]]()


def provider_of(
    http: aiohttp.ClientSession, network: str, url: str, stated: StatedLimits
) -> Provider:
    """The one `Provider` of a URL for all clients on a session, so that they share its limits."""
    providers = _PROVIDERS.setdefault(http, {})
    if (network, url) not in providers:
        providers[network, url] = Provider(network, url, stated)
    return providers[network, url]


def conditions(http: aiohttp.ClientSession) -> dict[str, list[NodeCondition]]:
    """How each URL has served the clients on a session, by network."""
    found = defaultdict[str, list[NodeCondition]](list)
    for (network, _), provider in _PROVIDERS.get(http, {}).items():
        found[network].append(provider.condition(len(found[network])))
    return dict(found)


def _spread(reply: _Outcomes | RpcError, count: int) -> _Outcomes:
    return dict.fromkeys(range(count), reply) if isinstance(reply, RpcError) else reply


def _errors(outcomes: _Outcomes) -> dict[int, RpcError]:
    return {n: each for n, each in outcomes.items() if isinstance(each, RpcError)}


def _sort(method: str, error: RpcError) -> tuple[str, int, str]:
    """Later words of a message often hold a nonce or a hash."""
    return method, error.code, error.message[:12]


async def _all(sends: Sequence[Awaitable[_T]]) -> list[_T]:
    """Like `asyncio.gather`, but a failure ends the others too."""
    if len(sends) == 1:
        return [await sends[0]]
    tasks = [asyncio.ensure_future(send) for send in sends]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
