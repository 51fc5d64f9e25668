"""The questions that we ask of a Solana node, with typed answers."""

import asyncio
from base64 import b64encode
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import nullcontext, suppress
from itertools import chain
from typing import Any, Final, Generic, Literal, TypeVar

from solders.account import Account
from solders.clock import Clock
from solders.hash import Hash
from solders.pubkey import Pubkey

from tollway.chains.ports import Unavailable
from tollway.chains.rpc import JsonRpc, Request, RpcError, StallWatch, read
from tollway.chains.solana.addresses import CLOCK
from tollway.chains.solana.receipts import Receipt, Reply, TokenAmount

T = TypeVar("T")
Commitment = Literal["processed", "finalized"]

# How many blocks a blockhash lasts.
BLOCKHASH_BLOCKS: Final = 150
# A node's limits for one request.
MAX_ACCOUNTS: Final = 100
MAX_STATUSES: Final = 256
MAX_LISTED: Final = 1000
# Most looks at an address's history need only its last few entries.
FIRST_LISTED: Final = 20
# A node is left when it has made no block final for this long.
STALLED_SECONDS: Final = 30
# A block is looked for among this many slots.
SEARCHED_SLOTS: Final = 2000
# More than a cluster skips in a row when it restarts.
MAX_SKIPPED_SLOTS: Final = 20_000
# One URL is many backends: what one of them lacks is asked for this often, this far apart.
TRIES: Final = 4
PAUSE_SECONDS: Final = 0.2

_FINAL: Final[dict[str, Commitment]] = {"commitment": "finalized"}
_NEWEST: Final[dict[str, Commitment]] = {"commitment": "processed"}


class Tip(Reply, frozen=True):
    """A node's newest block. Its height falls behind its slot whenever a slot is skipped."""

    absolute_slot: int
    block_height: int


class SignatureStatus(Reply, frozen=True):
    err: Any
    confirmation_status: str | None = None

    @property
    def final(self) -> bool:
        return self.confirmation_status == "finalized"


class Simulation(Reply, frozen=True):
    err: Any
    logs: list[str] | None = None
    units_consumed: int = 0


class ListedTransaction(Reply, frozen=True):
    signature: str
    slot: int
    err: Any
    block_time: int | None = None


class Block(Reply, frozen=True):
    blockhash: str
    previous_blockhash: str
    parent_slot: int
    block_height: int
    signatures: list[str]
    block_time: int | None = None


class _FullBlock(Reply, frozen=True):
    parent_slot: int
    transactions: list[dict[str, Any]]


class _Context(Reply, frozen=True):
    slot: int


class _AtSlot(Reply, Generic[T], frozen=True):
    context: _Context
    value: T


class _Account(Reply, frozen=True):
    lamports: int
    owner: str
    executable: bool
    data: tuple[bytes, str]

    def parsed(self) -> Account:
        return Account(self.lamports, self.data[0], Pubkey.from_string(self.owner), self.executable)


class _Blockhash(Reply, frozen=True):
    blockhash: str
    last_valid_block_height: int


class _BlockHeight(Reply, frozen=True):
    block_height: int


class _Price(Reply, frozen=True):
    prioritization_fee: int


