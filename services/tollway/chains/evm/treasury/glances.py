"""One call that tells the guard whether to read the treasury's history now. It proves nothing.

Most ask for the logs of what moved or approved USDC, and some for the nonce, which shows any other
transaction. The guard still reads the history every few minutes, to find what a node has hidden.
"""

from collections.abc import Sequence
from typing import Final

from tollway.chains.evm.client import EvmClient
from tollway.chains.evm.logs import Filters
from tollway.chains.evm.node import Log
from tollway.chains.evm.treasury.cursor import Cursor
from tollway.chains.ports import KnownSignings, Unavailable
from tollway.chains.rpc import RpcError, read
from tollway.chains.rpc.diagnosis import Trouble

# So many of the guard's looks in a row may be glances.
USUAL_GLANCES: Final = 23
# Where finality is far, they may go on for this share of the wait, and for this long at most.
SHARE_OF_FINALITY: Final = 1 / 3
LONGEST_SECONDS: Final = 300
# Each glance fetches the same logs again, so past this many the cursor had better move.
MAX_LOGS: Final = 100
GLANCES_PER_NONCE: Final = 3


class Glances:
    def __init__(self, client: EvmClient, filters: Filters) -> None:
        self._client = client
        [self._filter] = filters
        self._read_until = 0
        self._taken = self._allowed = 0
        # The most blocks that a glance may cover. It falls when a node refuses a range.
        self._widest = client.network.log_span_blocks

    def note_reading(self, final: int, head: int) -> None:
        """The history has been read up to the final block."""
        network = self._client.network
        wait_seconds = (head - final) * network.block_seconds
        seconds = min(SHARE_OF_FINALITY * wait_seconds, LONGEST_SECONDS)
        self._read_until, self._taken = final, 0
        self._allowed = max(USUAL_GLANCES, int(seconds / network.treasury_watch_seconds) - 1)

    async def is_quiet(self, cursor: Cursor, known: KnownSignings) -> bool:
        """False if a reading is due, or the node shows a transaction that is not `known`."""
        self._taken += 1
        blocks = self._blocks_covered()
        if self._taken > self._allowed or blocks > self._widest or cursor.block < self._read_until:
            return False
        try:
            if self._taken % GLANCES_PER_NONCE == 0:
                return await self._is_nonce_known(cursor, known)
            logs = await self._logs_after(cursor.block)
        except Unavailable as error:
            if isinstance(error, RpcError) and error.kind is Trouble.RANGE:
                self._widest = blocks - 1
            return False
        if len(logs) > MAX_LOGS:
            return False
        if await _have_all_landed(logs, known):
            return True
        if isinstance(depth := self._client.network.final_depth, str):
            return False
        # Under a depth in blocks, a glance reaches beyond the final one.
        final = await self._client.node.height() - depth + 1
        return await _have_all_landed([e for e in logs if e.block_number <= final], known)

    def stop(self) -> None:
        """A reading has begun. There are no more glances until one has reached the end."""
        self._allowed = 0

    async def _is_nonce_known(self, cursor: Cursor, known: KnownSignings) -> bool:
        treasury = self._client.accounts.treasury
        used = await self._client.node.count(treasury)
        return used <= cursor.nonces_used or used <= await known.next_slot(treasury)

    def _blocks_covered(self) -> int:
        """By the clock, since the node is not asked for its height."""
        network = self._client.network
        depth = network.final_depth if isinstance(network.final_depth, int) else 1
        return depth + round(self._taken * network.treasury_watch_seconds / network.block_seconds)

    async def _logs_after(self, block: int) -> list[Log]:
        depth = self._client.network.final_depth
        # From the cursor's own block, since nodes refuse a range that ends before it starts.
        span = {"fromBlock": hex(block), "toBlock": depth if isinstance(depth, str) else "latest"}
        reply = await self._client.rpc.call("eth_getLogs", [{**self._filter, **span}])
        logs = map(Log.read, read(reply, list[object]))
        return [log for log in logs if log.block_number > block and not log.removed]


async def _have_all_landed(logs: Sequence[Log], known: KnownSignings) -> bool:
    return not logs or await known.have_landed([log.transaction_hash for log in logs])
