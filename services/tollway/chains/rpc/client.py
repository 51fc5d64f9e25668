"""A JSON-RPC client over several URLs, for every chain family."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from time import monotonic
from typing import Any, Final, TypeVar, cast

import aiohttp
import msgspec
from prometheus_client import Counter

from tollway.chains.ports import Misconfigured, Unavailable
from tollway.chains.rpc.diagnosis import Trouble, diagnose

# Providers cap a batch, commonly at 100 requests.
MAX_BATCH: Final = 100
# A node that has lost its backend answers promptly, with an error for everything.
MAX_ERRORS_IN_A_ROW: Final = 5

CALLS = Counter("tollway_rpc_calls", "JSON-RPC calls made", ["network", "method"])
FAILURES = Counter("tollway_rpc_failures", "Requests that a node did not answer", ["network"])

Request = tuple[str, Any]
_Shape = TypeVar("_Shape")


class RpcError(Unavailable):
    """A node's error reply. Unless the caller knows what it means, it proves nothing."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(f"the node answered {code}: {message}")
        self.code = code
        self.message = message
        self.data = data
        self.kind = diagnose(code, message, data).kind


class _Error(msgspec.Struct):
    code: int = 0
    message: str = ""
    data: Any = None


class _Reply(msgspec.Struct):
    id: int | None = None
    result: Any = None
    error: _Error | None = None


_decode: Final = msgspec.json.Decoder(_Reply | list[_Reply]).decode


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
    ) -> None:
        self._http = http
        self._network = network
        self._urls = urls
        self._timeout_seconds = timeout_seconds
        self._timeout = aiohttp.ClientTimeout(total=timeout_seconds)
        self._check = check
        self._passed: set[str] = set()
        self._current = 0
        self._errors_in_a_row = 0

    def each(self) -> list["JsonRpc"]:
        """One client per URL, for questions that every node must answer alike."""
        return [
            JsonRpc(self._http, self._network, [url], self._timeout_seconds) for url in self._urls
        ]

    def pinned(self) -> "JsonRpc":
        """The current node alone, for answers that prove something only if one node gave all."""
        node = self.each()[self._current]
        node._check, node._passed = self._check, self._passed
        return node

    def move_on(self) -> None:
        """Leaves a node that answers but is not keeping up."""
        self._current = (self._current + 1) % len(self._urls)
        self._errors_in_a_row = 0

    async def call(self, method: str, params: Any = ()) -> Any:
        [result] = await self.batch([(method, params)])
        if isinstance(result, RpcError):
            raise result
        return result

    async def batch(self, requests: Sequence[Request]) -> list[Any]:
        """The results in order, with an `RpcError` in the place of each that failed."""
        results: list[Any] = []
        for start in range(0, len(requests), MAX_BATCH):
            results += await self._with_failover(requests[start : start + MAX_BATCH])
        return results

    async def _with_failover(self, requests: Sequence[Request]) -> list[Any]:
        first, problem = self._current, ""
        for offset in range(len(self._urls)):
            index = (first + offset) % len(self._urls)
            try:
                await self._check_once(index)
                results = await self._post(self._urls[index], requests)
            except Misconfigured:
                problem = "one does not fit the settings: run `tollway check`"
            except Unavailable as error:
                problem = str(error)
            except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
                problem = type(error).__name__
            else:
                if offset:
                    self._current = index
                self._count_errors(results)
                return results
            FAILURES.labels(self._network).inc()
        raise Unavailable(f"no node of {self._network} answered ({problem})")

    async def _check_once(self, index: int) -> None:
        if self._check and self._urls[index] not in self._passed:
            await self._check(self.each()[index])
            self._passed.add(self._urls[index])

    def _count_errors(self, results: Sequence[Any]) -> None:
        # An error with data is the chain's own answer, such as a revert.
        useless = all(isinstance(each, RpcError) and each.data is None for each in results)
        self._errors_in_a_row = self._errors_in_a_row + 1 if useless else 0
        if self._errors_in_a_row >= MAX_ERRORS_IN_A_ROW:
            self.move_on()

    async def _post(self, url: str, requests: Sequence[Request]) -> list[Any]:
        calls = []
        for number, (method, params) in enumerate(requests):
            CALLS.labels(self._network, method).inc()
            calls.append({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
        async with self._http.post(
            url,
            data=msgspec.json.encode(calls if len(calls) > 1 else calls[0]),
            headers={"Content-Type": "application/json"},
            timeout=self._timeout,
        ) as response:
            if response.status not in (200, 400):
                raise Unavailable(f"HTTP {response.status}")
            decoded = _decode(await response.read())
        replies = {r.id: r for r in (decoded if isinstance(decoded, list) else [decoded])}
        if replies.keys() != set(range(len(requests))):
            raise Unavailable("the reply does not match the request")
        return [_outcome(replies[number]) for number in range(len(requests))]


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


def _outcome(reply: _Reply) -> Any:
    if (error := reply.error) is None:
        return reply.result
    if diagnose(error.code, error.message, error.data).kind is Trouble.RATE:
        raise RpcError(error.code, error.message)
    return RpcError(error.code, error.message, error.data)
