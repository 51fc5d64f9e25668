"""Halts a treasury that has signed something that the journal does not know, or calls void.

That is how a restore from an older backup looks, and a stolen key too.
"""

import logging
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from msgspec import Struct

from tollway.chains.fence import fence_for
from tollway.chains.network import Network
from tollway.chains.ports import History, KnownSignings, SignedHashes, Treasury
from tollway.chains.sender.attempts import EffectRequest
from tollway.chains.sender.sender import Sender
from tollway.messages.outcomes import Failed
from tollway.store.treasuries import TreasuryRow

log = logging.getLogger(__name__)


class TreasuryBook(Protocol):
    async def read(self) -> TreasuryRow | None: ...

    async def open(self, opening: History) -> None: ...

    async def compare(
        self, seen: TreasuryRow, tx_hashes: Sequence[str], cursor: str, *, clear: bool
    ) -> list[str] | None: ...

    async def seen_final(self, keys: Sequence[str]) -> set[str]:
        """Returns the effects that have an attempt in the final history read so far."""


@runtime_checkable
class Glancing(Protocol):
    """A `Treasury` whose history costs several calls to read, and one to glance at."""

    async def is_quiet(self, cursor: str, known: KnownSignings) -> bool:
        """Whether `signings` can wait: all that it is seen to have signed since has landed."""


class Tally(Struct, frozen=True):
    """What a guard has read since it was made."""

    # Pages that moved the cursor or found nothing new, and those that reached the end.
    advances: int = 0
    catch_ups: int = 0

    def after(self, page: SignedHashes, cursor: str) -> "Tally":
        has_advanced = page.caught_up or page.cursor != cursor
        return Tally(self.advances + has_advanced, self.catch_ups + page.caught_up)


class Fence:
    """Sends a treasury's nonce fence, and tells the guard when all of it is final."""

    def __init__(self, network: Network, sender: Sender, book: TreasuryBook, tag: str = "") -> None:
        self._network = network
        self._tag = tag
        self._sender = sender
        self._book = book
        # Why its transactions could not be sent last time, if they could not.
        self.obstacle = ""

    async def is_final(self, epoch: str) -> bool:
        """Sends the fence's missing transactions, and returns whether all are final.

        One that loses its nonce is signed again under a higher one. Only those count that the guard
        has found, since it has then read all the nonces below them.
        """
        network = self._network
        fence = {
            EffectRequest.for_upkeep(network.id, upkeep, self._tag).key: upkeep
            for upkeep in fence_for(epoch, network.fence_size)
        }
        seen = await self._book.seen_final(list(fence)) if fence else set()
        missing = [upkeep for key, upkeep in fence.items() if key not in seen]
        results = await self._sender.do_upkeep(missing)
        failed = next((each for each in results.values() if isinstance(each, Failed)), None)
        self.obstacle = f"the nonce fence is held up: {failed.reason}" if failed else ""
        if failed:
            log.warning("the nonce fence on %s is held up: %s", network.id, failed.reason)
        return not missing


class Guard:
    def __init__(
        self,
        treasury: Treasury,
        book: TreasuryBook,
        fence: Fence | None = None,
        known: KnownSignings | None = None,
    ) -> None:
        self._known = known
        self._treasury = treasury
        self._book = book
        self._fence = fence
        self.tally = Tally()
        self._waited_out_epoch: str | None = None
        self._caught_up_epoch: str | None = None

    async def look(self) -> bool:
        """Compares one page of the treasury's history with the journal. True if more waits."""
        row = await self._book.read()
        if row is None:
            await self._book.open(await self._treasury.opening())
            return True
        in_doubt = row.cleared_epoch != row.epoch
        if in_doubt and self._waited_out_epoch != row.epoch:
            # What a newer database signed may still be in flight, and must show up first.
            await self._treasury.wait_out()
            self._waited_out_epoch = row.epoch
            return True
        if not in_doubt and await self._is_quiet(row):
            self.tally = Tally(self.tally.advances + 1, self.tally.catch_ups + 1)
            return False
        is_fenced = in_doubt and await self._is_fenced(row)

        page = await self._treasury.signings(row.signings_cursor)
        is_first_catch_up = page.caught_up and self._caught_up_epoch != row.epoch
        if is_first_catch_up:
            self._caught_up_epoch = row.epoch
        if not (in_doubt or page.tx_hashes or page.cursor != row.signings_cursor):
            self.tally = self.tally.after(page, row.signings_cursor)
            return False
        clear = is_fenced and page.caught_up
        unknown = await self._book.compare(row, page.tx_hashes, page.cursor, clear=clear)
        if unknown is not None:
            self.tally = self.tally.after(page, row.signings_cursor)
        for tx_hash in unknown or ():
            log.error("halting the treasury on %s: %s is unaccounted for", row.network, tx_hash)
        return not page.caught_up or (in_doubt and (unknown is None or is_first_catch_up))

    async def _is_quiet(self, row: TreasuryRow) -> bool:
        """Whether a glance shows nothing that reading the history could act on.

        An attempt that is still open counts: once it is seen as final, nothing can call it void.
        """
        if row.is_replaced or not (self._known and isinstance(self._treasury, Glancing)):
            return False
        return await self._treasury.is_quiet(row.signings_cursor, self._known)

    async def _is_fenced(self, row: TreasuryRow) -> bool:
        # A replaced treasury signs no new payout, so all it can have forgotten is a move or a bump.
        if self._fence is None or row.is_replaced:
            return True
        # A backlog is far cheaper to read while the treasury's nonce stands still.
        return self._caught_up_epoch == row.epoch and await self._fence.is_final(row.epoch)