def _pieces(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _block(slot: int, details: str) -> Request:
    options = {"transactionDetails": details, "rewards": False, "maxSupportedTransactionVersion": 1}
    return "getBlock", [slot, {"encoding": "json", **options, **_FINAL}]


def _simulation(raw: bytes, *, any_blockhash: bool, min_slot: int = 0) -> Request:
    options = {
        "encoding": "base64",
        "commitment": "processed",
        "sigVerify": False,
        "replaceRecentBlockhash": any_blockhash,
        "minContextSlot": min_slot,
    }
    return "simulateTransaction", [b64encode(raw).decode(), options]


async def ask_again(
    ask: Callable[[], Awaitable[T]],
    *,
    until: Callable[[T], object] = lambda answer: True,
    also_on_failure: bool = False,
) -> T:
    """The first answer that `until` accepts, or else the last. A try may reach another backend."""
    for _ in range(TRIES - 1):
        with suppress(Unavailable) if also_on_failure else nullcontext():
            if until(answer := await ask()):
                return answer
        await asyncio.sleep(PAUSE_SECONDS)
    return await ask()


class Node:
    def __init__(self, rpc: JsonRpc) -> None:
        self.rpc = rpc
        self._stalls = StallWatch()

    async def _ask(self, shape: type[T], method: str, *params: Any) -> T:
        return read(await self.rpc.call(method, params), shape)

    async def _insist(self, shape: type[T], method: str, *params: Any) -> T:
        """Like `_ask`, with retries: a backend that lags refuses a call with `minContextSlot`."""
        return await ask_again(lambda: self._ask(shape, method, *params), also_on_failure=True)

    async def genesis_hash(self) -> str:
        return await self._ask(str, "getGenesisHash")

    async def tip(self) -> Tip:
        """The newest final block."""
        tip = await self._ask(Tip, "getEpochInfo", _FINAL)
        if self._stalls.is_stalled(tip.block_height, STALLED_SECONDS):
            self.rpc.move_on()
        return tip

    async def block_time(self, slot: int) -> int:
        return await self._ask(int, "getBlockTime", slot)

    async def blockhash(self) -> tuple[Hash, int]:
        """A final blockhash, which no fork can undo, and the last height at which it is valid."""
        latest = (await self._ask(_AtSlot[_Blockhash], "getLatestBlockhash", _FINAL)).value
        return Hash.from_string(latest.blockhash), latest.last_valid_block_height

    async def lamports(self, address: Pubkey) -> int:
        return (await self._ask(_AtSlot[int], "getBalance", str(address), _FINAL)).value

    async def token_balance(self, account: Pubkey) -> tuple[int, int]:
        """The newest balance of a token account, final or not, and the slot at which it held."""
        method = "getTokenAccountBalance"
        reply = await self._ask(_AtSlot[TokenAmount], method, str(account), _NEWEST)
        return int(reply.value.amount), reply.context.slot

    async def accounts(self, addresses: Sequence[Pubkey]) -> list[Account | None]:
        """The newest state of each account, final or not. None for one that does not exist."""
        options = {"encoding": "base64", **_NEWEST}
        pieces = _pieces(list(map(str, addresses)), MAX_ACCOUNTS)
        replies = await self.rpc.batch([("getMultipleAccounts", [p, options]) for p in pieces])
        found = (read(reply, _AtSlot[list[_Account | None]]).value for reply in replies)
        accounts = [each.parsed() if each else None for each in chain.from_iterable(found)]
        if len(accounts) != len(addresses):
            raise Unavailable("the node's accounts are not those that were asked for")
        return accounts

    async def accounts_with_time(self, *addresses: Pubkey) -> tuple[int, list[Account | None]]:
        """The newest state of each account, and the time of the block that it is from."""
        clock, *accounts = await self.accounts([CLOCK, *addresses])
        # A missing account means something only in a reply that shows one that must be there.
        if clock is None:
            raise Unavailable("the node does not show the cluster's clock")
        return Clock.from_bytes(clock.data).unix_timestamp, accounts

    async def final_accounts(
        self, *addresses: Pubkey, min_slot: int = 0
    ) -> tuple[int, list[Account | None]]:
        """A final slot, and the state of each account at that slot."""
        options = {"encoding": "base64", "minContextSlot": min_slot, **_FINAL}
        names = list(map(str, addresses))
        shape = _AtSlot[list[_Account | None]]
        reply = await self._insist(shape, "getMultipleAccounts", names, options)
        if reply.context.slot < min_slot or len(reply.value) != len(names):
            raise Unavailable("the node's accounts are not those that were asked for")
        return reply.context.slot, [each.parsed() if each else None for each in reply.value]

    async def recent_prices(self, written: Sequence[Pubkey]) -> list[int]:
        """Per recent block, the lowest price at which a writer of these accounts got in."""
        names = list(map(str, written))
        prices = await self._ask(list[_Price], "getRecentPrioritizationFees", names)
        return [price.prioritization_fee for price in prices]

    async def simulate(self, raw: bytes, *, any_blockhash: bool) -> Simulation:
        reply = await self.rpc.call(*_simulation(raw, any_blockhash=any_blockhash))
        return read(reply, _AtSlot[Simulation]).value

    async def simulate_each(self, raws: Sequence[bytes], min_slot: int) -> list[Simulation]:
        """Simulates each under its own blockhash, on a backend that has reached that slot."""
        requests = [_simulation(raw, any_blockhash=False, min_slot=min_slot) for raw in raws]
        return [read(reply, _AtSlot[Simulation]).value for reply in await self.rpc.batch(requests)]

    async def simulate_since(self, raw: bytes, height: int) -> Simulation:
        """Simulates under the transaction's blockhash, on a backend that has reached the height."""
        tip = await self._ask(Tip, "getEpochInfo", _NEWEST)
        if tip.block_height < height:
            raise Unavailable(f"the node has not reached height {height}")
        method, params = _simulation(raw, any_blockhash=False, min_slot=tip.absolute_slot)
        return (await self._insist(_AtSlot[Simulation], method, *params)).value

    async def simulate_with_height(self, raw: bytes) -> tuple[Simulation, int]:
        """A simulation under the transaction's blockhash, and a height no lower than its own."""
        requests = [_simulation(raw, any_blockhash=False), ("getEpochInfo", [_NEWEST])]
        for tries_left in reversed(range(TRIES)):
            replies = await self.rpc.batch(requests)
            simulation, tip = read(replies[0], _AtSlot[Simulation]), read(replies[1], Tip)
            lead = simulation.context.slot - tip.absolute_slot
            # The buyer's node may have shown a blockhash or a deposit before ours did.
            err = simulation.value.err
            if not tries_left or not (err == "BlockhashNotFound" or (err and lead < 0)):
                break
            await asyncio.sleep(PAUSE_SECONDS)
        if abs(lead) > BLOCKHASH_BLOCKS:
            raise Unavailable(f"the node's backends are {abs(lead)} slots apart")
        return simulation.value, tip.block_height + max(0, lead)

    async def send(self, transactions: Sequence[bytes]) -> list[str | None]:
        """Sends without a second simulation. Returns the node's complaint about each, or None."""
        options = {"encoding": "base64", "skipPreflight": True}
        replies = await self.rpc.batch(
            [("sendTransaction", [b64encode(raw).decode(), options]) for raw in transactions]
        )
        return [reply.message if isinstance(reply, RpcError) else None for reply in replies]

    async def statuses(
        self, hashes: Sequence[str], *, search_history: bool
    ) -> tuple[dict[str, SignatureStatus | None], int]:
        """The statuses by hash, and a slot that the node had reached when it answered."""
        options = {"searchTransactionHistory": search_history}
        pieces = _pieces(hashes, MAX_STATUSES)
        replies = await self.rpc.batch([("getSignatureStatuses", [p, options]) for p in pieces])
        answers = [read(reply, _AtSlot[list[SignatureStatus | None]]) for reply in replies]
        statuses = [status for answer in answers for status in answer.value]
        if len(statuses) != len(hashes):
            raise Unavailable("the node left out some statuses")
        slot = min((answer.context.slot for answer in answers), default=0)
        return dict(zip(hashes, statuses, strict=True)), slot

    async def receipts(self, hashes: Sequence[str]) -> list[Receipt | None]:
        """The receipt of each hash. None if it is not final, or the backend fails to find it."""
        options = {"encoding": "json", "maxSupportedTransactionVersion": 1, **_FINAL}
        replies = await self.rpc.batch([("getTransaction", [each, options]) for each in hashes])
        return [None if reply is None else read(reply, Receipt) for reply in replies]

    async def receipt(self, tx_hash: str) -> Receipt | None:
        """The receipt of a transaction that should be final. A null or a failure is retried."""
        [found] = await ask_again(lambda: self.receipts([tx_hash]), until=all, also_on_failure=True)
        return found

    async def listing(self, address: Pubkey, min_slot: int = 0) -> AsyncIterator[ListedTransaction]:
        """The final transactions that name the address, newest first, as of `min_slot` or later."""
        limit, before = FIRST_LISTED, None
        while True:
            options = {"limit": limit, "before": before, "minContextSlot": min_slot, **_FINAL}
            method = "getSignaturesForAddress"
            page = await self._insist(list[ListedTransaction], method, str(address), options)
            for entry in page:
                yield entry
            if len(page) < limit:
                return
            limit, before = min(limit * 10, MAX_LISTED), page[-1].signature

    async def oldest_slot(self) -> int:
        """The first slot of the node's history."""
        return await self._ask(int, "getFirstAvailableBlock")

    async def slots(self, first: int, last: int) -> list[int]:
        """The slots in the range that have a final block. A backend omits blocks that it lacks."""
        return await self._ask(list[int], "getBlocks", first, last, _FINAL)

    async def blocks(self, slots: Sequence[int]) -> dict[int, Block]:
        """The blocks that the node shows, by slot, with signatures in the place of transactions."""
        replies = await self.rpc.batch([_block(slot, "signatures") for slot in slots])
        shown = {}
        for slot, reply in zip(slots, replies, strict=True):
            with suppress(Unavailable):
                shown[slot] = read(reply, Block)
        return shown

    async def block_receipts(self, slot: int) -> tuple[int, list[Receipt]]:
        """The slot of a block's parent, and the block's receipts in order. It can be megabytes."""
        block = read(await self.rpc.call(*_block(slot, "full")), _FullBlock)
        receipts = [read(each | {"slot": slot}, Receipt) for each in block.transactions]
        return block.parent_slot, receipts

    async def height_at(self, slot: int) -> int:
        return read(await self.rpc.call(*_block(slot, "none")), _BlockHeight).block_height
