"""The treasury of an EVM network, as the burner's guard and the audit see it."""

import re
from typing import Final

from cachetools import LRUCache, TTLCache
from msgspec.structs import replace

from tollway.chains.evm import addresses
from tollway.chains.evm.client import EvmClient
from tollway.chains.evm.node import Invocation, Node, Receipt, Reverted
from tollway.chains.evm.simulator import USUAL_GAS
from tollway.chains.evm.transactions import Market
from tollway.chains.evm.treasury.cursor import Cursor
from tollway.chains.evm.treasury.history import HistoryReader
from tollway.chains.evm.treasury.signings import SigningsReader
from tollway.chains.evm.usdc import domain_separator
from tollway.chains.ports import (
    History,
    KnownSignings,
    Misconfigured,
    Movement,
    Origin,
    Outflow,
    SignedHashes,
)
from tollway.chains.rpc import check_each
from tollway.messages.calls import Call, Proof, Pull, Transfer

MAX_RECEIPTS: Final = 1000
# How long the other gas balances that came with one wait to be asked for.
GAS_READ_SECONDS: Final = 1
# From here on are the rollups' unsigned types, which a contract on Ethereum can send.
FIRST_ROLLUP_TYPE: Final = 0x64

_TX_HASH: Final = re.compile(r"0x[0-9a-f]{64}")


