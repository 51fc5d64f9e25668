"""The USDC that entered and left the treasury, read from logs and checked against its balance."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Final

from cachetools import LRUCache
from msgspec.structs import replace

from tollway.chains.evm import addresses
from tollway.chains.evm.client import EvmClient
from tollway.chains.evm.hashing import keccak
from tollway.chains.evm.heads import Tips
from tollway.chains.evm.logs import LogReader, log_filter
from tollway.chains.evm.node import Block, Log, NodeBehind, StatePruned
from tollway.chains.evm.treasury.cursor import Cursor
from tollway.chains.evm.treasury.nonces import nonces_used_at
from tollway.chains.evm.treasury.recent import RecentLogs
from tollway.chains.evm.usdc import TRANSFER
from tollway.chains.ports import History, Movement

HEADERS_PER_REQUEST: Final = 25
REMEMBERED_BLOCKS: Final = 20_000


class HistoryReader:
    def __init__(self, client: EvmClient) -> None:
        self._client = client
        self._logs = LogReader(client.node, client.network.log_span_blocks)
        usdc, treasury = client.accounts.usdc, addresses.padded(client.accounts.treasury)
        # One transaction can pay two treasuries, and its transfers are numbered across both.
        others = list(map(addresses.padded, client.accounts.other_treasuries))
        ours = [treasury, *others] if others else treasury
        self._filters = [log_filter(usdc, TRANSFER, ours), log_filter(usdc, TRANSFER, None, ours)]
        self._recent = RecentLogs(self._logs, self._filters, client.ancestry)
        # By block hash: the treasury's transfer logs, as its receipts have them.
        self._receipt_logs: LRUCache[str, list[Log]] = LRUCache(REMEMBERED_BLOCKS)
        self._bloom = _bloom(addresses.to_bytes(usdc), TRANSFER, treasury)
        self._balance = client.calls.usdc.balance_of(client.accounts.treasury)

    async def opening(self) -> History:
        client = self._client
        tips = await self._tips()
        # State first: the node may prune it while a slow plan gives the logs.
        head_balance = await client.node.view(self._balance, tips.head)
        final_balance = await self._old_balance(tips.final.number)
        try:
            nonces_used = await nonces_used_at(client, tips.final)
        except StatePruned:
            nonces_used = await nonces_used_at(client, tips.head)
        logs = await self._recent.under(tips)
        if final_balance is not None and final_balance + self._sum(logs) != head_balance:
            logs = await self._from_receipts(_not_final(tips), tips.head)
        balance = head_balance - self._sum(logs)
        cursor = Cursor(tips.final.number, balance, nonces_used)
        return History(
            cursor=str(cursor),
            balance=balance,
            unconfirmed=self._movements(logs),
            next_slot=int(nonces_used),
        )

    async def page(self, cursor: Cursor) -> History:
        tips = await self._tips()
        unread = cursor.final_blocks_after(tips)
        blocks, logs = await self._logs.pages(self._filters, unread, tips.final)
        if len(blocks) == len(unread):
            return await self._last_page(cursor, logs, tips)
        balance = await self._old_balance(blocks[-1])
        if balance is None:
            balance = cursor.balance + self._sum(logs)
        elif balance != cursor.balance + self._sum(logs):
            logs = await self._from_receipts(blocks, tips.final)
        after = replace(cursor, block=blocks[-1], balance=balance)
        return History(movements=self._movements(logs), cursor=str(after))

    async def movements_in(self, number: int, under: Block) -> list[Movement]:
        """One block's movements by its logs alone, unchecked against the balance."""
        logs = await self._logs.whole(self._filters, range(number, number + 1), under)
        return self._movements(logs)

    async def _tips(self) -> Tips:
        """The tips. A head on a fork is refused, since a fork's logs fit that fork's balance."""
        tips = await self._client.heads.tips()
        if not await self._client.heads.head_is_on_chain(tips):
            raise NodeBehind("the node's head is on an abandoned fork")
        return tips

    async def _last_page(self, cursor: Cursor, logs: list[Log], tips: Tips) -> History:
        """The page that ends at the final block. Its balance is counted back from the head's."""
        head = tips.head
        head_balance = await self._client.node.view(self._balance, head)
        logs = logs + await self._recent.under(tips)
        if cursor.balance + self._sum(logs) != head_balance:
            logs = await self._from_receipts(range(cursor.block + 1, head.number + 1), head)
        final = [log for log in logs if log.block_number <= tips.final.number]
        recent = logs[len(final) :]
        balance = head_balance - self._sum(recent)
        return History(
            movements=self._movements(final),
            cursor=str(replace(cursor, block=tips.final.number, balance=balance)),
            balance=balance,
            unconfirmed=self._movements(recent),
        )

    async def _from_receipts(self, blocks: range, under: Block) -> list[Log]:
        """The blocks' USDC transfer logs, read from receipts when `eth_getLogs` does not add up.

        If these do not add up either, the balance really is off, and that is for the audit.
        """
        client = self._client
        self._recent.forget()
        hashes = await client.ancestry.hashes(under, blocks)
        found = {number: self._receipt_logs.get(hashes[number]) for number in blocks}
        unread = [number for number, logs in found.items() if logs is None]
        for start in range(0, len(unread), HEADERS_PER_REQUEST):
            for block in await client.node.blocks(unread[start:][:HEADERS_PER_REQUEST], under):
                if block.hash != hashes[block.number]:
                    raise NodeBehind(f"the node gave block {block.number} of an abandoned fork")
                found[block.number] = await self._logs_in_receipts(block, under)
        # They were kept in case this failed halfway. A receipt can be wrong too, so no longer.
        self._receipt_logs.clear()
        return [log for logs in found.values() for log in logs or ()]

    async def _logs_in_receipts(self, block: Block, under: Block) -> list[Log]:
        client = self._client
        bits = int(block.logs_bloom.removeprefix("0x") or "0", 16)
        may_hold_any = bits & self._bloom == self._bloom
        receipts = await client.node.receipts_in(block.number, under) if may_hold_any else []
        if any(each.block_hash != block.hash for each in receipts):
            raise NodeBehind(f"the node gave block {block.number} of an abandoned fork")
        moves = (moved for each in receipts for moved in client.calls.usdc.moves(each.logs))
        logs = [moved.log for moved in moves if client.calls.touches_a_treasury(moved)]
        self._receipt_logs[block.hash] = logs
        return logs

    async def _old_balance(self, number: int) -> int | None:
        with suppress(StatePruned):
            return await self._client.node.view(self._balance, number)
        return None

    def _movements(self, logs: Sequence[Log]) -> list[Movement]:
        calls, treasury = self._client.calls, self._client.accounts.treasury
        return [
            Movement(
                event_id=event_id,
                tx_hash=moved.log.transaction_hash,
                amount=moved.amount if moved.recipient == treasury else -moved.amount,
                counterparty=moved.sender if moved.recipient == treasury else moved.recipient,
            )
            for event_id, moved in calls.named(calls.usdc.moves(logs))
            if (moved.sender == treasury) != (moved.recipient == treasury)
        ]

    def _sum(self, logs: Sequence[Log]) -> int:
        return sum(movement.amount for movement in self._movements(logs))


def _not_final(tips: Tips) -> range:
    return range(tips.final.number + 1, tips.head.number + 1)


def _bloom(*items: bytes) -> int:
    """The bits that a block's `logsBloom` has if its logs hold these addresses and topics."""
    hashes = [keccak(item) for item in items]
    return sum({1 << (int.from_bytes(h[i : i + 2]) & 2047) for h in hashes for i in (0, 2, 4)})
