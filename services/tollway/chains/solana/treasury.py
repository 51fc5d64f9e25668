"""Watches the treasury.

A node's index of transactions can trail its accounts, and going on then would skip one for good.
So a cursor holds a balance with its slot, and a page must add up to the balance that it ends at:
in USDC for movements, and in lamports for signings, since the treasury pays its own fees.
"""

import asyncio
from collections.abc import Sequence
from typing import Final, NamedTuple, Self

from msgspec import Struct
from solders.pubkey import Pubkey
from solders.signature import Signature

from tollway.chains.ports import History, Misconfigured, Movement, Outflow, Signings, Unavailable
from tollway.chains.solana import cctp, lookup_table, tokens
from tollway.chains.solana.addresses import Addresses, parse_address
from tollway.chains.solana.calls import Prover
from tollway.chains.solana.node import BLOCKHASH_BLOCKS, Listed, Node, Tip
from tollway.chains.solana.receipts import Receipt
from tollway.chains.solana.settings import SolanaNetwork
from tollway.chains.spares import check_each
from tollway.clock import Clock
from tollway.messages.calls import Call, Proof

# Transactions in one page, plus whatever else its last slot holds.
PAGE: Final = 500
# A node whose newest final block is this old is left for the next.
LAGGING_SECONDS: Final = 60


class _Page(Struct, frozen=True):
    """Oldest first."""

    entries: Sequence[Listed]
    last_slot: int
    # Those that became final while the page was read.
    later: Sequence[Listed]


class _Place(NamedTuple):
    slot: int
    usdc: int = 0
    lamports: int = 0

    @classmethod
    def at(cls, cursor: str) -> Self:
        return cls(*map(int, cursor.split(":")))

    @property
    def cursor(self) -> str:
        return ":".join(map(str, self))


