"""Typed questions to an EVM node.

A node that lags answers "nothing" where it should say "I do not know". So a question whose empty
answer matters is asked `under` a block, and counts only if the node shows that block in the same
batch.
"""

from collections.abc import Awaitable, Iterable, Mapping, Sequence
from typing import Any, Final, Self, TypeVar

import msgspec
from msgspec import Struct

from tollway.chains.evm import addresses
from tollway.chains.ports import Unavailable
from tollway.chains.rpc import MAX_BATCH, JsonRpc, Request, RpcError, read
from tollway.chains.rpc.diagnosis import Trouble, revert_data
from tollway.chains.rpc.gathering import Gatherer

T = TypeVar("T")

# Dry runs within these share a request. None can then hold up the others, or make it too large.
MAX_SHARED_GAS: Final = 250_000
MAX_SHARED_BYTES: Final = 1024

_ERROR_STRING: Final = "0x08c379a0"
_NEWEST: Final = ("latest", "pending")
# Of a node that is up, and has the block. Providers word a lack of old state in many ways.
_LACKS_STATE: Final = (Trouble.PRUNED, Trouble.DENIED, Trouble.UNSUPPORTED, Trouble.OTHER)


class NodeBehind(Unavailable):
    """The node lacks a block that we have seen, or has another in its place."""


class StatePruned(RpcError):
    """The node does not give the state of a block that was asked for by its number or hash."""

    def __init__(self, error: RpcError) -> None:
        super().__init__(error.code, error.message, error.data, error.status)
        self.kind = Trouble.PRUNED


class Reverted(Exception):
    """A call failed in the EVM. `reason` is the contract's text, or else the node's."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Quantity(int):
    """A number that travels as hex."""


class Data(bytes):
    """Bytes that travel as hex."""


class Address(str):
    """An address with its EIP-55 checksum."""


class Invocation(Struct, frozen=True):
    """A call to a contract."""

    to: str
    data: bytes

    def wire(self, sender: str | None = None, gas: int | None = None) -> dict[str, str]:
        call = {"to": self.to, "data": "0x" + self.data.hex()}
        return call | ({"from": sender} if sender else {}) | ({"gas": hex(gas)} if gas else {})


class Reply(Struct, frozen=True, kw_only=True, rename="camel"):
    @classmethod
    def read(cls, reply: object) -> Self:
        return _read(reply, cls)


class Block(Reply, frozen=True, kw_only=True):
    number: Quantity
    hash: str
    parent_hash: str
    timestamp: Quantity
    base_fee_per_gas: Quantity = Quantity(0)
    logs_bloom: str = "0x"


class Log(Reply, frozen=True, kw_only=True):
    address: Address
    topics: tuple[Data, ...]
    data: Data
    transaction_hash: str
    block_number: Quantity
    block_hash: str = ""
    log_index: Quantity
    removed: bool = False


class Receipt(Reply, frozen=True, kw_only=True):
    transaction_hash: str
    block_number: Quantity
    block_hash: str
    sender: Address = msgspec.field(name="from")
    status: Quantity
    gas_used: Quantity
    effective_gas_price: Quantity = Quantity(0)
    l1_fee: Quantity | None = None
    type: Quantity = Quantity(0)
    logs: tuple[Log, ...]
    # The transaction's own call. No node gives it here: it is added where a proof needs it.
    sent: Invocation | None = None

    @property
    def cost(self) -> int:
        return self.gas_used * self.effective_gas_price + (self.l1_fee or 0)


class Delegation(Reply, frozen=True, kw_only=True):
    """An EIP-7702 authorization. It uses up a nonce of its signer, whoever sends it."""

    chain_id: Quantity
    address: Address
    nonce: Quantity
    y_parity: Quantity
    r: Quantity
    s: Quantity


class Transaction(Reply, frozen=True, kw_only=True):
    hash: str
    sender: Address = msgspec.field(name="from")
    nonce: Quantity = Quantity(0)
    authorization_list: tuple[Delegation, ...] | None = None
    # Left as text, since most readers of whole blocks need neither.
    to: str | None = None
    input: str | None = None

    @property
    def call(self) -> Invocation:
        if self.input is None:
            raise Unavailable(f"the node gave {self.hash} without its calldata")
        return Invocation(_read(self.to, Address) if self.to else "", _read(self.input, Data))


class _FullBlock(Reply, frozen=True, kw_only=True):
    hash: str
    transactions: list[Transaction]


class _SimulatedCall(Reply, frozen=True, kw_only=True):
    status: Quantity
    return_data: str = "0x"
    error: dict[str, Any] | None = None


class _SimulatedBlock(Reply, frozen=True, kw_only=True):
    calls: list[_SimulatedCall]


class BlockHash(str):
    """Names one block whatever the node's view of the chain."""


