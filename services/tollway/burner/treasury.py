"""One treasury's sender, guard and upkeep."""

import asyncio
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Final, NoReturn

from tollway.burner.guard import Fence, Guard
from tollway.chains.network import Network
from tollway.chains.ports import Chain, DeliveredBurn, Keys
from tollway.loops import repeat
from tollway.runtime.process import Process
from tollway.runtime.sending import sender_for
from tollway.store import treasuries
from tollway.store.rosters import Standing
from tollway.store.treasuries import SqlTreasuryBook

UPKEEP_SECONDS: Final = 60
MAX_RECLAIMS_PER_ROUND: Final = 200

Wrap = Callable[[Network, Chain[Any]], Chain[Any]]


class TreasuryWorker:
    """Works for `network.treasury`, which has the tag. Without a key, it only watches."""

    def __init__(
        self, process: Process, network: Network, tag: str, keys: Keys, wrap: Wrap
    ) -> None:
        self._process = process
        self.network = network
        self.tag = tag
        self.sender, self.chain = sender_for(
            process, network, treasury=True, wrap=wrap, keys=keys, tag=tag
        )
        self._book = SqlTreasuryBook(process.database, network, tag)
        self._fence = Fence(network, self.sender, self._book, tag)
        fence = self._fence if network.treasury_key else None
        self.guard = Guard(process.treasury(network), self._book, fence, self._book)
        self._guard_error = ""

    @property
    def obstacle(self) -> str:
        """What last held its guard up."""
        return self._guard_error or self._fence.obstacle

    async def look(self) -> bool:
        """The guard's look, with a note of what stopped it."""
        try:
            has_more = await self.guard.look()
        except Exception as error:
            self._guard_error = str(error) or type(error).__name__
            raise
        self._guard_error = ""
        return has_more

    async def keep_up(self) -> NoReturn:
        await repeat(self._keep_up_once, UPKEEP_SECONDS)

    async def _keep_up_once(self) -> bool:
        """An operator is waiting for a new treasury to be set up, so those rounds come sooner."""
        if await self._do_upkeep() or not self.tag:
            return False
        await asyncio.sleep(min(self.network.treasury_watch_seconds, UPKEEP_SECONDS))
        return True

    async def _do_upkeep(self) -> bool:
        """Returns whether the treasury is past being set up."""
        network, row = self.network, await self._book.read()
        if not network.treasury_key or (row and row.standing is Standing.LEAKED):
            return True
        if row is None and self.tag:
            return False
        due = await self.chain.due_upkeep(await self._unreclaimed())
        if row and row.is_replaced:
            due = [upkeep for upkeep in due if upkeep.name.startswith("reclaim:")]
        await self.sender.do_upkeep(due)
        if row and row.standing is Standing.STANDBY:
            if due:
                return False
            await self._book.note_ready()
        return True

    async def _unreclaimed(self) -> list[DeliveredBurn]:
        process, network = self._process, self.network
        if network.reclaim_after_seconds is None:
            return []
        before = process.clock() - timedelta(seconds=network.reclaim_after_seconds)
        return await treasuries.unreclaimed(
            process.database, network.id, before, MAX_RECLAIMS_PER_ROUND, self.tag
        )
