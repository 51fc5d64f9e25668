"""Reads what the treasury holds and what it did."""

import asyncio
from collections.abc import Iterator
from typing import Final

from cachetools import TTLCache
from stellar_sdk import scval, xdr

from tollway.chains.cctp import Message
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
from tollway.chains.stellar import addresses, calls, cctp, entries, fitness, transactions
from tollway.chains.stellar.cursor import Cursor
from tollway.chains.stellar.events import UsdcMove, operation_of
from tollway.chains.stellar.history import HistoryReader
from tollway.chains.stellar.node import Node
from tollway.chains.stellar.replies import LedgerSpan, Transaction
from tollway.chains.stellar.settings import StellarNetwork
from tollway.clock import Clock
from tollway.messages.calls import Call, Proof

PAUSE_AFTER_ERROR_SECONDS: Final = 0.25
# A node whose latest ledger is older than this refuses `getHealth`, unless it is set otherwise.
HEALTHY_LAG_SECONDS: Final = 30
# Fees never drain an account to the stroop. Less than this is no use: it may not pay for a pull.
LEAST_GAS_STROOPS: Final = 50_000
# How long the other gas balances that came with one wait to be asked for.
GAS_READ_SECONDS: Final = 1


class StellarTreasury:
    def __init__(self, network: StellarNetwork, node: Node, clock: Clock) -> None:
        self._network = network
        self._node = node
        self._waited_until_ledger = 0
        self._clock = clock
        self._reader = HistoryReader(network, node)
        self._topic = scval.to_address(network.treasury).to_xdr()
        self._unasked_gas: TTLCache[str, int] = TTLCache(
            len(network.gas_addresses) + 2, GAS_READ_SECONDS
        )

    async def check(self) -> None:
        network = self._network
        await check_each(self._check(node, n) for n, node in enumerate(self._node.each(), start=1))
        if entries.usdc_asset(network).contract_id(network.passphrase) != network.usdc:
            raise Misconfigured(f"{network.id}: usdc is not the contract of usdcIssuer's USDC")
        question = calls.without_auth(addresses.forwarder(network), "get_token_messenger_minter")
        answer = await self._node.simulate(question)
        if answer.error or addresses.of_value(answer.value) != network.token_messenger:
            raise Misconfigured(f"{network.id}: forwarder is not the forwarder of tokenMessenger")

    async def _check(self, node: Node, number: int) -> None:
        network = self._network
        if (passphrase := await node.passphrase()) != network.passphrase:
            raise Misconfigured(
                f"{network.id}: entry {number} of rpcUrls serves {passphrase!r}, "
                f"not {network.passphrase!r}"
            )

    async def opening(self) -> History:
        network = self._network
        line, ledger = await self._node.trustline(network.treasury)
        # Not in `check`: a thief can delete the trustline, and the network must still be served.
        if line is None:
            raise Misconfigured(f"{network.id}: give {network.treasury} a USDC trustline")
        balance = line.balance.int64
        return History(cursor=str(Cursor(ledger, was_empty=balance == 0)), balance=balance)

    async def history(self, cursor: str) -> History:
        page = await self._reader.page(Cursor.parse(cursor), lambda _: True)
        movements = [movement for each in page.transactions for movement in self._movements(each)]
        return History(movements=movements, cursor=str(page.end), balance=page.balance)

    async def signings(self, cursor: str) -> SignedHashes:
        # Only this call is refused by a node that has stopped following the network.
        if (await self._node.span()).latest_ledger < self._waited_until_ledger:
            raise Unavailable("the node is behind the end of the wait for transactions in flight")
        page = await self._reader.page(Cursor.parse(cursor), lambda e: e.topic[1] == self._topic)
        return SignedHashes(
            # The inner hash: a stranger's fee bump must not make our own transaction look foreign.
            tx_hashes=[t.inner_hash for t in page.transactions if self._needed_our_key(t)],
            cursor=str(page.end),
            caught_up=page.balance is not None and page.end.ledger >= self._waited_until_ledger,
        )

    async def wait_out(self) -> None:
        started, lifetime = self._clock().timestamp(), self._network.lifetime_seconds
        span = await self._node.span()
        # How far our clock is behind the chain's. A node that lags hides it, so it is taken to lag.
        lag = min(HEALTHY_LAG_SECONDS, lifetime)
        slow_by = max(0.0, span.latest_ledger_close_time + lag - started)
        while True:
            slow_by = max(slow_by, span.latest_ledger_close_time - self._clock().timestamp())
            if span.latest_ledger_close_time > int(started + slow_by) + lifetime:
                break
            span = await self._next_span(span)
        self._waited_until_ledger = span.latest_ledger

    async def _next_span(self, span: LedgerSpan) -> LedgerSpan:
        """The span after the next ledger. It retries for a while, as an error restarts the wait."""
        lifetime, now = self._network.lifetime_seconds, asyncio.get_running_loop().time
        deadline = now() + lifetime
        while True:
            try:
                return await self._node.span_after(span.latest_ledger, lifetime)
            except Unavailable:
                if now() >= deadline:
                    raise
                await asyncio.sleep(PAUSE_AFTER_ERROR_SECONDS)

    async def outflow(self, tx_hash: str) -> Outflow | None:
        if (transaction := await self._transaction(tx_hash)) is None:
            return None
        spent = self._spent(transaction)
        recipient = spent[0].receiver if spent else ""
        if spent and isinstance(spent[0].muxed_id, int):
            recipient = addresses.join(recipient, spent[0].muxed_id)
        if recipient == self._network.token_messenger:
            for _, message in cctp.sent_messages(self._network, transaction.events):
                recipient = Message.decode(message).mint_recipient.hex()
        return Outflow(amount=sum(move.amount for move in spent), recipient=recipient)

    async def origin(self, inflow: Movement) -> Origin | None:
        if (transaction := await self._transaction(inflow.tx_hash)) is None:
            return None
        network, sender = self._network, inflow.counterparty
        envelope = xdr.TransactionEnvelope.from_xdr(transaction.envelope)
        signed = transactions.inner_of(envelope)
        may_be_payment = (
            signed is not None
            and signed.tx.operations[0].body.invoke_host_function_op is not None
            and addresses.of_source(signed.tx.source_account) not in addresses.ours(network)
        )
        # An event names a muxed sender by its shared account, where a return would be no one's.
        is_muxed = transactions.has_muxed_source(envelope, operation_of(inflow.event_id))
        is_account = addresses.is_account(sender) and sender != network.usdc_issuer
        return Origin(is_from_wallet=is_account and not is_muxed, may_be_payment=may_be_payment)

    async def prove(self, tx_hash: str, call: Call) -> Proof | None:
        transaction = await self._transaction(tx_hash)
        return None if transaction is None else calls.proof(self._network, transaction, call)

    async def gas_balance(self, address: str) -> int:
        # Callers go through all of our accounts in turn, and one request reads them all.
        if (spendable := self._unasked_gas.pop(address, None)) is None:
            names = list({address, self._network.treasury, *self._network.gas_addresses})
            accounts = await self._node.accounts(names)
            read = {name: accounts[name].spendable if name in accounts else 0 for name in names}
            spendable = read.pop(address)
            self._unasked_gas.update(read)
        return spendable if spendable >= LEAST_GAS_STROOPS else 0

    async def account_flaw(self, address: str) -> str | None:
        """Why the account is unfit to be a treasury or gas key, though it exists and is funded."""
        entry, _ = await self._node.entry(entries.account(address))
        # A backend that lags must not pass an account that it has yet to see.
        if entry is None or (account := entry.data.account) is None:
            return "the node does not show its account"
        return fitness.why_key_cannot_sign(account)

    async def head_time(self) -> float:
        return float((await self._node.span()).latest_ledger_close_time)

    async def _transaction(self, tx_hash: str) -> Transaction | None:
        tx_hash = tx_hash.strip().lower().removeprefix("0x")
        return (await self._node.fetch([tx_hash])).get(tx_hash)

    def _moves(self, transaction: Transaction) -> list[UsdcMove]:
        # Anyone can move nothing out of the treasury: `transfer_from` needs no allowance for that.
        moves = calls.usdc_moves(self._network, transaction.events)
        return [move for move in moves if move.amount and move.sender != move.receiver]

    def _spent(self, transaction: Transaction) -> list[UsdcMove]:
        return [move for move in self._moves(transaction) if move.sender == self._network.treasury]

    def _movements(self, transaction: Transaction) -> Iterator[Movement]:
        for move in self._moves(transaction):
            if self._network.treasury in (move.sender, move.receiver):
                arrived = move.receiver == self._network.treasury
                yield Movement(
                    event_id=move.event_id,
                    tx_hash=transaction.hash,
                    amount=move.amount if arrived else -move.amount,
                    counterparty=move.sender if arrived else move.receiver,
                )

    def _needed_our_key(self, transaction: Transaction) -> bool:
        return any(move.kind != "clawback" for move in self._spent(transaction)) or any(
            event.is_a(self._network.usdc, "approve") and event.topics[1] == self._network.treasury
            for event in transaction.events
        )
