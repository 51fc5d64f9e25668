"""The `Finality` port on EVM. Each answer costs one call, or one for each block."""

from collections.abc import Collection
from datetime import timedelta
from typing import Final

from tollway.chains.evm.heads import LAGGING_AFTER_SECONDS
from tollway.chains.evm.node import Block, Node
from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.ports import BlockId
from tollway.chains.rpc import RpcError
from tollway.chains.rpc.diagnosis import Trouble
from tollway.clock import Clock

# A final tag stands still for minutes on a sound node too. Only its head tells them apart.
CHECK_HEAD_AFTER: Final = timedelta(minutes=3)


class EvmFinality:
    def __init__(self, network: EvmNetwork, node: Node, clock: Clock) -> None:
        self._depth = network.final_depth
        self._node = node
        self._clock = clock
        self._highest = -1
        self._still_since = clock()

    async def final_height(self) -> int:
        if isinstance(self._depth, str):
            height = int((await self._node.block(self._depth)).number)
        else:
            height = max(0, await self._node.height() - self._depth + 1)
        now = self._clock()
        if height > self._highest:
            self._highest, self._still_since = height, now
        elif now - self._still_since >= CHECK_HEAD_AFTER:
            self._still_since = now
            await self._leave_if_lagging()
        return height

    async def standing(self, blocks: Collection[BlockId]) -> set[BlockId]:
        requests = [("eth_getBlockByNumber", [hex(block.height), False]) for block in blocks]
        replies = await self._node.rpc.batch(requests)
        # Any other refusal raises. Taken for a null, it would wake all that wait in its block.
        shown = [Block.read(reply) for reply in replies if not _is_beyond_head(reply)]
        if len(shown) < len(replies):
            await self._leave_if_lagging()
        return {BlockId(block.number, block.hash) for block in shown} & set(blocks)

    async def _leave_if_lagging(self) -> None:
        """A sender with nothing but waits runs no round, which would else find this out."""
        head = await self._node.block("latest")
        if self._clock().timestamp() - head.timestamp >= LAGGING_AFTER_SECONDS:
            self._node.move_on()


def _is_beyond_head(reply: object) -> bool:
    """geth and Nitro answer with a null, and Avalanche with an error."""
    return reply is None or (isinstance(reply, RpcError) and reply.kind is Trouble.BEHIND)
