"""Sends the calls that concurrent tasks make in one turn of the event loop as one batch."""

import asyncio
from typing import Any, Final

from tollway.chains.rpc.client import JsonRpc
from tollway.chains.rpc.diagnosis import Trouble
from tollway.chains.rpc.errors import RpcError
from tollway.chains.rpc.wire import Request

# Some nodes work through a batch in order, so its first call waits for its last.
MAX_GATHERED: Final = 32

_Call = tuple[Request, asyncio.Future[Any]]


class Gatherer:
    """For calls that are small and quick. No batch waits to fill, or for the one before it."""

    def __init__(self, rpc: JsonRpc) -> None:
        self._rpc = rpc
        self._open: list[_Call] = []
        self._sending: set[asyncio.Task[None]] = set()

    async def call(self, method: str, params: Any) -> Any:
        """As `JsonRpc.call`."""
        # Under a rate limit, a batch would keep each answer until the last call had its turn.
        if self._rpc.is_rate_limited:
            return await self._rpc.call(method, params)
        if not 0 < len(self._open) < MAX_GATHERED:
            self._open = []
            self._sending.add(task := asyncio.create_task(self._send(self._open)))
            task.add_done_callback(self._sending.discard)
        batch, answer = self._open, asyncio.get_running_loop().create_future()
        batch.append(((method, params), answer))
        try:
            return await answer
        except RpcError as error:
            if error.kind is Trouble.REVERT or len(batch) == 1:
                raise
        # Only a call that fails alone shows whether it is time for the next URL.
        return await self._rpc.call(method, params)

    async def _send(self, batch: list[_Call]) -> None:
        if self._open is batch:
            self._open = []
        try:
            outcomes = await self._rpc.batch([request for request, _ in batch])
        except Exception as error:
            outcomes = [error] * len(batch)
        for (_, answer), outcome in zip(batch, outcomes, strict=True):
            if answer.cancelled():
                continue
            if isinstance(outcome, Exception):
                answer.set_exception(outcome)
            else:
                answer.set_result(outcome)
