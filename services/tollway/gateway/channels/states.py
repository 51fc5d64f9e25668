"""Reads channels for the gateway, many to one call, and never as before our own last change."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Final, TypeVar

from msgspec.structs import replace

from tollway.chains.channel_ports import ChannelContract
from tollway.chains.ports import Unavailable
from tollway.gateway.channels import rules
from tollway.loops import Batcher
from tollway.saga.channels.calls import MAX_ROWS
from tollway.saga.channels.contract import Reading, Receivable

# The next backend, or the next block, may show what this one lacks.
LAG_TRIES: Final = 10
LAG_PAUSE_SECONDS: Final = 0.25

_Read = TypeVar("_Read", Reading, Receivable)


class States:
    """Each method raises `Unavailable` unless a node shows all that happened up to `height`."""

    def __init__(self, contract: ChannelContract) -> None:
        self._contract = contract
        self._reading_with = Batcher(self._read_all, MAX_ROWS)

    async def reportable(self, id: str, height: int) -> Reading:
        """Returns what may be reported of the channel, among others, as of `answerDepth`."""
        return await _from_height(height, lambda: self._reading_with(id))

    async def receivable(self, receiver: str, height: int) -> Receivable:
        return await _from_height(height, lambda: self._contract.receivable(receiver))

    async def _read_all(self, ids: list[str]) -> Sequence[Reading]:
        newest = await self._contract.read(dict.fromkeys(ids))
        deep = await self._contract.read_deep(newest)
        states = {id: rules.to_report(newest.states[id], deep.states[id]) for id in ids}
        return [replace(deep, states=states)] * len(ids)


async def _from_height(height: int, read: Callable[[], Awaitable[_Read]]) -> _Read:
    for _ in range(LAG_TRIES):
        if (answer := await read()).height >= height:
            return answer
        await asyncio.sleep(LAG_PAUSE_SECONDS)
    raise Unavailable("no node shows a block with the channel's last change")
