"""The `Finality` port on EVM. Each answer costs one call, or one for each block."""

from collections.abc import Collection

from tollway.chains.evm.node import Block, Node
from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.ports import BlockId
from tollway.chains.rpc import RpcError


class EvmFinality:
    def __init__(self, network: EvmNetwork, node: Node) -> None:
        self._depth = network.final_depth
        self._node = node

    async def final_height(self) -> int:
        if isinstance(self._depth, str):
            return int((await self._node.block(self._depth)).number)
        return max(0, await self._node.height() - self._depth + 1)

    async def standing(self, blocks: Collection[BlockId]) -> set[BlockId]:
        requests = [("eth_getBlockByNumber", [hex(block.height), False]) for block in blocks]
        replies = await self._node.rpc.batch(requests)
        # A refusal says nothing of a block. Taken for a null, it would wake all that wait in it.
        if error := next((reply for reply in replies if isinstance(reply, RpcError)), None):
            raise error
        shown = [Block.read(reply) for reply in replies if reply is not None]
        return {BlockId(block.number, block.hash) for block in shown} & set(blocks)