# A tag such as "latest", a height, or one block.
At = str | int | Block | BlockHash


class Node:
    def __init__(self, rpc: JsonRpc) -> None:
        self.rpc = rpc
        self._gatherer = Gatherer(rpc)

    def move_on(self) -> None:
        self.rpc.move_on()

    # Blocks

    async def chain_id(self) -> int:
        return _read(await self.rpc.call("eth_chainId"), Quantity)

    async def height(self) -> int:
        return _read(await self.rpc.call("eth_blockNumber"), Quantity)

    async def block(self, at: str | int, under: Block | None = None) -> Block:
        [reply] = await self._ask([_block(at)], under)
        return Block.read(reply)

    async def blocks(self, numbers: Iterable[int], under: Block) -> list[Block]:
        return _read(await self._ask([_block(number) for number in numbers], under), list[Block])

    async def blocks_it_has(self, numbers: Iterable[int]) -> list[Block]:
        """The blocks that the node has at these heights, on whichever fork it is."""
        replies = await self.rpc.batch([_block(number) for number in numbers])
        return _read([reply for reply in replies if isinstance(reply, dict)], list[Block])

    async def hashes(self, numbers: Iterable[int], under: Block) -> dict[int, str]:
        """The hashes that the node gives for these heights, while it also shows `under`."""
        known = {under.number: under.hash, under.number - 1: under.parent_hash}
        unknown = {number for number in numbers if number < under.number - 1}
        return known | {block.number: block.hash for block in await self.blocks(unknown, under)}

    async def is_under(self, top: Block, number: int, block_hash: str) -> bool:
        """Whether the node has this block at or below `top`. `Ancestry` has the stricter proof."""
        return (await self.hashes([number], top)).get(number) == block_hash

    async def transactions_in(self, number: int, under: Block) -> list[Transaction]:
        [reply] = await self._ask([("eth_getBlockByNumber", [hex(number), True])], under)
        return _FullBlock.read(reply).transactions

    async def transactions_of(self, hashes: Mapping[int, str]) -> dict[int, list[Transaction]]:
        """The transactions of the blocks with these heights and hashes, by height."""
        replies = await self._ask([("eth_getBlockByNumber", [hex(n), True]) for n in hashes])
        blocks = dict(zip(hashes, _read(replies, list[_FullBlock]), strict=True))
        if any(block.hash != hashes[number] for number, block in blocks.items()):
            raise NodeBehind("the node gave a block of an abandoned fork")
        return {number: block.transactions for number, block in blocks.items()}

    async def receipts_in(self, number: int, under: Block) -> list[Receipt]:
        """The receipts of a block that is known to have some. An empty answer is `NodeBehind`."""
        [reply] = await self._ask([("eth_getBlockReceipts", [hex(number)])], under)
        if not (receipts := _read(reply, list[Receipt])):
            raise NodeBehind(f"the node has no receipts for block {number}")
        return receipts

    async def logs(
        self, filters: Sequence[Mapping[str, Any]], blocks: range, under: Block
    ) -> list[Log]:
        """The logs that match any of the filters, once each and in the chain's order."""
        span = {"fromBlock": hex(blocks[0]), "toBlock": hex(blocks[-1])}
        requests = [("eth_getLogs", [{**f, **span}]) for f in filters]
        # Older nodes give no logs, and no error, for blocks that they lack.
        replies = await self._ask(requests, under, together=True)
        found = {
            (log.block_number, log.log_index): log
            for reply in replies
            for log in _read(reply, list[Log])
            if not log.removed
        }
        return [found[place] for place in sorted(found)]

    # Transactions

    async def receipts(
        self, tx_hashes: Iterable[str], under: Block | None = None
    ) -> dict[str, Receipt]:
        """The receipts that the node has in a sealed block, by transaction hash."""
        replies = await self._ask([("eth_getTransactionReceipt", [h]) for h in tx_hashes], under)
        receipts = _read([reply for reply in replies if _is_sealed(reply)], list[Receipt])
        return {receipt.transaction_hash: receipt for receipt in receipts}

    async def receipt_under(self, top: Block, tx_hash: str) -> Receipt | None:
        """The transaction's receipt, or None unless it is in `top` or an ancestor of it."""
        receipt = (await self.receipts([tx_hash], under=top)).get(tx_hash)
        if receipt and await self.is_under(top, receipt.block_number, receipt.block_hash):
            return receipt
        return None

    async def transactions(self, tx_hashes: Iterable[str]) -> list[Transaction]:
        replies = await self._ask([("eth_getTransactionByHash", [h]) for h in tx_hashes])
        return _read(replies, list[Transaction])

    async def send(self, raws: Sequence[bytes]) -> list[str | None]:
        """Broadcasts the transactions. Returns the node's complaint about each, or None."""
        requests = [("eth_sendRawTransaction", ["0x" + raw.hex()]) for raw in raws]
        replies = await self.rpc.batch(requests)
        return [reply.message if isinstance(reply, RpcError) else None for reply in replies]

    # State

    async def counts(self, accounts: Sequence[str], at: At = "latest") -> dict[str, int]:
        """How many nonces each account has used."""
        return await self._per_account("eth_getTransactionCount", accounts, at)

    async def count(self, account: str, at: At = "latest") -> int:
        return (await self.counts([account], at))[account]

    async def balances(self, accounts: Sequence[str]) -> dict[str, int]:
        return await self._per_account("eth_getBalance", accounts, "latest")

    async def has_code(self, account: str) -> bool:
        return bool(_read(await self.rpc.call("eth_getCode", [account, "latest"]), Data))

    async def with_code(self, accounts: Sequence[str], at: At) -> set[str]:
        replies = await self._state([("eth_getCode", [a, _at(at)]) for a in accounts], at)
        return {a for a, code in zip(accounts, _read(replies, list[Data]), strict=True) if code}

    async def tip(self) -> int:
        return _read(await self.rpc.call("eth_maxPriorityFeePerGas"), Quantity)

    async def view(self, question: Invocation, at: At = "latest") -> int:
        """The answer of a contract function that returns one word."""
        if at != "latest":
            return (await self.views([question], at))[0]
        # Each new payer's balance is such a question.
        reply = await self._gatherer.call("eth_call", [question.wire(), at])
        return _word(question, _read(reply, Data), at)

    async def answer(self, question: Invocation, at: At) -> bytes:
        """The answer of any contract function."""
        [reply] = await self._state([("eth_call", [question.wire(), _at(at)])], at)
        return _read(reply, Data)

    async def views(self, questions: Sequence[Invocation], at: At = "latest") -> list[int]:
        """The one-word answers of several contract functions, read in one batch."""
        replies = await self._state([("eth_call", [q.wire(), _at(at)]) for q in questions], at)
        answers = zip(questions, _read(replies, list[Data]), strict=True)
        return [_word(question, answer, at) for question, answer in answers]

    # Dry runs. Each raises `Reverted`.

    async def run(self, call: Invocation, sender: str | None, gas: int | None) -> bytes:
        is_small = gas and gas <= MAX_SHARED_GAS and len(call.data) <= MAX_SHARED_BYTES
        asker = self._gatherer if is_small else self.rpc
        reply = await _executed(asker.call("eth_call", [call.wire(sender, gas), "latest"]))
        answer = _read(reply, Data)
        # Some nodes give a revert's bytes as the result. A true result is whole words.
        if len(answer) % 32 == 4:
            raise Reverted(revert_text("0x" + answer.hex()) or _named("execution reverted", answer))
        return answer

    async def estimate(
        self, call: Invocation, sender: str | None, most_gas: int | None = None
    ) -> int:
        params = [call.wire(sender, most_gas), "latest"]
        return _read(await _executed(self.rpc.call("eth_estimateGas", params)), Quantity)

    async def run_in_turn(self, calls: Sequence[Invocation], sender: str, gas: int) -> None:
        """Simulates the calls in one block, so that each sees what those before it did."""
        block = {"calls": [call.wire(sender, gas) for call in calls]}
        params = [{"blockStateCalls": [block]}, "latest"]
        reply = await _executed(self.rpc.call("eth_simulateV1", params))
        for outcome in _read(reply, tuple[_SimulatedBlock])[0].calls:
            if not outcome.status:
                data = (outcome.error or {}).get("data") or outcome.return_data
                returned = revert_data("", data) or b""
                raise Reverted(revert_text(data) or _named("execution reverted", returned))

    async def _per_account(self, method: str, accounts: Sequence[str], at: At) -> dict[str, int]:
        replies = await self._state([(method, [account, _at(at)]) for account in accounts], at)
        return dict(zip(accounts, _read(replies, list[Quantity]), strict=True))

    async def _state(self, requests: Sequence[Request], at: At) -> list[Any]:
        try:
            return await self._ask(requests)
        except RpcError as error:
            if at in _NEWEST or error.kind not in _LACKS_STATE:
                raise
            raise StatePruned(error) from None

    async def _ask(
        self, requests: Sequence[Request], under: Block | None = None, *, together: bool = False
    ) -> list[Any]:
        answers = []
        witness = [_block(under.number)] if under else []
        size = MAX_BATCH - len(witness)
        for start in range(0, len(requests), size):
            batch = [*witness, *requests[start : start + size]]
            replies = await self.rpc.batch(batch, together=together)
            if under and not _is_block(shown := replies.pop(0), under):
                said = f" ({shown})" if isinstance(shown, RpcError) else ""
                raise NodeBehind(f"the node does not have block {under.number} as we saw it{said}")
            answers += replies
        for answer in answers:
            if isinstance(answer, RpcError):
                # Callers go on without state that is pruned, but must not when a node only lags.
                raise NodeBehind(str(answer)) if answer.kind is Trouble.BEHIND else answer
        return answers


