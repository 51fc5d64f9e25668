"""Finds lamports that came by no transaction, such as a validator's commission.

A balance that is higher than the receipts make it could hide a payout behind a larger gift. So the
gift must be found. A block lists its rewards with the balance after each, even when it is asked for
without its transactions.
"""

from collections.abc import Sequence
from functools import partial
from typing import Final

from solders.pubkey import Pubkey

from tollway.chains.ports import Unavailable
from tollway.chains.solana import balances
from tollway.chains.solana.balances import BalanceChange
from tollway.chains.solana.node import MAX_SKIPPED_SLOTS, TRIES, Node, ask_again
from tollway.chains.solana.receipts import Reward

BLOCKS_PER_REQUEST: Final = 10


class RewardSearch:
    """Reads each block once. One that it misses leaves the balance unexplained, and no worse."""

    def __init__(self, node: Node, address: Pubkey) -> None:
        self._node = node
        self._address = address
        self._after = self._searched_through = 0
        self.has_ever_found = False
        self.found: list[BalanceChange] = []

    def start_after(self, slot: int) -> None:
        # A restore moves the cursor back.
        if not self._after <= slot <= self._searched_through:
            self._searched_through, self.found = slot, []
        self._after = slot
        self.found = [change for change in self.found if change.slot > slot]

    async def finds_more(self, until: int) -> bool:
        """Searches on, as far as the next reward or the block at that slot."""
        while (done := self._searched_through) < until:
            last = min(until, done + MAX_SKIPPED_SLOTS)
            # A backend that lags ends its list early, so only a block that was read is progress.
            if not (slots := await ask_again(partial(self._node.slots, done + 1, last), until=any)):
                break
            for first in range(0, len(slots), BLOCKS_PER_REQUEST):
                some = slots[first : first + BLOCKS_PER_REQUEST]
                changes = await self._read(some)
                self.found += changes
                self._searched_through = some[-1]
                if changes:
                    self.has_ever_found = True
                    return True
        return False

    async def _read(self, slots: Sequence[int]) -> list[BalanceChange]:
        shown: dict[int, Sequence[Reward]] = {}
        for _ in range(TRIES):
            replies = await self._node.rewards([slot for slot in slots if slot not in shown])
            errors = [each for each in replies.values() if isinstance(each, Unavailable)]
            shown |= {at: each for at, each in replies.items() if not isinstance(each, Unavailable)}
            if not errors:
                return balances.reward_changes(shown, self._address)
        self._node.rpc.move_on()
        raise errors[0]