class EvmTreasury:
    def __init__(self, client: EvmClient) -> None:
        self._client = client
        self._history = HistoryReader(client)
        self._signings = SigningsReader(client)
        # Final receipts. Once `outflow` has shown one, a node's null cannot make `prove` deny it.
        self._receipts: LRUCache[str, Receipt] = LRUCache(MAX_RECEIPTS)
        self._paying = (client.accounts.treasury, *client.accounts.gas)
        self._unasked_gas: TTLCache[str, int] = TTLCache(len(self._paying) + 1, GAS_READ_SECONDS)

    async def check(self) -> None:
        nodes = [Node(rpc) for rpc in self._client.rpc.each()]
        await check_each(self._check(node, f"rpcUrls[{i}]") for i, node in enumerate(nodes))

    async def opening(self) -> History:
        return await self._history.opening()

    async def history(self, cursor: str) -> History:
        return await self._history.page(Cursor.parse(cursor))

    async def signings(self, cursor: str) -> SignedHashes:
        return await self._signings.page(Cursor.parse(cursor))

    async def is_quiet(self, cursor: str, known: KnownSignings) -> bool:
        return await self._signings.glances.is_quiet(Cursor.parse(cursor), known)

    async def wait_out(self) -> None:
        """Returns at once. No EVM transaction expires, so the guard fences the nonces instead."""

    async def outflow(self, tx_hash: str) -> Outflow | None:
        client, treasury = self._client, self._client.accounts.treasury
        if (receipt := await self._final_receipt(tx_hash)) is None:
            return None
        slot = None
        if receipt.sender == treasury:
            [transaction] = await client.node.transactions([receipt.transaction_hash])
            slot = int(transaction.nonce)
        moves = client.calls.usdc.moves(receipt.logs)
        left = [moved for moved in moves if moved.sender == treasury != moved.recipient]
        burns = [m.mint_recipient.hex() for m, _ in client.calls.cctp.treasury_burns(receipt.logs)]
        recipient = next(iter(burns or [moved.recipient for moved in left]), "")
        return Outflow(amount=sum(moved.amount for moved in left), recipient=recipient, slot=slot)

    async def origin(self, inflow: Movement) -> Origin | None:
        client, sender = self._client, inflow.counterparty
        if (receipt := await self._final_receipt(inflow.tx_hash)) is None:
            return None
        if not int(sender, 16):
            return Origin(is_from_wallet=False, may_be_payment=False)
        sent_it = receipt.sender == sender
        is_plain_transfer = sent_it and len(receipt.logs) == 1
        # An account that signs a transaction has a key, even if it has delegated to a contract.
        has_key = receipt.type < FIRST_ROLLUP_TYPE if sent_it else await self._has_key(sender)
        return Origin(
            is_from_wallet=has_key,
            may_be_payment=not (is_plain_transfer or client.accounts.is_ours(receipt.sender)),
        )

    async def prove(self, tx_hash: str, call: Call) -> Proof | None:
        receipt = await self._final_receipt(tx_hash)
        if receipt and self._client.calls.needs_calldata(call):
            [transaction] = await self._client.node.transactions([receipt.transaction_hash])
            receipt = replace(receipt, sent=transaction.call)
        return self._client.calls.proof(receipt, call) if receipt else None

    async def gas_balance(self, address: str) -> int:
        address = addresses.address(address)
        if (balance := self._unasked_gas.pop(address, None)) is None:
            balances = await self._client.packed.balances(list({address, *self._paying}))
            balance = balances.pop(address)
            self._unasked_gas.clear()
            self._unasked_gas.update(balances)
        return int(balance)

    async def least_gas(self, *, is_treasury: bool, max_age_seconds: float) -> int:
        head, network = await self._client.heads.latest(max_age_seconds), self._client.network
        # The node's own tip would take a call, and is never below ours.
        bid = Market(head.base_fee_per_gas, network.min_tip_wei).bid(network)
        return USUAL_GAS[Transfer if is_treasury else Pull] * bid.cap

    async def head_time(self) -> float:
        return float((await self._client.heads.latest()).timestamp)

    async def account_flaw(self, address: str) -> str | None:
        if await self._client.node.has_code(addresses.address(address)):
            return "it has code, so nodes would take only one of its transactions at a time"
        return None

    async def _has_key(self, address: str) -> bool:
        # A contract that destroyed itself in the transaction that made it has no code, nor a nonce.
        node = self._client.node
        return bool(await node.count(address)) and not await node.has_code(address)

    async def _final_receipt(self, tx_hash: str) -> Receipt | None:
        client, tx_hash = self._client, tx_hash.strip().lower()
        if not _TX_HASH.fullmatch(tx_hash):
            return None
        if tx_hash not in self._receipts:
            final = (await client.heads.tips()).final
            receipts = await client.node.receipts([tx_hash], under=final)
            self._receipts.update(await client.ancestry.confirmed(final, receipts.values()))
        return self._receipts.get(tx_hash)

    async def _check(self, node: Node, url_name: str) -> None:
        network, calls = self._client.network, self._client.calls
        where = f"{network.id}: {url_name}"
        if (chain_id := await node.chain_id()) != network.chain_id:
            raise Misconfigured(f"{where} serves chain {chain_id}, not {network.chain_id}")
        separator = await _answer(node, calls.usdc.domain_separator())
        if not separator:
            raise Misconfigured(f"{where} has no USDC at {calls.usdc.address}: check usdc")
        if separator != domain_separator(network):
            detail = "the token's DOMAIN_SEPARATOR does not fit eip712Name and eip712Version"
            raise Misconfigured(f"{where}: {detail}")
        domain = await _answer(node, calls.cctp.local_domain())
        if not domain:
            raise Misconfigured(f"{where} has no CCTP V2 at the address in messageTransmitter")
        if (actual := int.from_bytes(domain)) != network.domain:
            raise Misconfigured(f"{where} has CCTP domain {actual}, but domain is {network.domain}")
        if not await node.has_code(calls.accounts.messenger):
            raise Misconfigured(f"{where} has no contract at the address in tokenMessenger")


async def _answer(node: Node, question: Invocation) -> bytes:
    """A contract's answer. Empty if there is no contract, or it lacks the function."""
    try:
        # With no gas limit, out of which Arbitrum would take the cost of posting to Ethereum.
        return await node.run(question, None, None)
    except Reverted:
        return b""