async def _executed(reply: Awaitable[object]) -> object:
    """The node's reply to a dry run. Raises `Reverted`."""
    try:
        return await reply
    except RpcError as error:
        data = revert_data(error.message, error.data) or b""
        if reason := revert_text("0x" + data.hex()):
            raise Reverted(reason) from None
        if error.kind is Trouble.REVERT:
            text = error.message.removeprefix("execution reverted: ")
            raise Reverted(_named(text, data)) from None
        raise


def revert_text(data: object) -> str | None:
    """The text in a revert's data, or None if it has none."""
    # Sliced by hand, since USDC pads some texts with bytes that an ABI decoder refuses.
    if not isinstance(data, str) or not data.startswith(_ERROR_STRING):
        return None
    words = _read("0x" + data.removeprefix(_ERROR_STRING), Data)
    return words[64 : 64 + int.from_bytes(words[32:64])].decode(errors="replace")


def _named(text: str, data: bytes) -> str:
    """The node's words for a revert, with the selector of its custom error if it has one."""
    selector = f"0x{data[:4].hex()}"
    return text if len(data) < 4 or selector in text else f"{text} ({selector})"


def _word(question: Invocation, answer: bytes, at: At) -> int:
    if len(answer) != 32:
        why = f"the node knows no contract at {question.to}"
        # Erigon 2 takes the state that it has pruned for empty.
        raise Unavailable(why) if at in _NEWEST else StatePruned(RpcError(0, why))
    return int.from_bytes(answer)


def _block(at: str | int) -> Request:
    return "eth_getBlockByNumber", [_at(at), False]


def _at(at: At) -> object:
    if isinstance(at, Block | BlockHash):
        return {"blockHash": at.hash if isinstance(at, Block) else str(at)}
    return hex(at) if isinstance(at, int) else at


def _is_block(reply: object, block: Block) -> bool:
    return isinstance(reply, dict) and reply.get("hash") == block.hash


def _is_sealed(receipt: object) -> bool:
    # Base gives a receipt with a zero block hash before the block exists.
    return isinstance(receipt, dict) and bool(str(receipt.get("blockHash") or "").strip("0x"))


def _read(reply: object, shape: type[T]) -> T:
    return read(reply, shape, dec_hook=_from_hex)


def _from_hex(shape: type, text: Any) -> object:
    if shape is Quantity:
        return Quantity(text, 16)
    data = bytes.fromhex(str(text).removeprefix("0x"))
    return Data(data) if shape is Data else Address(addresses.from_bytes(data))
