"""Reads the treasury's final movements and signed transactions, and checks the nodes."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Final, TypeVar

from cachetools import LRUCache
from solders.signature import Signature

from tollway.chains.ports import (
    History,
    Misconfigured,
    Movement,
    Origin,
    Outflow,
    SignedHashes,
    Unavailable,
)
from tollway.chains.rpc import check_each
from tollway.chains.solana import cctp, lookup_table, tokens
from tollway.chains.solana.addresses import SYSTEM, Addresses, parse_address
from tollway.chains.solana.calls import Prover
from tollway.chains.solana.node import BLOCKHASH_BLOCKS, Node, Tip, ask_again
from tollway.chains.solana.receipts import Receipt
from tollway.chains.solana.settings import SolanaNetwork
from tollway.chains.solana.statements import Checkpoint, StatementReader, checkpoint_now
from tollway.clock import Clock
from tollway.loops import log_failure
from tollway.messages.calls import Call, Proof

T = TypeVar("T")

# Transactions in one page, plus whatever else its last slot holds. A restart loses one page.
PAGE: Final = 100
# A node whose newest final block is this old is left for the next.
LAGGING_SECONDS: Final = 60
# Two signatures. An account with less to spare pays for no pull.
PULL_LAMPORTS: Final = 10_000
RETRY_BLOCKS: Final = 5
REMEMBERED_RECEIPTS: Final = 256
# How far past a restore the signings are read strictly. It allows for the fence, and for lag.
STRICT_SLOTS: Final = 20_000


class SolanaTreasury:
    def __init__(self, network: SolanaNetwork, node: Node, clock: Clock) -> None:
        self._clock = clock
        self._network = network
        self._ours = Addresses.of(network)
        self._prover = Prover(network)
        self._node = node
        self._moved = StatementReader(self._ours, node, with_usdc=True)
        self._signed = StatementReader(self._ours, node, with_usdc=False)
        self._receipts: LRUCache[str, Receipt] = LRUCache(REMEMBERED_RECEIPTS)
        self._waited_until_slot = 0
        self._strict_until_slot = 0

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
            # A backend that lags does not know a table that was just made.
            [account] = await ask_again(
                lambda: node.accounts([table]), until=lambda found: lookup_table.read(table, *found)
            )
            if lookup_table.read(table, account) is None:
                raise Misconfigured(f"{network.id} has no table {table}: {lookup_table.ADVICE}")

    async def opening(self) -> History:
        now = await checkpoint_now(self._ours, self._node)
        return History(cursor=now.cursor, balance=now.usdc)

    async def history(self, cursor: str) -> History:
        page = await self._moved.after(Checkpoint.at(cursor), PAGE)
        return History(
            movements=self._movements(page.receipts),
            cursor=page.end.cursor,
            balance=page.end.usdc if page.caught_up else None,
            unconfirmed=self._movements(page.later),
        )

    async def signings(self, cursor: str) -> SignedHashes:
        # A node that is behind the end of the wait could still lack what was waited for.
        start = Checkpoint.at(cursor)
        page = await self._signed.after(
            start,
            PAGE,
            min_slot=self._waited_until_slot,
            strict=start.slot < self._strict_until_slot,
        )
        treasury = str(self._ours.treasury)
        signed = [receipt.tx_hash for receipt in page.receipts if treasury in receipt.signers]
        return SignedHashes(tx_hashes=signed, cursor=page.end.cursor, caught_up=page.caught_up)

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
        """Waits until earlier blockhashes have expired. With a fence, the guard waits instead."""
        fenced = self._network.treasury_fence
        tip = await (self._patiently(self._node.tip) if fenced else self._tip_after_expiry())
        self._waited_until_slot = tip.absolute_slot
        self._strict_until_slot = tip.absolute_slot + STRICT_SLOTS

    async def _tip_after_expiry(self) -> Tip:
        last = (await self._tip_of_now()).block_height + BLOCKHASH_BLOCKS
        while (tip := await self._patiently(self._node.tip)).block_height <= last:
            blocks_left = min(last - tip.block_height, BLOCKHASH_BLOCKS)
            await asyncio.sleep((blocks_left // 2 + 1) * self._network.block_seconds)
        return tip

    async def _tip_of_now(self) -> Tip:
        """A tip as new as our clock. From the tip of a node that lags, the wait is too short."""
        now = self._clock().timestamp()
        while True:
            tip, time = await self._patiently(self._tip_with_time)
            if (lag := now - time) <= 0:
                return tip
            if lag > LAGGING_SECONDS:
                self._node.rpc.move_on()
            await asyncio.sleep(self._network.block_seconds)

    async def _tip_with_time(self) -> tuple[Tip, int]:
        tip = await self._node.tip()
        return tip, await self._node.block_time(tip.absolute_slot)

    async def _patiently(self, ask: Callable[[], Awaitable[T]]) -> T:
        """Asks until a node answers. An error would restart the wait, perhaps for ever."""
        while True:
            try:
                return await ask()
            except Unavailable as error:
                log_failure(f"waiting out the treasury of {self._network.id}", error)
            await asyncio.sleep(RETRY_BLOCKS * self._network.block_seconds)

    async def _receipt(self, tx_hash: str) -> Receipt | None:
        try:
            signature = Signature.from_string(tx_hash.strip())
        except ValueError:
            return None
        tx_hash = str(signature)
        # Once a transaction has been shown, a null must not turn it into one that proves nothing.
        if receipt := self._receipts.get(tx_hash):
            return receipt
        if receipt := await self._node.receipt(tx_hash):
            self._receipts[tx_hash] = receipt
            return receipt
        statuses, _ = await self._node.statuses([tx_hash], search_history=True)
        if (status := statuses[tx_hash]) and status.final:
            raise Unavailable("the node knows a transaction that it cannot show")
        return None

    async def outflow(self, tx_hash: str) -> Outflow | None:
        if (receipt := await self._receipt(tx_hash)) is None:
            return None
        movement = self._movement(receipt)
        if movement is None or movement.amount > 0:
            return Outflow(amount=0)
        return Outflow(amount=-movement.amount, recipient=movement.counterparty)

    async def origin(self, inflow: Movement) -> Origin | None:
        if (receipt := await self._receipt(inflow.tx_hash)) is None:
            return None
        is_from_wallet = receipt.is_one_signers_transfer(self._ours.usdc)
        # Only our fee payer can submit a payment.
        return Origin(is_from_wallet=is_from_wallet, may_be_payment=False)

    async def prove(self, tx_hash: str, call: Call) -> Proof | None:
        receipt = await self._receipt(tx_hash)
        return None if receipt is None else self._prover.proof(receipt, call)

    async def account_flaw(self, address: str) -> str | None:
        """Why the account is unfit to be a treasury or gas key, though it exists and is funded."""
        [account] = await self._node.accounts([parse_address(address)])
        # A backend that lags must not pass an account that it has yet to see.
        if account is None:
            return "the node does not show its account"
        if account.owner != SYSTEM:
            return f"it cannot pay fees: it belongs to the program {account.owner}"
        # A nonce account can pay a fee, but not the rent of the accounts that we open.
        return "it cannot pay fees and rent: it holds data" if account.data else None

    async def head_time(self) -> float:
        return float((await self._node.snapshot()).time)

    async def gas_balance(self, address: str) -> int:
        """What the account can spend: a fee may not take it below its rent-exempt minimum."""
        held = await self._node.lamports(parse_address(address))
        spare = held - await self._node.rent_exempt_minimum()
        return spare if spare >= PULL_LAMPORTS else 0
