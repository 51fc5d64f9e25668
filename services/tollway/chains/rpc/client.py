"""A JSON-RPC client over several URLs, for every chain family."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from copy import copy
from time import monotonic
from typing import Any, Final, TypeVar, cast

import aiohttp
import msgspec
from msgspec.structs import replace
from prometheus_client import Counter

from tollway.chains.ports import Misconfigured, Unavailable
from tollway.chains.rpc.diagnosis import Trouble
from tollway.chains.rpc.errors import RpcError, Throttled
from tollway.chains.rpc.limits import SizeLimit, StatedLimits
from tollway.chains.rpc.provider import Channel, Provider, provider_of
from tollway.chains.rpc.subscription import Socket
from tollway.chains.rpc.throttle import HISTORY, MONEY
from tollway.chains.rpc.wire import ANSWERED, Request

# A node that has lost its backend answers promptly, with an error for everything.
MAX_ERRORS_IN_A_ROW: Final = 5
# How long a batch waits for a throttled URL while another has not been tried.
PATIENCE_WITH_A_SPARE_SECONDS: Final = 1

FAILURES = Counter("tollway_rpc_failures", "Requests that a node did not answer", ["network"])

_Shape = TypeVar("_Shape")


class JsonRpc:
    """Stays with one URL until it fails, then moves to the next. Errors never name a URL.

    A node is not used until it has passed `check`, which raises `Misconfigured` for a wrong one.
    """

    def __init__(
        self,
        http: aiohttp.ClientSession,
        network: str,
        urls: Sequence[str],
        timeout_seconds: float,
        check: Callable[["JsonRpc"], Awaitable[None]] | None = None,
        stated: StatedLimits | None = None,
        socket: Socket | None = None,
    ) -> None:
        self.socket = socket
        self._network = network
        self._channel = Channel(http, aiohttp.ClientTimeout(total=timeout_seconds), MONEY)
        self._providers = [provider_of(http, network, u, stated or StatedLimits()) for u in urls]
        self._check = check
        self._passed: set[Provider] = set()
        self._current = 0
        self._errors_in_a_row = 0

    def each(self) -> list["JsonRpc"]:
        """One client per URL, for questions that every node must answer alike. None is checked."""
        nodes = self.each_checked()
        for node in nodes:
            node._check = None
        return nodes

    def each_checked(self) -> list["JsonRpc"]:
        """One client per URL, which uses its node only once that has passed the check."""
        nodes = [copy(self) for _ in self._providers]
        for node, provider in zip(nodes, self._providers, strict=True):
            node._providers, node._current = [provider], 0
        return nodes

    def pinned(self) -> "JsonRpc":
        """The current node alone, for answers that prove something only if one node gave all."""
        return self.each_checked()[self._current]

    def for_history(self) -> "JsonRpc":
        """A client whose calls give way, under a rate limit, to those that move money."""
        client = copy(self)
        client._channel = replace(self._channel, urgency=HISTORY)
        return client

    @property
    def is_rate_limited(self) -> bool:
        """Whether calls are scarce now, so that polling should be too."""
        return self._providers[self._current].throttle.is_limited

    @property
    def has_independent_urls(self) -> bool:
        """Whether it has several URLs, and none of them twice."""
        return len(set(self._providers)) == len(self._providers) > 1

    @property
    def is_for_history(self) -> bool:
        return self._channel.urgency is HISTORY

    def page_limit(self, method: str, most: int) -> SizeLimit:
        """What this process has learned of how much one such call may ask the current node for."""
        return self._providers[self._current].page_limit(method, most)

    def move_on(self) -> None:
        """Leaves a node that answers but is not keeping up."""
        self._current = (self._current + 1) % len(self._providers)
        self._errors_in_a_row = 0

    async def call(self, method: str, params: Any = ()) -> Any:
        [result] = await self.batch([(method, params)])
        if isinstance(result, RpcError):
            raise result
        return result

    async def batch(self, requests: Sequence[Request], *, together: bool = False) -> list[Any]:
        """The results in order, with an `RpcError` in the place of each that failed.

        One URL gives them all, in as many requests as its limits call for. With `together` that is
        one request, and so most likely one backend, unless the plan takes no batch that large.
        """
        if not requests:
            return []
        count, problem = len(self._providers), Unavailable()
        channel = self._channel if count == 1 else _hurried(self._channel)
        tries = [((self._current + offset) % count, channel) for offset in range(count)]
        turned_away: list[Any] | None = None
        for position, (index, channel) in enumerate(tries):
            try:
                await self._check_once(index)
                results = await self._providers[index].ask(channel, requests, together=together)
            except Misconfigured:
                problem = Unavailable("one does not fit the settings: run `tollway check`")
            except Unavailable as error:
                problem = error
                if isinstance(error, Throttled) and len(tries) == count > 1:
                    # If no other answers either, this is the one to wait for.
                    tries.append((index, self._channel))
            else:
                if count > 1 and any(map(_is_providers_own, results)):
                    turned_away = turned_away or results
                    continue
                if position:
                    self._current = index
                self._count_errors(results)
                return results
            FAILURES.labels(self._network).inc()
        if turned_away:
            return turned_away
        kind = Throttled if isinstance(problem, Throttled) else Unavailable
        raise kind(f"no node of {self._network} answered ({problem})")

    async def once(self, requests: Sequence[Request]) -> list[Any]:
        """As `batch`, but in one request that is neither paced nor repeated, to show the limits.

        Raises the `RpcError` with which the current node refuses the request as a whole.
        """
        reply = await self._providers[self._current].post(self._channel, requests)
        if isinstance(reply, RpcError):
            raise reply
        left_out = RpcError(0, "the batch is too large: its reply leaves this call out")
        return [reply.get(number, left_out) for number in range(len(requests))]

    async def _check_once(self, index: int) -> None:
        if self._check and self._providers[index] not in self._passed:
            await self._check(self.each()[index])
            self._passed.add(self._providers[index])

    def _count_errors(self, results: Sequence[Any]) -> None:
        useless = all(isinstance(each, RpcError) and not _is_chains_own(each) for each in results)
        self._errors_in_a_row = self._errors_in_a_row + 1 if useless else 0
        if self._errors_in_a_row >= MAX_ERRORS_IN_A_ROW:
            self.move_on()


class StallWatch:
    """Finds a node that answers, but shows no higher block."""

    def __init__(self) -> None:
        self._highest, self._progress_at = -1, monotonic()

    def is_stalled(self, height: int, patience_seconds: float) -> bool:
        """After a True, the next node gets the full patience."""
        stalled = height <= self._highest and monotonic() - self._progress_at > patience_seconds
        if stalled or height > self._highest:
            self._highest, self._progress_at = max(height, self._highest), monotonic()
        return stalled


def read(result: object, shape: type[_Shape], **options: Any) -> _Shape:
    """One result of a call or batch, as `msgspec.convert` with these options makes it."""
    if isinstance(result, RpcError):
        raise result
    try:
        return cast(_Shape, msgspec.convert(result, shape, **options))
    except msgspec.ValidationError as error:
        raise Unavailable(f"the node's answer is empty or malformed: {error}") from None


async def check_each(checks: Iterable[Awaitable[None]]) -> None:
    """One wrong node is an error. One that is down is not, as long as another answers."""
    outcomes = await asyncio.gather(*checks, return_exceptions=True)
    problems = [outcome for outcome in outcomes if outcome is not None]
    for problem in problems:
        if not isinstance(problem, Unavailable):
            raise problem
    if len(problems) == len(outcomes):
        raise problems[0]


def _hurried(channel: Channel) -> Channel:
    urgency = replace(channel.urgency, patience_seconds=PATIENCE_WITH_A_SPARE_SECONDS)
    return replace(channel, urgency=urgency)


def _is_providers_own(outcome: object) -> bool:
    """Whether it is a refusal that another provider may not give, such as of a method."""
    return isinstance(outcome, RpcError) and (
        outcome.kind is Trouble.UNSUPPORTED
        or (outcome.status not in ANSWERED and not _is_chains_own(outcome))
    )


def _is_chains_own(error: RpcError) -> bool:
    """Whether the error shows a node at work, as a revert does."""
    return error.kind in (Trouble.REVERT, Trouble.RANGE) or (
        error.kind is Trouble.OTHER and error.data is not None
    )
