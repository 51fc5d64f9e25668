"""How many nonces the treasury had used at an old block."""

from tollway.chains.evm.client import EvmClient
from tollway.chains.evm.node import At


async def nonces_used_at(client: EvmClient, at: At) -> int:
    """Raises `StatePruned`, also where the node takes the state that it has pruned for empty."""
    if not (used := await client.node.count(client.accounts.treasury, at)):
        await client.node.view(client.calls.usdc.is_paused(), at)
    return int(used)