class SolanaTreasury:
    def __init__(self, network: SolanaNetwork, node: Node, clock: Clock) -> None:
        self._clock = clock
        self._network = network
        self._ours = Addresses.of(network)
        self._prover = Prover(network)
        self._node = node
        self._waited_until_slot = 0

    async def check(self) -> None:
        await check_each(self._check(Node(rpc)) for rpc in self._node.rpc.each())

    async def _check(self, node: Node) -> None:
        network, ours = self._network, self._ours
        if (served := f"solana:{(await node.genesis_hash())[:32]}") != network.id:
            raise Misconfigured(f"a node in rpcUrls of {network.id} serves {served}")
        programs = cctp.Cctp(ours)
        mint, transmitter, messenger = await node.accounts(
            [ours.usdc, programs.transmitter_state, programs.messenger_state]
        )
        if tokens.mint_decimals(mint) != network.decimals:
            raise Misconfigured(f"usdc of {network.id} is no mint of {network.decimals} decimals")
        if transmitter is None or messenger is None:
            raise Misconfigured(f"{network.id} has no CCTP at messageTransmitter or tokenMessenger")
        if (domain := cctp.local_domain(transmitter)) != network.domain:
            raise Misconfigured(f"the domain of {network.id} is {domain}, not {network.domain}")
        if (table := ours.lookup_table) is not None:
            [account] = await node.accounts([table])
            if lookup_table.read(table, account) is None:
                raise Misconfigured(f"{network.id} has no table {table}: {lookup_table.ADVICE}")

    async def _now(self, min_slot: int = 0) -> _Place:
        slot, [wallet, held] = await self._node.final_accounts(
            self._ours.treasury, self._ours.treasury_tokens, min_slot=min_slot
        )
        holding = tokens.Holding.of(held)
        return _Place(slot, holding.amount if holding else 0, wallet.lamports if wallet else 0)

    async def opening(self) -> History:
        now = await self._now()
        return History(cursor=now.cursor, balance=now.usdc)

    async def history(self, cursor: str) -> History:
        start = _Place.at(cursor)
        now = await self._now(start.slot)
        account = self._ours.treasury_tokens
        page = await self._page(account, start.slot, now.slot)
        receipts = await self._receipts(page.entries)
        movements = self._movements(receipts)
        end = _Place(page.last_slot, usdc=start.usdc + sum(each.amount for each in movements))
        if end.slot < now.slot:
            self._must_add_up(end.usdc, [(r.slot, r.tokens_after(account)) for r in receipts])
            return History(movements=movements, cursor=end.cursor)
        self._must_add_up(end.usdc, [(now.slot, now.usdc)])
        later = self._movements(await self._receipts(page.later))
        return History(movements=movements, cursor=end.cursor, balance=now.usdc, unconfirmed=later)

    async def signings(self, cursor: str) -> Signings:
        start, treasury = _Place.at(cursor), self._ours.treasury
        # A node that is behind the end of the wait could still lack what was waited for.
        now = await self._now(max(start.slot, self._waited_until_slot))
        page = await self._page(treasury, start.slot, now.slot)
        receipts = await self._receipts(page.entries)
        added = sum(receipt.lamports_added(treasury) for receipt in receipts)
        end = _Place(page.last_slot, lamports=start.lamports + added)
        if caught_up := end.slot == now.slot:
            self._must_add_up(end.lamports, [(now.slot, now.lamports)])
        else:
            self._must_add_up(
                end.lamports, [(r.slot, r.lamports_after(treasury)) for r in receipts]
            )
        signed = [receipt.tx_hash for receipt in receipts if str(treasury) in receipt.signers]
        return Signings(tx_hashes=signed, cursor=end.cursor, caught_up=caught_up)

    def _must_add_up(self, by_history: int, balances: Sequence[tuple[int, int | None]]) -> None:
        """Takes pairs of slot and balance. Any of the last slot will do: its order is not known."""
        last = max((slot for slot, balance in balances if balance is not None), default=None)
        if last is not None and (last, by_history) not in balances:
            self._node.rpc.move_on()
            raise Unavailable(f"the node's history leads to {by_history}, which is not the balance")

    async def _page(self, address: Pubkey, after: int, until: int) -> _Page:
        """The oldest whole slots in that span. A node lists newest first, so this walks back."""
        entries: list[Listed] = []
        later: list[Listed] = []
        last_slot = until
        async for entry in self._node.listing(address, until):
            if entry.slot <= after:
                break
            if entry.slot > until:
                later.append(entry)
            elif entry.slot <= last_slot:
                entries.append(entry)
                if len(entries) > PAGE and entries[0].slot > entries[-PAGE].slot:
                    last_slot = entries[-PAGE].slot
                    entries = [each for each in entries if each.slot <= last_slot]
        else:
            if await self._node.oldest_slot() > after + 1:
                self._node.rpc.move_on()
                raise Unavailable(f"the node's history does not reach back to slot {after}")
        return _Page(entries[::-1], last_slot, later[::-1])

    async def _receipts(self, entries: Sequence[Listed]) -> list[Receipt]:
        receipts = await self._node.receipts([entry.signature for entry in entries])
        if None in receipts:
            raise Unavailable("the node lists a transaction that it cannot show")
        return [receipt for receipt in receipts if receipt is not None]

    def _movements(self, receipts: Sequence[Receipt]) -> list[Movement]:
        return [movement for receipt in receipts if (movement := self._movement(receipt))]

    def _movement(self, receipt: Receipt) -> Movement | None:
        changes = receipt.changes(self._ours.usdc)
        if (own := changes.pop(str(self._ours.treasury_tokens), None)) is None:
            return None
        opposite = [change for change in changes.values() if change.amount * own.amount < 0]
        if opposite:
            counterparty = max(opposite, key=lambda change: abs(change.amount)).owner
        elif burns := self._prover.burns(receipt):
            counterparty = burns[0].mint_recipient.hex()
        else:
            counterparty = str(self._ours.usdc)
        tx_hash = receipt.tx_hash
        return Movement(
            event_id=tx_hash, tx_hash=tx_hash, amount=own.amount, counterparty=counterparty
        )

    async def wait_out(self) -> None:
        last = (await self._tip_of_now()).block_height + BLOCKHASH_BLOCKS
        while (tip := await self._node.tip()).block_height <= last:  # noqa: ASYNC110
            await asyncio.sleep(((last - tip.block_height) // 2 + 1) * self._network.block_seconds)
        self._waited_until_slot = tip.absolute_slot

    async def _tip_of_now(self) -> Tip:
        """Counted from the tip of a node that lags, the wait would end too soon."""
        now = self._clock().timestamp()
        while True:
            tip = await self._node.tip()
            if (lag := now - await self._node.block_time(tip.absolute_slot)) <= 0:
                return tip
            if lag > LAGGING_SECONDS:
                self._node.rpc.move_on()
            await asyncio.sleep(self._network.block_seconds)

    async def _receipt(self, tx_hash: str) -> Receipt | None:
        try:
            signature = Signature.from_string(tx_hash.strip())
        except ValueError:
            return None
        return (await self._node.receipts([str(signature)]))[0]

    async def outflow(self, tx_hash: str) -> Outflow | None:
        if (receipt := await self._receipt(tx_hash)) is None:
            return None
        movement = self._movement(receipt)
        if movement is None or movement.amount > 0:
            return Outflow(amount=0)
        return Outflow(amount=-movement.amount, recipient=movement.counterparty)

    async def prove(self, tx_hash: str, call: Call) -> Proof | None:
        receipt = await self._receipt(tx_hash)
        return None if receipt is None else self._prover.proof(receipt, call)

    async def gas_balance(self, address: str) -> int:
        return await self._node.lamports(parse_address(address))
